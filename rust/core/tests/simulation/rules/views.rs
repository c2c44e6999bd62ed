//! The scheduler's views show what the mirror has.

use rackslice_core::{Job, JobState, NodeId, NodeStatus, RackId, Scheduler, Size, Spares, Standby};

use crate::model::{Kind, Mirror, Record};

pub fn check_job(mirror: &Mirror, scheduler: &Scheduler, name: &str) {
    let Some(record) = mirror.position(name).map(|at| &mirror.jobs[at]) else {
        return assert!(!scheduler.has_job(name), "{name} should be gone");
    };
    let status = scheduler.job(name).expect("a job is lost");
    let state = match record.nodes().any(|node| node.is_none()) {
        _ if record.is_queued() => JobState::Queued,
        true => JobState::Stalled,
        false => JobState::Running,
    };
    assert!(record.nodes().eq(status.nodes.iter().copied()), "{name} is on {:?}", status.nodes);
    assert_eq!(status.group, record.group);
    assert_eq!(
        (&status.job, status.state, status.gpus, status.evictions),
        (&record.job, state, record.gpus, record.evictions)
    );
}

pub fn check_fleet(mirror: &Mirror, scheduler: &Scheduler) {
    assert!(scheduler.job_names().iter().eq(mirror.jobs.iter().map(|record| &record.job.name)));
    assert_eq!((scheduler.now(), scheduler.policy()), (mirror.now, &mirror.policy));
    assert!(scheduler.next_due().is_none_or(|time| time >= mirror.now));
    let is_exact = mirror.is_exact();
    if let (Standby::Count(slices), true) = (mirror.policy.standby, is_exact) {
        assert_eq!(scheduler.standby(), slices.min(mirror.whole_racks()));
    }
    super::check_waiting(mirror, scheduler);
    let mut holders = vec![Vec::new(); mirror.health.len()];
    for record in &mirror.jobs {
        check_job(mirror, scheduler, &record.job.name);
        check_spares(mirror, scheduler, record);
        for node in record.nodes().flatten() {
            holders[node.0 as usize].push(record.job.name.clone());
        }
    }
    for (node, mut jobs) in holders.into_iter().enumerate() {
        let (health, held) = (&mirror.health[node], &mirror.census.nodes[node]);
        let gpus = |mask: u16| (mask.count_ones() as u8).min(mirror.topology.gpus_per_node());
        let mut status = scheduler.node(NodeId(node as u32));
        status.jobs.sort_unstable();
        jobs.sort_unstable();
        let expected = NodeStatus {
            failed: health.failed,
            draining: health.drained_at.is_some(),
            jobs,
            gpus_protected: gpus(held.protected),
            gpus_borrowed: gpus(held.borrowed),
            failures: health.failures,
            on_probation: mirror.is_on_probation(node),
            repeat_offender: mirror.is_offender(node),
        };
        assert_eq!(status, expected, "node {node}");
    }
    for rack in mirror.racks() {
        let status = scheduler.rack(RackId(rack as u32));
        let mask = |test: &dyn Fn(usize) -> bool| {
            mirror.nodes_in(rack).rev().fold(0, |mask, node| mask << 1 | u128::from(test(node)))
        };
        assert_eq!(status.protected, mask(&|node| mirror.census.nodes[node].protected != 0));
        assert_eq!(status.borrowed, mask(&|node| mirror.census.nodes[node].borrowed != 0));
        assert_eq!(status.failed, mask(&|node| mirror.health[node].failed));
        assert_eq!(status.draining, mask(&|node| mirror.health[node].drained_at.is_some()));
        let (counts, room) = (&mirror.census.racks[rack], mirror.room(rack, Kind::Single));
        let reserve = mirror.reserve(counts).min(counts.size);
        let shown = (u32::from(status.room), i32::from(status.reserve));
        assert!(shown.0 <= room && shown.1 >= reserve, "rack {rack} keeps too little");
        let is_overbooked = counts.gang > counts.size;
        assert!(
            !is_exact || is_overbooked || shown == (room, reserve),
            "rack {rack} keeps too much"
        );
    }
}

fn check_spares(mirror: &Mirror, scheduler: &Scheduler, record: &Record) {
    let racks = if record.is_protected() { record.racks() } else { Vec::new() };
    let nodes = racks.into_iter().flat_map(|rack| mirror.nodes_in(rack));
    let avoided = mirror.avoided(&record.job);
    let wider = mirror.wider(record, false);
    let spares = nodes.filter(|node| !avoided.contains(node)).filter(|node| {
        wider.as_ref().unwrap_or(mirror).is_usable_by(&record.job, *node)
            && mirror.census.nodes[*node].protected == 0
    });
    let shown = scheduler.spares_of(&record.job.name).unwrap();
    assert!(
        spares.eq(shown.iter().map(|node| node.0 as usize)),
        "the spares of {}",
        record.job.name
    );
}

/// That many slices could be placed, and not one more.
pub fn check_capacity(scheduler: &mut Scheduler, slice_size: u32) {
    let capacity = scheduler.capacity(slice_size).unwrap();
    for slices in capacity.max(1)..=capacity + 1 {
        let size = Size::Nodes(slices * slice_size);
        let spares = (scheduler.policy().spares == Spares::Auto).then_some(2);
        let probe = Job { slice_size, spares, priority: i32::MIN, ..Job::new("probe", size) };
        let fits = scheduler.explain(&probe).unwrap().refusal.is_none();
        assert_eq!(fits, slices == capacity, "the capacity for {slice_size} is not {capacity}");
    }
}
