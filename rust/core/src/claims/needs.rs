//! The room that a claim reserves.

use std::ops::Range;

use super::claim::rescue;
use super::outlook::{Waiter, Want};
use super::{Claim, Claims};
use crate::call::Terms;
use crate::fleet::{ClaimKind, Fleet, Part, Turn};
use crate::placement::{
    self, Request, growth_request, regroup_request, standby_for, whole_if_empty,
};
use crate::topology::RackId;

pub(super) const PARTS: [Part; 3] = [Part::Full, Part::Tail, Part::Standby];

pub(super) struct Needs {
    pub waiter: Waiter,
    /// Its slices, of which there may be no full one, and where they may go.
    pub request: Request,
    /// The racks that must have room for a standby slice as well, or the job could not take its own.
    pub standby: u32,
    /// False if it needs a slice that can only swap where it is.
    pub may_leave: bool,
    /// Whether some of its full slices are worth having without the rest.
    pub is_divisible: bool,
    /// Whether its one slice stands for all of its group.
    pub moves_group: bool,
}

/// What a job that is below its size asks for next. A short last slice grows first, in its own rack.
pub(super) fn regrowth_request(fleet: &Fleet, turn: Turn, terms: Terms) -> Request {
    let (record, slot) = (fleet.record(turn.slot), turn.slot);
    let (ranks, job) = (record.ranks(), &record.job);
    let request = placement::new_request(fleet, slot, job.ranks() - ranks, terms);
    let top_up = ranks.next_multiple_of(job.slice_size).min(job.ranks()) - ranks;
    if top_up == 0 {
        return growth_request(fleet, slot, request, job.ranks() - ranks);
    }
    let mut racks = record.slices[record.slices.len() - 1].racks(fleet.topology()).to_vec();
    racks.truncate(1);
    let mut request =
        Request { racks: Some(racks), spread: false, apart: None, within: None, ..request };
    request.cut(top_up, job.slice_size);
    request
}

/// Whether it is the first of the claims that could move a group, so that one of them reserves for that.
fn speaks_for_group(fleet: &Fleet, claims: &Claims, turn: Turn) -> bool {
    let members = || fleet.siblings(turn.slot).chain([turn.slot]);
    let first = |kind| {
        members()
            .map(|slot| fleet.jobs().turn(slot, kind))
            .filter(|turn| claims.open.contains_key(turn))
            .min()
    };
    first(ClaimKind::Stalled).or_else(|| first(ClaimKind::Draining)) == Some(turn)
}

impl Needs {
    /// `None` if the claim reserves nothing.
    pub fn of(fleet: &Fleet, claims: &Claims, turn: Turn, claim: &Claim) -> Option<Self> {
        let (slot, record) = (turn.slot, fleet.record(turn.slot));
        let regroup = rescue(turn).and_then(|_| regroup_request(fleet, slot, Terms::DIRECT));
        let regroup = regroup.filter(|_| speaks_for_group(fleet, claims, turn));
        let request = match turn.kind {
            ClaimKind::Queued => {
                placement::request(fleet, slot, record.job.least_ranks(), Terms::DIRECT)
            }
            ClaimKind::Shrunk if claims.is_stalled(fleet, slot) => return None,
            ClaimKind::Shrunk => regrowth_request(fleet, turn, Terms::DIRECT),
            // A borrower leaves a draining node by giving it up.
            _ if turn.borrows() => return None,
            ClaimKind::Stalled | ClaimKind::Draining if regroup.is_some() => regroup.clone()?,
            ClaimKind::Stalled | ClaimKind::Draining => {
                let request = rescue(turn)?.request(fleet, Terms::DIRECT, &claim.damage.all)?;
                // A short slice stays a tail when it is the only one left, so that it keeps its hold.
                match record.slices[0].len() as u8 {
                    full if request.slice_size < full => {
                        Request { slice_size: full, slices: 0, tail: request.slice_size, ..request }
                    }
                    _ => request,
                }
            }
        };
        // One standby is enough for all who wait.
        let standby = match rescue(turn) {
            _ if fleet.holds().has_standby_before(turn) => 0,
            None => standby_for(fleet, slot, request.nodes()),
            Some(_) => request.standby,
        };
        // Backfill itself may raise an "auto" standby, and so the start up to which it is allowed. If
        // the holds followed it back down, that could go on for ever.
        let held = fleet.holds().of(turn).map_or(0, |held| held.count(Part::Standby));
        Some(Self {
            waiter: Waiter::new(fleet, turn, claim.since, claim.period),
            standby: if standby > 0 { standby.max(held).min(whole_if_empty(fleet)) } else { 0 },
            may_leave: match turn.kind {
                ClaimKind::Stalled => claim.damage.movers.len() == claim.damage.all.len(),
                ClaimKind::Draining => !claim.damage.movers.is_empty(),
                ClaimKind::Shrunk | ClaimKind::Queued => true,
            },
            is_divisible: matches!(turn.kind, ClaimKind::Shrunk | ClaimKind::Draining),
            moves_group: regroup.is_some(),
            request: Request { standby: 0, ..request },
        })
    }

    pub fn count(&self, part: Part) -> u32 {
        match part {
            Part::Full => self.request.slices,
            Part::Tail => u32::from(self.request.tail > 0),
            Part::Standby => self.standby,
        }
    }

    pub fn want(&self, fleet: &Fleet, part: Part) -> Want {
        let sizes = [self.request.slice_size, self.request.tail, fleet.rules().standby_size];
        Want { part, nodes: sizes[part as usize], home: None }
    }

    /// The hold with which one of its slices would wait in its own rack.
    pub fn home(&self, fleet: &Fleet, index: u32) -> Option<(RackId, Want)> {
        let vacancy = rescue(self.waiter.turn)?.vacancy(fleet, index)?;
        let is_short = !self.moves_group && vacancy.length < self.request.slice_size.into();
        let part = if is_short { Part::Tail } else { Part::Full };
        vacancy.home().map(|(rack, nodes)| (rack, Want { part, nodes, home: Some(index) }))
    }

    /// Whether the claim may have only one such hold in a rack, as for the standby and a spread
    /// job.
    pub fn is_one_to_a_rack(&self, part: Part) -> bool {
        part == Part::Standby || self.request.spread
    }

    /// Whether the part may go in this rack, when the job's slices must stay in `domain`.
    pub fn permits(&self, fleet: &Fleet, part: Part, domain: &Range<u32>, rack: RackId) -> bool {
        part == Part::Standby
            || self.may_leave
                && domain.contains(&rack.0)
                && self.request.permits(fleet.topology(), rack)
    }

    /// The racks to which its `within` level binds the job's slices, unless one is still to choose.
    pub fn domain(&self, fleet: &Fleet) -> Option<Range<u32>> {
        let Some(level) = self.request.open_level() else {
            return Some(self.request.range(fleet.topology()));
        };
        let (_, rack) = fleet.holds().of(self.waiter.turn)?.worst(Part::Full)?;
        Some(fleet.topology().around(Some(level), rack))
    }
}
