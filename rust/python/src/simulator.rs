//! The simulator's private binding. Settings and outcomes cross as JSON, and job logs as bytes.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rackslice_core::{Error, Topology};
use rackslice_sim::{Contender, Control, Detail, LoggedJob, Scenario, Source};

use crate::errors::raise;
use crate::policy::PyPolicy;
use crate::topology::PyTopology;

/// One scenario, which any number of threads may run at once.
#[pyclass(frozen, name = "_Simulator", module = "rackslice._core")]
pub struct PySimulator {
    topology: Arc<Topology>,
    scenario: Scenario,
    control: Control,
}

#[pymethods]
impl PySimulator {
    #[new]
    fn new(topology: &PyTopology, scenario: &str, logs: Vec<PyBackedBytes>) -> PyResult<Self> {
        let mut scenario: Scenario = serde_json::from_str(scenario).map_err(invalid)?;
        for (stream, log) in scenario.streams.iter_mut().zip(&logs) {
            if let Source::Log { jobs, .. } = &mut stream.source {
                *jobs = logged_jobs(log);
            }
        }
        Ok(Self { topology: topology.inner.clone(), scenario, control: Control::default() })
    }

    fn run(
        &self,
        py: Python<'_>,
        contender: &str,
        policy: &PyPolicy,
        seed: u64,
        borrowers: bool,
        map: bool,
    ) -> PyResult<String> {
        let contender: Contender = serde_json::from_str(contender).map_err(invalid)?;
        let (contender, detail) = ((&contender, &policy.inner), Detail { borrowers, map });
        let outcome = py.detach(|| {
            rackslice_sim::run(
                &self.topology,
                &self.scenario,
                contender,
                seed,
                detail,
                &self.control,
            )
        });
        serde_json::to_string(&outcome.map_err(raise)?).map_err(invalid)
    }

    fn cancel(&self) {
        self.control.cancel();
    }

    #[getter]
    fn runs_done(&self) -> f64 {
        self.control.runs_done()
    }
}

fn logged_jobs(bytes: &[u8]) -> Vec<LoggedJob> {
    let rows = bytes.as_chunks::<8>().0.as_chunks::<5>().0;
    let job = |row: &[[u8; 8]; 5]| {
        let [submit_s, run_s, limit_s, gpus, priority] = row.map(f64::from_ne_bytes);
        LoggedJob { submit_s, run_s, limit_s, gpus: gpus as u32, priority: priority as i32 }
    };
    rows.iter().map(job).collect()
}

fn invalid(error: serde_json::Error) -> PyErr {
    raise(Error::Invalid(format!("the simulator's settings: {error}")))
}
