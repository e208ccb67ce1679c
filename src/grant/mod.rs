//! One task's authority: the grant format, and the decision that applies it. No I/O.

mod contents;
mod path_pattern;
mod protected;

pub use contents::ContentRules;
pub use path_pattern::{AddressPattern, BadPattern, PathPattern};
