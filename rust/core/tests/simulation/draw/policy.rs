//! Policies, with every field drawn.

use fastrand::Rng;
use rackslice_core::{Policy, Spares, Standby, Victims};

use super::{chance, pick};

pub fn policy(rng: &mut Rng) -> Policy {
    let mut seconds = || pick(rng, &[0.0, 100.0, 600.0, 3600.0, 604_800.0]);
    let [drain_deadline_s, timeout_s, regrow_after_s] = [seconds(), seconds(), seconds()];
    let [checkpoint_wait_s, probation_s, move_cooldown_s] = [seconds(), seconds(), seconds()];
    let spares = pick(rng, &[0, 0, 1, 1, 1, 2, 2, 2, 3]);
    let standby = pick(rng, &[0, 0, 0, 0, 0, 1, 1, 2, 3]);
    Policy {
        spares: match rng.u32(..100) {
            0..25 => Spares::Pooled,
            25..35 => Spares::Auto,
            _ => Spares::Count(spares),
        },
        lend: chance(rng, 75),
        standby: if chance(rng, 15) { Standby::Auto } else { Standby::Count(standby) },
        preempt: chance(rng, 40),
        victims: pick(rng, &[Victims::Fewest, Victims::Lowest]),
        move_slices: chance(rng, 80),
        standby_slice_size: pick(rng, &[16, 16, 16, 1, 2, 4, 128]),
        unavailability: pick(rng, &[0.02, 0.02, 0.0, 0.003, 0.07]),
        risk: pick(rng, &[0.01, 0.01, 0.002, 0.13]),
        eviction_grace_s: pick(rng, &[0.0, 60.0]),
        drain_deadline_s,
        stall_timeout_s: chance(rng, 40).then_some(timeout_s),
        regrow_after_s,
        checkpoint_wait_s,
        probation_s,
        repeat_failures: pick(rng, &[None, None, Some(1), Some(3), Some(20)]),
        backfill: chance(rng, 75),
        defrag: chance(rng, 30),
        defrag_max_nodes: chance(rng, 30).then(|| pick(rng, &[0, 1, 3, 8, 40, u32::MAX])),
        move_cooldown_s,
    }
}
