//! `Decision` and `Action`. They hold ids, and make Python objects only when a field is read.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rackslice_core::{Action, ActionKind, Cause, Decision, Names, NodeId, Transfer};

use crate::arguments::{Any, instance};
use crate::tuples::{self, NodeNames, Tuple};
use crate::values::{self, Word};

/// The outcome of a call. It is falsy when the request was refused.
#[pyclass(frozen, module = "rackslice", name = "Decision")]
pub struct PyDecision {
    pub inner: Decision,
    pub names: NodeNames,
}

/// Rank `ranks[i]` of `job` goes from node `old[i]` to node `new[i]`.
#[pyclass(frozen, module = "rackslice", name = "Action")]
pub struct PyAction {
    decision: Py<PyDecision>,
    index: usize,
}

pub fn action_tuple<'py>(decision: &Bound<'py, PyDecision>) -> PyResult<Tuple<'py>> {
    let indexes = 0..decision.get().inner.actions().len();
    PyTuple::new(
        decision.py(),
        indexes.map(|index| PyAction { decision: decision.clone().unbind(), index }),
    )
}

fn decision_fields<'py>(decision: &Bound<'py, PyDecision>) -> PyResult<Tuple<'py>> {
    (action_tuple(decision)?, decision.get().refusal(decision.py())?).into_pyobject(decision.py())
}

#[pymethods]
impl PyDecision {
    fn __bool__(&self) -> bool {
        self.inner.refusal().is_none()
    }

    #[getter]
    fn actions<'py>(this: &Bound<'py, Self>) -> PyResult<Tuple<'py>> {
        action_tuple(this)
    }

    #[getter]
    fn refusal<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        values::refusal(py, self.inner.refusal())
    }

    fn __eq__(this: &Bound<Self>, other: &Bound<Self>) -> PyResult<bool> {
        decision_fields(this)?.eq(decision_fields(other)?)
    }

    fn __hash__(this: &Bound<Self>) -> PyResult<isize> {
        decision_fields(this)?.hash()
    }

    fn __repr__(&self) -> String {
        match (self.inner.refusal(), self.inner.actions()) {
            (Some(refusal), _) => format!("<Decision refused: {refusal}>"),
            (_, [action]) => format!("<Decision: {:?} of {:?}>", action.kind, action.job),
            (_, actions) => format!("<Decision: {} actions>", actions.len()),
        }
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, Tuple<'py>)> {
        Ok((this.get_type().getattr("_restore")?, decision_fields(this)?))
    }

    #[staticmethod]
    fn _restore(actions: &Any, refusal: &Any) -> PyResult<Self> {
        let mut nodes = Names::default();
        let mut restored = Vec::new();
        for action in actions.try_iter()? {
            let fields =
                instance::<PyAction>("each action", &action?)?.get().fields(actions.py())?;
            restored.push(action_from(&fields, &mut nodes)?);
        }
        Ok(Self {
            inner: Decision::new(restored, values::refusal_from(refusal)?),
            names: only(nodes),
        })
    }
}

#[pymethods]
impl PyAction {
    #[getter]
    fn kind<'py>(&self, py: Python<'py>) -> PyResult<&'py Py<PyAny>> {
        self.inner().kind.to_python(py)
    }

    #[getter]
    fn cause<'py>(&self, py: Python<'py>) -> PyResult<&'py Py<PyAny>> {
        self.inner().cause.to_python(py)
    }

    #[getter]
    fn job(&self) -> &str {
        &self.inner().job
    }

    #[getter]
    fn ranks<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        tuples::ranks(py, self.inner())
    }

    #[getter]
    fn old<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        self.decision.get().names.side(py, self.inner(), false)
    }

    #[getter(new)]
    fn new_nodes<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        self.decision.get().names.side(py, self.inner(), true)
    }

    #[getter]
    fn old_gpus<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        tuples::gpus(py, self.inner().old_gpus)
    }

    #[getter]
    fn new_gpus<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        tuples::gpus(py, self.inner().new_gpus)
    }

    fn __eq__(&self, py: Python, other: &Self) -> PyResult<bool> {
        self.fields(py)?.eq(other.fields(py)?)
    }

    fn __hash__(&self, py: Python) -> PyResult<isize> {
        self.fields(py)?.hash()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        const SHOWN: usize = 4;
        let brief = |all: Tuple| -> PyResult<String> {
            let text = all.get_slice(0, SHOWN).repr()?.to_string();
            Ok(if all.len() > SHOWN { format!("{}, ...)", &text[..text.len() - 1]) } else { text })
        };
        let (kind, cause, job) = (self.kind(py)?, self.cause(py)?, self.job());
        let (ranks, old, new) =
            (brief(self.ranks(py)?)?, brief(self.old(py)?)?, brief(self.new_nodes(py)?)?);
        Ok(format!("<Action {kind} of {job:?} for {cause}: ranks {ranks} from {old} to {new}>"))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, (Tuple<'py>,))> {
        Ok((this.get_type().getattr("_restore")?, (this.get().fields(this.py())?,)))
    }

    #[staticmethod]
    fn _restore(fields: &Tuple) -> PyResult<Self> {
        let mut nodes = Names::default();
        let inner = Decision::new(vec![action_from(fields, &mut nodes)?], None);
        Ok(Self {
            decision: Py::new(fields.py(), PyDecision { inner, names: only(nodes) })?,
            index: 0,
        })
    }
}

impl PyAction {
    #[inline]
    fn inner(&self) -> &Action {
        &self.decision.get().inner.actions()[self.index]
    }

    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        let (ranks, old, new) = (self.ranks(py)?, self.old(py)?, self.new_nodes(py)?);
        let Action { old_gpus, new_gpus, .. } = *self.inner();
        (self.kind(py)?, self.cause(py)?, self.job(), ranks, old, new, old_gpus, new_gpus)
            .into_pyobject(py)
    }
}

/// The action with these `fields`, whose nodes are added to `nodes`.
fn action_from(fields: &Tuple, nodes: &mut Names) -> PyResult<Action> {
    type Nodes = Vec<Option<String>>;
    let (kind, cause, job, ranks, old, new, old_gpus, new_gpus): (
        Any,
        Any,
        String,
        Vec<u32>,
        Nodes,
        Nodes,
        u16,
        u16,
    ) = fields.extract()?;
    let mut id = |name: Option<String>| {
        nodes.push(&name?);
        Some(NodeId(nodes.len() as u32 - 1))
    };
    let transfers = (ranks.into_iter().zip(old).zip(new)).map(|((rank, old), new)| Transfer {
        rank,
        old: id(old),
        new: id(new),
    });
    let mut action = Action::new(
        ActionKind::from_python(&kind)?,
        Cause::from_python(&cause)?,
        job.into(),
        transfers,
    );
    (action.old_gpus, action.new_gpus) = (old_gpus, new_gpus);
    Ok(action)
}

fn only(nodes: Names) -> NodeNames {
    NodeNames { topology: None, others: Some(Arc::new(nodes)) }
}
