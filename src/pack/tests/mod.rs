//! Real git makes the packs, plays the forge and is the oracle.

mod files;
mod fixture;
mod handmade;
mod histories;
mod random;
