//! Reading arguments. PyO3's own errors are no `RacksliceError`s, and do not name the value.

use std::ops::RangeInclusive;

use pyo3::PyTypeInfo;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyString, PyTuple};

use crate::errors::{InvalidTypeError, InvalidValueError};

pub type Any<'py> = Bound<'py, PyAny>;

/// An argument that may be left out, which is not the same as giving `None`.
#[derive(Default)]
pub struct Given<'py>(pub Option<Any<'py>>);

impl<'py> FromPyObject<'_, 'py> for Given<'py> {
    type Error = std::convert::Infallible;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> Result<Self, Self::Error> {
        Ok(Self(Some(value.to_owned())))
    }
}

impl<'py> Given<'py> {
    pub fn or<T>(self, default: T, read: impl FnOnce(&Any<'py>) -> PyResult<T>) -> PyResult<T> {
        self.0.as_ref().map_or(Ok(default), read)
    }
}

/// The value's `repr`, cut short.
pub fn show(value: &Any) -> String {
    let Ok(text) = value.repr() else { return "a value too large to print".into() };
    let text = text.to_string_lossy();
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into_owned(),
    }
}

#[cold]
pub fn wrong_type(name: &str, wanted: &str, value: &Any) -> PyErr {
    InvalidTypeError::new_err(format!("{name} must be {wanted}, not {}", show(value)))
}

#[cold]
pub fn wrong_value(name: &str, wanted: &str, value: &Any) -> PyErr {
    InvalidValueError::new_err(format!("{name} must be {wanted}, not {}", show(value)))
}

pub fn integer<T>(name: &str, value: &Any, range: RangeInclusive<T>) -> PyResult<T>
where
    T: TryFrom<i64> + PartialOrd + std::fmt::Display,
{
    let out_of_range =
        || wrong_value(name, &format!("from {} to {}", range.start(), range.end()), value);
    match value.extract::<i64>() {
        Ok(number) if !value.is_instance_of::<PyBool>() => T::try_from(number)
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(out_of_range),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => Err(out_of_range()),
        _ => Err(wrong_type(name, "an integer", value)),
    }
}

/// A number of nodes, from 1 to the most that a fleet has.
pub fn node_count(name: &str, value: &Any) -> PyResult<u32> {
    integer(name, value, 1..=rackslice_core::MAX_NODES)
}

#[inline]
pub fn number(name: &str, value: &Any) -> PyResult<f64> {
    match value.extract() {
        Ok(number) if !value.is_instance_of::<PyBool>() => Ok(number),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(wrong_value(name, "finite", value))
        }
        _ => Err(wrong_type(name, "a number", value)),
    }
}

pub fn flag(name: &str, value: &Any) -> PyResult<bool> {
    value.extract().map_err(|_| wrong_type(name, "True or False", value))
}

#[inline]
pub fn text<'a>(name: &str, value: &'a Any) -> PyResult<&'a str> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(name, "a string", value))?;
    text.to_str().map_err(|_| wrong_value(name, "valid Unicode", value))
}

#[inline]
pub fn instance<'a, 'py, T: PyTypeInfo>(
    name: &str,
    value: &'a Any<'py>,
) -> PyResult<&'a Bound<'py, T>> {
    value.cast_exact::<T>().map_err(|_| {
        let class = T::type_object(value.py())
            .name()
            .map_or_else(|_| String::new(), |name| name.to_string());
        wrong_type(name, &format!("a {class}"), value)
    })
}

pub fn optional<'py, T>(
    value: &Any<'py>,
    read: impl FnOnce(&Any<'py>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    (!value.is_none()).then(|| read(value)).transpose()
}

/// Reads the items of an iterable, and stops with an error after `limit`. A string is no list.
pub fn items<'py, T, C: FromIterator<T>>(
    name: &str,
    value: &Any<'py>,
    limit: usize,
    mut read: impl FnMut(Any<'py>) -> PyResult<T>,
) -> PyResult<C> {
    let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
    let items = value
        .try_iter()
        .ok()
        .filter(|_| !is_text)
        .ok_or_else(|| wrong_type(name, "a list", value))?;
    let too_long = || {
        InvalidValueError::new_err(format!(
            "{name} has more than {limit} items, which is the limit"
        ))
    };
    items
        .enumerate()
        .map(|(position, item)| if position < limit { read(item?) } else { Err(too_long()) })
        .collect()
}

pub fn texts(name: &str, value: &Any, limit: usize) -> PyResult<Vec<String>> {
    items(name, value, limit, |item| text(&format!("each of {name}"), &item).map(str::to_owned))
}

/// The error for a keyword that is none of the `fields`, with the nearest that is.
pub fn unknown_field(class: &str, key: &Any, fields: &Bound<PyDict>) -> PyResult<PyErr> {
    let matcher = key.py().import("difflib")?.getattr("get_close_matches")?;
    let nearest: Vec<String> = matcher.call1((key, fields.keys(), 1))?.extract()?;
    let hint =
        nearest.first().map_or_else(String::new, |field| format!("; did you mean {field:?}?"));
    Ok(InvalidTypeError::new_err(format!("{class} has no field {}{hint}", show(key))))
}

/// `Class(field=value, ...)`, leaving out the fields that have their default.
pub fn describe(class: &str, fields: &Bound<PyDict>, defaults: &Bound<PyDict>) -> PyResult<String> {
    let mut shown = Vec::new();
    for (key, value) in fields {
        if defaults.get_item(&key)?.map_or(Ok(true), |default| default.ne(&value))? {
            shown.push(format!("{key}={}", value.repr()?));
        }
    }
    Ok(format!("{class}({})", shown.join(", ")))
}

/// A new instance of the class, from `fields` with some `changes`.
pub fn replaced<'py, T: PyTypeInfo>(
    class: &str,
    fields: Bound<'py, PyDict>,
    changes: Option<&Bound<'py, PyDict>>,
) -> PyResult<Any<'py>> {
    for (key, value) in changes.into_iter().flatten() {
        if !fields.contains(&key)? {
            return Err(unknown_field(class, &key, &fields)?);
        }
        fields.set_item(key, value)?;
    }
    T::type_object(fields.py()).call((), Some(&fields))
}

/// What `__reduce__` returns for a class that is made from keywords.
pub fn reduced<'py, T: PyTypeInfo>(fields: Bound<'py, PyDict>) -> PyResult<Bound<'py, PyTuple>> {
    let py = fields.py();
    (
        py.import("copyreg")?.getattr("__newobj_ex__")?,
        (T::type_object(py), PyTuple::empty(py), fields),
    )
        .into_pyobject(py)
}

pub fn hash_of_values(fields: &Bound<PyDict>) -> PyResult<isize> {
    fields.values().to_tuple().hash()
}
