//! The operator's API, on a Unix socket that only the broker's own user can open.

pub mod api;
pub mod approvals;
pub mod approvers;
pub mod backup;
mod client;
mod environment;
pub mod exchange;
mod handlers;
mod issued;
mod listener;
mod monitor;
mod openapi;
mod page;
pub mod presets;
mod server;
pub mod upkeep;

pub use client::Client;
pub use environment::Environment;
pub use handlers::Admin;
pub use monitor::Monitor;
pub use page::ReviewListener;
pub use server::{bind, serve};
