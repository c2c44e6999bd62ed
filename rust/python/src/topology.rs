//! `Topology`, and node names as Python strings.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyTuple};
use rackslice_core::{
    MAX_GPUS_PER_NODE, MAX_LEVELS, MAX_NODES, MAX_RACK_SIZE, NodeId, Topology, TopologyBuilder,
};

use crate::arguments::{
    Any, Given, instance, integer, items, optional, show, text, texts, wrong_type,
};
use crate::errors::{InvalidValueError, UnknownNameError, raise};
use crate::tuples::part;

/// A fleet's shape: nested mappings whose leaves are racks, each a list of node names.
#[pyclass(frozen, module = "rackslice", name = "Topology")]
pub struct PyTopology {
    pub inner: Arc<Topology>,
    racks: PyOnceLock<Py<PyAny>>,
    nodes: PyOnceLock<Py<PyTuple>>,
}

impl From<Arc<Topology>> for PyTopology {
    fn from(inner: Arc<Topology>) -> Self {
        Self { inner, racks: PyOnceLock::new(), nodes: PyOnceLock::new() }
    }
}

impl PyTopology {
    fn of(built: rackslice_core::Result<Topology>) -> PyResult<Self> {
        built.map(|topology| Arc::new(topology).into()).map_err(raise)
    }

    /// Every node's name. Results share these strings, since making one costs more than deciding
    /// on it does. A scheduler asks for them at its start, so that no read stalls.
    #[inline]
    pub fn names<'a, 'py>(&'a self, py: Python<'py>) -> PyResult<&'a Bound<'py, PyTuple>> {
        let names = || (0..self.inner.node_count()).map(|node| self.inner.node_name(NodeId(node)));
        let tuple = self.nodes.get_or_try_init(py, || PyTuple::new(py, names()).map(Bound::unbind));
        Ok(tuple?.bind(py))
    }
}

#[pymethods]
impl PyTopology {
    #[new]
    #[pyo3(
        signature = (tree, *, levels=None, gpus_per_node=Given::default(), rack_size=None),
        text_signature = "(tree, *, levels=None, gpus_per_node=4, rack_size=None)"
    )]
    fn new(
        tree: &Any,
        levels: Option<&Any>,
        gpus_per_node: Given,
        rack_size: Option<&Any>,
    ) -> PyResult<Self> {
        let gpus_per_node =
            gpus_per_node.or(4, |value| integer("gpus_per_node", value, 1..=MAX_GPUS_PER_NODE))?;
        let levels = levels.map(|levels| texts("levels", levels, MAX_LEVELS)).transpose()?;
        let mapping =
            tree.cast::<PyMapping>().map_err(|_| wrong_type("tree", "a mapping of names", tree))?;
        let mut walk = Walk::default();
        walk.domain(mapping)?;
        if let Some(sizes) = rack_size {
            set_sizes(&mut walk.builder, sizes)?;
        }
        Self::of(walk.builder.build(levels, gpus_per_node))
    }

    /// A generated fleet of 18-node racks, with the levels "block" and "rack".
    #[staticmethod]
    #[pyo3(signature = (racks, *, racks_per_block=Given::default()), text_signature = "(racks, *, racks_per_block=16)")]
    fn nvl72(racks: &Any, racks_per_block: Given) -> PyResult<Self> {
        let per_block =
            racks_per_block.or(16, |value| integer("racks_per_block", value, 1..=u32::MAX))?;
        Self::of(Topology::nvl72(integer("racks", racks, 1..=MAX_NODES / 18)?, per_block))
    }

    #[getter]
    fn racks(&self, py: Python) -> PyResult<&Py<PyAny>> {
        self.racks.get_or_try_init(py, || {
            let racks = PyDict::new(py);
            for rack in self.inner.racks() {
                racks.set_item(
                    self.inner.rack_path(rack),
                    part(self.names(py)?, self.inner.nodes_in(rack)),
                )?;
            }
            py.import("rackslice._values")?.call_method1("FrozenDict", (racks,)).map(Bound::unbind)
        })
    }

    #[getter]
    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.names(py).cloned()
    }

    #[getter]
    fn levels<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.levels())
    }

    #[getter]
    fn gpus_per_node(&self) -> u8 {
        self.inner.gpus_per_node()
    }

    #[getter]
    fn rack_sizes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(
            py,
            self.inner.racks().map(|rack| self.inner.rack_size(rack)).collect::<Vec<_>>(),
        )
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner) || self.inner == other.inner
    }

    fn __hash__(&self) -> u64 {
        u64::from(self.inner.rack_count()) << 32 | u64::from(self.inner.node_count())
    }

    fn __repr__(&self) -> String {
        let (nodes, racks) = (self.inner.node_count(), self.inner.rack_count());
        format!(
            "<Topology of {nodes} nodes in {racks} racks, levels {}>",
            self.inner.levels().join("/")
        )
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, (Vec<u8>,))> {
        Ok((this.get_type().getattr("_restore")?, (this.get().inner.to_bytes(),)))
    }

    #[staticmethod]
    fn _restore(data: &Any) -> PyResult<Self> {
        Self::of(Topology::from_bytes(instance::<PyBytes>("data", data)?.as_bytes()))
    }
}

