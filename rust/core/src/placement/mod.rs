//! Where new slices go, and taking their nodes.
//!
//! A job becomes a [`Request`]; `domains` chooses the fewest zones and blocks, `racks` the best
//! racks in them, and `standby` checks the cost; `seating` then takes the nodes, and `borrowers`
//! clears them first. No step before `seating` changes anything.

mod borrowers;
mod domains;
mod gpus;
mod racks;
mod refuse;
mod request;
mod search;
mod seating;
mod sizing;
mod standby;

pub use request::Request;
