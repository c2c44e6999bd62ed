//! Placements are good (rule 4), in the cases where the rule leaves no choice.

use rackslice_core::{Action, Job, NodeId, RackId, Scope, Size, Spares};

use crate::model::{Kind, Mirror, Record, Want, is_rigid_gang};

/// More healthy spares than this are all the same to the core.
const SPARES_COMPARED: i32 = 7;

pub fn check(mirror: &Mirror, job: &Job, start: &Action, standby: u32) {
    let nodes: Vec<_> = start.transfers().map(|transfer| transfer.new.unwrap()).collect();
    let opened = mirror.sight(job, 0..mirror.health.len()).opened;
    if !opened.is_empty() {
        return check_windows(mirror, job, &nodes, &opened);
    }
    if mirror.avoids_any(job) {
        return check_avoider(mirror, job, start, standby);
    }
    if let Size::Gpus(gpus) = job.size {
        return check_task(mirror, job, gpus, nodes[0], standby);
    }
    let want = mirror.want(job, nodes.len() as u32, &[], standby);
    let slices = nodes.chunks(want.size as usize);
    let racks: Vec<_> = slices.map(|slice| mirror.rack_of(slice[0]).unwrap()).collect();
    assert!(racks[..want.slices as usize].is_sorted(), "rule 4: neighbouring ranks are apart");
    check_nodes(mirror, &want, &nodes, racks[0]);
    // Keeping the standby comes first, and may cost a block or a better rack.
    let is_choosy = |record: &Record| {
        is_rigid_gang(&record.job)
            && (record.job.scope.is_some()
                || record.group.is_some()
                || record.slice_size() > mirror.standby_size as usize)
    };
    let has_choice = || job.within().is_none() && !mirror.jobs.iter().any(is_choosy);
    if want.standby > 0
        && (mirror.whole_racks() < want.standby + racks.len() as u32 || !has_choice())
    {
        return;
    }
    let want = Want { standby: 0, ..want };
    match racks[..] {
        [rack] => check_rack(mirror, &want, rack),
        _ => check_span(mirror, &want, &racks),
    }
}

/// Within a rack, the nodes that await maintenance go first.
fn check_windows(mirror: &Mirror, job: &Job, nodes: &[NodeId], opened: &[usize]) {
    let is_left = |node: &&usize| {
        mirror.census.nodes[**node].shown == 0 && !nodes.contains(&NodeId(**node as u32))
    };
    let lasting = nodes.iter().filter(|node| mirror.health[node.0 as usize].is_usable());
    for node in lasting.filter(|_| matches!(job.size, Size::Nodes(_))) {
        let rack = mirror.nodes_in(mirror.rack_of(*node).unwrap());
        assert!(
            !opened.iter().filter(is_left).any(|it| rack.contains(it)),
            "a node that awaits maintenance was left"
        );
    }
}

/// It is placed as well as if the nodes that it avoids were draining. Those count as a part of the
/// standby, though, and so of which racks are whole.
fn check_avoider(mirror: &Mirror, job: &Job, start: &Action, standby: u32) {
    let mut seen = mirror.clone();
    for node in mirror.avoided(job) {
        (seen.health[node].drained_at, seen.health[node].window) = (Some(0.0), None);
    }
    seen.recount();
    if seen.whole_racks() == mirror.whole_racks() {
        let scope = job.scope.as_deref().map(|it| Scope { avoid: None, ..it.clone() }.into());
        check(&seen, &Job { scope, ..job.clone() }, start, standby);
    }
}

/// One domain of each level where one is enough, and the fewest of the coarsest.
fn check_span(mirror: &Mirror, want: &Want, racks: &[usize]) {
    for level in want.within.unwrap_or(0)..mirror.topology.levels().len() - 1 {
        let mut spanned: Vec<_> = racks.iter().map(|rack| mirror.domain(level, *rack)).collect();
        spanned.sort_unstable();
        spanned.dedup();
        if spanned.len() == 1 {
            continue;
        }
        let domains = want
            .racks
            .chunk_by(|one, next| mirror.domain(level, *one) == mirror.domain(level, *next));
        let mut fits: Vec<_> = domains.map(|racks| mirror.fit_in(want, racks, 0)).collect();
        assert!(fits.iter().all(|(_, all)| !all), "rule 4: one domain of level {level} is enough");
        fits.sort_unstable();
        let in_fewer: u32 = fits.iter().rev().take(spanned.len() - 1).map(|(most, _)| most).sum();
        let needed = want.slices + u32::from(want.tail > 0);
        assert!(level > 0 || in_fewer < needed, "rule 4: fewer domains are enough");
    }
}

