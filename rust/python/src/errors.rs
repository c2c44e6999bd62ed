//! The core's errors as the exceptions of `rackslice._errors`.

use pyo3::{PyErr, import_exception};
use rackslice_core::Error;

import_exception!(rackslice._errors, AuditError);
import_exception!(rackslice._errors, ConflictError);
import_exception!(rackslice._errors, InvalidTypeError);
import_exception!(rackslice._errors, InvalidValueError);
import_exception!(rackslice._errors, SnapshotError);
import_exception!(rackslice._errors, UnknownNameError);

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Invalid(message) => InvalidValueError::new_err(message),
        Error::Unknown(message) => UnknownNameError::new_err(message),
        Error::Conflict(message) => ConflictError::new_err(message),
        Error::Snapshot(message) => SnapshotError::new_err(message),
        Error::Audit(message) => AuditError::new_err(message),
    }
}
