//! `Refusal`. Its sentence is written only if it is printed.

use pyo3::prelude::*;
use rackslice_core::{Reason, Refusal};

use crate::arguments::Any;
use crate::tuples::Tuple;
use crate::values::{Word, plain_fields};

/// Why a request was refused. It prints as a sentence.
#[pyclass(frozen, module = "rackslice", name = "Refusal")]
pub struct PyRefusal(pub Refusal);

impl PyRefusal {
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        (self.reason(py)?, self.0.needed, self.0.fit, self.__str__()).into_pyobject(py)
    }
}

#[pymethods]
impl PyRefusal {
    #[getter]
    fn reason<'py>(&self, py: Python<'py>) -> PyResult<&'py Py<PyAny>> {
        self.0.reason.to_python(py)
    }

    /// How many slices the request needs.
    #[getter]
    fn needed(&self) -> u32 {
        self.0.needed
    }

    /// How many of them fit.
    #[getter]
    fn fit(&self) -> u32 {
        self.0.fit
    }

    /// Its attributes as plain data, which `json.dumps` takes.
    fn to_dict<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        plain_fields(this, "reason needed fit")
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("<Refusal {}: {}>", self.reason(py)?, self.0))
    }

    fn __eq__(&self, py: Python, other: &Self) -> PyResult<bool> {
        self.fields(py)?.eq(other.fields(py)?)
    }

    fn __hash__(&self, py: Python) -> PyResult<isize> {
        self.fields(py)?.hash()
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Tuple<'py>)> {
        Ok((this.get_type().getattr("_restore")?, this.get().fields(this.py())?))
    }

    #[staticmethod]
    fn _restore(reason: &Any, needed: u32, fit: u32, sentence: String) -> PyResult<Self> {
        Ok(Self(Refusal::new(Reason::from_python(reason)?, needed, fit, sentence)))
    }
}
