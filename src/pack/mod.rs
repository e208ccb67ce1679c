//! Reads a pushed pack from disk and finds what it changes.
//!
//! `unpack` turns the bytes into objects, `history` picks the commits that are new, and `survey`
//! gathers what they change. What the pack leaves out comes from the forge through `remote`.

mod ancestry;
mod baseline;
mod cache;
mod compose;
mod decode;
mod diff;
mod fault;
mod fsck;
mod graph;
mod history;
mod hunks;
mod inherited;
mod inspect;
mod intake;
mod join;
mod leaks;
mod objects;
mod patch;
mod remote;
mod shelf;
mod spool;
mod store;
mod surplus;
mod survey;
#[cfg(test)]
mod tests;
mod unpack;
mod warm;
mod wire;

pub use ancestry::{Tips, ancestry};
pub use cache::Cache;
pub use compose::compose;
pub use inspect::{Forge, Push, inspect};
pub use patch::{Comparison, Start, patch};
pub use spool::{Spool, SpoolSpace, Spooled};
pub use warm::warm;
