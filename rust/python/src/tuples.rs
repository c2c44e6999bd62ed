//! Tuples of ranks and node names. Where possible, each is a slice of a longer tuple that is kept.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};
use rackslice_core::{Action, Names, NodeId, Transfer};

use crate::topology::PyTopology;

pub type Tuple<'py> = Bound<'py, PyTuple>;

/// Tuples that start at 0 and are no longer than this are made once, and shared.
const SHARED: usize = 256;
/// The others are cut from one of these lengths. The longer is made only for a job that needs it.
const KEPT: [u32; 2] = [1 << 10, 1 << 16];

type Kept = [PyOnceLock<Py<PyTuple>>; SHARED + KEPT.len()];

#[inline]
pub fn part<'py>(tuple: &Tuple<'py>, range: Range<u32>) -> Tuple<'py> {
    tuple.get_slice(range.start as usize, range.end as usize)
}

/// The tuple of `item(i)` for each `i` in the range.
#[inline]
fn cut<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    kept: &Kept,
    range: Range<u32>,
    item: fn(u32) -> T,
) -> PyResult<Tuple<'py>> {
    let first = |place: usize, length: u32| {
        let build = || PyTuple::new(py, (0..length).map(item)).map(Bound::unbind);
        kept[place].get_or_try_init(py, build).map(|tuple| tuple.bind(py))
    };
    if range.start == 0 && (1..=SHARED).contains(&range.len()) {
        return first(range.len() - 1, range.end).cloned();
    }
    match KEPT.iter().position(|length| range.end <= *length) {
        Some(tier) => Ok(part(first(SHARED + tier, KEPT[tier])?, range)),
        None => PyTuple::new(py, range.map(item)),
    }
}

#[inline]
fn ranks<'py>(py: Python<'py>, action: &Action) -> PyResult<Tuple<'py>> {
    static RANKS: Kept = [const { PyOnceLock::new() }; _];
    match action.rank_range() {
        Some(range) => cut(py, &RANKS, range, |rank| rank),
        None => PyTuple::new(py, action.transfers().map(|transfer| transfer.rank)),
    }
}

pub fn gpus(py: Python<'_>, gpus: u16) -> PyResult<Tuple<'_>> {
    PyTuple::new(py, (0..16).filter(|gpu| gpus >> gpu & 1 == 1).collect::<Vec<u8>>())
}

/// What a result's node ids refer to: a topology, and then some nodes that are not in it.
#[derive(Default)]
pub struct NodeNames {
    pub topology: Option<Py<PyTopology>>,
    pub others: Option<Box<Names>>,
}

impl NodeNames {
    /// Touches the first name of each range, so that their cache misses overlap.
    pub fn warm(&self, py: Python, ranges: impl Iterator<Item = Range<u32>>) -> PyResult<()> {
        if let (Some(topology), None) = (&self.topology, &self.others) {
            let names = topology.get().names(py)?;
            for range in ranges {
                names.get_item(range.start as usize)?;
            }
        }
        Ok(())
    }

    /// An action's ranks, old nodes and new nodes.
    #[inline(always)]
    pub fn columns(&self, py: Python, action: &Action) -> PyResult<[Py<PyTuple>; 3]> {
        // A swap of one rank is read more than any other action, and shares its tuple of ranks.
        static LONE: [PyOnceLock<Py<PyTuple>>; KEPT[0] as usize] = [const { PyOnceLock::new() }; _];
        if let Some(Transfer { rank, old: Some(old), new: Some(new) }) = action.lone_transfer()
            && let (Some(topology), None, Some(lone)) =
                (&self.topology, &self.others, LONE.get(rank as usize))
        {
            let ranks = lone.get_or_try_init(py, || PyTuple::new(py, [rank]).map(Bound::unbind))?;
            let names = topology.get().names(py)?;
            let one = |NodeId(node)| part(names, node..node + 1).unbind();
            return Ok([ranks.clone_ref(py), one(old), one(new)]);
        }
        let side = |is_new| self.side(py, action, is_new).map(Bound::unbind);
        Ok([ranks(py, action)?.unbind(), side(false)?, side(true)?])
    }

    /// An action's new nodes, or its old ones.
    fn side<'py>(&self, py: Python<'py>, action: &Action, is_new: bool) -> PyResult<Tuple<'py>> {
        static NONES: Kept = [const { PyOnceLock::new() }; _];
        if let (Some(topology), None, Some(range)) =
            (&self.topology, &self.others, action.node_range(is_new))
        {
            return Ok(part(topology.get().names(py)?, range));
        }

        if action.has_no_nodes(is_new) {
            return cut(py, &NONES, 0..action.transfers().len() as u32, |_| None::<u32>);
        }
        self.tuple(py, &action.nodes(is_new))
    }

    pub fn tuple<'py>(&self, py: Python<'py>, nodes: &[Option<NodeId>]) -> PyResult<Tuple<'py>> {
        let topology = self.topology.as_ref().expect("ids come with their topology");
        let known = topology.get().names(py)?;
        let other = |id: usize| {
            let others = self.others.as_ref().expect("every id has a name");
            PyString::new(py, others.get(id - known.len())).into_any()
        };
        let count = known.len();
        let name = |node: &Option<NodeId>| match node.map(|node| node.0 as usize) {
            Some(id) if id < count => known.get_item(id).expect("the id is in range"),
            Some(id) => other(id),
            None => py.None().into_bound(py),
        };
        PyTuple::new(py, nodes.iter().map(name))
    }
}
