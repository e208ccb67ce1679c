//! Real git makes the packs, plays the forge and is the oracle.

mod files;
pub(super) mod fixture;
mod handmade;
mod histories;
mod patches;
mod random;
