//! What one entry of the Slurm model's queue asks for, and the racks that would give it.

use super::rule::{fits, slurm_rule, slurm_spread_rule};

/// A job, or one component of a heterogeneous job.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub nodes: u32,
    /// `--segment`.
    pub segment: u32,
    /// `--spread-segments`.
    pub spread: bool,
    /// `--exclusive=topo`.
    pub exclusive: bool,
}

/// Places the parts in turn, and returns each segment's rack and size. By rack, `free` is the
/// nodes on offer, and `is_vacant` says whether an exclusive part may have them.
pub(super) fn place(
    parts: &[Part],
    free: &[u32],
    is_vacant: impl Fn(usize) -> bool,
) -> Option<Vec<(usize, u32)>> {
    if let Some(part) = plain(parts) {
        return slurm_rule(free, part.nodes, part.segment);
    }
    let mut free = free.to_vec();
    let mut chosen: Vec<(usize, u32)> = Vec::new();
    for part in parts {
        let mut open = free.clone();
        if part.exclusive {
            (0..open.len()).filter(|&rack| !is_vacant(rack)).for_each(|rack| open[rack] = 0);
            chosen.iter().for_each(|&(rack, _)| open[rack] = 0);
        }
        let rule = if part.spread { slurm_spread_rule } else { slurm_rule };
        for (rack, size) in rule(&open, part.nodes, part.segment)? {
            free[rack] = if part.exclusive { 0 } else { free[rack] - size };
            chosen.push((rack, size));
        }
    }
    Some(chosen)
}

pub(super) fn can_place(parts: &[Part], free: &[u32], is_vacant: impl Fn(usize) -> bool) -> bool {
    match plain(parts) {
        Some(part) => fits(free, part.nodes, part.segment),
        None => place(parts, free, is_vacant).is_some(),
    }
}

fn plain(parts: &[Part]) -> Option<Part> {
    match *parts {
        [part] if !part.spread && !part.exclusive => Some(part),
        _ => None,
    }
}
