//! `Policy`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use rackslice_core::{MAX_NODES, MAX_RACK_SIZE, Policy, Spares, Standby, Victims};

use crate::arguments::{self, Any, flag, integer, number, optional, wrong_value};
use crate::errors::raise;

/// The fleet's rules. docs/policy.md describes each field.
#[pyclass(frozen, eq, module = "rackslice", name = "Policy")]
#[derive(PartialEq)]
pub struct PyPolicy {
    pub inner: Policy,
}

fn standby(value: &Any) -> PyResult<Standby> {
    if !value.is_instance_of::<PyString>() {
        return count("standby", value).map(Standby::Count);
    }
    if value.eq("auto")? {
        Ok(Standby::Auto)
    } else {
        Err(wrong_value("standby", r#"a count or "auto""#, value))
    }
}

fn spares(value: &Any) -> PyResult<Spares> {
    if !value.is_instance_of::<PyString>() {
        return integer("spares", value, 0..=MAX_RACK_SIZE - 1).map(Spares::Count);
    }
    match arguments::text("spares", value)? {
        "pooled" => Ok(Spares::Pooled),
        "auto" => Ok(Spares::Auto),
        _ => Err(wrong_value("spares", r#"a count, "pooled" or "auto""#, value)),
    }
}

fn victims(value: &Any) -> PyResult<Victims> {
    match arguments::text("victims", value)? {
        "fewest" => Ok(Victims::Fewest),
        "lowest" => Ok(Victims::Lowest),
        _ => Err(wrong_value("victims", r#""fewest" or "lowest""#, value)),
    }
}

fn count(name: &str, value: &Any) -> PyResult<u32> {
    integer(name, value, 0..=MAX_NODES)
}

fn count_or_none(name: &str, value: &Any) -> PyResult<Option<u32>> {
    optional(value, |value| count(name, value))
}

fn number_or_none(name: &str, value: &Any) -> PyResult<Option<f64>> {
    optional(value, |value| number(name, value))
}

/// The class, given each plain field once with its type and its reader.
macro_rules! policy_class {
    ($($field:ident: $type:ty = $read:ident,)*) => {
        #[pymethods]
        impl PyPolicy {
            #[new]
            #[pyo3(
                signature = (**fields),
                text_signature = "(*, spares=2, lend=True, standby=0, preempt=False, move_slices=True, \
                    standby_slice_size=16, unavailability=0.02, risk=0.01, eviction_grace_s=60.0, \
                    drain_deadline_s=3600.0, stall_timeout_s=None, regrow_after_s=600.0, \
                    checkpoint_wait_s=3600.0, probation_s=604800.0, repeat_failures=3, backfill=True, \
                    defrag=False, defrag_max_nodes=None, move_cooldown_s=3600.0, victims='fewest')"
            )]
            fn new(fields: Option<&Bound<PyDict>>) -> PyResult<Self> {
                let mut policy = Self { inner: Policy::default() };
                for (key, value) in fields.into_iter().flatten() {
                    match arguments::text("a keyword", &key)? {
                        "spares" => policy.inner.spares = spares(&value)?,
                        "standby" => policy.inner.standby = standby(&value)?,
                        "victims" => policy.inner.victims = victims(&value)?,
                        $(stringify!($field) => policy.inner.$field = $read(stringify!($field), &value)?,)*
                        _ => return Err(arguments::unknown_field("Policy", &key, &policy.to_dict(key.py())?)?),
                    }
                }
                policy.inner.check().map_err(raise)?;
                Ok(policy)
            }

            /// A copy with some fields changed.
            #[pyo3(signature = (**changes))]
            fn replace<'py>(&self, py: Python<'py>, changes: Option<&Bound<'py, PyDict>>) -> PyResult<Any<'py>> {
                arguments::replaced::<Self>("Policy", self.to_dict(py)?, changes)
            }

            /// Every field, so that `Policy(**policy.to_dict()) == policy`.
            pub fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
                let fields = PyDict::new(py);
                fields.set_item("spares", self.spares(py)?)?;
                fields.set_item("standby", self.standby(py)?)?;
                $(fields.set_item(stringify!($field), self.inner.$field)?;)*
                fields.set_item("victims", self.victims())?;
                Ok(fields)
            }

            #[getter]
            fn spares<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
                match self.inner.spares {
                    Spares::Count(count) => count.into_bound_py_any(py),
                    Spares::Pooled => "pooled".into_bound_py_any(py),
                    Spares::Auto => "auto".into_bound_py_any(py),
                }
            }

            #[getter]
            fn standby<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
                match self.inner.standby {
                    Standby::Count(count) => count.into_bound_py_any(py),
                    Standby::Auto => "auto".into_bound_py_any(py),
                }
            }

            #[getter]
            fn victims(&self) -> &'static str {
                match self.inner.victims {
                    Victims::Fewest => "fewest",
                    Victims::Lowest => "lowest",
                }
            }

            $(
                #[getter]
                fn $field(&self) -> $type {
                    self.inner.$field
                }
            )*

            fn __hash__(&self, py: Python) -> PyResult<isize> {
                arguments::hash_of_values(&self.to_dict(py)?)
            }

            fn __repr__(&self, py: Python) -> PyResult<String> {
                arguments::describe("Policy", &self.to_dict(py)?, &Self { inner: Policy::default() }.to_dict(py)?)
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                arguments::reduced::<Self>(self.to_dict(py)?)
            }
        }
    };
}

policy_class! {
    lend: bool = flag,
    preempt: bool = flag,
    move_slices: bool = flag,
    standby_slice_size: u32 = count,
    unavailability: f64 = number,
    risk: f64 = number,
    eviction_grace_s: f64 = number,
    drain_deadline_s: f64 = number,
    stall_timeout_s: Option<f64> = number_or_none,
    regrow_after_s: f64 = number,
    checkpoint_wait_s: f64 = number,
    probation_s: f64 = number,
    repeat_failures: Option<u32> = count_or_none,
    backfill: bool = flag,
    defrag: bool = flag,
    defrag_max_nodes: Option<u32> = count_or_none,
    move_cooldown_s: f64 = number,
}
