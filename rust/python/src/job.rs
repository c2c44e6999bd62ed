//! `Job`.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use rackslice_core::{Job, MAX_GPUS_PER_NODE, MAX_NODES, MAX_OWN_SPARES, Scope, Size};

use crate::arguments::{self, Any, Given, flag, integer, node_count, number, text, texts};
use crate::errors::{InvalidValueError, raise};

const FIELDS: [&str; 16] = [
    "name",
    "nodes",
    "gpus",
    "slice_size",
    "min_nodes",
    "priority",
    "preemptible",
    "movable",
    "within",
    "spread",
    "racks",
    "duration_s",
    "managed",
    "avoid",
    "spares",
    "exclusive",
];

/// An immutable request: `nodes` whole nodes, or `gpus` GPUs of one node.
#[pyclass(frozen, module = "rackslice", name = "Job")]
pub struct PyJob {
    pub inner: Job,
}

/// Whether a job is spread, and over which level if that is named.
fn spread_of(value: &Any) -> PyResult<(bool, Option<String>)> {
    if value.is_instance_of::<PyString>() {
        return Ok((true, Some(text("spread", value)?.to_owned())));
    }
    let is_spread = value
        .extract()
        .map_err(|_| arguments::wrong_type("spread", "True, False or a level's name", value))?;
    Ok((is_spread, None))
}

#[pymethods]
impl PyJob {
    #[new]
    #[pyo3(
        signature = (
            name, nodes=None, *, gpus=None, slice_size=Given::default(), min_nodes=None,
            priority=Given::default(), preemptible=Given::default(), movable=Given::default(),
            within=None, spread=Given::default(), racks=None, duration_s=None, managed=Given::default(),
            avoid=None, spares=None, exclusive=Given::default(),
        ),
        text_signature = "(name, nodes=None, *, gpus=None, slice_size=16, min_nodes=None, priority=0, \
            preemptible=False, movable=False, within=None, spread=False, racks=None, duration_s=None, \
            managed=True, avoid=None, spares=None, exclusive=False)"
    )]
    #[expect(
        clippy::too_many_arguments,
        reason = "named arguments keep the fast calling convention"
    )]
    fn new(
        name: &Any,
        nodes: Option<&Any>,
        gpus: Option<&Any>,
        slice_size: Given,
        min_nodes: Option<&Any>,
        priority: Given,
        preemptible: Given,
        movable: Given,
        within: Option<&Any>,
        spread: Given,
        racks: Option<&Any>,
        duration_s: Option<&Any>,
        managed: Given,
        avoid: Option<&Any>,
        spares: Option<&Any>,
        exclusive: Given,
    ) -> PyResult<Self> {
        let name = text("name", name)?;
        let size = match (nodes, gpus) {
            (Some(nodes), None) => Size::Nodes(node_count("nodes", nodes)?),
            (None, Some(gpus)) => Size::Gpus(integer("gpus", gpus, 1..=MAX_GPUS_PER_NODE)?),
            _ => {
                return Err(InvalidValueError::new_err(format!(
                    "job {name:?} needs either nodes or gpus"
                )));
            }
        };
        let avoid = avoid.map(|nodes| texts("avoid", nodes, MAX_NODES as usize)).transpose()?;
        let (spread, level) = spread.or((false, None), spread_of)?;
        let scope = Scope {
            spread: level,
            avoid: avoid.filter(|nodes| !nodes.is_empty()),
            within: within.map(|level| text("within", level).map(str::to_owned)).transpose()?,
            racks: racks.map(|racks| texts("racks", racks, MAX_NODES as usize)).transpose()?,
        };
        let plain = Job::new(name, size);
        let inner = Job {
            slice_size: slice_size.or(plain.slice_size, |value| node_count("slice_size", value))?,
            min_nodes: min_nodes.map(|value| node_count("min_nodes", value)).transpose()?,
            priority: priority
                .or(plain.priority, |value| integer("priority", value, i32::MIN..=i32::MAX))?,
            preemptible: preemptible.or(plain.preemptible, |value| flag("preemptible", value))?,
            movable: movable.or(plain.movable, |value| flag("movable", value))?,
            spread,
            spares: spares.map(|value| integer("spares", value, 0..=MAX_OWN_SPARES)).transpose()?,
            exclusive: exclusive.or(plain.exclusive, |value| flag("exclusive", value))?,
            managed: managed.or(plain.managed, |value| flag("managed", value))?,
            duration_s: duration_s.map(|value| number("duration_s", value)).transpose()?,
            scope: (scope != Scope::default()).then(|| Arc::new(scope)),
            ..plain
        };
        inner.check().map_err(raise)?;
        Ok(Self { inner })
    }

    /// A copy with some fields changed.
    #[pyo3(signature = (**changes))]
    fn replace<'py>(
        this: &Bound<'py, Self>,
        changes: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Any<'py>> {
        arguments::replaced::<Self>("Job", Self::to_dict(this)?, changes)
    }

    /// Every field, so that `Job(**job.to_dict()) == job`.
    fn to_dict<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let fields = PyDict::new(this.py());
        FIELDS.iter().try_for_each(|field| fields.set_item(field, this.getattr(field)?))?;
        Ok(fields)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.inner.name
    }

    #[getter]
    fn nodes(&self) -> Option<u32> {
        self.gpus().is_none().then(|| self.inner.ranks())
    }

    #[getter]
    fn gpus(&self) -> Option<u8> {
        if let Size::Gpus(gpus) = self.inner.size { Some(gpus) } else { None }
    }

    #[getter]
    fn slice_size(&self) -> u32 {
        self.inner.slice_size
    }

    #[getter]
    fn min_nodes(&self) -> Option<u32> {
        self.inner.min_nodes
    }

    #[getter]
    fn priority(&self) -> i32 {
        self.inner.priority
    }

    #[getter]
    fn preemptible(&self) -> bool {
        self.inner.preemptible
    }

    #[getter]
    fn movable(&self) -> bool {
        self.inner.movable
    }

    #[getter]
    fn within(&self) -> Option<&str> {
        self.inner.within()
    }

    #[getter]
    fn spread<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        match self.inner.spread_level() {
            Some(level) => level.into_bound_py_any(py),
            None => self.inner.spread.into_bound_py_any(py),
        }
    }

    #[getter]
    fn spares(&self) -> Option<u8> {
        self.inner.spares
    }

    #[getter]
    fn exclusive(&self) -> bool {
        self.inner.exclusive
    }

    #[getter]
    fn racks<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.inner.racks().map(|racks| PyTuple::new(py, racks)).transpose()
    }

    #[getter]
    fn avoid<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.inner.avoid().map(|nodes| PyTuple::new(py, nodes)).transpose()
    }

    #[getter]
    fn duration_s(&self) -> Option<f64> {
        self.inner.duration_s
    }

    #[getter]
    fn managed(&self) -> bool {
        self.inner.managed
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.inner == other.inner
    }

    fn __hash__(this: &Bound<Self>) -> PyResult<isize> {
        arguments::hash_of_values(&Self::to_dict(this)?)
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let defaults =
            Self::to_dict(&Bound::new(this.py(), Self { inner: Job::new("", Size::Gpus(0)) })?)?;
        defaults.set_item("gpus", this.py().None())?;
        arguments::describe("Job", &Self::to_dict(this)?, &defaults)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        arguments::reduced::<Self>(Self::to_dict(this)?)
    }
}
