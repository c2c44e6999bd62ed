//! Seeded simulation of the core, through its public API. docs/testing.md gives the commands.
//!
//! `draw` turns a seed into calls, `model` mirrors the state from their actions, `rules` judges
//! every action against that mirror, and `world` runs the three together.

mod backfill;
mod batch;
mod call;
mod draw;
mod flood;
mod fuzz;
mod model;
mod rules;
mod tally;
mod trace;
mod world;

use batch::Batch;
use tally::Tally;
use world::World;

#[test]
fn no_rule_is_broken() {
    let batch = Batch::new("no_rule", 0..300, 1000);
    let mut tally = Tally::default();
    batch.run(|seed| {
        let mut world = World::new(seed, batch.is_traced);
        (0..batch.steps).for_each(|_| world.step());
        world.inspect();
        tally.absorb(std::mem::take(&mut world.tally));
    });
    tally.print();
    if batch.is_default {
        // Every pair of kind and cause that `rules::causes` allows, and every reason but the one
        // that only `explain` gives.
        assert_eq!((tally.actions.len(), tally.refusals.len()), (28, 7));
    }
}

#[test]
fn no_claim_starves_in_a_flood_of_later_jobs() {
    let batch = Batch::new("flood", 0..300, 300);
    let mut steps = 0;
    batch.run(|seed| steps += flood::run(seed, batch.steps, batch.is_traced));
    println!("earlier claims took {steps} steps");
    assert!(!batch.is_default || steps > 200, "too few claims wait when the flood begins");
}

#[test]
fn damaged_snapshots_are_refused_or_sound() {
    let batch = Batch::new("damaged_snapshots", 0..60, 150);
    let (mut tried, mut restored) = (0, 0);
    batch.run(|seed| {
        restored += fuzz::fuzz(seed, batch.steps, batch.is_traced);
        tried += batch.steps;
    });
    println!("{tried} damaged snapshots, of which {restored} restored");
    assert!(!batch.is_default || restored > tried / 20, "too few get past the decoder");
}

#[test]
fn backfill_never_delays_the_head_of_the_queue() {
    let batch = Batch::new("backfill", 0..50, 300);
    let mut overtakers = 0;
    batch.run(|seed| overtakers += backfill::run(seed, batch.steps, batch.is_traced));
    assert!(!batch.is_default || overtakers > 500, "only {overtakers} jobs were backfilled");
}
