//! What work adds to a rack, as counts that can be summed, and the kinds of work that differ in it.

use std::ops::{Add, Sub};

/// The most spares that one job may ask for in a rack.
pub const MAX_OWN_SPARES: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Protected slices. Unless spares are pooled, all protected work is of this kind.
    Gang,
    /// Protected work for which a pooled rack reserves nothing.
    Single,
    Borrow,
    /// A borrower that starts with protected jobs, and so may displace other borrowers.
    Escorted,
}

/// A kind of work, with its own idea of a rack's room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// Which of the fleet's indexes are its own. Lanes that differ only in their owner share them.
    pub number: u8,
    pub work: Work,
    /// The reserve that it asks for, if that is not the policy's.
    pub spares: Option<u8>,
    /// For an exclusive job: a mark by which it knows its own racks. Otherwise 0.
    pub owner: u32,
}

impl Lane {
    pub const GANG: Self = Self { number: 0, work: Work::Gang, spares: None, owner: 0 };
    pub const SINGLE: Self = Self { number: 1, work: Work::Single, ..Self::GANG };
    pub const BORROW: Self = Self { number: 2, work: Work::Borrow, ..Self::GANG };
    /// The number of **plain** lanes: the three above, which every fleet has. It makes the others
    /// when a job first needs them.
    pub const PLAIN: u8 = 3;
    /// No protected lane has more room than this one. It has no index.
    pub const BARE: Self = Self { number: u8::MAX, spares: Some(0), ..Self::SINGLE };
    /// A mark that no job has, since theirs are odd.
    pub const NOBODY: u32 = 2;
    /// In place of a number of spares, for unmanaged work: it asks for no reserve at all.
    pub const UNMANAGED: u8 = MAX_OWN_SPARES + 1;

    /// The mark of the job with this arrival. Marks are summed, so they are spread over all values.
    pub fn owner_for(arrival: u64) -> u32 {
        let mixed = arrival.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32 | 1
    }

    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.number < Self::PLAIN
    }

    /// Whether it is that of protected slices under the policy's reserve.
    #[inline(always)]
    pub fn is_plain_gang(self) -> bool {
        self.number == Self::GANG.number
    }

    #[inline(always)]
    pub fn borrows(self) -> bool {
        self.work == Work::Borrow
    }

    #[inline(always)]
    pub fn is_exclusive(self) -> bool {
        self.owner != 0
    }
}

/// A rack's protected work as counts, or a change to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Nodes held or claimed by work that needs no spare in the rack, and by work that does.
    pub single: i32,
    pub gang: i32,
    /// Healthy nodes that protected work neither holds nor claims.
    pub available: i32,
    pub asks: Asks,
}

/// What the jobs of a load ask of their rack beyond the policy. The largest reserve is no sum, so
/// nodes are counted for each size of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Asks {
    /// By reserve: the nodes that ask for it.
    pub spares: [i8; MAX_OWN_SPARES as usize + 1],
    /// The nodes that do not ask for the policy's reserve.
    pub own: i16,
    /// The nodes of exclusive jobs, and the sum of their owners' marks.
    pub exclusive: i16,
    pub owners: u32,
    /// As borrowers see a rack: the protected nodes, beside which an exclusive borrower may run.
    pub tolerated: i16,
}

impl Asks {
    pub fn of(nodes: i32, lane: Lane) -> Self {
        let mut asks = Self::default();
        if let Some(spares) = lane.spares {
            asks.own = nodes as i16;
            asks.spares.iter_mut().skip(spares.into()).take(1).for_each(|it| *it = nodes as i8);
        }
        if lane.is_exclusive() {
            (asks.exclusive, asks.owners) = (nodes as i16, lane.owner.wrapping_mul(nodes as u32));
        }
        asks
    }

    /// Whether the policy alone decides the room in a rack with these.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.own | self.exclusive == 0
    }

    /// The largest reserve that a job has asked for.
    #[inline(always)]
    pub fn most_spares(&self) -> Option<u8> {
        // All the counts at once. The top bit of a byte ends up set if it is above 0.
        const LOW: u128 = u128::from_le_bytes([0x7f; 16]);
        let counts = u128::from_le_bytes(self.spares.map(i8::cast_unsigned));
        let positive = ((counts & LOW) + LOW) & !counts & !LOW;
        positive.checked_ilog2().map(|bit| (bit / 8) as u8)
    }
}

impl Load {
    /// The change that `nodes` healthy nodes of new work make.
    #[inline]
    pub fn of(nodes: i32, lane: Lane) -> Self {
        let (single, gang) = if lane.work == Work::Gang { (0, nodes) } else { (nodes, 0) };
        let asks = if lane.is_plain() { Asks::default() } else { Asks::of(nodes, lane) };
        Self { single, gang, available: -nodes, asks }
    }

    #[inline]
    pub fn nodes(&self) -> i32 {
        self.single + self.gang
    }

    /// Whether the lane's work may not join this load, since one of the two is exclusive.
    pub fn excludes(&self, lane: Lane) -> bool {
        let Asks { exclusive, owners, tolerated, .. } = self.asks;
        let is_own = lane.is_exclusive() && owners == lane.owner.wrapping_mul(exclusive as u32);
        exclusive > 0 && !is_own
            || lane.is_exclusive() && self.nodes() > i32::from(tolerated) + i32::from(exclusive)
    }
}

macro_rules! field_by_field {
    ($trait:ident, $method:ident, $wrapping:ident) => {
        impl $trait for Asks {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self {
                    spares: std::array::from_fn(|at| self.spares[at].$wrapping(other.spares[at])),
                    own: self.own.$wrapping(other.own),
                    exclusive: self.exclusive.$wrapping(other.exclusive),
                    owners: self.owners.$wrapping(other.owners),
                    tolerated: self.tolerated.$wrapping(other.tolerated),
                }
            }
        }

        impl $trait for Load {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self {
                    single: self.single.$method(other.single),
                    gang: self.gang.$method(other.gang),
                    available: self.available.$method(other.available),
                    asks: self.asks.$method(other.asks),
                }
            }
        }
    };
}

field_by_field!(Add, add, wrapping_add);
field_by_field!(Sub, sub, wrapping_sub);

#[cfg(test)]
mod tests {
    use super::Asks;

    #[test]
    fn the_largest_reserve_is_the_last_with_a_count_above_zero() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..10_000 {
            let spares = std::array::from_fn(|_| if rng.u8(..4) == 0 { rng.i8(..) } else { 0 });
            let expected = spares.iter().rposition(|nodes| *nodes > 0).map(|at| at as u8);
            assert_eq!(Asks { spares, ..Asks::default() }.most_spares(), expected);
        }
    }
}
