//! What is left for people to check: the audit log, where a task stands, and its record.

mod audit;
mod document;
mod footprint;
mod learn;
pub mod record;
mod rotation;
mod summary;
mod task;
#[cfg(feature = "otlp")]
mod traces;

pub use audit::{Audit, Entry, Tracer, Verdict};
pub use document::{Document, inert, inert_json};
pub use footprint::Footprint;
pub use learn::{Draft, Lesson};
pub use rotation::{AUDIT_LOG, AuditFiles, AuditTrail};
pub use summary::{Summary, Window};
pub use task::{BudgetView, EffectView, GrantView, Stage, TaskView};
#[cfg(feature = "otlp")]
pub use traces::Otlp;
