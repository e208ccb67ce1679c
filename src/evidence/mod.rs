//! What is left for people to check: one line in `audit.jsonl` for each decision.

mod audit;

pub use audit::{Audit, Entry, Verdict};
