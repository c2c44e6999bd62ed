//! `Action`. Its fields are Python objects in slots, which the interpreter reads without a call.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rackslice_core::Action;

use crate::arguments::Any;
use crate::tuples::{self, NodeNames, Tuple};
use crate::values::{Word, plain_fields};

/// For how many actions at once the node names are brought into the cache.
const READ_AHEAD: usize = 32;

/// Rank `ranks[i]` of `job` goes from node `old[i]` to node `new[i]`.
#[pyclass(frozen, freelist = 8, module = "rackslice", name = "Action")]
pub struct PyAction {
    #[pyo3(get)]
    kind: Py<PyAny>,
    #[pyo3(get)]
    cause: Py<PyAny>,
    #[pyo3(get)]
    job: Py<PyString>,
    #[pyo3(get)]
    ranks: Py<PyTuple>,
    #[pyo3(get)]
    old: Py<PyTuple>,
    #[pyo3(get)]
    new: Py<PyTuple>,
    #[pyo3(get)]
    by: Option<Py<PyString>>,
    /// The old GPUs and the new, as masks.
    gpus: [u16; 2],
}

pub fn tuple<'py>(py: Python<'py>, actions: &[Action], names: &NodeNames) -> PyResult<Tuple<'py>> {
    let convert = |action: &Action| {
        let [ranks, old, new] = names.columns(py, action)?;
        let converted = PyAction {
            kind: action.kind.to_python(py)?.clone_ref(py),
            cause: action.cause.to_python(py)?.clone_ref(py),
            job: PyString::new(py, &action.job).unbind(),
            ranks,
            old,
            new,
            by: action.by.as_ref().map(|by| PyString::new(py, by).unbind()),
            gpus: [action.old_gpus, action.new_gpus],
        };
        Bound::new(py, converted)
    };
    match actions {
        [action] => (convert(action)?,).into_pyobject(py),
        _ => {
            let mut converted = Vec::with_capacity(actions.len());
            for batch in actions.chunks(READ_AHEAD) {
                names.warm(py, batch.iter().filter_map(|action| action.node_range(true)))?;
                for action in batch {
                    converted.push(convert(action)?);
                }
            }
            PyTuple::new(py, converted)
        }
    }
}

impl PyAction {
    pub fn title(&self, py: Python) -> PyResult<String> {
        Ok(format!("{} of {:?}", self.kind, self.job.to_str(py)?))
    }

    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        let Self { kind, cause, job, ranks, old, new, gpus, by } = self;
        (kind, cause, job, ranks, old, new, <(u16, u16)>::from(*gpus), by).into_pyobject(py)
    }
}

#[pymethods]
impl PyAction {
    #[getter]
    fn old_gpus<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        tuples::gpus(py, self.gpus[0])
    }

    #[getter]
    fn new_gpus<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        tuples::gpus(py, self.gpus[1])
    }

    /// Its attributes as plain data, which `json.dumps` takes.
    fn to_dict<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        plain_fields(this, "kind cause job ranks old new old_gpus new_gpus by")
    }

    fn __eq__(&self, py: Python, other: &Self) -> PyResult<bool> {
        self.fields(py)?.eq(other.fields(py)?)
    }

    fn __hash__(&self, py: Python) -> PyResult<isize> {
        self.fields(py)?.hash()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        const SHOWN: usize = 4;
        let brief = |all: &Py<PyTuple>| -> PyResult<String> {
            let text = all.bind(py).get_slice(0, SHOWN).repr()?.to_string();
            let is_cut = all.bind(py).len() > SHOWN;
            Ok(if is_cut { format!("{}, ...)", &text[..text.len() - 1]) } else { text })
        };
        let (title, cause) = (self.title(py)?, &self.cause);
        let (ranks, old, new) = (brief(&self.ranks)?, brief(&self.old)?, brief(&self.new)?);
        let by = self.by.as_ref().map(|by| by.to_str(py).map(|by| format!(" by {by:?}")));
        let by = by.transpose()?.unwrap_or_default();
        Ok(format!("<Action {title} for {cause}{by}: ranks {ranks} from {old} to {new}>"))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Tuple<'py>)> {
        Ok((this.get_type().getattr("_restore")?, this.get().fields(this.py())?))
    }

    /// The first release's pickles have no `by`.
    #[staticmethod]
    #[pyo3(signature = (kind, cause, job, ranks, old, new, gpus, by=None))]
    #[expect(clippy::too_many_arguments, reason = "pickle passes the fields one by one")]
    fn _restore(
        kind: Py<PyAny>,
        cause: Py<PyAny>,
        job: Py<PyString>,
        ranks: Py<PyTuple>,
        old: Py<PyTuple>,
        new: Py<PyTuple>,
        gpus: [u16; 2],
        by: Option<Py<PyString>>,
    ) -> Self {
        Self { kind, cause, job, ranks, old, new, by, gpus }
    }
}
