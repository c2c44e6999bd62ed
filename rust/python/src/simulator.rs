//! The simulator's private binding. Settings and outcomes cross as JSON, and job logs as bytes.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rackslice_core::{Error, Topology};
use rackslice_sim::{Contender, Control, Detail, Faults, LoggedJob, Scenario, Source};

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

    /// The outages that a run would have: each is its node, start and end, as three floats.
    #[staticmethod]
    fn outages(
        topology: &PyTopology,
        faults: &str,
        duration_s: f64,
        seed: u64,
    ) -> PyResult<Vec<u8>> {
        let faults: Faults = serde_json::from_str(faults).map_err(invalid)?;
        let outages = faults.outages(&topology.inner, duration_s, seed);
        let numbers = outages.iter().flat_map(|it| [f64::from(it.node), it.start_s, it.end_s]);
        Ok(numbers.flat_map(f64::to_ne_bytes).collect())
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
    let rows = bytes.as_chunks::<8>().0.as_chunks::<6>().0;
    let job = |row: &[[u8; 8]; 6]| {
        let [submit_s, run_s, limit_s, gpus, slice_size, priority] = row.map(f64::from_ne_bytes);
        let (gpus, slice_size, priority) = (gpus as u32, slice_size as u32, priority as i32);
        LoggedJob { submit_s, run_s, limit_s, gpus, slice_size, priority }
    };
    rows.iter().map(job).collect()
}

fn invalid(error: serde_json::Error) -> PyErr {
    raise(Error::Invalid(format!("the simulator's settings: {error}")))
}
