//! Guards the hot path with counts of heap allocations, which do not vary with the machine's load.
//!
//! Each budget holds on 56 racks and on 5,600. The bytes are bounded too, which catches a
//! single buffer that is as long as the fleet.

use rackslice_bench::{Fleet, job};
use rackslice_core::{Job, Size};

const CALLS: u64 = 20;

/// The most that one call may allocate, on average.
struct Budget {
    allocations: u64,
    bytes: u64,
}

/// `prepare` returns the call, which is given its serial number. The first is a warm-up.
fn guard<Call>(budget: Budget, prepare: impl Fn(&mut Fleet) -> Call)
where
    Call: FnMut(&mut Fleet, usize),
{
    for racks in [56, 5_600] {
        let mut fleet = Fleet::half_full(racks);
        let mut call = prepare(&mut fleet);
        call(&mut fleet, 0);
        let used = allocation_counter::measure(|| {
            (1..=CALLS as usize).for_each(|serial| call(&mut fleet, serial));
        });
        let (allocations, bytes) = (used.count_total / CALLS, used.bytes_total / CALLS);
        println!("{racks} racks: {allocations} allocations and {bytes} bytes a call");
        assert!(
            allocations <= budget.allocations && bytes <= budget.bytes,
            "over budget on {racks} racks: {allocations} allocations and {bytes} bytes a call"
        );
    }
}

fn place_and_release(job: Job) -> impl FnMut(&mut Fleet, usize) {
    move |fleet, _| {
        fleet.place(&job);
        fleet.release(&job);
    }
}

#[test]
fn a_slice_is_placed_and_released() {
    guard(Budget { allocations: 0, bytes: 0 }, |_| place_and_release(job("hot", 16)));
}

#[test]
fn a_job_of_256_nodes_is_placed_and_released() {
    guard(Budget { allocations: 10, bytes: 3_000 }, |_| place_and_release(job("hot", 256)));
}

#[test]
fn a_task_is_placed_and_released() {
    let task = Job::new("hot", Size::Gpus(1));
    guard(Budget { allocations: 0, bytes: 0 }, |_| place_and_release(task.clone()));
}

#[test]
fn a_failed_node_is_swapped() {
    guard(Budget { allocations: 2, bytes: 800 }, |fleet| {
        let victims = fleet.victims();
        move |fleet: &mut Fleet, serial| {
            assert_eq!(fleet.scheduler.fail(&[victims[serial]]).unwrap().actions().len(), 1);
        }
    });
}

#[test]
fn a_request_is_refused() {
    guard(Budget { allocations: 1, bytes: 150 }, |fleet| {
        let too_large = job("hot", (fleet.scheduler.capacity(16).unwrap() + 1) * 16);
        move |fleet: &mut Fleet, _| {
            assert!(fleet.scheduler.place(&too_large).unwrap().refusal().is_some());
        }
    });
}

#[test]
fn a_cycle_has_nothing_to_do() {
    guard(Budget { allocations: 0, bytes: 0 }, |_| {
        |fleet: &mut Fleet, serial| {
            assert!(fleet.scheduler.cycle(serial as f64).unwrap().actions().is_empty());
        }
    });
}

#[test]
#[should_panic(expected = "over budget on 5600 racks")]
fn the_guard_catches_a_buffer_as_long_as_the_fleet() {
    guard(Budget { allocations: 1, bytes: 1_000 }, |_| {
        |fleet: &mut Fleet, _| drop(std::hint::black_box(vec![0u8; fleet.jobs.len()]))
    });
}
