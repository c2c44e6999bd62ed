//! `Scheduler`: each method reads its arguments, calls the core, and converts the result.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use rackslice_core::{Job, MAX_GPUS_PER_NODE, MAX_NODES, Result, Scheduler};

use crate::arguments::{
    Any, Given, flag, instance, integer, items, node_count, number, optional, text, wrong_type,
};
use crate::decision::PyDecision;
use crate::errors::raise;
use crate::group::Work;
use crate::job::PyJob;
use crate::policy::PyPolicy;
use crate::shared::{Shared, State};
use crate::topology::PyTopology;
use crate::tuples::{NodeNames, Tuple};
use crate::values;

/// One pool of like hardware, as a deterministic state machine. Threads may share it.
#[pyclass(frozen, weakref, module = "rackslice", name = "Scheduler")]
pub struct PyScheduler {
    shared: Shared,
}

#[inline]
fn job_of<'a>(value: &'a Any) -> PyResult<&'a Job> {
    Ok(&instance::<PyJob>("job", value)?.get().inner)
}

impl PyScheduler {
    fn of(core: Scheduler, topology: Bound<PyTopology>) -> PyResult<Self> {
        topology.get().names(topology.py())?;
        Ok(Self { shared: Shared::new(core, topology.unbind()) })
    }
}

#[pymethods]
impl PyScheduler {
    #[new]
    #[pyo3(signature = (topology, policy=None))]
    fn new(topology: &Any, policy: Option<&Any>) -> PyResult<Self> {
        let topology = instance::<PyTopology>("topology", topology)?;
        let policy = policy.map(|policy| instance::<PyPolicy>("policy", policy)).transpose()?;
        let policy = policy.map(|policy| policy.get().inner.clone()).unwrap_or_default();
        let core = Scheduler::new(topology.get().inner.clone(), policy).map_err(raise)?;
        Self::of(core, topology.clone())
    }

    /// Start a job or a group now, all or nothing, ahead of any queue.
    fn place(&self, job: &Any) -> PyResult<PyDecision> {
        match Work::of(job)? {
            Work::Job(request) => self.shared.decide(job.py(), |core| core.place(request)),
            Work::Group(group) => self.shared.decide(job.py(), |core| core.place_group(group)),
        }
    }

    /// Stop a job or a group, or take it out of the queue.
    fn release(&self, name: &Any) -> PyResult<PyDecision> {
        let (py, name) = (name.py(), text("name", name)?);
        self.shared.decide(py, |core| core.release(name))
    }

    /// Give a job exactly this many nodes, all or nothing.
    fn resize(&self, py: Python, name: &Any, nodes: &Any) -> PyResult<PyDecision> {
        let (name, nodes) = (text("name", name)?, node_count("nodes", nodes)?);
        self.shared.decide(py, |core| core.resize(name, nodes))
    }

    /// Change a known job's `priority`, `preemptible`, `movable`, `duration_s` or `avoid`.
    fn update(&self, job: &Any) -> PyResult<PyDecision> {
        let (py, job) = (job.py(), job_of(job)?);
        self.shared.decide(py, |core| core.update(job))
    }

    /// Record what is really running, in rank order, in place of any earlier record of the job.
    #[pyo3(signature = (job, nodes, *, gpus=None))]
    fn adopt(
        &self,
        py: Python,
        job: &Any,
        nodes: &Any,
        gpus: Option<&Any>,
    ) -> PyResult<PyDecision> {
        let job = job_of(job)?;
        let name = |node: Any| optional(&node, |node| text("each node", node).map(str::to_owned));
        let names: Vec<_> = items("nodes", nodes, MAX_NODES as usize, name)?;
        let gpu = |gpu: Any| integer("each of gpus", &gpu, 0..=MAX_GPUS_PER_NODE - 1);
        let gpus: Option<Vec<_>> =
            gpus.map(|gpus| items("gpus", gpus, MAX_GPUS_PER_NODE.into(), gpu)).transpose()?;
        self.shared.decide(py, |core| {
            let id = |name: &Option<String>| {
                name.as_ref().map(|name| core.topology().node_id(name)).transpose()
            };
            core.adopt(job, &names.iter().map(id).collect::<Result<Vec<_>>>()?, gpus.as_deref())
        })
    }

