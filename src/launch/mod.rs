//! Runs a command with the broker as its only way out.

mod attempt;
mod checkout;
pub mod examine;
pub mod git;
mod git_files;
pub mod host;
mod lease;
#[cfg(target_os = "linux")]
mod linux;
mod lookout;
mod outline;
mod program;
mod redact;
mod signals;
mod streams;
mod summary;
mod trust;
#[cfg(not(target_os = "linux"))]
mod unsupported;
pub mod variables;
mod wishes;

pub use attempt::{Finished, Job};
pub use checkout::Checkout;
pub use lease::Lease;
#[cfg(target_os = "linux")]
pub use linux::{Sandbox, stage};
pub use lookout::{Lookout, Suspects};
pub use program::{Ending, Program};
pub use streams::own_streams;
pub use summary::Summary;
#[cfg(not(target_os = "linux"))]
pub use unsupported::{Sandbox, stage};
pub use wishes::{Limits, Wishes, workspace_of};

/// Inside a sandbox, the folder of the files that effectgate provides.
const INSIDE: &str = "/run/effectgate";

/// At the deadline, the time between asking processes to end and ending them.
const GRACE: std::time::Duration = std::time::Duration::from_secs(2);
