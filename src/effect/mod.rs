//! The vocabulary that every layer shares: effects, names, revisions and refusals. No I/O.

mod limits;
mod refusal;
mod revision;
pub mod secrets;

pub use limits::{Limits, PushLimits, duration};
pub use refusal::{Code, Refusal};
pub use revision::Revision;
