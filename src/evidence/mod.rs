//! What is left for people to check: the audit log, and where a task stands.

mod audit;
mod footprint;
mod learn;
mod task;

pub use audit::{Audit, Entry, Verdict};
pub use footprint::Footprint;
pub use learn::{Draft, Lesson};
pub use task::{BudgetView, EffectView, GrantView, Stage, TaskView};
