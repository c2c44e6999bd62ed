//! Finding the sleeping claims that a freed rack could serve, without reading the others.
//!
//! A sleeping claim **watches** the places where it could run. The claims of running jobs that
//! watch one place and have one `Shape` stand in a line, by their turns. A freed rack wakes only
//! the first of each line that watches it. If the rack is of no use to that one, it is of none to
//! those behind it; if it is, the next is woken in turn.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::claim::rescue;
use super::inversion::promoted;
use super::needs::Needs;
use super::timers::due_at;
use super::{Claim, Claims};
use crate::fleet::{ClaimKind, Fleet, Prospect, Turn, Viewer};
use crate::job::Size;
use crate::load::Lane;
use crate::policy::Standby;
use crate::topology::{RackId, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Anywhere,
    /// A domain of a level.
    Domain(u8, u32),
}

/// What makes the claims of running jobs alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    kind: ClaimKind,
    is_due: bool,
    /// That of its reservation.
    prospect: Option<Prospect>,
    lane: Lane,
    /// Whether it must leave the standby, if it is a recovery.
    keeps_standby: bool,
    /// The nodes of a full slice and of a short one, and a task's GPUs.
    sizes: [u8; 3],
    /// The full slices that it must have at once.
    slices: u32,
    /// The level of its `within`, and the domain to which its other slices bind it.
    domain: Option<(u8, Option<u32>)>,
    /// The turn that it takes from a claim which waits for its job.
    promotion: Option<Turn>,
    /// The arrival of a job that is like no other.
    own: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    Alike(Shape),
    /// Slices that wait for their neighbours to find room elsewhere: see `Vacancy::crowding`.
    Crowded(u8, u8),
    /// The first jobs of the queue's lines. They all differ, so each is woken.
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Watch {
    borrows: bool,
    place: Place,
    pub line: Line,
}

pub(super) type Watches = SmallVec<[Watch; 1]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Watchers(BTreeMap<Watch, BTreeSet<Turn>>);

impl Watchers {
    /// The lines that watch any of these racks.
    pub fn of(&self, topology: &Topology, borrows: bool, racks: &[RackId]) -> Vec<Watch> {
        let at = |place| {
            let from = self.0.range(Watch { borrows, place, line: FIRST_LINE }..);
            from.map(|(watch, _)| *watch)
                .take_while(move |it| (it.borrows, it.place) == (borrows, place))
        };
        let mut watches: Vec<_> = at(Place::Anywhere).collect();
        if watches.len() < self.0.len() {
            for level in 0..topology.levels().len() {
                let domains = topology.domains_of(level, racks.iter().copied()).into_iter();
                watches.extend(domains.flat_map(|domain| at(Place::Domain(level as u8, domain))));
            }
        }
        watches
    }

