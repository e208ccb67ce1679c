//! One task's authority: the grant format, and the decision that applies it. No I/O.

mod acts;
mod closing;
mod contents;
mod decide;
mod facts;
mod file;
mod mcp;
mod merge;
mod mistake;
mod needs;
mod path_pattern;
mod permit;
mod protected;
mod push;
mod route;
mod rules;
mod spanned;
mod streams;
mod undo;
mod within;

pub use contents::ContentRules;
pub use decide::decide;
pub use facts::{BranchState, Facts, Own};
pub use file::{GrantFile, GrantSource};
pub use mcp::McpRule;
pub use merge::MergeRule;
pub use mistake::Mistake;
pub use needs::{CheckResult, CheckState, Checks, Needs, Review, Vouchers};
pub use path_pattern::{AddressPattern, BadPattern, PathPattern};
pub use permit::{Budget, Permit, ReadPermit, Retry, Scope, WritePermit};
pub use route::Route;
pub use rules::{Base, Grant, HttpRule, PushRule, RepoRule};
pub use spanned::Spanned;
pub use undo::decide_undo;
pub use within::{Covering, Excess, within};
