//! Bad input. A call that returns one of these has changed nothing.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A value is out of range, or contradicts another.
    Invalid(String),
    /// No job, node, rack or level has the name.
    Unknown(String),
    /// The job's name is in use, or another job holds the node.
    Conflict(String),
    /// A snapshot is damaged, truncated or too new.
    Snapshot(String),
    /// An index disagrees with the occupancy.
    Audit(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(message)
        | Self::Unknown(message)
        | Self::Conflict(message)
        | Self::Snapshot(message)
        | Self::Audit(message)) = self;
        formatter.write_str(message)
    }
}

impl std::error::Error for Error {}

/// Returns an error of the given kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::rarely(|| $crate::Error::$kind(format!($($message)+))));
        }
    }};
}
pub(crate) use ensure;

/// Keeps a rare case's code out of its caller, which then stays small enough to inline.
#[cold]
#[inline(never)]
pub(crate) fn rarely<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Checks a time or a duration. NaN is in no range, so it fails too.
#[inline]
pub(crate) fn check_seconds(name: &str, seconds: f64) -> Result<()> {
    ensure!(
        (0.0..=1e18).contains(&seconds),
        Invalid,
        "{name} must be from 0 to 1e18 seconds, not {seconds:?}"
    );
    Ok(())
}

/// The time by which a draining node must be empty, which may be never.
pub fn check_window(what: &str, time: f64) -> Result<()> {
    if time == f64::INFINITY { Ok(()) } else { check_seconds(what, time) }
}
