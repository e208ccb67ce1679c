//! The vocabulary that every layer shares: effects, names, revisions and refusals. No I/O.

mod contents;
mod limits;
mod refusal;
mod revision;
pub mod secrets;

pub use contents::{Action, Change, Contents, Leak, Name, NewCommit, Place, Stray, Update};
pub use limits::{Limits, PushLimits, duration};
pub use refusal::{Code, Refusal};
pub use revision::Revision;
