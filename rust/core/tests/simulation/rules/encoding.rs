//! Each kind of action names the ranks that the design's table says, so ranks are stable (rule 5).

use std::ops::Range;

use rackslice_core::{ActionKind, Cause, NodeId, Size};

use super::Step;
use crate::call::Call;
use crate::model::Seat;

/// Checks the action's shape, and returns the job's seats after it.
pub fn seats_after(step: &Step) -> Vec<Seat> {
    let Step { mirror, action, transfers, record, .. } = *step;
    assert!(!transfers.is_empty(), "the action has no ranks");
    let mut rest = action.transfers();
    assert!(rest.next().is_some() && rest.len() == transfers.len() - 1);
    assert!(transfers.is_sorted_by(|one, next| one.rank < next.rank), "ranks are out of order");
    assert_eq!(action.old_gpus, record.gpus, "the old GPUs are not those that the job has");
    let mut seats = record.seats.clone();
    for transfer in transfers {
        let rank = transfer.rank as usize;
        if rank == seats.len() {
            seats.push(mirror.seat_on(None));
        }
        assert_eq!(transfer.old, seats[rank].node, "rank {rank} is not on its old node");
        (seats[rank].node, seats[rank].is_rejected) = (transfer.new, false);
        seats[rank].home = mirror.seat_on(transfer.new).home.or(seats[rank].home);
    }

    let (before, first) = (record.seats.len(), step.index() * record.slice_size());
    let slice = first..before.min(first + record.slice_size());
    let ranks = || transfers.iter().map(|transfer| transfer.rank as usize);
    let names = |range: Range<usize>, test: &dyn Fn(Seat) -> bool| {
        ranks().eq(range.filter(|rank| record.seats.get(*rank).is_none_or(|seat| test(*seat))))
    };
    let takes = transfers.iter().all(|transfer| transfer.new.is_some());
    let leaves = transfers.iter().all(|transfer| transfer.new.is_none());
    let is_lost = |seat| mirror.is_lost(record, seat);
    let stays_home = || ranks().all(|rank| seats[rank].home == record.seats[rank].home);
    let is_sound = match action.kind {
        ActionKind::Start => before == 0 && takes,
        ActionKind::Grow => before > 0 && takes && names(before..seats.len(), &|_| true),
        ActionKind::Swap if action.cause == Cause::Failure => {
            takes && stays_home() && names(slice, &is_lost)
        }
        ActionKind::Swap => {
            let may_leave =
                |rank| record.is_task() || mirror.is_draining(record, record.seats[rank]);
            takes && ranks().all(|rank| slice.contains(&rank) && may_leave(rank)) && stays_home()
        }
        ActionKind::Move => takes && names(slice, &|_| true) && !stays_home(),
        ActionKind::Stall => leaves && names(slice, &|seat| is_lost(seat) && seat.node.is_some()),
        ActionKind::Stop | ActionKind::Evict => {
            seats.clear();
            leaves && names(0..before, &|_| true)
        }
        ActionKind::Shrink => {
            seats = shrunk(step, &seats);
            true
        }
        ActionKind::Adopt => {
            seats = adopted(step, &seats);
            names(0..before.max(seats.len()), &|_| true)
        }
    };
    assert!(is_sound, "the ranks or nodes do not suit a {:?}", action.kind);

    let job = match step.call {
        Call::Adopt(job, ..) if action.kind == ActionKind::Adopt => job,
        _ => &record.job,
    };
    let gpus = match (job.size, seats.first().and_then(|seat| seat.node)) {
        (Size::Gpus(gpus), Some(_)) => gpus.into(),
        _ => 0,
    };
    assert_eq!(action.new_gpus.count_ones(), gpus, "the job gets the wrong number of GPUs");
    assert_eq!(u32::from(action.new_gpus) >> mirror.topology.gpus_per_node(), 0, "no such GPU");
    let sizes = job.min_nodes.unwrap_or(job.ranks())..=job.ranks();
    assert!(seats.is_empty() || sizes.contains(&(seats.len() as u32)), "rule 1: the size is wrong");
    seats
}

fn shrunk(step: &Step, after: &[Seat]) -> Vec<Seat> {
    let Step { mirror, record, transfers, .. } = *step;
    let mut seats = match step.action.cause {
        Cause::Request => record.seats[..record.job.ranks() as usize].to_vec(),
        _ => record.seats_without(step.index()),
    };
    // A slice that takes over the top slice's seats is not given the nodes that those have lost.
    for seat in seats.iter_mut().skip(step.index() * record.slice_size()).take(record.slice_size())
    {
        seat.node = seat.node.filter(|_| !mirror.is_lost(record, *seat));
        seat.is_rejected = false;
    }
    let ranks = seats.len();
    let dropped = transfers.iter().filter(|transfer| transfer.rank as usize >= ranks);
    assert_eq!(dropped.count(), after.len() - ranks, "a dropped rank is not named");
    assert_nodes(after, &seats.iter().map(|seat| seat.node).collect::<Vec<_>>());
    seats
}

/// A rank with no node belongs in the rack that holds most of its slice, unless the slice is as
/// it was, and so has a rack already.
fn adopted(step: &Step, after: &[Seat]) -> Vec<Seat> {
    let Call::Adopt(job, nodes, gpus) = step.call else { panic!("nothing was adopted") };
    assert_nodes(after, nodes);
    if let (Some(gpus), Some(_)) = (gpus, nodes[0]) {
        assert_eq!(step.action.new_gpus, gpus.iter().map(|gpu| 1 << gpu).sum::<u16>());
    }
    let mut seats: Vec<_> = nodes.iter().map(|node| step.mirror.seat_on(*node)).collect();
    let is_same_kind = step.record.is_task() == matches!(job.size, Size::Gpus(_));
    for (index, slice) in seats.chunks_mut(job.slice_size as usize).enumerate() {
        if slice.iter().any(|seat| seat.node.is_none()) {
            let is_same = |old: &&[Seat]| {
                is_same_kind && old.iter().map(|it| it.node).eq(slice.iter().map(|it| it.node))
            };
            if let Some(old) = step.record.slices().nth(index).filter(is_same) {
                slice.copy_from_slice(old);
                continue;
            }
            let share = |rack: usize| slice.iter().filter(|seat| seat.home == Some(rack)).count();
            let racks = slice.iter().filter_map(|seat| seat.home);
            let main = racks.min_by_key(|rack| (usize::MAX - share(*rack), *rack));
            slice.iter_mut().for_each(|seat| seat.home = seat.home.or(main));
        }
    }
    seats
}

fn assert_nodes(seats: &[Seat], nodes: &[Option<NodeId>]) {
    let expected = |rank: usize| nodes.get(rank).copied().flatten();
    let agree = seats.iter().enumerate().all(|(rank, seat)| seat.node == expected(rank));
    assert!(agree, "the action leaves {seats:?}, not {nodes:?}");
}
