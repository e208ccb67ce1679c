//! The Python programs of `tests/clients`, which drive the official SDKs.

use std::fs::{self, File};
use std::process::Child;

use super::{API, Shell, eventually, has, skip};

/// The command that runs one. If the packages are not there, says that the test is skipped.
pub fn python(script: &str) -> Option<String> {
    let Ok(bin) = std::env::var("TEST_PYTHON") else {
        skip("Python's packages (tests/run installs them)");
        return None;
    };
    let root = env!("CARGO_MANIFEST_DIR");
    Some(format!("'{bin}/python' '{root}/tests/clients/{script}'"))
}

/// A script's `serve`, as [`API`]. It prints its ports, and then a line for each call.
pub struct Peer {
    pub command: String,
    process: Child,
    files: Shell,
}

impl Peer {
    pub fn start(script: &str) -> Option<Self> {
        let (command, files) = (python(script).filter(|_| has("openssl"))?, Shell::new());
        let root = env!("CARGO_MANIFEST_DIR");
        files.ok(&format!("'{root}/certs-dev/make' . {API}"));
        let mut serve = files.command(&format!("exec {command} serve"));
        let process = serve.stdout(File::create(files.path("log")).unwrap());
        Some(Self {
            command,
            process: process.spawn().unwrap(),
            files,
        })
    }

    /// Settings for the service `name`, at the server's port with this index.
    pub fn service(&self, name: &str, url: &str, port: usize) -> String {
        let ports = eventually("the server to listen", || self.lines().into_iter().next());
        let (port, ca) = (
            ports.split(' ').nth(port).unwrap(),
            self.files.path("ca.pem"),
        );
        format!(
            "[services.{name}]\nkind = 'http'\nurl = '{url}'\nconnect_to = '127.0.0.1:{port}'\n\
             ca_file = {ca:?}\ncredential = {{ env = 'CANARY' }}\n"
        )
    }

    pub fn calls(&self) -> Vec<String> {
        self.lines().split_off(1)
    }

    fn lines(&self) -> Vec<String> {
        let log = fs::read_to_string(self.files.path("log")).unwrap();
        let whole = log
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        whole.map(Into::into).collect()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
