//! The ladder's last rung before a stall: taking room from jobs of lower priority.

use std::collections::BTreeSet;

use super::rungs::{plan_swap, swap_or_move};
use super::{Damage, Rescue, Vacancy};
use crate::call::Call;
use crate::clearing::{
    Extent, Goal, Means, Victims, evict_for, evict_tasks, most_if_evicting, plan_clearing,
    reprieve, with_lowest_victims,
};
use crate::fleet::Slot;
use crate::job::Size;
use crate::placement;

/// Slices that must leave their racks are planned together if there are more than this many.
const FEW_SLICES: usize = 4;
/// Each victim is tried against the whole recovery, unless victims times slices are more than this.
const MAX_REPLAYS: usize = 1024;

/// Mends one slice: in its rack, or in another if that is cheaper.
pub fn preempt_for_one(call: &mut Call, vacancy: &Vacancy) -> bool {
    let slot = vacancy.slot;
    if let Size::Gpus(gpus) = call.fleet.job(slot).size {
        let mut request = placement::request(call.fleet, slot, 1, call.terms());
        if !vacancy.may_leave(call.fleet) {
            request.racks = vacancy.home().map(|(rack, _)| vec![rack]);
        }
        let evict = |call: &mut Call| {
            (evict_tasks(call, slot, &request, gpus) && swap_or_move(call, vacancy)).then_some(())
        };
        if call.attempt(evict).is_some() {
            return true;
        }
    }
    let request = vacancy.rescue().move_request(call.fleet, vacancy.index, call.terms());
    let choose = |call: &mut Call, means| {
        let goal = Goal::new(call, slot, &request, means);
        let could_move = vacancy.may_leave(call.fleet) && most_if_evicting(call.fleet, goal, 1) > 0;
        let away = could_move.then(|| plan_clearing(call.fleet, goal)).flatten();
        [plan_swap(call, vacancy, means), away].into_iter().flatten().min_by_key(|plan| plan.cost)
    };
    let homes = vacancy.home().into_iter().map(|(rack, _)| rack);
    let neighbours =
        homes.flat_map(|id| call.fleet.residents(id, call.fleet.rack(id).protected, false));
    let neighbours = neighbours.flat_map(|resident| resident.slots);
    let priorities: Vec<_> = neighbours.map(|other| call.fleet.job(other).priority).collect();
    let Some(plan) = with_lowest_victims(call, slot, priorities, choose) else { return false };
    let evict = |call: &mut Call| {
        plan.evict(call, slot);
        Some(())
    };
    let Some(((), victims)) = Victims::of(call, evict) else { return false };
    displace_needed(call, slot, victims, |call| swap_or_move(call, vacancy))
}

/// Displaces the victims that `mend` cannot do without, and runs it. All or nothing.
fn displace_needed(
    call: &mut Call,
    slot: Slot,
    victims: Victims,
    mend: impl Fn(&mut Call) -> bool,
) -> bool {
    let victims = reprieve(call, victims, |call| call.dry_run(&mend));
    let displace = |call: &mut Call| {
        victims.displace(call, slot);
        mend(call).then_some(())
    };
    call.attempt(displace).is_some()
}

/// Mends all of a job's slices, or evicts nobody.
pub fn preempt_for_all(call: &mut Call, rescue: Rescue, damage: &Damage) -> bool {
    let slot = rescue.slot;
    if damage.all.len() == 1 {
        return rescue.any(call, damage.all.iter().copied(), preempt_for_one);
    }
    if !has_hope(call, rescue, damage) {
        return false;
    }
    let leavers: BTreeSet<_> = damage.movers.difference(&damage.stayers).copied().collect();
    let one_by_one = |call: &mut Call| {
        let request = rescue
            .request(call.fleet, call.terms(), &leavers)
            .filter(|_| leavers.len() > FEW_SLICES);
        if let Some(request) = request {
            evict_for(call, slot, &request, Extent::All, |call| {
                mend(call, rescue, &leavers, swap_or_move)
            });
        }
        let by_any_means = |call: &mut Call, vacancy: &Vacancy| {
            swap_or_move(call, vacancy) || preempt_for_one(call, vacancy)
        };
        mend(call, rescue, &damage.all, by_any_means).then_some(())
    };
    let Some(((), victims)) = Victims::of(call, one_by_one) else { return false };
    // A victim of a later slice may have made room for an earlier one too.
    victims.len() * damage.all.len() <= MAX_REPLAYS
        && displace_needed(call, slot, victims, |call| {
            mend(call, rescue, &damage.all, swap_or_move)
        })
        || call.attempt(one_by_one).is_some()
}

/// Whether `rung` mends each of these slices that still needs it. It stops at the first that it does not.
fn mend(
    call: &mut Call,
    rescue: Rescue,
    indexes: &BTreeSet<u32>,
    rung: impl Fn(&mut Call, &Vacancy) -> bool,
) -> bool {
    indexes.iter().all(|index| rescue.vacancy(call.fleet, *index).is_none_or(|it| rung(call, &it)))
}

/// Whether the fleet's totals leave room for the full slices that cannot stay in their racks.
fn has_hope(call: &mut Call, rescue: Rescue, damage: &Damage) -> bool {
    let leavers = (damage.all.len() - damage.stayers.len()) as u32;
    let Some(request) = rescue.request(call.fleet, call.terms(), &damage.movers) else {
        return leavers == 0;
    };
    let needed = leavers.saturating_sub(u32::from(request.tail > 0));
    let means = Means::Evict { below: call.fleet.job(rescue.slot).priority };
    let goal = Goal::new(call, rescue.slot, &request, means);
    most_if_evicting(call.fleet, goal, needed) >= needed
}
