//! `run`, `attest -- CMD` and `doctor`. Everything that is tried from inside aims at our own fixtures.

#![cfg(target_os = "linux")]

mod attest;
mod clients;
mod confinement;
mod doctor;
mod leftovers;
mod lifecycle;
mod repositories;

use std::ops::Deref;
use std::process::{Child, Stdio};

use crate::support::*;

const NOBODY: &str = "65534";

#[derive(Clone, Copy, PartialEq)]
enum Who {
    /// Under CI, that is root.
    Ourselves,
    Ordinary,
}

/// Makes two tests of each function that takes a [`Who`].
macro_rules! as_each_user {
    ($($test:ident),* $(,)?) => {
        mod as_ourselves {
            $(#[test] fn $test() { super::$test(super::Who::Ourselves); })*
        }
        mod as_an_ordinary_user {
            $(#[test] fn $test() { super::$test(super::Who::Ordinary); })*
        }
    };
}
use as_each_user;

/// A user's home, with the settings and `grant.toml` in it, and the workspace `project` below it.
struct Desk {
    site: Site,
    who: Who,
}

impl Desk {
    fn new(who: Who, settings: &str, rules: &str) -> Self {
        let mut site = Site::new(settings);
        site.0
            .write("grant.toml", format!("task = 't'\nattempts = 99\n{rules}"));
        site.0.ok("mkdir project bin");
        let config = site.0.path("effectgate.toml").display().to_string();
        site.0.env.insert("EFFECTGATE_CONFIG".into(), config);
        let is_root = rustix::process::geteuid().is_root();
        let who = if is_root { who } else { Who::Ourselves };
        if who == Who::Ordinary {
            // Root's own folders are closed to that user.
            let (program, bin) = (env!("CARGO_BIN_EXE_effectgate"), site.0.path("bin"));
            site.0.ok(&format!("ln {program} bin || cp {program} bin"));
            let path = format!("{}:/usr/local/bin:/usr/bin:/bin", bin.display());
            site.0.env.insert("PATH".into(), path);
        }
        Self { site, who }
    }

    /// With a mock as the service `api`.
    fn with_api(who: Who) -> (Self, Mock) {
        let mock = Mock::start(API, numbered());
        (Self::new(who, &mock.service("api"), RULES), mock)
    }

    /// The shell code that runs `script` as this desk's user, in the workspace.
    fn as_user(&self, script: &str) -> String {
        let script = shlex::try_quote(script).unwrap();
        match self.who {
            Who::Ourselves => format!("cd project; exec sh -ec {script}"),
            Who::Ordinary => format!(
                "find . -path ./bin -prune -o -path ./.rust -prune -o ! -user {NOBODY} -exec chown -h {NOBODY}:{NOBODY} {{}} +
                 cd project; exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups sh -ec {script}"
            ),
        }
    }

    #[track_caller]
    fn outside(&self, script: &str) -> String {
        self.ok(&self.as_user(script))
    }

    #[track_caller]
    fn outside_fails(&self, script: &str, words: &[&str]) {
        self.fails(&self.as_user(script), words);
    }

    /// Runs `script` under the grant. It must succeed, and show no credential.
    #[track_caller]
    fn inside(&self, script: &str) -> String {
        let output = self.outside(&run("", script));
        assert!(!output.contains(&*CANARY), "{output}");
        output
    }

    /// Starts a run, and waits until its script has made the file `ready`.
    fn start(&self, command: &str, ready: &str) -> Child {
        let mut command = self.command(&self.as_user(command));
        let child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let ready = self.path("project").join(ready);
        eventually("the command to start", || ready.exists().then_some(()));
        child
    }
}

impl Deref for Desk {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.site.0
    }
}

/// The command line that runs `script` under `grant.toml`.
fn run(options: &str, script: &str) -> String {
    let script = shlex::try_quote(script).unwrap();
    format!("effectgate run --grant ~/grant.toml {options} -- sh -ec {script}")
}

/// Shell code that succeeds only if each of `attempts` fails.
fn none_of(attempts: &[&str]) -> String {
    let line = |attempt: &&str| {
        let shown = shlex::try_quote(attempt).unwrap();
        format!("if ({attempt}) >/dev/null 2>&1; then echo succeeded: {shown}; exit 1; fi\n")
    };
    attempts.iter().map(line).collect()
}

/// Whether any process on this machine has `mark` among its arguments.
fn is_running(mark: &str) -> bool {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.filter_map(|it| std::fs::read(it.path().join("cmdline")).ok());
    lines.any(|line| memchr::memmem::find(&line, mark.as_bytes()).is_some())
}
