//! The model of Slurm's placement against answers recorded from Slurm itself.

use std::path::PathBuf;

use rackslice_sim::{slurm_rule, slurm_spread_rule};
use serde::Deserialize;

#[derive(Deserialize)]
struct Recorded {
    block_sizes: Vec<u32>,
    free: Vec<Vec<u32>>,
    nodes: u32,
    segment: u32,
    spread: bool,
    consolidate: bool,
    slurm: Option<Vec<u32>>,
}

impl Recorded {
    /// A request without segments is one segment.
    fn segment(&self) -> u32 {
        if self.segment == 0 { self.nodes } else { self.segment }
    }

    fn is_modelled(&self) -> bool {
        let plain = self.block_sizes.len() == 1 && !self.consolidate;
        plain && self.nodes > 1 && self.segment() <= 18
    }

    fn modelled(&self) -> Option<Vec<u32>> {
        let counts: Vec<u32> = self.free.iter().map(|rack| rack.len() as u32).collect();
        let mut free = self.free.clone();
        let mut chosen = Vec::new();
        let rule = if self.spread { slurm_spread_rule } else { slurm_rule };
        for (rack, size) in rule(&counts, self.nodes, self.segment())? {
            chosen.extend(free[rack].drain(..size as usize));
        }
        chosen.sort_unstable();
        Some(chosen)
    }
}

#[test]
#[ignore = "needs the outside data: run it with --include-ignored"]
fn the_rule_gives_slurms_recorded_answers() {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let data = std::env::var_os("RACKSLICE_DATA").map_or_else(beside, PathBuf::from);
    assert!(data.is_dir(), "no outside data at {}; set RACKSLICE_DATA", data.display());
    let mut checked = 0;
    for version in ["24.11", "26.05"] {
        let text = std::fs::read_to_string(data.join(format!("slurm/placements-{version}.jsonl")))
            .unwrap();
        let records = text.lines().map(|line| serde_json::from_str::<Recorded>(line).unwrap());
        for (line, record) in (1..).zip(records).filter(|(_, record)| record.is_modelled()) {
            assert_eq!(record.modelled(), record.slurm, "Slurm {version}, line {line}");
            checked += 1;
        }
    }
    assert_eq!(checked, 330);
}

#[test]
fn segments_take_the_tightest_rack_and_the_last_on_a_tie() {
    assert_eq!(slurm_rule(&[18, 9, 9, 3], 12, 8), Some(vec![(2, 8), (1, 4)]));
    assert_eq!(slurm_rule(&[18, 15, 15], 32, 16), None);
}
