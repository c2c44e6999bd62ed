//! The core's scheduler behind a lock.
//!
//! Arguments are read before the lock is taken and results are built after it is dropped. No Python
//! code runs in between and the GIL is kept, so threads cannot deadlock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use pyo3::prelude::*;
use rackslice_core::{Decision, Error, NodeId, Result, Scheduler};

use crate::arguments::{Any, Given, text};
use crate::decision::PyDecision;
use crate::errors::raise;
use crate::topology::PyTopology;
use crate::tuples::{NodeNames, Tuple};

pub struct State {
    pub core: Scheduler,
    pub topology: Py<PyTopology>,
}

pub struct Shared(Mutex<State>);

impl Shared {
    pub fn new(core: Scheduler, topology: Py<PyTopology>) -> Self {
        Self(Mutex::new(State { core, topology }))
    }

    /// A panic would be a bug, and would reach the host as a `BaseException`. It becomes an ordinary
    /// error instead, and poisons the lock so that a state of unknown shape decides nothing more.
    #[inline]
    pub fn lock<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> PyResult<T> {
        match catch_unwind(AssertUnwindSafe(|| self.0.lock().ok().map(|mut state| act(&mut state))))
        {
            Ok(Some(outcome)) => outcome.map_err(raise),
            _ => Err(raise(Error::Audit(
                "this scheduler met a bug in rackslice; restore it from a snapshot".into(),
            ))),
        }
    }

    /// Runs `act`, and also returns the names that its node ids refer to.
    #[inline]
    pub fn ask<T>(
        &self,
        py: Python,
        act: impl FnOnce(&mut Scheduler) -> Result<T>,
    ) -> PyResult<(T, NodeNames)> {
        self.lock(|state| {
            Ok((
                act(&mut state.core)?,
                NodeNames { topology: Some(state.topology.clone_ref(py)), others: None },
            ))
        })
    }

    /// The decision is written once, where it is returned from: it is too large to pass about.
    #[inline]
    pub fn decide(
        &self,
        py: Python,
        act: impl FnOnce(&mut Scheduler) -> Result<Decision>,
    ) -> PyResult<PyDecision> {
        let mut decision = PyDecision::new(Decision::default(), NodeNames::default());
        self.lock(|state| {
            decision.inner = act(&mut state.core)?;
            decision.names.topology = Some(state.topology.clone_ref(py));
            Ok(())
        })?;
        Ok(decision)
    }

    #[inline(always)]
    pub fn decide_on_node(
        &self,
        node: &Any,
        act: impl FnOnce(&mut Scheduler, &[NodeId]) -> Result<Decision>,
    ) -> PyResult<PyDecision> {
        let name = text("each node", node)?;
        self.decide(node.py(), |core| {
            let node = core.topology().node_id(name)?;
            act(core, &[node])
        })
    }

    pub fn decide_on_nodes(
        &self,
        first: Given,
        rest: &Tuple,
        act: impl FnOnce(&mut Scheduler, &[NodeId]) -> Result<Decision>,
    ) -> PyResult<PyDecision> {
        let names = first.0.into_iter().chain(rest).collect::<Vec<_>>();
        let names =
            names.iter().map(|name| text("each node", name)).collect::<PyResult<Vec<_>>>()?;
        self.decide(rest.py(), |core| {
            let ids = names
                .iter()
                .map(|name| core.topology().node_id(name))
                .collect::<Result<Vec<_>>>()?;
            act(core, &ids)
        })
    }
}