/// Repeat offenders are avoided first. Then comes the tightest rack and, of those that the slice
/// fills, the one with the most healthy spares.
fn check_rack(mirror: &Mirror, want: &Want, chosen: usize) {
    let has_offenders = (0..mirror.health.len()).any(|node| mirror.is_offender(node));
    if want.terms.kind == Kind::Borrower {
        return;
    }
    let room = |rack| mirror.room(rack, want.terms);
    if has_offenders {
        let offends = |node: &usize| mirror.health[*node].is_usable() && mirror.is_offender(*node);
        let is_clean = |id: usize| {
            let (rack, offenders) = (&mirror.census.racks[id], mirror.nodes_in(id).filter(offends));
            room(id) >= want.size
                && rack.available - rack.claims - offenders.count() as i32 >= room(id) as i32
        };
        let could_avoid = want.racks.iter().any(|rack| is_clean(*rack));
        return assert!(!could_avoid || is_clean(chosen), "a rack had a spare for each offender");
    }
    let spares = |rack: usize| {
        let rack = &mirror.census.racks[rack];
        (rack.available - rack.claims - want.size as i32).min(SPARES_COMPARED)
    };
    // Pooled spares keep gangs and single nodes in separate racks, before tightness.
    let is_mixed = |rack: usize| {
        let rack = &mirror.census.racks[rack];
        let others =
            if want.terms.kind == Kind::Gang { rack.protected - rack.gang } else { rack.gang };
        mirror.policy.spares == Spares::Pooled && others > 0
    };
    let is_whole = |rack| mirror.room(rack, Kind::Gang) >= mirror.standby_size;
    for &other in want.racks.iter().filter(|rack| room(**rack) >= want.size) {
        assert!(is_whole(other) || !is_whole(chosen), "rule 4: it need not break a whole rack");
        if (is_whole(other), is_mixed(other)) == (is_whole(chosen), is_mixed(chosen)) {
            assert!(room(chosen) <= room(other), "rule 4: rack {other} is tighter");
            let is_healthier = room(other) == want.size && spares(other) > spares(chosen);
            assert!(!is_healthier, "rule 4: rack {other} has more healthy spares");
        }
    }
}

/// Of a rack's idle nodes, protected work takes the most trusted, and borrowers the least.
fn check_nodes(mirror: &Mirror, want: &Want, nodes: &[NodeId], rack: usize) {
    let worth = |node: usize| {
        let doubt = mirror.doubt(node);
        if want.terms.kind == Kind::Borrower { doubt } else { -doubt }
    };
    let is_taken = |node: &usize| nodes.iter().any(|taken| taken.0 as usize == *node);
    let is_idle =
        |node: &usize| mirror.health[*node].is_usable() && mirror.census.nodes[*node].shown == 0;
    let worst_taken: Option<i32> = mirror.nodes_in(rack).filter(is_taken).map(worth).min();
    let best_left =
        mirror.nodes_in(rack).filter(is_idle).filter(|node| !is_taken(node)).map(worth).max();
    assert!(best_left <= worst_taken, "a better node of rack {rack} was left");
}

/// A task joins others before it opens a node, unless that would put it on a repeat offender, or
/// keep a thinly used rack from emptying.
fn check_task(mirror: &Mirror, job: &Job, gpus: u8, node: NodeId, standby: u32) {
    let (want, chosen) = (mirror.want(job, 1, &[], 0), node.0 as usize);
    let has_offenders = (0..mirror.health.len()).any(|node| mirror.is_offender(node));
    if want.terms.kind == Kind::Borrower && mirror.census.nodes[chosen].protected != 0 {
        let is_apart = |rack: usize, node: usize| {
            mirror.census.nodes[node].protected == 0 && mirror.has_gpus(rack, node, job, gpus)
        };
        let has_apart = |rack: &usize| mirror.nodes_in(*rack).any(|node| is_apart(*rack, node));
        assert!(
            !want.racks.iter().any(has_apart),
            "a borrower could keep clear of protected tasks"
        );
    }
    if !has_offenders && !mirror.has_gpus(mirror.rack_of(node).unwrap(), chosen, job, gpus) {
        let could_join = want.racks.iter().any(|rack| mirror.may_join(*rack, job, gpus, standby));
        let gathers = want.terms.kind != Kind::Borrower;
        let used = |rack: usize| {
            mirror.nodes_in(rack).filter(|node| mirror.census.nodes[*node].protected != 0).count()
        };
        let is_left_to_empty = |rack: &usize| {
            mirror.may_join(*rack, job, gpus, standby)
                && 2 * used(*rack) <= usize::from(mirror.topology.rack_size(RackId(*rack as u32)))
                && used(*rack) < used(mirror.rack_of(node).unwrap())
        };
        assert!(
            !could_join || gathers && want.racks.iter().any(is_left_to_empty),
            "rule 4: a task opened a node, and one in use had room"
        );
    }
}
