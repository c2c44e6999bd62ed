//! The order in which claims are served.

use std::hash::{Hash, Hasher};

use super::Slot;
use crate::job::Job;

/// What a job waits for. A job's own claims are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimKind {
    Stalled,
    Draining,
    Shrunk,
    Queued,
}

impl ClaimKind {
    /// The claims that a running job may have.
    pub(crate) const RUNNING: [Self; 3] = [Self::Stalled, Self::Draining, Self::Shrunk];
}

/// A claim's place in line: protected work before borrowers, then by priority, then running work
/// before queued work, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// The first three of those in one word, since turns are compared more than anything else.
    standing: u64,
    pub arrival: u64,
    pub kind: ClaimKind,
    pub slot: Slot,
}

impl Hash for Turn {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.arrival << 2 | self.kind as u64);
    }
}

impl Turn {
    #[inline]
    pub fn new(job: &Job, arrival: u64, kind: ClaimKind, slot: Slot) -> Self {
        let below_highest = u64::from(i32::MAX.abs_diff(job.priority));
        let is_queued = kind == ClaimKind::Queued;
        let standing = u64::from(job.borrows()) << 33 | below_highest << 1 | u64::from(is_queued);
        Self { standing, arrival, kind, slot }
    }

    const fn before(standing: u64) -> Self {
        Self { standing, arrival: 0, kind: ClaimKind::Stalled, slot: 0 }
    }

    /// No turn of the borrowers, or else of all work, comes before this one.
    pub const fn first(borrows: bool) -> Self {
        Self::before((borrows as u64) << 33)
    }

    /// Every turn of the borrowers, or else of other work, comes before this one.
    pub const fn end(borrows: bool) -> Self {
        Self::before((borrows as u64 + 1) << 33)
    }

    /// No turn of this one's priority comes before the result.
    pub fn first_of_priority(self) -> Self {
        Self::before(self.standing & !1)
    }

    /// The turns of protected work of this priority and above come before this one.
    pub fn end_of_priority(priority: i32) -> Self {
        Self::before((u64::from(i32::MAX.abs_diff(priority)) + 1) << 1)
    }

    /// A bound between this turn and all later ones.
    pub fn next(self) -> Self {
        Self { slot: self.slot + 1, ..self }
    }

    #[inline]
    pub fn borrows(self) -> bool {
        self.standing >> 33 == 1
    }

    /// 1 for a borrower, and 0 for other work. A hold binds only its own side, so many tables have
    /// one half for each.
    #[inline]
    pub fn side(self) -> usize {
        usize::from(self.borrows())
    }

    pub fn priority(self) -> i32 {
        i32::MAX.wrapping_sub_unsigned((self.standing >> 1) as u32)
    }
}
