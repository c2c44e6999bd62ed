//! The indexes that keep decisions from scanning the fleet. They know nothing of jobs.

mod classes;
mod fits;
mod victims;

pub use classes::{Class, ClassIndex};
pub use fits::{FitCache, FitTree, Measure, Tier};
pub use victims::{Step, Steps, VictimIndex};

use crate::load::Lane;

/// Which of a rack's room counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// All that is free.
    Free,
    /// What is free, and not reserved for a claim.
    Unreserved,
    /// What will be free and unreserved once the lane's kind of work has left.
    Eventual,
}

/// There is an index for each lane in each view.
pub const VIEWS: usize = 3;

#[inline]
pub fn index_number(lane: Lane, view: View) -> usize {
    VIEWS * usize::from(lane.number) + view as usize
}

/// The bits of a rack's grade. For protected work the lowest three count its healthy spares.
pub mod grade {
    pub const SPARES: u8 = 7;
    /// Filling its room would evict a borrower.
    pub const CROWDED: u8 = 8;
    /// It has room for a standby slice.
    pub const WHOLE: u8 = 16;
    /// It holds the other kind of protected work. Only with pooled spares.
    pub const MIXED: u8 = 32;
    /// It has more repeat offenders than spares.
    pub const TAINTED: u8 = 64;

    /// For borrowers: how soon protected work would want the next node; 0 is not at all.
    pub const EXPOSURE: u8 = 3;
    /// For borrowers: its last idle node is the last idle spare of a slice, or of a large one.
    pub const GUARDED: u8 = 4;
    pub const GUARDED_LARGE: u8 = 8;
}
