//! One job's recovery from one cause, and what it may ask for.

use super::regroup::move_group;
use super::rungs::swap_or_move;
use super::{Damage, Vacancy};
use crate::action::Cause;
use crate::call::{Call, Terms};
use crate::clearing::{Extent, move_for};
use crate::fleet::{Fleet, Slot};
use crate::load::Lane;
use crate::placement::regroup_request;
use crate::placement::{Request, move_request, standby_with};
use crate::policy::Standby;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct Rescue {
    pub slot: Slot,
    pub cause: Cause,
}

impl Rescue {
    pub fn vacancy(self, fleet: &Fleet, index: u32) -> Option<Vacancy> {
        Vacancy::of(fleet, self.slot, index, self.cause)
    }

    /// The lane with the most room that its slices may take.
    pub fn lane(self, fleet: &Fleet) -> Lane {
        match self.cause {
            Cause::Failure => fleet.stalled_lane(self.slot),
            _ => fleet.lane_of(self.slot),
        }
    }

    /// Whether it must leave the standby alone. A small job that has no part in an automatic one waits
    /// for other room: on a busy fleet, a rack that it broke would be filled for good.
    pub fn is_left_out(self, fleet: &Fleet) -> bool {
        let record = fleet.record(self.slot);
        record.forgoes_standby
            && self.cause == Cause::Failure
            && fleet.policy().standby == Standby::Auto
            && record.job.ranks() <= fleet.rules().standby_size.into()
    }

    pub fn standby(self, fleet: &Fleet) -> u32 {
        if self.is_left_out(fleet) { standby_with(fleet, 0).min(fleet.totals().whole) } else { 0 }
    }

    pub(super) fn any(
        self,
        call: &mut Call,
        indexes: impl IntoIterator<Item = u32>,
        mut rung: impl FnMut(&mut Call, &Vacancy) -> bool,
    ) -> bool {
        let mut indexes = indexes.into_iter();
        indexes.any(|index| self.vacancy(call.fleet, index).is_some_and(|it| rung(call, &it)))
    }

    /// The request for a new rack for one slice.
    pub(super) fn move_request(self, fleet: &Fleet, index: u32, terms: Terms) -> Request {
        Request {
            lane: self.lane(fleet),
            standby: self.standby(fleet),
            ..move_request(fleet, self.slot, index, terms)
        }
    }

    /// The request for new racks for these of its slices.
    pub fn request(self, fleet: &Fleet, terms: Terms, indexes: &BTreeSet<u32>) -> Option<Request> {
        let (first, last) = (*indexes.first()?, *indexes.last()?);
        let mut request = self.move_request(fleet, first, terms);
        let size = fleet.record(self.slot).slices[last as usize].len() as u8;
        request.tail = if size < request.slice_size { size } else { 0 };
        request.slices = indexes.len() as u32 - u32::from(request.tail > 0);
        Some(request)
    }

    /// The same, or for a group that must stay in one rack, the request for all of it.
    pub fn request_away(
        self,
        fleet: &Fleet,
        terms: Terms,
        indexes: &BTreeSet<u32>,
    ) -> Option<Request> {
        indexes.first()?;
        regroup_request(fleet, self.slot, terms).or_else(|| self.request(fleet, terms, indexes))
    }

    /// If the job has to leave some node for maintenance anyway: the soonest window that it may go
    /// to rather than shrink or wait. For a drain that is over `drain_deadline_s` away, or the rank
    /// would be told to leave again at once.
    pub fn floor(self, fleet: &Fleet) -> Option<f64> {
        let rest_s = if self.cause == Cause::Drain { fleet.policy().drain_deadline_s } else { 0.0 };
        let floor = fleet.has_windows_ahead().then(|| (fleet.now() + rest_s).next_up())?;
        (fleet.earliest_window(self.slot, floor) < fleet.gone_by(self.slot)).then_some(floor)
    }

    /// Defragments for as many of the slices as it can, and mends them.
    pub fn defragment(self, call: &mut Call, damage: &Damage, request: &Request) -> bool {
        move_for(call, self.slot, request, (Extent::Any, None), |call| {
            let mut movers = damage.movers.iter();
            let mended =
                movers.by_ref().take_while(|index| self.any(call, [**index], swap_or_move));
            mended.count() > 0 || move_group(call, self)
        })
    }
}
