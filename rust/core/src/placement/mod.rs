//! Where new slices go, and taking their nodes.
//!
//! A job becomes a [`Request`]; `capacity` says how many of its slices fit, `domains` chooses the
//! fewest zones and blocks, and `racks` the best racks in them; `seating` then takes the nodes, and
//! `borrowers` clears them first. No step before `seating` changes anything.
//!
//! If the best racks would break too many standby racks, `capacity` cuts each rack's offer down to
//! what the budget allows, and the search runs again on that list. If they include a rack that some
//! job needs as its standby, it runs again without those.
//!
//! The number of domains at the coarsest level is the least possible. Among equally many zones the
//! choice is a search of up to 32 candidates, and a short last slice or a tight standby may cost
//! one block more than the best arrangement would.

mod borrowers;
mod capacity;
mod census;
mod domains;
mod gpus;
mod groups;
mod packing;
mod racks;
mod refuse;
mod request;
mod reserved;
mod search;
mod seating;
mod sizing;
mod standby;

pub use borrowers::{displace, make_way};
pub use capacity::{fits, most, most_in_view, standby_budget, whole_if_empty};
pub use gpus::{may_join, open_node, part_used_node, take_gpus};
pub use groups::{group_fits, in_order, member_request, members_fit, start_group, start_member};
pub use racks::nearest_rack;
pub use refuse::{group_bounds, never_fits, refuse_growth, refuse_start};
pub use request::{
    Request, group_levels, growth_request, lone_request, move_request, new_request,
    regroup_request, request,
};
pub use reserved::{open_nodes, open_room};
pub use search::find;
pub use seating::{could_start, move_slice, plain_seat, start, start_as, take_idle};
pub use sizing::{drop_slice, grow, ranks_without, shrink};
pub use standby::{standby_for, standby_with, wants_standby};
