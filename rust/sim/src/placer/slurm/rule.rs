//! Slurm's block placement, as measured on Slurm 24.11 and 26.05.

/// Each segment in turn takes the rack with the fewest free nodes that fits, the last such rack
/// on a tie; all or nothing. Returns each segment's rack and size. The last may be short.
pub fn slurm_rule(free: &[u32], nodes: u32, segment: u32) -> Option<Vec<(usize, u32)>> {
    take_segments(free, nodes, segment, false)
}

/// The same with `--spread-segments`: no rack takes a second segment.
pub fn slurm_spread_rule(free: &[u32], nodes: u32, segment: u32) -> Option<Vec<(usize, u32)>> {
    take_segments(free, nodes, segment, true)
}

fn take_segments(
    free: &[u32],
    nodes: u32,
    segment: u32,
    spread: bool,
) -> Option<Vec<(usize, u32)>> {
    if !fits(free, nodes, segment) {
        return None;
    }
    let mut free = free.to_vec();
    let mut chosen = Vec::new();
    for first in (0..nodes).step_by(segment as usize) {
        let size = segment.min(nodes - first);
        let rack = (0..free.len())
            .rev()
            .filter(|&rack| free[rack] >= size)
            .min_by_key(|&rack| free[rack])?;
        free[rack] = if spread { 0 } else { free[rack] - size };
        chosen.push((rack, size));
    }
    Some(chosen)
}

pub(super) fn fits(free: &[u32], nodes: u32, segment: u32) -> bool {
    let (whole, rest) = (nodes / segment, nodes % segment);
    if whole == 0 {
        return free.iter().any(|&free| free >= rest);
    }
    let places: u32 = free.iter().filter(|&&free| free >= segment).map(|free| free / segment).sum();
    places > whole || places == whole && free.iter().any(|free| free % segment >= rest)
}
