//! The core's enums and colder results as the Python classes of `_enums` and `_values`.

use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use rackslice_core::{
    ActionKind, Cause, Claim, ClaimKind, DefragPlan, Explanation, JobState, JobStatus, NodeId,
    NodeStatus, Reason, Scheduler,
};

use crate::action;
use crate::arguments::{Any, instance, optional, wrong_type, wrong_value};
use crate::group::{PyGroup, Work};
use crate::job::PyJob;
use crate::refusal::PyRefusal;
use crate::tuples::{self, NodeNames};

/// An enum whose Python twin lists the same members in the same order.
pub trait Word: Copy {
    fn to_python(self, py: Python<'_>) -> PyResult<&Py<PyAny>>;
    fn from_python(value: &Any) -> PyResult<Self>;
}

macro_rules! words {
    ($($class:ident: [$($member:ident),*];)*) => {$(
        impl Word for $class {
            #[inline]
            fn to_python(self, py: Python<'_>) -> PyResult<&Py<PyAny>> {
                static MEMBERS: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
                let members = MEMBERS.get_or_try_init(py, || {
                    let class = py.import("rackslice._enums")?.getattr(stringify!($class))?;
                    class.try_iter()?.map(|member| member.map(Bound::unbind)).collect::<PyResult<_>>()
                })?;
                Ok(&members[self as usize])
            }

            fn from_python(value: &Any) -> PyResult<Self> {
                for member in [$(Self::$member),*] {
                    if value.eq(member.to_python(value.py())?)? {
                        return Ok(member);
                    }
                }
                Err(wrong_value("the value", concat!("a ", stringify!($class)), value))
            }
        }
    )*};
}

words! {
    ActionKind: [Start, Grow, Adopt, Swap, Move, Shrink, Stall, Stop, Evict];
    Cause: [Request, Admission, Failure, Drain, Reclaim, Preemption, Defrag, Regrowth, Timeout, Rejection];
    Reason: [NoCapacity, Fragmented, NoDomain, Standby, TooLarge, QueuedBehind, StalePlan, NoPlan];
    ClaimKind: [Stalled, Draining, Shrunk, Queued];
    JobState: [Queued, Running, Stalled];
}

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Any<'py>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE
        .get_or_try_init(py, || py.import("rackslice._values").map(Bound::unbind))?
        .bind(py)
        .getattr(name)
}

fn build<'py>(py: Python<'py>, name: &str, fields: impl PyCallArgs<'py>) -> PyResult<Any<'py>> {
    class(py, name)?.call1(fields)
}

/// These attributes of a result, as plain data.
pub fn plain_fields<'py>(value: &Any<'py>, names: &str) -> PyResult<Any<'py>> {
    build(value.py(), "plain_fields", (value, names.split(' ').collect::<Vec<_>>()))
}

pub fn explanation<'py>(
    py: Python<'py>,
    names: &NodeNames,
    found: &Explanation,
) -> PyResult<Any<'py>> {
    let nodes = names.tuple(py, &found.nodes)?;
    let evicted = PyTuple::new(py, found.evicted.iter().map(|name| name.as_str()))?;
    build(
        py,
        "Explanation",
        (nodes, evicted, found.refusal.clone().map(PyRefusal), found.to_string()),
    )
}

pub fn plan<'py>(py: Python<'py>, names: NodeNames, plan: DefragPlan) -> PyResult<Any<'py>> {
    let actions = action::tuple(py, &plan.actions, &names)?;
    let job = match plan.group {
        Some(inner) => PyGroup { inner }.into_bound_py_any(py)?,
        None => plan.job.map(|inner| PyJob { inner }).into_bound_py_any(py)?,
    };
    let ticket = (plan.max_nodes, plan.revision, plan.checksum);
    build(
        py,
        "DefragPlan",
        (job, actions, plan.restarted_nodes, plan.refusal.map(PyRefusal), ticket),
    )
}

/// As much of a plan as `apply` reads.
pub fn plan_from(value: &Any) -> PyResult<DefragPlan> {
    if !value.is_instance(&class(value.py(), "DefragPlan")?)? {
        return Err(wrong_type("plan", "a DefragPlan", value));
    }
    let work = value.getattr("job")?;
    let (job, group) = match Some(&work).filter(|work| !work.is_none()).map(Work::of).transpose()? {
        Some(Work::Job(job)) => (Some(job.clone()), None),
        Some(Work::Group(group)) => (None, Some(group.clone())),
        None => (None, None),
    };
    let (max_nodes, revision, checksum) = value.getattr("_ticket")?.extract()?;
    let refusal = optional(&value.getattr("refusal")?, |refusal| {
        Ok(instance::<PyRefusal>("refusal", refusal)?.get().0.clone())
    })?;
    Ok(DefragPlan { job, group, refusal, max_nodes, revision, checksum, ..DefragPlan::default() })
}

pub fn job_status<'py>(
    py: Python<'py>,
    names: &NodeNames,
    status: JobStatus,
) -> PyResult<Any<'py>> {
    let (nodes, gpus) = (names.tuple(py, &status.nodes)?, tuples::gpus(py, status.gpus)?);
    build(
        py,
        "JobStatus",
        (
            PyJob { inner: status.job },
            status.state.to_python(py)?,
            nodes,
            gpus,
            status.evictions,
            status.group.as_deref(),
        ),
    )
}

pub fn claims<'py>(py: Python<'py>, claims: &[Claim]) -> PyResult<Bound<'py, PyTuple>> {
    let class = class(py, "Claim")?;
    let build =
        |claim: &Claim| class.call1((claim.job.as_str(), claim.kind.to_python(py)?, claim.since));
    PyTuple::new(py, claims.iter().map(build).collect::<PyResult<Vec<_>>>()?)
}

pub fn node_status<'py>(
    py: Python<'py>,
    name: &str,
    rack: &str,
    gpus: u8,
    status: &NodeStatus,
) -> PyResult<Any<'py>> {
    let jobs = PyTuple::new(py, status.jobs.iter().map(|name| name.as_str()))?;
    let NodeStatus { failed, draining, failures, on_probation, repeat_offender, .. } = *status;
    let gpus_free = gpus - status.gpus_protected - status.gpus_borrowed;
    build(
        py,
        "NodeStatus",
        (name, rack, failed, draining, jobs, gpus_free, failures, on_probation, repeat_offender),
    )
}

/// The bytes of `Occupancy`'s arrays, in the order of its fields.
pub fn occupancy_columns(core: &Scheduler) -> [Vec<u8>; 7] {
    let mut columns: [Vec<u8>; 7] = Default::default();
    let [rack_of, failed, draining, protected, borrowed, reserve, room] = &mut columns;
    for id in core.topology().racks() {
        let rack = core.rack(id);
        reserve.push(rack.reserve);
        room.push(rack.room);
        for (bit, node) in core.topology().nodes_in(id).enumerate() {
            let [gpus_protected, gpus_borrowed] = core.gpus_held(NodeId(node));
            rack_of.extend(id.0.to_ne_bytes());
            failed.push((rack.failed >> bit & 1) as u8);
            draining.push((rack.draining >> bit & 1) as u8);
            protected.push(gpus_protected);
            borrowed.push(gpus_borrowed);
        }
    }
    columns
}
