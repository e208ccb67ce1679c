//! Runs commands as a user would type them, in a folder and an environment of their own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::local::isolated;
use super::{PATIENCE, Reply, assert_no_secret};

pub struct Shell {
    pub env: BTreeMap<String, String>,
    dir: TempDir,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    /// Standard output, then standard error.
    pub text: String,
}

impl Shell {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let env = BTreeMap::new();
        Self { env, dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Runs a script that must succeed, and gives its standard output, trimmed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let ran = self.run(script);
        assert!(ran.succeeded, "`{script}` failed:\n{}", ran.text);
        String::from_utf8_lossy(&ran.stdout).trim().to_owned()
    }

    /// Runs a script that must fail, saying each of `words`.
    #[track_caller]
    pub fn fails(&self, script: &str, words: &[&str]) {
        let Ran {
            succeeded, text, ..
        } = self.run(script);
        assert!(!succeeded, "`{script}` succeeded:\n{text}");
        for word in words {
            assert!(text.contains(word), "`{script}` lacks {word:?}:\n{text}");
        }
    }

    /// Runs curl with these arguments. It must get an answer, of any status.
    #[track_caller]
    pub fn curl(&self, arguments: &str) -> Reply {
        let ran = self.run(&format!(
            "curl -sSig --path-as-is --suppress-connect-headers -m {} {arguments}",
            PATIENCE.as_secs()
        ));
        assert!(ran.succeeded, "`curl {arguments}` failed:\n{}", ran.text);
        let mut output = ran.stdout.as_slice();
        let mut reply = Reply::read_head(&mut output).unwrap();
        reply.body = output.to_vec();
        reply
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        let both = [output.stdout.as_slice(), &output.stderr].concat();
        if self.env.contains_key("HTTPS_PROXY") || self.env.contains_key("BASE") {
            assert_no_secret(&format!("the output of `{script}`"), &both);
        }
        Ran {
            succeeded: output.status.success(),
            stdout: output.stdout,
            text: String::from_utf8_lossy(&both).into_owned(),
        }
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = isolated("sh", self.dir.path());
        command.args(["-ec", script]).envs(&self.env);
        command
    }
}
