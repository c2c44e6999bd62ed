//! Preemption: choosing victims of lower priority, and displacing those that cannot be spared.

use std::collections::{BTreeMap, BTreeSet};

use super::reprieve::reprieve;
use super::rounds::in_rounds;
use super::survey::{most_if_evicting, plan_clearing};
use super::tasks::evict_tasks;
use super::{Extent, Goal, Means, Plan, Spot};
use crate::action::{ActionKind, Cause};
use crate::call::Call;
use crate::fleet::{ClaimKind, Fleet, Slot, Turn};
use crate::index::View;
use crate::job::Size;
use crate::placement::{Request, displace, drop_slice, fits, open_room, ranks_without};
use crate::policy::Victims as Preference;
use crate::topology::NodeId;

/// What a victim loses.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Loss {
    All,
    /// These slices, of an elastic job.
    Slices(BTreeSet<u32>),
}

/// The jobs to displace, in the order of their turns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Victims(pub(super) BTreeMap<Turn, Loss>);

impl Victims {
    /// Runs `clear` for a trial, and returns its answer and whom it displaced.
    pub fn of<T>(call: &mut Call, clear: impl FnOnce(&mut Call) -> Option<T>) -> Option<(T, Self)> {
        let first = call.actions().len();
        let (answer, losses) = call.dry_run(|call| {
            let answer = clear(call)?;
            let actions = call.actions()[first..].iter();
            let losses = actions.filter(|action| action.cause == Cause::Preemption).map(|action| {
                // A shrink names the lost slice first. Its nodes will tell which that was before.
                let held: BTreeSet<_> = action.transfers().filter_map(|step| step.new).collect();
                let left =
                    action.transfers().filter_map(|step| step.old).find(|n| !held.contains(n));
                (action.slot, left.filter(|_| action.kind == ActionKind::Shrink))
            });
            Some((answer, losses.collect::<Vec<_>>()))
        })?;
        let mut victims = Self::default();
        losses.into_iter().for_each(|(slot, node)| victims.add(call.fleet, slot, node));
        Some((answer, victims))
    }

    /// Adds the slice on this node, or with no node the whole job.
    fn add(&mut self, fleet: &Fleet, slot: Slot, node: Option<NodeId>) {
        let turn = |slot| fleet.jobs().turn(slot, ClaimKind::Stalled);
        // One protected member stands for a group that is evicted.
        if fleet.siblings(slot).any(|other| self.0.get(&turn(other)) == Some(&Loss::All)) {
            return;
        }
        if node.is_none() {
            fleet.siblings(slot).for_each(|other| _ = self.0.remove(&turn(other)));
        }
        let turn = turn(slot);
        let loss = self.0.entry(turn).or_insert(Loss::Slices(BTreeSet::new()));
        let slice =
            node.and_then(|node| fleet.holders(node).into_iter().find(|held| held.0 == slot));
        match (loss, slice) {
            (Loss::Slices(slices), Some((_, index))) => _ = slices.insert(index),
            (loss, _) => *loss = Loss::All,
        }
    }

