//! The command's environment: a few of the caller's variables, and those that lead to the broker.

use std::{collections::BTreeMap, env, ffi::OsString, path::Path};

use anyhow::ensure;

use super::{git::Git, outline::Forge, trust};
use crate::config::Exposed;

const PASSED: [&str; 22] = [
    "CARGO_TERM_COLOR",
    "CI",
    "COLORTERM",
    "COLUMNS",
    "EDITOR",
    "FORCE_COLOR",
    "JAVA_VERSION",
    "LANG",
    "LANGUAGE",
    "LINES",
    "LOGNAME",
    "NO_COLOR",
    "PAGER",
    "PATH",
    "PYENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "SHELL",
    "SOURCE_DATE_EPOCH",
    "TERM",
    "TERM_PROGRAM",
    "TZ",
    "USER",
];
const PASSED_FAMILIES: [&str; 3] = ["GIT_AUTHOR_", "GIT_COMMITTER_", "LC_"];

/// Each names the folder of a toolchain, which a sandbox shows too.
pub const TOOLCHAINS: [&str; 11] = [
    "ASDF_DATA_DIR",
    "CARGO_HOME",
    "CONDA_PREFIX",
    "GOROOT",
    "JAVA_HOME",
    "NVM_DIR",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
];

/// They name the caller's own folders, which a sandbox replaces.
const PASSED_WITHOUT_SANDBOX: [&str; 3] = ["HOME", "LD_LIBRARY_PATH", "TMPDIR"];

const OWN_LOOPBACK: &str = "localhost,127.0.0.1,::1";

#[derive(Default)]
pub struct Variables(BTreeMap<OsString, OsString>);

impl Variables {
    pub fn of_caller(is_isolated: bool) -> Self {
        let is_passed = |name: &str| {
            PASSED.contains(&name)
                || TOOLCHAINS.contains(&name)
                || PASSED_FAMILIES.iter().any(|start| name.starts_with(start))
                || !is_isolated && PASSED_WITHOUT_SANDBOX.contains(&name)
        };
        let passed = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed));
        Self(passed.collect())
    }

    /// Without the toolchains that an agent may have left beside its commits.
    pub fn keep_clear_of(&mut self, exposed: &Exposed) {
        for name in TOOLCHAINS {
            let folder = self.0.get(std::ffi::OsStr::new(name)).map(Path::new);
            if folder.is_some_and(|folder| exposed.touches(folder)) {
                eprintln!(
                    "effectgate: the check does not get {name}, whose folder a command could have written"
                );
                self.0.remove(std::ffi::OsStr::new(name));
            }
        }
        self.set("PATH", exposed.search_path());
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn extend(
        &mut self,
        more: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) {
        (more.into_iter()).for_each(|(name, value)| self.set(name, value));
    }

    /// `issued` point at the broker's own port and files, which a sandbox has elsewhere.
    pub fn lead_inside(&mut self, issued: &BTreeMap<String, String>, port: u16) {
        let inside = |name| format!("{}/{name}", super::INSIDE);
        let moved = [
            ("HTTPS_PROXY", format!("http://127.0.0.1:{port}")),
            ("SSL_CERT_FILE", inside(trust::BUNDLE)),
            ("NODE_EXTRA_CA_CERTS", inside(trust::AUTHORITY)),
        ];
        for (name, value) in issued {
            let moved = moved
                .iter()
                .find(|(like, _)| issued.get(*like) == Some(value));
            self.set(name, moved.map_or(value, |(_, inside)| inside));
        }
        // A service on the host's loopback has a listener at the same address inside.
        self.extend(["NO_PROXY", "no_proxy"].map(|name| (name, OWN_LOOPBACK)));
        let proxy = |scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}");
        let (store, password) = (inside(trust::JAVA_STORE), trust::JAVA_PASSWORD);
        let store = format!(
            "-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword={password}"
        );
        let java = [proxy("http"), proxy("https"), store].join(" ");
        self.set("JAVA_TOOL_OPTIONS", java);
    }

    /// Has git use HTTPS wherever a remote names a granted forge by SSH.
    pub fn rewrite_ssh(&mut self, forges: &[Forge], git: &Git) {
        let mut count = 0;
        for Forge { host, url } in forges {
            let usual = [format!("git@{host}:"), format!("ssh://git@{host}/")];
            let in_use = git.remotes().filter_map(|remote| ssh_start(remote, host));
            for start in usual.iter().map(String::as_str).chain(in_use) {
                let key = format!("url.{url}/.insteadOf");
                self.set(format!("GIT_CONFIG_KEY_{count}"), key);
                self.set(format!("GIT_CONFIG_VALUE_{count}"), start);
                count += 1;
            }
        }
        self.set("GIT_CONFIG_COUNT", count.to_string());
    }

    pub fn into_list(self) -> Vec<(OsString, OsString)> {
        self.0.into_iter().collect()
    }
}

/// What `--env NAME` and `--env NAME=VALUE` add. None may hold one of the `secret` variables' values.
pub fn asked_for(asked: &[String], secret: &[String]) -> anyhow::Result<Vec<(String, String)>> {
    const SHORTEST_SECRET: usize = 8;
    let mut added = Vec::new();
    for text in asked {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => match env::var(text) {
                Ok(value) => (text.as_str(), value),
                Err(_) => continue,
            },
        };
        for holder in secret {
            let held = env::var(holder).unwrap_or_default();
            ensure!(
                held.trim().len() < SHORTEST_SECRET || !value.contains(held.trim()),
                "--env {name} would give the command the secret in {holder}. Leave it out: the \
                 broker adds that credential to the requests that the grant allows"
            );
        }
        added.push((name.to_owned(), value));
    }
    Ok(added)
}

/// The part of an SSH remote on `host` that comes before the repository's name.
fn ssh_start<'a>(remote: &'a str, host: &str) -> Option<&'a str> {
    let (authority, path) = match remote.split_once("://") {
        Some(("ssh" | "git+ssh", rest)) => rest.split_once('/')?,
        Some(_) => return None,
        None => remote.split_once(':')?,
    };
    let named = authority.rsplit('@').next()?.split(':').next()?;
    let path = path.trim_start_matches('/');
    (named.eq_ignore_ascii_case(host)).then(|| &remote[..remote.len() - path.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_remotes_are_known_in_each_spelling() {
        for (remote, start) in [
            ("gitea@forge.test:a/b.git", Some("gitea@forge.test:")),
            (
                "ssh://git@Forge.test:2222/a/b",
                Some("ssh://git@Forge.test:2222/"),
            ),
            ("forge.test:/a/b", Some("forge.test:/")),
            ("git@other.test:a/b", None),
            ("https://forge.test/a/b", None),
        ] {
            assert_eq!(ssh_start(remote, "forge.test"), start, "{remote}");
        }
    }
}
