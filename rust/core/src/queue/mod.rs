//! Work that waits: for room, for its turn, or for a time.

mod agenda;
mod cycle;
mod deadlines;
mod lines;
mod outlook;
mod reservation;
mod retry;
mod withholding;

pub use agenda::Agenda;
pub use cycle::Cycle;
pub use reservation::Reservation;
pub use retry::Retry;
