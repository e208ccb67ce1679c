//! A sandbox that has what `grant issue` printed and nothing else.

use std::ops::Deref;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::wire::{Tunnel, Wire};
use super::{Reply, Shell};

pub struct Agent {
    /// The output of `grant issue --json`.
    pub issued: Value,
    /// The proxy's own CA certificate.
    pub ca: PathBuf,
    shell: Shell,
}

impl Agent {
    pub(super) fn new(issued: Value, ca: PathBuf) -> Self {
        let mut shell = Shell::new();
        shell.env = serde_json::from_value(issued["env"].clone()).unwrap();
        Self { issued, ca, shell }
    }

    pub fn token(&self) -> &str {
        self.issued["token"].as_str().unwrap()
    }

    /// The header line that clients make from `HTTPS_PROXY`.
    pub fn authorization(&self) -> String {
        self.authorization_with(self.token())
    }

    pub fn authorization_with(&self, token: &str) -> String {
        let pair = self.proxy().0.replace(self.token(), token);
        let encoded = BASE64_STANDARD.encode(pair);
        format!("Proxy-Authorization: Basic {encoded}")
    }

    /// A connection to the proxy on which nothing has been said.
    pub fn wire(&self) -> Wire {
        Wire::connect(self.proxy().1)
    }

    /// Sends `CONNECT target`. The error is the proxy's refusal.
    pub fn connect(&self, target: &str) -> Result<Wire, Reply> {
        let mut wire = self.wire();
        let headers = [format!("Host: {target}"), self.authorization()];
        let reply = wire.ask(&format!("CONNECT {target}"), &[&headers[0], &headers[1]]);
        match reply.status {
            200 => Ok(wire),
            _ => Err(reply),
        }
    }

    /// A TLS connection to `host` through the proxy.
    #[track_caller]
    pub fn tunnel(&self, host: &str) -> Tunnel {
        let wire = self.connect(&format!("{host}:443")).unwrap();
        wire.start_tls(host, &self.ca).unwrap()
    }

    /// The proxy URL's `user:password` and address.
    fn proxy(&self) -> (&str, &str) {
        let url = self.env["HTTPS_PROXY"].trim_end_matches('/');
        let authority = url.strip_prefix("http://").unwrap();
        authority.split_once('@').unwrap()
    }
}

impl Clone for Agent {
    /// The same grant, in a sandbox of its own.
    fn clone(&self) -> Self {
        Self::new(self.issued.clone(), self.ca.clone())
    }
}

impl Deref for Agent {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}
