//! Sharing a few racks among the slices of a group, by trying every way that is not like another.
//!
//! It is exact for a small group on a small fleet, and otherwise stops after a fixed amount of work.

use std::cmp::Reverse;
use std::ops::Range;

use super::Request;
use super::request::group_levels;
use crate::bits;
use crate::fleet::{Fleet, GroupId, Slot, Viewer};
use crate::index::View;
use crate::job::Size;
use crate::load::{Load, Work};
use crate::topology::RackId;

const MAX_SITES: usize = 64;
const MAX_SLICES: u32 = 64;
/// The bound on a search. One step tries one slice in one rack.
const MAX_STEPS: u32 = 20_000;

pub(super) struct Member {
    pub slot: Slot,
    pub request: Request,
}

#[derive(Clone, PartialEq)]
struct Site {
    size: u8,
    /// Its load now, and with all that earlier claims keep.
    loads: [Load; 2],
    /// Bit `i`: it has a slice of member `i`.
    members: u64,
}

struct Packer<'a> {
    fleet: &'a Fleet,
    members: &'a [Member],
    /// The level of the group's `spread`.
    spread: Option<usize>,
    racks: Vec<RackId>,
    sites: Vec<Site>,
    /// (member, size) for each slice, and the sites of the first so many.
    slices: Vec<(usize, u8)>,
    chosen: Vec<usize>,
    /// Whether two racks of one block that hold the same are alike to all the members.
    are_alike: bool,
    steps: u32,
}

/// For each member, the racks of its slices in rank order. `held` are the racks that the viewer has
/// reserved.
pub(super) fn pack(
    fleet: &mut Fleet,
    group: GroupId,
    members: &[Member],
    (viewer, held): (Option<Viewer>, &[RackId]),
    domain: Option<&Range<u32>>,
) -> Option<Vec<Vec<RackId>>> {
    let (first, last) = (members[0].request.lane, members[members.len() - 1].request.lane);
    fleet.catch_up(first, View::Free);
    let (fleet, borrows) = (&*fleet, first.borrows());
    let range = domain.cloned().unwrap_or(0..fleet.topology().rack_count());
    let mut racks: Vec<_> = range.clone().take(MAX_SITES + 1).map(RackId).collect();
    if racks.len() > MAX_SITES {
        racks = held.iter().copied().filter(|rack| range.contains(&rack.0)).collect();
        for lane in [first, fleet.rules().widest_lane_of(borrows), last] {
            let index = fleet.index(lane, View::Free);
            let mut classes: Vec<_> = index.classes(1).collect();
            classes.sort_by_key(|class| Reverse(class.room()));
            let roomiest =
                classes.into_iter().flat_map(|class| index.members(class, range.clone()));
            racks.extend(roomiest.take(MAX_SITES).map(RackId));
        }
        racks.sort_unstable();
        racks.dedup();
    }
    let loads = |id: RackId| {
        let holds = viewer.into_iter().flat_map(|viewer| fleet.holds().binding(viewer, id));
        let kept =
            holds.map(|hold| hold.kept).min_by_key(|kept| kept.available).unwrap_or_default();
        [Load::default(), kept].map(|kept| fleet.rack(id).load_for(borrows) + kept)
    };
    let mut packer = Packer::new(fleet, group, members, racks, loads)?;
    packer.place().then(|| packer.placements())
}

/// Whether the members are sure not to fit these racks, even if they were empty and healthy.
pub(super) fn never_packs(
    fleet: &Fleet,
    group: GroupId,
    members: &[Member],
    racks: Range<u32>,
) -> bool {
    // A task is counted as a whole node, which is too much to prove anything.
    if racks.len() > MAX_SITES
        || members.iter().any(|it| matches!(fleet.job(it.slot).size, Size::Gpus(_)))
    {
        return false;
    }
    let empty =
        |id| [Load { available: fleet.topology().nodes_in(id).len() as i32, ..Load::default() }; 2];
    let packer = Packer::new(fleet, group, members, racks.map(RackId).collect(), empty);
    let is_sure = members.iter().all(|member| !fleet.avoids_any(member.slot));
    is_sure && packer.is_some_and(|mut packer| !packer.place() && packer.steps <= MAX_STEPS)
}