    /// The GPUs of the jobs, and of those that would go with them.
    pub fn gpus(&self, fleet: &Fleet) -> u32 {
        let slots = self.0.keys().flat_map(|turn| fleet.evicted_with(turn.slot).chain([turn.slot]));
        slots.map(|slot| fleet.gpus_held(slot)).sum()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Displaces them for the job `by`, the lowest priority first.
    pub fn displace(&self, call: &mut Call, by: Slot) {
        let why = Cause::Preemption.by(by);
        for (Turn { slot, .. }, loss) in self.0.iter().rev().map(|(turn, loss)| (*turn, loss)) {
            let Loss::Slices(slices) = loss else {
                call.vacate(slot, ActionKind::Evict, why);
                continue;
            };
            // From the top, so that no slice that must go takes over the ranks of another.
            let record = call.fleet.record(slot);
            let full = record.ranks() / record.job.slice_size;
            for &index in slices.iter().rev().filter(|index| **index < full || slices.len() == 1) {
                drop_slice(call, slot, index, why);
            }
        }
    }
}

impl Plan {
    /// Displaces the plan's victims for the job `by`.
    pub fn evict(&self, call: &mut Call, by: Slot) {
        self.reveal(call);
        for step in &self.steps {
            let holders = match step.spot {
                Spot::Node(node) => call.fleet.holders(node),
                Spot::Unseated(rack, slot) => {
                    let own = call.fleet.vacancies_in(rack).filter(|it| it.0 == slot);
                    own.filter(|it| call.fleet.nodes_in_rack(slot, it.1, rack) == 0)
                        .take(1)
                        .collect()
                }
            };
            for (slot, index) in holders {
                if call.fleet.job(slot).is_protected() && call.fleet.record(slot).is_running() {
                    displace(call, slot, index, Cause::Preemption.by(by));
                }
            }
        }
    }
}

/// Makes room for the request by preemption, which stands only if `then` succeeds.
pub fn evict_for(
    call: &mut Call,
    slot: Slot,
    request: &Request,
    extent: Extent,
    then: impl Fn(&mut Call) -> bool,
) -> bool {
    if let Size::Gpus(gpus) = call.fleet.job(slot).size {
        let evict =
            |call: &mut Call| (evict_tasks(call, slot, request, gpus) && then(call)).then_some(());
        if call.attempt(evict).is_some() {
            return true;
        }
    }
    let least = if extent == Extent::All { request.slices } else { 1 };
    let choose = |call: &mut Call, means| {
        let goal = Goal::new(call, slot, request, means);
        if most_if_evicting(call.fleet, goal, least) < least {
            return None;
        }
        Victims::of(call, |call| {
            in_rounds(call, request, extent, |call, part| {
                let plan = plan_clearing(call.fleet, Goal::new(call, slot, part, means))?;
                plan.evict(call, slot);
                Some(plan)
            })
        })
    };
    let Some((served, victims)) = with_lowest_victims(call, slot, [], choose) else { return false };
    let victims = reprieve(call, victims, |call| {
        open_room(call, slot, &served, 0) && fits(call.fleet, slot, &served)
    });
    let displace = |call: &mut Call| {
        victims.displace(call, slot);
        then(call).then_some(())
    };
    victims.len() > 0 && call.attempt(displace).is_some()
}

/// Runs `choose` with the priorities that the job may preempt: all below its own or, if the policy
/// wants the lowest victims, the fewest with which it succeeds. `more` are priorities to try beside
/// those at which some rack gains room.
pub fn with_lowest_victims<T>(
    call: &mut Call,
    slot: Slot,
    more: impl IntoIterator<Item = i32>,
    mut choose: impl FnMut(&mut Call, Means) -> Option<T>,
) -> Option<T> {
    let own = call.fleet.priority_to_preempt(slot);
    let mut best = choose(call, Means::Evict { below: own })?;
    if call.fleet.policy().victims == Preference::Fewest {
        return Some(best);
    }
    call.fleet.catch_up_victims(View::Free);
    let priorities = call.fleet.victims(View::Free).priorities().chain(more);
    let priorities = Vec::from_iter(BTreeSet::from_iter(priorities.filter(|other| *other < own)));
    let mut open = &priorities[..];
    while let Some(highest) = open.get(open.len() / 2) {
        match choose(call, Means::Evict { below: highest + 1 }) {
            Some(better) => (best, open) = (better, &open[..open.len() / 2]),
            None => open = &open[open.len() / 2 + 1..],
        }
    }
    Some(best)
}

/// Whether the job could go on without so many of its full slices, and without a short last one.
pub(super) fn can_lose(fleet: &Fleet, slot: Slot, slices: u32) -> bool {
    let record = fleet.record(slot);
    let kept = ranks_without(fleet, slot, u32::MAX).map(|ranks| ranks / record.job.slice_size);
    let kept = kept.and_then(|kept| kept.checked_sub(slices));
    kept.is_some_and(|kept| Some(kept * record.job.slice_size) >= record.job.min_nodes)
}
