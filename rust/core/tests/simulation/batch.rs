//! Runs a range of seeds, and says how to replay the ones that fail.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

/// A long run reports after this many seeds.
const CHUNK: u64 = 250;

pub struct Batch {
    test: &'static str,
    seeds: Range<u64>,
    pub steps: u64,
    pub is_traced: bool,
    /// Whether the environment left it as `cargo test` runs it.
    pub is_default: bool,
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(text: &str) -> u64 {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

impl Batch {
    /// `SEEDS` (`7` or `0..100`) and `STEPS` replace the defaults, and `TRACE` prints every call.
    pub fn new(test: &'static str, seeds: Range<u64>, steps: u64) -> Self {
        let given = setting("SEEDS").map(|text| match text.split_once("..") {
            Some((first, end)) => number(first)..number(end),
            None => number(&text)..number(&text) + 1,
        });
        Self {
            test,
            is_default: given.is_none() && setting("STEPS").is_none(),
            seeds: given.unwrap_or(seeds),
            steps: setting("STEPS").map_or(steps, |text| number(&text)),
            is_traced: setting("TRACE").is_some(),
        }
    }

    /// Stops at the first seed that fails, unless `KEEP_GOING` is set.
    pub fn run(&self, mut run_seed: impl FnMut(u64)) {
        assert!(!self.seeds.is_empty(), "SEEDS={:?} has no seed", self.seeds);
        let (started, mut failed) = (Instant::now(), Vec::new());
        for (done, seed) in (1_u64..).zip(self.seeds.clone()) {
            if catch_unwind(AssertUnwindSafe(|| run_seed(seed))).is_err() {
                let Self { test, steps, .. } = self;
                println!(
                    "seed {seed} failed. Replay it with:\n  SEEDS={seed} STEPS={steps} TRACE=1 \
                     cargo test -p rackslice-core --test simulation {test}"
                );
                failed.push(seed);
                if setting("KEEP_GOING").is_none() {
                    break;
                }
            }
            if done % CHUNK == 0 || seed + 1 == self.seeds.end {
                let (first, elapsed) = (self.seeds.start, started.elapsed());
                println!("seeds {first}..{}: {} failed, {elapsed:.1?}", seed + 1, failed.len());
            }
        }
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    }
}
