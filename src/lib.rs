//! effectgate brokers the effects of AI agents. `docs/architecture.md` explains the layers.
//!
//! The modules stand in dependency order: each imports only from those above it.

pub mod effect;

pub mod grant;

pub mod dialect;

pub mod pack;

pub mod ledger;

pub mod upstream;

pub mod credential;

pub mod evidence;

pub mod broker;

pub mod ingress;

pub mod admin;

pub mod config;

pub mod launch;

pub mod cli;
