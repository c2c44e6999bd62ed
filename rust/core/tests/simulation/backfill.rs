//! Backfill's promise: where jobs end when they said, no later job delays the head of the queue.

use fastrand::Rng;
use rackslice_core::{ActionKind, Job, Name, Policy, Scheduler, Size, Topology};

use crate::draw::pick;
use crate::model::Mirror;
use crate::trace;

/// Runs one seed's queue for `ticks` seconds, and returns how many jobs overtook the head.
pub fn run(seed: u64, ticks: u64, is_traced: bool) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let topology = Topology::nvl72(rng.u32(2..6), 2).unwrap();
    let mut scheduler = Scheduler::new(topology.into(), Policy::default()).unwrap();
    let mut mirror = Mirror::new(scheduler.topology().clone(), Policy::default());
    let (mut queue, mut ends) = (Vec::<Job>::new(), Vec::<(f64, Name)>::new());
    let (mut promise, mut overtakers) = (None, 0);
    for now in (0..ticks).map(|tick| tick as f64) {
        for (_, name) in ends.extract_if(.., |(end, _)| *end <= now) {
            scheduler.release(&name).unwrap();
        }
        if queue.len() < 6 {
            let size = Size::Nodes(pick(&mut rng, &[1, 1, 2, 4, 8, 12, 16, 32]));
            let duration_s = Some(rng.u32(1..30).into());
            queue.push(Job { duration_s, ..Job::new(format!("j{now}"), size) });
            scheduler.submit(queue.last().unwrap()).unwrap();
        }
        let decision = scheduler.cycle(now).unwrap();
        if is_traced {
            let queue = queue.iter().map(|job| (&job.name, job.ranks(), job.duration_s.unwrap()));
            println!("{now}: ends {ends:?}, queue {:?}", Vec::from_iter(queue));
            trace::decision(&decision);
        }
        for action in decision.actions() {
            assert_eq!(action.kind, ActionKind::Start);
            let position = queue.iter().position(|job| job.name == action.job).unwrap();
            let job = queue.remove(position);
            ends.push((now + job.duration_s.unwrap(), job.name));
            promise = promise.filter(|_| position > 0);
            overtakers += u64::from(position > 0);
        }
        if let Some(head) = queue.first() {
            let time = *promise.get_or_insert_with(|| {
                mirror.reread(&scheduler);
                earliest_start(&mut mirror, head, ends.clone())
            });
            assert!(now < time, "{} could have started at {time}", head.name);
        }
    }
    overtakers
}

/// When the job would fit if nothing else started.
fn earliest_start(mirror: &mut Mirror, job: &Job, mut ends: Vec<(f64, Name)>) -> f64 {
    ends.sort_by(|one, other| one.0.total_cmp(&other.0));
    let makes_room = |(_, name): &(f64, Name)| {
        mirror.jobs.retain(|record| record.job.name != *name);
        mirror.recount();
        mirror.ranks_that_fit(job, 0) > 0
    };
    ends.into_iter().find(makes_room).unwrap().0
}
