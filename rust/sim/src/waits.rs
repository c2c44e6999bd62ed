//! Queue waits by job size, as histograms, so that runs of any length can be pooled.

use serde::Serialize;

/// The fewest nodes of each class after the first, which is for jobs smaller than a node.
const CLASS_NODES: [u32; 6] = [1, 2, 5, 16, 64, 256];
/// Bins to a doubling: a bin is about 2% wide.
const BINS_PER_OCTAVE: f64 = 32.0;

#[derive(Debug, Serialize)]
pub struct Waits {
    bins_per_octave: f64,
    classes: Vec<Class>,
}

#[derive(Debug, Default, Serialize)]
struct Class {
    min_nodes: u32,
    still_queued: u64,
    total_s: f64,
    /// A wait of `w` seconds is in bin `round(bins_per_octave * log2(1 + w))`.
    bins: Vec<u64>,
}

impl Default for Waits {
    fn default() -> Self {
        let class = |min_nodes| Class { min_nodes, ..Class::default() };
        let classes = std::iter::once(0).chain(CLASS_NODES).map(class).collect();
        Self { bins_per_octave: BINS_PER_OCTAVE, classes }
    }
}

impl Waits {
    /// `nodes` is zero for a job smaller than a node.
    pub(crate) fn started(&mut self, nodes: u32, wait_s: f64) {
        let class = self.class(nodes);
        let bin = (BINS_PER_OCTAVE * (1.0 + wait_s).log2()).round() as usize;
        if bin >= class.bins.len() {
            class.bins.resize(bin + 1, 0);
        }
        class.bins[bin] += 1;
        class.total_s += wait_s;
    }

    pub(crate) fn never_started(&mut self, nodes: u32) {
        self.class(nodes).still_queued += 1;
    }

    fn class(&mut self, nodes: u32) -> &mut Class {
        &mut self.classes[CLASS_NODES.partition_point(|&least| least <= nodes)]
    }
}
