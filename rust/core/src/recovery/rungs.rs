//! The single steps of recovery. Each makes one slice whole, or changes nothing.

use smallvec::SmallVec;

use crate::action::{ActionKind, Cause};
use crate::bits;
use crate::clearing::{Goal, Means, Plan};
use crate::fleet::{Fleet, Seat, Slot};
use crate::index::Lane;
use crate::job::Size;
use crate::placement::Request;
use crate::topology::{NodeId, RackId};

/// The ranks of one slice that need another node, as positions in the slice.
pub struct Vacancy {
    pub slot: Slot,
    pub index: u32,
    pub seats: SmallVec<[usize; 4]>,
    pub cause: Cause,
    /// See [`Request::is_blind`].
    pub is_blind: bool,
}

impl Fleet {
    pub(super) fn vacancy(
        &self,
        slot: Slot,
        index: u32,
        cause: Cause,
        leaves: impl Fn(Seat) -> bool,
    ) -> Vacancy {
        let seats = self.jobs[slot].slices[index as usize].seats(&self.topology);
        let seats = (0..seats.len()).filter(|at| leaves(seats[*at])).collect();
        Vacancy { slot, index, seats, cause, is_blind: false }
    }

    /// How many of the ranks belong in each rack. `None` if one has no rack.
    fn by_rack(&self, vacancy: &Vacancy) -> Option<SmallVec<[(RackId, u8); 2]>> {
        let seats = self.jobs[vacancy.slot].slices[vacancy.index as usize].seats(&self.topology);
        let mut racks = SmallVec::<[(RackId, u8); 2]>::new();
        for at in &vacancy.seats {
            let rack = seats[*at].rack(&self.topology)?;
            match racks.iter_mut().find(|(known, _)| *known == rack) {
                Some((_, count)) => *count = count.saturating_add(1),
                None => racks.push((rack, 1)),
            }
        }
        Some(racks)
    }

    /// Gives each rank another node of its rack: an idle one, or else a lent one.
    pub(super) fn swap(&mut self, vacancy: &Vacancy) -> Option<()> {
        let Vacancy { slot, index, cause, .. } = *vacancy;
        let racks = self.by_rack(vacancy)?;
        let has_nodes =
            |(rack, count): &(RackId, u8)| bits::count(self.rack(*rack).available()) >= *count;
        if let Size::Gpus(gpus) = self.jobs[slot].job.size {
            let is_blind = vacancy.is_blind || self.is_blind;
            let request =
                Request { racks: Some(vec![racks[0].0]), is_blind, ..self.request(slot, 1) };
            let node = match self.part_used_node(&request, gpus, |_| true) {
                Some(node) => node,
                None => has_nodes(&racks[0])
                    .then_some(racks[0].0)
                    .map(|rack| self.open_node(rack, Lane::Gang, gpus, None))?,
            };
            let slice = self.take_gpus(node, gpus);
            self.replace(slot, index, slice, ActionKind::Swap, cause);
            return Some(());
        }
        racks.iter().all(has_nodes).then_some(())?;
        let mut seats = self.jobs[slot].slices[index as usize].seats(&self.topology);
        let before = seats.clone();
        for (rack, count) in racks {
            self.make_way(rack, count, None);
            let spares = self.rack(rack).nodes(self.take_idle(Lane::Gang, rack, count));
            let here =
                vacancy.seats.iter().filter(|at| before[**at].rack(&self.topology) == Some(rack));
            here.zip(spares).for_each(|(at, node)| seats[*at] = Seat::Held(node));
        }
        self.replace(
            slot,
            index,
            crate::fleet::Slice::of(&seats, &self.topology),
            ActionKind::Swap,
            cause,
        );
        Some(())
    }

    /// Moves movable neighbours out, if together they are smaller than the slice, and swaps.
    pub(super) fn swap_for_neighbours(&mut self, vacancy: &Vacancy) -> Option<()> {
        let length = self.jobs[vacancy.slot].slices[vacancy.index as usize].len();
        let plan =
            self.plan_swap(vacancy, Means::Move { max_nodes: length - 1, is_recovery: true })?;
        self.carry_out(&plan, |fleet| fleet.swap(vacancy)).then_some(())
    }

