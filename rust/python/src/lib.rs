//! The module `rackslice._core`. It converts, and decides nothing.

mod action;
mod arguments;
mod decision;
mod errors;
mod group;
mod job;
mod policy;
mod refusal;
mod scheduler;
mod shared;
mod simulator;
mod topology;
mod tuples;
mod values;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
    module.add_class::<action::PyAction>()?;
    module.add_class::<decision::PyDecision>()?;
    module.add_class::<group::PyGroup>()?;
    module.add_class::<job::PyJob>()?;
    module.add_class::<policy::PyPolicy>()?;
    module.add_class::<refusal::PyRefusal>()?;
    module.add_class::<scheduler::PyScheduler>()?;
    module.add_class::<simulator::PySimulator>()?;
    module.add_class::<topology::PyTopology>()?;
    Ok(())
}
