//! A claim that waits for a job to end must not keep that job from recovering.
//!
//! Say a queued gang has reserved a free rack and one of a running job's, and that job then loses
//! another. If the job could not move to the free rack, it would never end, and the gang never
//! start. So its recovery takes the turn of the first claim that waits for it.

use super::Claims;
use super::claim::rescue;
use super::outlook::waiting_lane;
use crate::fleet::{ClaimKind, Fleet, Part, Prospect, Slot, Turn, Viewer};
use crate::load::{Lane, Load};
use crate::topology::RackId;

/// For a stalled or draining job: a viewer that may take the room of the first claim which waits
/// for that job, and of all behind it. `None` if no such claim binds it. O(the job's slices), if
/// any reservation binds it.
pub(super) fn promoted(fleet: &Fleet, viewer: Viewer) -> Option<Viewer> {
    rescue(viewer.turn).filter(|_| !viewer.turn.borrows())?;
    fleet.holds().between(Turn::first(false)..viewer.first_unbound).next()?;
    let slices = &fleet.record(viewer.turn.slot).slices;
    let racks = slices.iter().flat_map(|slice| slice.racks(fleet.topology()));
    let first = racks.filter_map(|rack| first_to_wait_for(fleet, viewer.turn.slot, rack)).min()?;
    (first < viewer.first_unbound).then_some(Viewer { first_unbound: first, ..viewer })
}

/// The first claim whose hold in this rack would lack room if only this job stayed there.
fn first_to_wait_for(fleet: &Fleet, slot: Slot, id: RackId) -> Option<Turn> {
    let (rack, holds) = (fleet.rack(id), fleet.holds().of_side(id, false));
    holds.iter().find(|hold| hold.wait.prospect > Prospect::Ready)?;
    let leaves = |other: &Slot| *other != slot && fleet.job(*other).managed;
    let others =
        fleet.residents(id, rack.protected, false).filter(|it| it.slots.iter().all(leaves));
    let mut load = others.fold(rack.load(), |load, other| load - rack.load_on(other.nodes));
    let lacks_room = holds.iter().find(|hold| {
        let lane = if hold.part == Part::Standby {
            Lane::GANG
        } else {
            waiting_lane(fleet, hold.turn, hold.slot)
        };
        let room = match hold.home {
            Some(_) => load.available + rack.lost,
            None => fleet.rules().room(lane, rack.size, load).into(),
        };
        load = load + if hold.home.is_some() { Load::default() } else { hold.load };
        room < hold.nodes.into() && hold.turn.slot != slot
    });
    Some(lacks_room?.turn)
}

impl Claims {
    /// Wakes the recoveries behind a claim that has come to wait for the jobs in this rack.
    pub(super) fn wake_awaited(&mut self, fleet: &Fleet, turn: Turn, id: RackId) {
        if self.running[0] == 0 || turn.borrows() {
            return;
        }
        for slot in fleet.residents(id, fleet.rack(id).protected, false).flat_map(|it| it.slots) {
            for kind in [ClaimKind::Stalled, ClaimKind::Draining] {
                let other = fleet.jobs().turn(slot, kind);
                let is_bound = turn < Viewer::new(other, f64::INFINITY).first_unbound;
                if is_bound && self.open.contains_key(&other) {
                    self.woken.insert(other);
                }
            }
        }
    }
}
