//! Keeping jobs whole: after a failure, and ahead of a drain.

mod drain;
mod ladder;
mod rungs;