/// Flattens the nested mappings. It stops at the limits, so a tree that holds itself is refused.
#[derive(Default)]
struct Walk {
    path: Vec<String>,
    builder: TopologyBuilder,
    entries: usize,
}

impl Walk {
    fn domain(&mut self, children: &Bound<PyMapping>) -> PyResult<()> {
        for item in children.items()? {
            let (name, child): (Any, Any) = item.extract()?;
            self.path.push(text("each key of the tree", &name)?.to_owned());
            self.entries += 1;
            if self.path.len() > MAX_LEVELS || self.entries > MAX_NODES as usize {
                let limits = format!("{MAX_LEVELS} levels and {MAX_NODES} nodes");
                return Err(InvalidValueError::new_err(format!(
                    "the tree is beyond the limits of {limits}"
                )));
            }
            match child.cast::<PyMapping>() {
                Ok(children) => self.domain(children)?,
                Err(_) => self.rack(&child)?,
            }
            self.path.pop();
        }
        Ok(())
    }

    fn rack(&mut self, nodes: &Any) -> PyResult<()> {
        let rack = format!("rack {:?}", self.path.join("/"));
        let each = format!("each node of {rack}");
        let add = |node: Any| self.builder.add_node(text(&each, &node)?).map_err(raise);
        let () = items(&rack, nodes, MAX_RACK_SIZE.into(), add)?;
        self.builder.end_rack(&self.path, None).map_err(raise)
    }
}

fn set_sizes(builder: &mut TopologyBuilder, sizes: &Any) -> PyResult<()> {
    let size = |value: &Any| integer("rack_size", value, 1..=MAX_RACK_SIZE).map(Some);
    let racks = builder.sizes.len();
    if let Ok(by_path) = sizes.cast::<PyMapping>() {
        let unused = PyDict::new(sizes.py());
        unused.update(by_path)?;
        let take = |path| {
            optional(&unused.call_method1("pop", (path, sizes.py().None()))?, size)
                .map(Option::flatten)
        };
        builder.sizes = builder.paths().iter().map(take).collect::<PyResult<_>>()?;
        if let Some((path, _)) = unused.iter().next() {
            return Err(UnknownNameError::new_err(format!(
                "rack_size: no rack has the path {}",
                show(&path)
            )));
        }
    } else if sizes.try_iter().is_ok() {
        builder.sizes = items("rack_size", sizes, racks, |value| size(&value))?;
        let given = builder.sizes.len();
        if given != racks {
            return Err(InvalidValueError::new_err(format!(
                "rack_size has {given} sizes for {racks} racks"
            )));
        }
    } else {
        builder.sizes.fill(size(sizes)?);
    }
    Ok(())
}