impl<'a> Packer<'a> {
    fn new(
        fleet: &'a Fleet,
        group: GroupId,
        members: &'a [Member],
        mut racks: Vec<RackId>,
        loads: impl Fn(RackId) -> [Load; 2],
    ) -> Option<Self> {
        if members.iter().map(|member| member.request.count()).sum::<u32>() > MAX_SLICES {
            return None;
        }
        let sizes = |(at, Member { request, .. }): (usize, &'a Member)| {
            (0..request.count() as usize).map(move |index| (at, request.size_of(index)))
        };
        let mut slices: Vec<_> = members.iter().enumerate().flat_map(sizes).collect();
        slices.sort_by_key(|&(at, size)| {
            (members[at].request.lane.work >= Work::Borrow, Reverse(size))
        });
        racks.sort_by_cached_key(|id| loads(*id)[1].available);
        let site = |id: &RackId| Site { size: fleet.rack(*id).size, loads: loads(*id), members: 0 };
        Some(Self {
            fleet,
            members,
            spread: group_levels(fleet, group)[1],
            sites: racks.iter().map(site).collect(),
            racks,
            slices,
            chosen: Vec::new(),
            are_alike: members
                .iter()
                .all(|it| fleet.job(it.slot).racks().is_none() && !fleet.avoids_any(it.slot)),
            steps: 0,
        })
    }

    /// Finds sites for the slices that have none.
    fn place(&mut self) -> bool {
        let next = self.chosen.len();
        let Some(&(member, size)) = self.slices.get(next) else { return true };
        let least = self.slices[next..].iter().map(|(_, size)| i32::from(*size)).min().unwrap_or(0);
        let left =
            self.sites.iter().map(|site| site.loads[0].available).filter(|nodes| *nodes >= least);
        if left.sum::<i32>() < self.slices[next..].iter().map(|(_, size)| i32::from(*size)).sum() {
            return false;
        }
        // Slices that are alike take their sites in order.
        let is_like_last = next > 0 && self.slices[next - 1] == (member, size);
        let load = Load::of(size.into(), self.members[member].request.lane);
        let mut tried = Vec::new();
        for at in if is_like_last { self.chosen[next - 1] } else { 0 }..self.sites.len() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return false;
            }
            if !self.takes(at, member, size) || tried.iter().any(|other| self.is_like(at, *other)) {
                continue;
            }
            tried.push(at);
            let before = self.sites[at].clone();
            self.sites[at].loads = before.loads.map(|known| known + load);
            self.sites[at].members |= 1 << member;
            self.chosen.push(at);
            if self.place() {
                return true;
            }
            self.chosen.pop();
            self.sites[at] = before;
        }
        false
    }

    fn is_like(&self, one: usize, other: usize) -> bool {
        let topology = self.fleet.topology();
        let block =
            |at: usize| topology.around(topology.rack_level().checked_sub(1), self.racks[at]);
        self.are_alike && self.sites[one] == self.sites[other] && block(one) == block(other)
    }

    fn takes(&self, at: usize, member: usize, size: u8) -> bool {
        let (fleet, topology) = (self.fleet, self.fleet.topology());
        let (Member { slot, request }, id, site) =
            (&self.members[member], self.racks[at], &self.sites[at]);
        let avoided = i32::from(bits::count(fleet.avoided(*slot, id) & fleet.rack(id).available()));
        let has_room = |load: &Load| {
            let load = Load { available: load.available - avoided, ..*load };
            fleet.rules().room(request.lane, site.size, load) >= size
        };
        let suits = |(&(other, _), site): (&(usize, u8), &usize)| {
            let shares = |range: Range<u32>| range.contains(&self.racks[*site].0);
            if other == member {
                return shares(topology.around(request.within, id))
                    && !(request.spread && shares(request.kept_apart(topology, id)));
            }
            let wants_it_alone = [member, other].map(|at| {
                let job = fleet.job(self.members[at].slot);
                job.borrows().then_some(job.exclusive)
            });
            let clash =
                matches!(wants_it_alone, [Some(one), Some(other)] if one || other) && *site == at;
            !(clash || self.spread.is_some() && shares(topology.around(self.spread, id)))
        };
        site.loads.iter().all(has_room)
            && request.permits(topology, id)
            && self.slices.iter().zip(&self.chosen).all(suits)
    }

    fn placements(&self) -> Vec<Vec<RackId>> {
        let of_member = |member: usize| {
            let own =
                self.slices.iter().zip(&self.chosen).filter(|((other, _), _)| *other == member);
            let mut own: Vec<_> =
                own.map(|((_, size), site)| (Reverse(*size), self.racks[*site])).collect();
            own.sort_unstable();
            own.into_iter().map(|(_, rack)| rack).collect()
        };
        (0..self.members.len()).map(of_member).collect()
    }
}
