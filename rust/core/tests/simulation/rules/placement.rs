//! New nodes are healthy, slices are whole and in scope (rule 1), and the reserve is kept (rule 2).

use rackslice_core::{ActionKind, Cause, Size};

use super::Step;

pub fn check(step: &Step) {
    let Step { mirror, action, transfers, record, .. } = *step;
    if matches!(action.kind, ActionKind::Adopt | ActionKind::Shrink) {
        return;
    }
    let avoided = mirror.avoided(&record.job);
    for node in transfers.iter().filter_map(|transfer| transfer.new) {
        assert!(
            mirror.is_usable_by(&record.job, node.0 as usize),
            "{node:?} is failed or draining"
        );
        assert!(!avoided.contains(&(node.0 as usize)), "the job avoids {node:?}");
    }
    if takes_room(step) || record.is_task() && action.cause == Cause::Failure {
        let terms = mirror.terms(&record.job);
        for node in transfers.iter().filter_map(|transfer| transfer.new) {
            let rack = &mirror.census.racks[mirror.rack_of(node).unwrap()];
            let has_borrowers =
                record.job.exclusive && !record.borrows() && !rack.borrowers.is_empty();
            assert!(!rack.excludes(terms) && !has_borrowers, "an exclusive job shares a rack");
        }
    }
    if !takes_room(step) {
        return;
    }
    let except = (action.kind == ActionKind::Move).then(|| step.index());
    let mut anchors = mirror.anchors(record, except);
    let (size, rack_of) = (record.job.slice_size, |node| mirror.seat_on(node).home.unwrap());
    for slice in transfers.chunk_by(|one, next| one.rank / size == next.rank / size) {
        let rack = rack_of(slice[0].new);
        assert!(
            slice.iter().all(|transfer| rack_of(transfer.new) == rack),
            "rule 1: a split slice"
        );
        if slice[0].rank % size > 0 {
            let top = record.slices().last().unwrap();
            assert!(
                top.iter().any(|seat| seat.home == Some(rack)),
                "rule 1: growth splits a slice"
            );
        } else {
            let is_permitted = match step.is_group_move {
                true => mirror.is_listed(&record.job, rack),
                false => mirror.permits(&record.job, &anchors, rack),
            };
            assert!(is_permitted, "rack {rack} is out of scope");
            anchors.push(rack);
        }
    }
    if action.kind == ActionKind::Start {
        let ranks = transfers.len() as u32;
        assert!(
            ranks == record.job.ranks() || ranks.is_multiple_of(size),
            "rule 1: part of a slice"
        );
    }
    for (rack, nodes) in nodes_by_rack(step) {
        assert!(
            nodes <= mirror.room_for(&record.job, rack),
            "rule 2: rack {rack} has no such room"
        );
    }
}

/// Whether the reserve applies. A swap may use it, and a task that joins others takes no new node.
fn takes_room(step: &Step) -> bool {
    matches!(step.action.kind, ActionKind::Start | ActionKind::Grow | ActionKind::Move)
}

fn nodes_by_rack(step: &Step) -> Vec<(usize, u32)> {
    let mut racks: Vec<(usize, u32)> = Vec::new();
    for node in step.transfers.iter().filter_map(|transfer| transfer.new) {
        let rack = step.mirror.rack_of(node).unwrap();
        if let Size::Gpus(gpus) = step.record.job.size
            && step.mirror.has_gpus(rack, node.0 as usize, &step.record.job, gpus)
        {
            continue;
        }
        match racks.iter_mut().rfind(|(known, _)| *known == rack) {
            Some((_, nodes)) => *nodes += 1,
            None => racks.push((rack, 1)),
        }
    }
    racks
}

/// Without lending, the racks in which this action makes the borrowers' share smaller.
pub fn opened_racks(step: &Step) -> Vec<usize> {
    if step.mirror.policy.lend || step.record.borrows() || !takes_room(step) {
        return Vec::new();
    }
    nodes_by_rack(step).into_iter().map(|(rack, _)| rack).collect()
}
