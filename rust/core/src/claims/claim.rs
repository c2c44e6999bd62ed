//! What is kept of one claim while it sleeps.

use std::collections::{BTreeMap, BTreeSet};

use super::Retry;
use super::watch::Watches;
use crate::action::Cause;
use crate::fleet::{ClaimKind, Turn};
use crate::recovery::{Damage, Rescue};

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub since: f64,
    /// See `outlook::period`.
    pub period: u8,
    /// Whether it is new, or its job has changed since it was last tried.
    pub is_untried: bool,
    /// The same since it last reserved, or one of its holds has got worse.
    pub is_unplanned: bool,
    pub retry: Option<Retry>,
    pub wake_at: Option<f64>,
    pub(super) watches: Watches,

    /// The rest is for stalled and draining slices.
    pub damage: Damage,
    /// What moving its neighbours would take, by slice: see `Vacancy::crowding`.
    pub(super) crowded: BTreeMap<u32, (u8, u8)>,
    /// By slice: since when it has had to leave, and its deadline. Then the slices by the bits of that.
    drains: BTreeMap<u32, (f64, f64)>,
    by_time: BTreeSet<(u64, u32)>,
    /// The slices whose rack has changed since it was last reserved for. Empty between calls.
    pub(super) changed: BTreeSet<u32>,
}

impl Claim {
    pub(super) fn new(since: f64) -> Self {
        Self { since, is_untried: true, is_unplanned: true, ..Self::default() }
    }

    /// Since when the first of its ranks has had to leave a draining node.
    pub fn drained_at(&self) -> Option<f64> {
        self.drains.values().map(|(since, _)| *since).reduce(f64::min)
    }

    pub fn deadline(&self) -> Option<f64> {
        self.by_time.first().map(|(time, _)| f64::from_bits(*time))
    }

    pub(super) fn set_notice(&mut self, index: u32, (since, deadline): (f64, f64)) {
        self.drains.insert(index, (since, deadline));
        self.by_time.insert((deadline.to_bits(), index));
    }

    /// Returns whether the slice was one of its own.
    pub(super) fn forget_slice(&mut self, index: u32) -> bool {
        let Damage { all, movers, stayers, untried } = &mut self.damage;
        if !all.remove(&index) {
            return false;
        }
        for indexes in [movers, stayers, untried, &mut self.changed] {
            indexes.remove(&index);
        }
        self.crowded.remove(&index);
        if let Some((_, deadline)) = self.drains.remove(&index) {
            self.by_time.remove(&(deadline.to_bits(), index));
        }
        true
    }

    /// Compares all that follows from the fleet's state.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|Self { damage, crowded, by_time, .. }| {
            (&damage.all, &damage.movers, &damage.stayers, crowded, by_time)
        });
        own == others && self.damage.untried.is_subset(&self.damage.all)
    }
}

/// The recovery that a claim of stalled or draining slices asks for.
pub(super) fn rescue(turn: Turn) -> Option<Rescue> {
    let cause = match turn.kind {
        ClaimKind::Stalled => Cause::Failure,
        ClaimKind::Draining => Cause::Drain,
        ClaimKind::Shrunk | ClaimKind::Queued => return None,
    };
    Some(Rescue { slot: turn.slot, cause })
}
