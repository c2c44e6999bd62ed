//! Working out why a request does not fit.

use super::Request;
use crate::fleet::{Fleet, Slot};
use crate::index::Lane;
use crate::job::Size;
use crate::refusal::{Detail, Reason, Refusal, Shortfall};
use crate::topology::RackId;

impl Fleet {
    /// Why a job that holds nothing cannot start.
    pub fn refuse_start(&mut self, slot: Slot) -> Refusal {
        let job = &self.jobs[slot].job;
        let (size, least) = (job.size, job.least_ranks());
        let request = self.new_request(slot, least);
        let refusal = self.refuse(slot, &request, least);
        let Size::Gpus(gpus) = size else { return refusal };
        let needs = format!("needs {gpus} GPU{} on one node", if gpus == 1 { "" } else { "s" });
        let (reason, cause) = match (self.topology.gpus_per_node(), refusal.reason) {
            (most, _) if gpus > most => (Reason::TooLarge, format!("a node has {most}")),
            (_, Reason::TooLarge) => (Reason::TooLarge, "none of its racks could take it".into()),
            (_, Reason::Standby) => (Reason::Standby, "only standby racks have room".into()),
            _ if self.has_scattered_gpus(&request, gpus) => {
                (Reason::Fragmented, "the free GPUs are on different nodes".into())
            }
            _ => (Reason::NoCapacity, "no node that it may use has room".into()),
        };
        Refusal::new(reason, 1, 0, format!("{needs} and {cause}"))
    }

    fn has_scattered_gpus(&self, request: &Request, gpus: u8) -> bool {
        let borrows = request.lane == Lane::Borrow;
        let index = if borrows { &self.part_borrowed } else { &self.part_protected };
        request.racks.is_none() && index.total_room() >= gpus.into()
    }

    /// Why a running job cannot grow to `target`.
    pub fn refuse_growth(&mut self, slot: Slot, target: u32) -> Refusal {
        let record = &self.jobs[slot];
        let ranks = record.ranks();
        let filled = ranks.next_multiple_of(record.job.slice_size).min(target);
        let request = self.new_request(slot, target - ranks);
        if filled > ranks
            && !self.dry_run(|fleet| fleet.grow(slot, filled, false, crate::Cause::Request))
        {
            let sentence = format!(
                "its last slice needs {} more nodes, and its rack has no room",
                filled - ranks
            );
            return Refusal::new(Reason::NoCapacity, 1, 0, sentence);
        }
        self.dry_run(|fleet| {
            if filled > ranks {
                fleet.grow(slot, filled, false, crate::Cause::Request);
            }
            // Under "auto" the standby grows with the job, so it may bar even a top-up that fits alone.
            let rest = if target > filled { target - filled } else { target - ranks };
            let request = fleet.growth_request(slot, request, rest);
            fleet.refuse(slot, &request, rest)
        })
    }

    fn refuse(&mut self, slot: Slot, request: &Request, ranks: u32) -> Refusal {
        self.catch_up(request.lane);
        let (racks_unhealthy, racks_in_use, nodes_free) = self.census(request);
        let relaxed = Request { standby: 0, ..request.clone() };
        let reason = if !self.could_ever_fit(slot) {
            Reason::TooLarge
        } else if request.standby > 0 && self.find(&relaxed).is_some() {
            Reason::Standby
        } else if request.within.is_some() && self.fits(&Request { within: None, ..relaxed }) {
            Reason::NoDomain
        } else if self.nodes_beyond_standby(request, nodes_free) >= ranks && request.slice_size > 1
        {
            Reason::Fragmented
        } else {
            Reason::NoCapacity
        };
        let job = &self.jobs[slot].job;
        let slice_size = job.slice_size.min(ranks);
        let shortfall = Shortfall {
            slice_size,
            tail: ranks % slice_size,
            within: job.within().map(str::to_owned),
            racks_unhealthy,
            racks_in_use,
            standby: request.standby,
            nodes_free,
        };
        let fit = self.most(request).min(request.count() - 1);
        Refusal {
            reason,
            needed: request.count(),
            fit,
            detail: Detail::Slices(shortfall),
            behind: None,
        }
    }

