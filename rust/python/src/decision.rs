//! `Decision`. It holds ids, and makes Python objects only when a field is read.

use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rackslice_core::Decision;

use crate::action::{self, PyAction};
use crate::arguments::{Any, instance, optional};
use crate::refusal::PyRefusal;
use crate::tuples::{NodeNames, Tuple};
use crate::values::plain_fields;

/// The outcome of a call. It is falsy when the request was refused.
#[pyclass(frozen, freelist = 8, module = "rackslice", name = "Decision")]
pub struct PyDecision {
    pub inner: Decision,
    pub names: NodeNames,
    /// Not a `PyOnceLock`, which would let go of the GIL. Threads that race build equal tuples.
    actions: OnceLock<Py<PyTuple>>,
}

impl PyDecision {
    #[inline]
    pub fn new(inner: Decision, names: NodeNames) -> Self {
        Self { inner, names, actions: OnceLock::new() }
    }

    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        (self.actions(py)?, self.refusal()).into_pyobject(py)
    }
}

#[pymethods]
impl PyDecision {
    fn __bool__(&self) -> bool {
        self.inner.refusal().is_none()
    }

    #[getter]
    fn actions(&self, py: Python) -> PyResult<&Py<PyTuple>> {
        if let Some(actions) = self.actions.get() {
            return Ok(actions);
        }
        let actions = action::tuple(py, self.inner.actions(), &self.names)?;
        Ok(self.actions.get_or_init(|| actions.unbind()))
    }

    #[getter]
    fn refusal(&self) -> Option<PyRefusal> {
        self.inner.refusal().cloned().map(PyRefusal)
    }

    /// Its attributes as plain data, which `json.dumps` takes.
    fn to_dict<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        plain_fields(this, "actions refusal")
    }

    fn __eq__(&self, py: Python, other: &Self) -> PyResult<bool> {
        self.fields(py)?.eq(other.fields(py)?)
    }

    fn __hash__(&self, py: Python) -> PyResult<isize> {
        self.fields(py)?.hash()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let actions = self.actions(py)?.bind(py);
        Ok(match (self.inner.refusal(), actions.len()) {
            (Some(refusal), _) => format!("<Decision refused: {refusal}>"),
            (_, 1) => {
                format!("<Decision: {}>", actions.get_item(0)?.cast::<PyAction>()?.get().title(py)?)
            }
            (_, count) => format!("<Decision: {count} actions>"),
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Tuple<'py>)> {
        Ok((this.get_type().getattr("_restore")?, this.get().fields(this.py())?))
    }

    #[staticmethod]
    fn _restore(actions: Py<PyTuple>, refusal: &Any) -> PyResult<Self> {
        let refusal = optional(refusal, |value| {
            Ok(instance::<PyRefusal>("refusal", value)?.get().0.clone())
        })?;
        let inner = refusal.map(Decision::refused).unwrap_or_default();
        Ok(Self { inner, names: NodeNames::default(), actions: actions.into() })
    }
}
