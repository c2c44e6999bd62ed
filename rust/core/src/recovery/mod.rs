//! Keeping jobs whole: after a failure, and ahead of a drain. `claims` says when, and for whom.

mod ladder;
mod losses;
mod preempt;
mod regroup;
mod rescue;
mod rungs;
mod vacancy;

pub use ladder::{Damage, climb, swap_some};
pub use losses::{displace_damaged, lose, lose_rejected, spare_for};
pub use regroup::is_group_just_seated;
pub use rescue::Rescue;
pub use vacancy::Vacancy;
