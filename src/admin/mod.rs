//! The operator's API, on a Unix socket that only the broker's own user can open.

pub mod api;
pub mod approvals;
mod client;
mod environment;
mod handlers;
mod openapi;
mod presets;
mod server;

pub use client::Client;
pub use environment::Environment;
pub use server::{bind, serve};
