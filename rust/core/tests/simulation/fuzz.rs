//! Damaged snapshots whose checksum is right, so that the decoder reads them to the end.
//!
//! The fuzzer takes a snapshot from the middle of a run, changes, adds or removes bytes, and makes
//! the length and checksum right again, so that the decoder reads the whole body. The result must
//! be a snapshot error, or a scheduler that survives 30 further calls, passes `audit()`, and can
//! itself be saved and restored. One round in 16 damages a topology's bytes instead, and one leaves
//! the checksum wrong, which must always be an error.

use fastrand::Rng;
use rackslice_core::{Error, Scheduler, Topology};

use crate::call::Call;
use crate::draw::{Drawer, pick};
use crate::model::Mirror;
use crate::world::World;

/// The magic and the version, and then the body's length and its CRC-32.
const LENGTH_AT: usize = 12;
const BODY_AT: usize = 24;
/// How many calls a state must survive once it has been restored.
const CALLS_SURVIVED: usize = 30;

/// Damages one seed's snapshot `rounds` times, and returns how many of those restored.
pub fn fuzz(seed: u64, rounds: u64, is_traced: bool) -> u64 {
    let mut world = World::new(seed, false);
    (0..world.draw.rng.u32(20..400)).for_each(|_| world.step());
    let World { scheduler, draw, .. } = &mut world;
    let (state, topology) = (scheduler.snapshot(), scheduler.topology().to_bytes());
    let mut restored = 0;
    for round in 0..rounds {
        let rng = &mut draw.rng;
        if round % 16 == 0 {
            if let Ok(topology) = Topology::from_bytes(&damaged(rng, &topology, BODY_AT)) {
                assert!(Topology::from_bytes(&topology.to_bytes()).unwrap() == topology);
            }
            continue;
        }
        if round % 16 == 1 {
            check_unsealed(rng, &state);
            continue;
        }
        // The topology comes first and is mostly names, so it gets less than its share.
        let from = if rng.u32(..8) == 0 { BODY_AT } else { topology.len() };
        match Scheduler::restore(&damaged(rng, &state, from)) {
            Ok(scheduler) => {
                if is_traced {
                    println!("round {round} restored");
                }
                survive(scheduler, draw, is_traced);
                restored += 1;
            }
            Err(error) => assert!(matches!(error, Error::Snapshot(_)), "{error:?}"),
        }
    }
    restored
}

/// Without a new checksum, no flipped bit and no change of length gets through.
fn check_unsealed(rng: &mut Rng, sound: &[u8]) {
    let mut bytes = sound.to_vec();
    let end = pick(rng, &[BODY_AT, sound.len()]);
    match rng.u32(..4) {
        0 => bytes.truncate(rng.usize(..end)),
        1 => bytes.push(0),
        _ => bytes[rng.usize(..end)] ^= 1 << rng.u32(..8),
    }
    assert!(matches!(Scheduler::restore(&bytes), Err(Error::Snapshot(_))), "damage went unseen");
}

fn damaged(rng: &mut Rng, sound: &[u8], from: usize) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 4]) {
        let at = rng.usize(from.min(bytes.len() - 1)..bytes.len()).max(BODY_AT);
        let (removed, added) = edit(rng, &bytes[at..], sound);
        bytes.splice(at..bytes.len().min(at + removed), added);
        bytes.resize(bytes.len().max(BODY_AT + 1), 0);
    }
    let (length, checksum) = ((bytes.len() - BODY_AT) as u64, crc32fast::hash(&bytes[BODY_AT..]));
    bytes[LENGTH_AT..BODY_AT]
        .copy_from_slice(&[&length.to_le_bytes()[..], &checksum.to_le_bytes()].concat());
    bytes
}

/// How many bytes to take from the start of `rest`, and what to put there. Most edits keep the
/// body well formed: they swap a number for another, or give or take away an optional value.
fn edit(rng: &mut Rng, rest: &[u8], sound: &[u8]) -> (usize, Vec<u8>) {
    let times = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, -1.0, 1e18, 5e-324, 0.5];
    let limits = [127, 128, 255, 256, 65_535, 1 << 23, u32::MAX.into(), 1 << 61, u64::MAX];
    match rng.u32(..16) {
        0..3 => (1, vec![rest[0] ^ 1 << rng.u32(..8)]),
        3..6 => (1, vec![rng.u8(..4)]),
        6..8 => (1, vec![rest[0].wrapping_add(pick(rng, &[1, 255]))]),
        8..10 => (1, varint(pick(rng, &limits))),
        10 => (8, pick(rng, &times).to_le_bytes().to_vec()),
        11 => (1, vec![1, rng.u8(..8)]),
        12 => (2, vec![0]),
        13 => (pick(rng, &[1, 2, 9, usize::MAX / 2]), Vec::new()),
        _ => {
            let piece: Vec<_> =
                sound[rng.usize(..sound.len())..].iter().copied().take(rng.usize(1..60)).collect();
            (if rng.bool() { piece.len() } else { 0 }, piece)
        }
    }
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 128 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// No calls need lead to this state, so errors are fine. Panics and failed audits are not.
fn survive(mut scheduler: Scheduler, draw: &mut Drawer, is_traced: bool) {
    let mut mirror = Mirror::new(scheduler.topology().clone(), scheduler.policy().clone());
    for count in 0..CALLS_SURVIVED {
        mirror.reread(&scheduler);
        let call = if count == 0 { Call::Cycle(mirror.now) } else { draw.call(&mirror) };
        if is_traced {
            println!("{call:?}");
        }
        if let Some(plan) = call.make(&mut scheduler).ok().and_then(|answer| answer.plan) {
            scheduler.apply(&plan).unwrap();
        }
    }
    scheduler.audit().unwrap();
    let bytes = scheduler.snapshot();
    assert!(Scheduler::restore(&bytes).unwrap().snapshot() == bytes, "a restore changed the state");
}