    /// The first claim of a line, or the first behind `after`.
    pub fn next(&self, watch: &Watch, after: Option<Turn>) -> Option<Turn> {
        use std::ops::Bound::{Excluded, Unbounded};
        self.0.get(watch)?.range((after.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }
}

/// The least of all lines, at which a range of watches starts.
const FIRST_LINE: Line = Line::Alike(Shape {
    kind: ClaimKind::Stalled,
    is_due: false,
    prospect: None,
    lane: Lane::GANG,
    keeps_standby: false,
    sizes: [0; 3],
    slices: 0,
    domain: None,
    promotion: None,
    own: None,
});

impl Claims {
    /// Has a claim watch what it must, as things stand.
    pub(super) fn watch(&mut self, fleet: &Fleet, turn: Turn) {
        let claim = &self.open[&turn];
        // What a queued job watches never changes.
        if turn.kind != ClaimKind::Queued || claim.watches.is_empty() {
            let needs = Needs::of(fleet, self, turn, claim);
            self.set_watches(turn, needs.map(|it| watches(fleet, &it, claim)).unwrap_or_default());
        }
    }

    /// Whether no claim that is alike comes before this one.
    pub(super) fn leads_its_like(&self, turn: Turn) -> bool {
        let first =
            self.open[&turn].watches.first().filter(|watch| matches!(watch.line, Line::Alike(_)));
        first.is_none_or(|watch| self.watchers.next(watch, None) == Some(turn))
    }

    pub(super) fn set_watches(&mut self, turn: Turn, watches: Watches) {
        let claim = self.open.get_mut(&turn).expect("the claim is open");
        if claim.watches == watches {
            return;
        }
        for watch in std::mem::replace(&mut claim.watches, watches) {
            let line = self.watchers.0.get_mut(&watch).expect("the claim is in the line");
            line.remove(&turn);
            if line.is_empty() {
                self.watchers.0.remove(&watch);
            }
        }
        for watch in &claim.watches {
            self.watchers.0.entry(*watch).or_default().insert(turn);
        }
    }
}

fn watches(fleet: &Fleet, needs: &Needs, claim: &Claim) -> Watches {
    let (turn, request) = (needs.waiter.turn, &needs.request);
    let (topology, policy) = (fleet.topology(), fleet.policy());
    let watch = |place, line| Watch { borrows: turn.borrows(), place, line };
    let line = if turn.kind == ClaimKind::Queued {
        Line::Queue
    } else {
        Line::Alike(shape(fleet, needs, claim))
    };
    // Room in any rack may take a job that is moved for it, or make up the standby.
    let keeps_standby = policy.standby != Standby::Count(0)
        && (turn.kind >= ClaimKind::Shrunk || fleet.record(turn.slot).forgoes_standby);
    // So may room for another member of its group, or one that moves and takes its domain along.
    let looks_further = !turn.borrows() && (policy.defrag || keeps_standby)
        || fleet.record(turn.slot).group.is_some();
    let domain = |level: usize, rack| Place::Domain(level as u8, topology.domain_of(level, rack));
    let mut watches: Watches = match (&request.racks, request.within.zip(request.anchors.first())) {
        _ if rescue(turn).is_some() && claim.damage.movers.is_empty() => Watches::new(),
        _ if has_several_domains(fleet, needs, claim) => [watch(Place::Anywhere, line)].into(),
        (Some(racks), _) if !looks_further => {
            racks.iter().map(|rack| watch(domain(topology.rack_level(), *rack), line)).collect()
        }
        (_, Some((level, anchor))) if !looks_further => {
            [watch(domain(level, *anchor), line)].into()
        }
        _ => [watch(Place::Anywhere, line)].into(),
    };
    let crowdings = BTreeSet::from_iter(claim.crowded.values());
    watches.extend(
        crowdings
            .into_iter()
            .map(|&(least, nodes)| watch(Place::Anywhere, Line::Crowded(least, nodes))),
    );
    watches
}

/// A slice recovers in the domain of its job's other slices. Those may differ from slice to slice,
/// if the job was adopted across domains or has lost a rack from the topology.
fn has_several_domains(fleet: &Fleet, needs: &Needs, claim: &Claim) -> bool {
    let (request, all) = (&needs.request, &claim.damage.all);
    let Some(first) = all.first().filter(|_| request.within.is_some() && all.len() > 1) else {
        return false;
    };
    let own = fleet.record(needs.waiter.turn.slot).slices[*first as usize].racks(fleet.topology());
    let range = request.range(fleet.topology());
    own.is_empty() || own.iter().chain(&request.anchors).any(|rack| !range.contains(&rack.0))
}

fn shape(fleet: &Fleet, needs: &Needs, claim: &Claim) -> Shape {
    let (turn, request) = (needs.waiter.turn, &needs.request);
    let gpus = if let Size::Gpus(gpus) = fleet.job(turn.slot).size { gpus } else { 0 };
    let held = fleet.holds().of(turn);
    // Its own racks, or those of slices that could stay, make a difference that no shape shows.
    let is_unlike = request.racks.is_some()
        || request.spread
        || fleet.avoids_any(turn.slot)
        || fleet.record(turn.slot).group.is_some()
        || fleet.has_windows_ahead()
            && (rescue(turn).is_some() || fleet.job(turn.slot).duration_s.is_some())
        || has_several_domains(fleet, needs, claim)
        || gpus > 0 && fleet.policy().preempt
        || claim.damage.all.len() > 1 && !claim.damage.stayers.is_empty()
        || claim.damage.movers.len() < claim.damage.all.len();
    Shape {
        kind: turn.kind,
        is_due: due_at(fleet, turn, claim) <= fleet.now(),
        prospect: held.map(|held| held.prospect()),
        // A lane's number depends on which jobs came before.
        lane: Lane { number: 0, ..request.lane },
        keeps_standby: rescue(turn).is_some_and(|rescue| rescue.is_left_out(fleet)),
        sizes: [
            request.slice_size,
            if turn.kind == ClaimKind::Shrunk { 0 } else { request.tail },
            gpus,
        ],
        slices: if needs.is_divisible { request.slices.min(1) } else { request.slices },
        domain: request.within.map(|level| {
            let anchor = request.anchors.first();
            (level as u8, anchor.map(|rack| fleet.topology().domain_of(level, *rack)))
        }),
        promotion: promoted(fleet, Viewer::new(turn, f64::INFINITY)).map(|it| it.first_unbound),
        own: is_unlike.then_some(turn.arrival),
    }
}
