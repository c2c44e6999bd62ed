//! Sparing every victim that the others make needless.
//!
//! All the victims' slices are set aside. Then each victim in turn gets them back, and keeps them if
//! there is still room. Room only shrinks on the way, so one that could not be spared in its turn
//! could not be at the end either.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::evictions::{Loss, Victims, can_lose};
use crate::call::Call;
use crate::fleet::{Slice, Slot};
use crate::policy::Victims as Preference;

/// The victims without which `has_room` fails. Each elastic one loses as few slices as it can.
pub fn reprieve(
    call: &mut Call,
    victims: Victims,
    has_room: impl Fn(&mut Call) -> bool,
) -> Victims {
    let mut order: Vec<_> = victims.0.keys().copied().collect();
    if call.fleet.policy().victims == Preference::Fewest {
        order.sort_by_key(|turn| Reverse(call.fleet.gpus_held(turn.slot)));
    }
    call.dry_run(|call| {
        let absent: Vec<_> =
            order.iter().map(|turn| Absent::new(call, turn.slot, &victims.0[turn])).collect();
        if !has_room(call) {
            return victims;
        }
        let losses = order.into_iter().zip(&absent);
        Victims(losses.filter_map(|(turn, job)| Some((turn, job.loss(call, &has_room)?))).collect())
    })
}

/// The slices of one victim that are set aside.
struct Absent {
    slot: Slot,
    /// Ascending. A short last slice goes whenever a full one does, and is not among these.
    full: Vec<(u32, Slice)>,
    short: Option<(u32, Slice)>,
    /// Those of the jobs that its eviction would take with it.
    others: Vec<(Slot, u32, Slice)>,
    /// The most full slices that it can lose and run on, if it can shrink at all.
    slack: Option<usize>,
}

impl Absent {
    fn new(call: &mut Call, slot: Slot, loss: &Loss) -> Self {
        let record = call.fleet.record(slot);
        let (count, full_count) =
            (record.slices.len() as u32, record.ranks() / record.job.slice_size);
        let slice = |index: u32| (index, record.slices[index as usize].clone());
        let full: Vec<_> = match loss {
            Loss::All => (0..full_count).map(slice).collect(),
            Loss::Slices(slices) => slices.range(..full_count).copied().map(slice).collect(),
        };
        let short = (full_count < count).then(|| slice(full_count));
        let slack =
            (0..=full.len()).take_while(|lost| can_lose(call.fleet, slot, *lost as u32)).last();
        full.iter().chain(&short).for_each(|(index, _)| call.put(slot, *index, Slice::none()));
        let others = call
            .fleet
            .evicted_with(slot)
            .filter(|other| *loss == Loss::All && !call.fleet.job(*other).borrows());
        let slices_of = |other: Slot| {
            (0..)
                .zip(&call.fleet.record(other).slices)
                .map(move |(index, slice)| (other, index, slice.clone()))
        };
        let others: Vec<_> = others.flat_map(slices_of).collect();
        others.iter().for_each(|&(other, index, _)| call.put(other, index, Slice::none()));
        Self { slot, full, short, others, slack }
    }

    /// Gives back all that can be given back, and returns what the job must lose.
    fn loss(&self, call: &mut Call, has_room: &impl Fn(&mut Call) -> bool) -> Option<Loss> {
        let spare_others = |call: &mut Call| {
            self.others
                .iter()
                .for_each(|(other, index, slice)| call.put(*other, *index, slice.clone()));
            let loss =
                (self.others.is_empty() || has_room(call)).then(|| self.own_loss(call, has_room));
            loss.filter(|loss| *loss != Some(Loss::All))
        };
        call.attempt(spare_others).unwrap_or(Some(Loss::All))
    }

    fn own_loss(&self, call: &mut Call, has_room: &impl Fn(&mut Call) -> bool) -> Option<Loss> {
        let slot = self.slot;
        let give_back = |call: &mut Call, slices: &mut dyn Iterator<Item = &(u32, Slice)>| {
            let attempt = |call: &mut Call| {
                slices.for_each(|(index, slice)| call.put(slot, *index, slice.clone()));
                has_room(call).then_some(())
            };
            call.attempt(attempt).is_some()
        };
        if give_back(call, &mut self.full.iter().chain(&self.short)) {
            return None;
        }
        let Some(slack) = self.slack else { return Some(Loss::All) };
        let shrink = |call: &mut Call| {
            let needed =
                self.full.iter().filter(|slice| !give_back(call, &mut [*slice].into_iter()));
            let mut lost: BTreeSet<_> = needed.map(|(index, _)| *index).collect();
            let can_shrink = lost.len() <= slack;
            lost.extend(self.short.as_ref().map(|(index, _)| *index));
            can_shrink.then_some(Loss::Slices(lost))
        };
        call.attempt(shrink).or(Some(Loss::All))
    }
}