    fn plan_swap(&self, vacancy: &Vacancy, means: Means) -> Option<Plan> {
        let [(id, count)] = self.by_rack(vacancy)?[..] else { return None };
        let rack = self.rack(id);
        let others = if matches!(means, Means::Evict) { rack.protected } else { rack.movable };
        if bits::count(rack.available() | others & rack.usable) < count {
            return None;
        }
        let request = Request::anywhere(self.lane_of(&self.jobs[vacancy.slot].job), count);
        self.plan_clearing(Goal { slot: vacancy.slot, request: &request, swap_in: Some(id), means })
    }

    /// A slice that has no rack at all can only be moved, whatever the policy.
    fn may_leave(&self, vacancy: &Vacancy) -> bool {
        self.policy.move_slices || self.by_rack(vacancy).is_none()
    }

    /// Moves the slice to the nearest rack that can take it.
    pub(super) fn move_away(&mut self, vacancy: &Vacancy) -> Option<()> {
        let Vacancy { slot, index, cause, is_blind, .. } = *vacancy;
        let record = &self.jobs[slot];
        let (slice, size) = (&record.slices[index as usize], record.job.size);
        let lane = self.lane_of(&record.job);
        let has_room =
            || self.most_in_fleet(&Request::anywhere(lane, slice.len().min(255) as u8)) > 0;
        if !self.may_leave(vacancy) || matches!(size, Size::Nodes(_)) && !has_room() {
            return None;
        }
        let from = slice.racks(&self.topology).first().copied();
        let request =
            Request { is_blind: is_blind || self.is_blind, ..self.move_request(slot, index) };
        if let Size::Gpus(gpus) = size {
            let elsewhere = |node: NodeId| Some(self.topology.rack_of(node)) != from;
            if gpus > self.topology.gpus_per_node() {
                return None;
            }
            if let Some(node) = self.part_used_node(&request, gpus, elsewhere) {
                let slice = self.take_gpus(node, gpus);
                self.replace(slot, index, slice, ActionKind::Move, cause);
                return Some(());
            }
        }
        let rack = self.nearest_rack(&request, from.or(request.anchors.first().copied()))?;
        self.move_slice(slot, index, &request, rack, cause);
        Some(())
    }

    fn swap_or_move(&mut self, vacancy: &Vacancy) -> Option<()> {
        self.swap(vacancy).or_else(|| self.move_away(vacancy))
    }

    /// Takes the room from jobs of lower priority: in the slice's rack, or in another if cheaper.
    pub(super) fn preempt_for(&mut self, vacancy: &Vacancy) -> Option<()> {
        let slot = vacancy.slot;
        if let Size::Gpus(gpus) = self.jobs[slot].job.size {
            let request = self.request(slot, 1);
            let preempt = |fleet: &mut Self| {
                fleet.preempt_tasks(slot, &request, gpus).and_then(|()| fleet.swap_or_move(vacancy))
            };
            if self.attempt(preempt).is_some() {
                return Some(());
            }
        }
        let plans = [self.plan_swap(vacancy, Means::Evict), self.plan_move(vacancy, Means::Evict)];
        let plan = plans.into_iter().flatten().min_by_key(|plan| plan.cost)?;
        self.carry_out(&plan, |fleet| fleet.swap_or_move(vacancy)).then_some(())
    }

    fn plan_move(&self, vacancy: &Vacancy, means: Means) -> Option<Plan> {
        let request =
            self.may_leave(vacancy).then(|| self.move_request(vacancy.slot, vacancy.index))?;
        self.plan_clearing(Goal { slot: vacancy.slot, request: &request, swap_in: None, means })
    }

    /// Defragments for a stalled job's first waiting slice. Returns whether that is whole again.
    pub fn defragment_for_stalled(&mut self, slot: Slot) -> bool {
        let Some(index) = self.damaged_slices(slot).next() else { return false };
        let vacancy = self.losses(slot, index);
        let length = self.jobs[slot].slices[index as usize].len();
        let max_nodes = self.policy.defrag_max_nodes.unwrap_or(2 * length);
        let plan = self.plan_move(&vacancy, Means::Move { max_nodes, is_recovery: false });
        plan.is_some_and(|plan| self.carry_out(&plan, |fleet| fleet.swap_or_move(&vacancy)))
    }

    pub(super) fn losses(&self, slot: Slot, index: u32) -> Vacancy {
        self.vacancy(slot, index, Cause::Failure, |seat| seat.held().is_none())
    }
}
