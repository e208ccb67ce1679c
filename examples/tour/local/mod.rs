//! Upstreams and clients on this machine alone. The tour and the integration tests share them.

pub mod git;
pub mod server;
pub mod tls;

use std::path::Path;
use std::process::{Command, Stdio};

/// A command that sees none of the machine's proxies, certificates, credentials or git settings.
pub fn isolated(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .current_dir(home)
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", home)
        .envs([
            ("LC_ALL", "C"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_AUTHOR_NAME", "Agent"),
            ("GIT_AUTHOR_EMAIL", "agent@example.test"),
            ("GIT_COMMITTER_NAME", "Agent"),
            ("GIT_COMMITTER_EMAIL", "agent@example.test"),
        ]);
    command
}

/// A value that no earlier run has used, for secrets and names.
pub fn random() -> String {
    format!("{:032x}", fastrand::u128(..))
}