    /// Queue a job or a group for `cycle`. One that could never fit is refused.
    fn submit(&self, job: &Any) -> PyResult<PyDecision> {
        match Work::of(job)? {
            Work::Job(request) => self.shared.decide(job.py(), |core| core.submit(request)),
            Work::Group(group) => self.shared.decide(job.py(), |core| core.submit_group(group)),
        }
    }

    /// Tell the time, in seconds.
    fn advance(&self, now: &Any) -> PyResult<()> {
        let now = number("now", now)?;
        self.shared.lock(|state| state.core.advance(now))
    }

    /// Tell the time and do what is due: admissions, regrowth, drains and time-outs.
    fn cycle(&self, now: &Any) -> PyResult<PyDecision> {
        let (py, now) = (now.py(), number("now", now)?);
        self.shared.decide(py, |core| core.cycle(now))
    }

    /// The earliest time at which `cycle` has something to do, or `None`.
    fn next_due(&self) -> PyResult<Option<f64>> {
        self.shared.lock(|state| Ok(state.core.next_due()))
    }

    /// Everything that waits, in the order in which it is served.
    fn waiting<'py>(&self, py: Python<'py>) -> PyResult<Tuple<'py>> {
        values::claims(py, &self.shared.lock(|state| Ok(state.core.waiting()))?)
    }

    /// Mark nodes failed, together, and recover their jobs.
    // The first node is apart only so that a lone one needs no tuple.
    #[pyo3(signature = (first=Given::default(), /, *rest), text_signature = "($self, *nodes)")]
    fn fail(&self, first: Given, rest: &Tuple) -> PyResult<PyDecision> {
        match &first.0 {
            Some(node) if rest.is_empty() => self.shared.decide_on_node(node, Scheduler::fail),
            _ => self.shared.decide_on_nodes(first, rest, Scheduler::fail),
        }
    }

    /// Mark nodes healthy. Stalled jobs have first claim on them.
    #[pyo3(signature = (*nodes))]
    fn repair(&self, nodes: &Tuple) -> PyResult<PyDecision> {
        self.shared.decide_on_nodes(Given::default(), nodes, Scheduler::repair)
    }

    /// This job cannot use these nodes: it leaves them now, and avoids them. Others may use them.
    #[pyo3(signature = (name, *nodes))]
    fn reject(&self, name: &Any, nodes: &Tuple) -> PyResult<PyDecision> {
        let name = text("name", name)?;
        self.shared.decide_on_nodes(Given::default(), nodes, |core, ids| core.reject(name, ids))
    }

    /// Give nodes no new work. Their ranks leave at a checkpoint, or at the policy's deadline.
    /// With `at` they must be empty by then, and until then take only the work that will be gone.
    #[pyo3(signature = (*nodes, at=None))]
    fn drain(&self, nodes: &Tuple, at: Option<&Any>) -> PyResult<PyDecision> {
        let at = at.map(|at| number("at", at)).transpose()?;
        self.shared.decide_on_nodes(Given::default(), nodes, |core, ids| match at {
            Some(time) => core.drain_at(ids, time),
            None => core.drain(ids),
        })
    }

    /// End a drain.
    #[pyo3(signature = (*nodes))]
    fn undrain(&self, nodes: &Tuple) -> PyResult<PyDecision> {
        self.shared.decide_on_nodes(Given::default(), nodes, Scheduler::undrain)
    }

    /// The job has just saved its state: make the swaps, moves and regrowth planned for it.
    fn checkpointed(&self, name: &Any) -> PyResult<PyDecision> {
        let (py, name) = (name.py(), text("name", name)?);
        self.shared.decide(py, |core| core.checkpointed(name))
    }

    /// Change the fleet. A node that vanished or changed rack counts as failed for its job.
    /// With `closed`, the nodes that it adds take no work until `undrain`.
    #[pyo3(signature = (topology, *, closed=Given::default()), text_signature = "($self, topology, *, closed=False)")]
    fn set_topology(&self, py: Python, topology: &Any, closed: Given) -> PyResult<PyDecision> {
        let closed = closed.or(false, |closed| flag("closed", closed))?;
        let topology = instance::<PyTopology>("topology", topology)?;
        topology.get().names(py)?;
        let ((inner, vanished), _replaced) = self.shared.lock(|state| {
            let outcome = state.core.set_topology(topology.get().inner.clone(), closed)?;
            Ok((outcome, std::mem::replace(&mut state.topology, topology.clone().unbind())))
        })?;
        let topology = Some(topology.as_unbound().clone_ref(py));
        Ok(PyDecision::new(inner, NodeNames { topology, others: Some(Box::new(vanished)) }))
    }

    /// Change the rules. Running jobs keep their nodes.
    fn set_policy(&self, py: Python, policy: &Any) -> PyResult<PyDecision> {
        let policy = instance::<PyPolicy>("policy", policy)?.get().inner.clone();
        self.shared.decide(py, |core| core.set_policy(policy))
    }

    /// Plan the moves that admit `job` or, with no job, that free the most racks.
    #[pyo3(signature = (job=None, *, max_nodes=None))]
    fn plan_defrag<'py>(
        &self,
        py: Python<'py>,
        job: Option<&Any>,
        max_nodes: Option<&Any>,
    ) -> PyResult<Any<'py>> {
        let work = job.map(Work::of).transpose()?;
        let max_nodes =
            max_nodes.map(|value| integer("max_nodes", value, 0..=u32::MAX)).transpose()?;
        let (plan, names) = self.shared.ask(py, |core| match work {
            Some(Work::Group(group)) => core.plan_defrag_for_group(group, max_nodes),
            Some(Work::Job(job)) => core.plan_defrag(Some(job), max_nodes),
            None => core.plan_defrag(None, max_nodes),
        })?;
        values::plan(py, names, plan)
    }

    /// Make a plan's moves and start its job, all or nothing. A stale plan is refused.
    fn apply(&self, plan: &Any) -> PyResult<PyDecision> {
        let (py, plan) = (plan.py(), values::plan_from(plan)?);
        self.shared.decide(py, |core| core.apply(&plan))
    }

    /// The job's nodes in rank order, with `None` for a rank that waits for one.
    fn nodes_of<'py>(&self, name: &Any<'py>) -> PyResult<Tuple<'py>> {
        let (py, name) = (name.py(), text("name", name)?);
        let (nodes, names) = self.shared.ask(py, |core| core.nodes_of(name))?;
        names.tuple(py, &nodes)
    }

    /// The healthy nodes of a protected job's racks that no protected job holds, lent or idle.
    fn spares_of<'py>(&self, name: &Any<'py>) -> PyResult<Tuple<'py>> {
        let (py, name) = (name.py(), text("name", name)?);
        let (nodes, names) = self.shared.ask(py, |core| core.spares_of(name))?;
        names.tuple(py, &nodes.into_iter().map(Some).collect::<Vec<_>>())
    }

    /// A job's status.
    fn job<'py>(&self, name: &Any<'py>) -> PyResult<Any<'py>> {
        let (py, name) = (name.py(), text("name", name)?);
        let (status, names) = self.shared.ask(py, |core| core.job(name))?;
        values::job_status(py, &names, status)
    }

    /// A node's status.
    fn node<'py>(&self, name: &Any<'py>) -> PyResult<Any<'py>> {
        let (py, name) = (name.py(), text("name", name)?);
        let (status, topology, node) = self.shared.lock(|State { core, .. }| {
            let node = core.topology().node_id(name)?;
            Ok((core.node(node), core.topology().clone(), node))
        })?;
        values::node_status(
            py,
            name,
            topology.rack_path(topology.rack_of(node)),
            topology.gpus_per_node(),
            &status,
        )
    }

    /// How many more protected slices of this size could be placed now.
    #[pyo3(signature = (slice_size=Given::default()), text_signature = "($self, slice_size=16)")]
    fn capacity(&self, slice_size: Given) -> PyResult<u32> {
        let slice_size = slice_size.or(16, |value| node_count("slice_size", value))?;
        self.shared.lock(|state| state.core.capacity(slice_size))
    }

    /// The fleet as NumPy arrays, by node and by rack.
    fn occupancy<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let columns = self.shared.lock(|state| Ok(values::occupancy_columns(&state.core)))?;
        py.import("rackslice._views")?.call_method1("occupancy_from", (columns,))
    }

    /// A dry run of `place`; for a known job, or its name, why it waits or where it runs.
    fn explain<'py>(&self, job: &Any<'py>) -> PyResult<Any<'py>> {
        let (explanation, names) = if job.is_instance_of::<PyString>() {
            let name = text("job", job)?;
            self.shared.ask(job.py(), |core| core.explain_known(name))?
        } else {
            let work = Work::of(job)?;
            self.shared.ask(job.py(), |core| match work {
                Work::Job(job) => core.explain(job),
                Work::Group(group) => core.explain_group(group),
            })?
        };
        values::explanation(job.py(), &names, &explanation)
    }

    /// The whole state, as versioned and checksummed bytes.
    fn snapshot(&self) -> PyResult<Vec<u8>> {
        self.shared.lock(|state| Ok(state.core.snapshot()))
    }

    /// The scheduler that a snapshot holds. It makes the decisions that the original would.
    #[staticmethod]
    fn restore(py: Python, data: &Any) -> PyResult<Self> {
        let view =
            pyo3::types::PyMemoryView::from(data).map_err(|_| wrong_type("data", "bytes", data))?;
        let bytes = view.call_method0("tobytes")?.cast_into::<PyBytes>()?;
        let bytes = bytes.as_bytes();
        let core = py.detach(|| Scheduler::restore(bytes)).map_err(raise)?;
        let topology = Bound::new(py, PyTopology::from(core.topology().clone()))?;
        Self::of(core, topology)
    }

    /// Check every index against the occupancy; raises `AuditError`.
    fn audit(&self) -> PyResult<()> {
        self.shared.lock(|state| state.core.audit())
    }

    #[getter]
    fn jobs<'py>(this: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        static JOBS: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        JOBS.import(this.py(), "rackslice._views", "Jobs")?.call1((this,))
    }

    #[getter]
    fn topology(&self, py: Python) -> PyResult<Py<PyTopology>> {
        self.shared.lock(|state| Ok(state.topology.clone_ref(py)))
    }

    #[getter]
    fn policy(&self) -> PyResult<PyPolicy> {
        self.shared.lock(|state| Ok(PyPolicy { inner: state.core.policy().clone() }))
    }

    #[getter]
    fn now(&self) -> PyResult<f64> {
        self.shared.lock(|state| Ok(state.core.now()))
    }

    fn _has_job(&self, name: &Any) -> PyResult<bool> {
        text("name", name)
            .map_or(Ok(false), |name| self.shared.lock(|state| Ok(state.core.has_job(name))))
    }

    fn _job_names<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyString>>> {
        let names = self.shared.lock(|state| Ok(state.core.job_names()))?;
        Ok(names.iter().map(|name| PyString::new(py, name)).collect())
    }

    fn _job_count(&self) -> PyResult<usize> {
        self.shared.lock(|state| Ok(state.core.job_count()))
    }

    fn __repr__(&self) -> PyResult<String> {
        self.shared.lock(|State { core, .. }| {
            Ok(format!(
                "<Scheduler of {} racks with {} jobs>",
                core.topology().rack_count(),
                core.job_count()
            ))
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Any<'py>, (Vec<u8>,))> {
        Ok((this.get_type().getattr("restore")?, (this.get().snapshot()?,)))
    }
}