    fn fits(&mut self, request: &Request) -> bool {
        let most = self.most(request);
        most >= request.count() || most == request.slices && self.find(request).is_some()
    }

    fn nodes_beyond_standby(&self, request: &Request, nodes_free: u32) -> u32 {
        nodes_free.saturating_sub(request.standby * u32::from(self.rules.standby_size))
    }

    /// The lane's room in the whole fleet, in nodes. O(classes).
    pub fn nodes_free(&self, lane: Lane) -> u32 {
        self.index(lane).total_room()
    }

    /// The racks too unhealthy for a slice, those too full for one, and the room in all.
    fn census(&self, request: &Request) -> (u32, u32, u32) {
        let (lane, size) = (request.lane, request.slice_size);
        if let Some(racks) = &request.racks {
            let count = |test: &dyn Fn(RackId) -> bool| {
                racks.iter().filter(|rack| test(**rack)).count() as u32
            };
            let unhealthy = count(&|rack| self.empty_room(lane, rack) < size);
            let short = count(&|rack| self.room(lane, rack) < size);
            let free = racks.iter().map(|rack| u32::from(self.room(lane, *rack))).sum();
            return (unhealthy, short.saturating_sub(unhealthy), free);
        }
        let largest = self.rules.largest_rack;
        if size > self.rules.empty_room(lane, largest, largest) {
            return (0, 0, self.nodes_free(lane));
        }
        let unhealthy = self.totals.by_empty_room[lane as usize].iter().take(size.into()).sum();
        let index = self.index(lane);
        let open: u32 = index.classes(size).map(|class| index.len_of(class)).sum();
        (
            unhealthy,
            (self.topology.rack_count() - open).saturating_sub(unhealthy),
            self.nodes_free(lane),
        )
    }

    /// Whether the job, at its least size, would fit if the fleet were empty and its listed nodes
    /// healthy. Only `within` and `racks` make it read racks, and then until it knows.
    pub fn could_ever_fit(&self, slot: Slot) -> bool {
        let job = &self.jobs[slot].job;
        let request = self.request(slot, job.least_ranks());
        let room = |rack| {
            let listed = self.topology.nodes_in(rack).len() as u8;
            self.rules.empty_room(request.lane, self.topology.rack_size(rack), listed)
        };
        let shapes = self.rules.shapes.iter().map(|&([size, listed], racks)| {
            (self.rules.empty_room(request.lane, size, listed), racks)
        });
        !matches!(job.size, Size::Gpus(gpus) if gpus > self.topology.gpus_per_node())
            && request.fits_counts(shapes)
            && (request.is_unconstrained() || self.domain_that_fits(&request, room).is_some())
    }

    /// The first range of racks that would hold the request if racks had this `room`.
    pub fn domain_that_fits(
        &self,
        request: &Request,
        room: impl Fn(RackId) -> u8,
    ) -> Option<std::ops::Range<u32>> {
        let (topology, largest) = (&self.topology, self.rules.largest_rack);
        let at_best = (
            self.rules.empty_room(request.lane, largest, largest),
            topology.widest(request.within),
        );
        if !request.fits_counts([at_best].into_iter()) {
            return None;
        }
        let fits = |range: &std::ops::Range<u32>| match &request.racks {
            Some(racks) => {
                let inside = racks[racks.partition_point(|rack| rack.0 < range.start)..].iter();
                let inside = inside.take_while(|rack| rack.0 < range.end).copied();
                request
                    .fits_rooms(inside.filter(|rack| request.permits(topology, *rack)).map(&room))
            }
            None => {
                let inside = range.clone().map(RackId);
                request
                    .fits_rooms(inside.filter(|rack| request.permits(topology, *rack)).map(&room))
            }
        };
        match request.open_level() {
            Some(level) => (0..topology.domain_count(level) as u32)
                .map(|domain| topology.racks_in(level, domain))
                .find(fits),
            None => Some(request.range(topology)).filter(fits),
        }
    }
}
