//! `Group`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rackslice_core::{Group, Job, MAX_NODES};

use crate::arguments::{self, Any, instance, items, text, wrong_type};
use crate::errors::raise;
use crate::job::PyJob;
use crate::values::plain_fields;

const FIELDS: &str = "name jobs within spread";

/// Jobs that start together, or not at all.
#[pyclass(frozen, eq, module = "rackslice", name = "Group")]
#[derive(PartialEq)]
pub struct PyGroup {
    pub inner: Group,
}

/// What a call that takes a job or a group was given.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    Job(&'a Job),
    Group(&'a Group),
}

impl<'a> Work<'a> {
    #[inline]
    pub fn of(value: &'a Any) -> PyResult<Self> {
        if let Ok(job) = value.cast_exact::<PyJob>() {
            return Ok(Self::Job(&job.get().inner));
        }
        let group = value
            .cast_exact::<PyGroup>()
            .map_err(|_| wrong_type("job", "a Job or a Group", value))?;
        Ok(Self::Group(&group.get().inner))
    }
}

impl PyGroup {
    fn fields<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let fields = PyDict::new(this.py());
        FIELDS.split(' ').try_for_each(|field| fields.set_item(field, this.getattr(field)?))?;
        Ok(fields)
    }
}

#[pymethods]
impl PyGroup {
    #[new]
    #[pyo3(signature = (name, jobs, *, within=None, spread=None))]
    fn new(name: &Any, jobs: &Any, within: Option<&Any>, spread: Option<&Any>) -> PyResult<Self> {
        let job = |job: Any| Ok(instance::<PyJob>("each of jobs", &job)?.get().inner.clone());
        let level = |field, value: Option<&Any>| {
            value.map(|it| text(field, it).map(str::to_owned)).transpose()
        };
        let inner = Group {
            name: text("name", name)?.into(),
            jobs: items("jobs", jobs, MAX_NODES as usize, job)?,
            within: level("within", within)?,
            spread: level("spread", spread)?,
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
        arguments::replaced::<Self>("Group", Self::fields(this)?, changes)
    }

    /// Its attributes as plain data, which `json.dumps` takes.
    fn to_dict<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        plain_fields(this, FIELDS)
    }

    #[getter]
    fn name(&self) -> &str {
        &self.inner.name
    }

    #[getter]
    fn jobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.jobs.iter().map(|job| PyJob { inner: job.clone() }))
    }

    #[getter]
    fn within(&self) -> Option<&str> {
        self.inner.within.as_deref()
    }

    #[getter]
    fn spread(&self) -> Option<&str> {
        self.inner.spread.as_deref()
    }

    fn __hash__(this: &Bound<Self>) -> PyResult<isize> {
        arguments::hash_of_values(&Self::fields(this)?)
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let defaults = PyDict::new(this.py());
        ["within", "spread"]
            .iter()
            .try_for_each(|field| defaults.set_item(field, this.py().None()))?;
        arguments::describe("Group", &Self::fields(this)?, &defaults)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        arguments::reduced::<Self>(Self::fields(this)?)
    }
}
