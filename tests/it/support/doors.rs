//! Every way in, as curl takes it.

use super::{Agent, Reply, Shell, Site};

/// One listener of each kind, for the task `t`, in the order that [`Way::all`] reads them.
pub const LISTENERS: &str = "
[[listeners]]
kind = 'proxy'
listen = '127.0.0.1:0'
task = 't'
[[listeners]]
kind = 'transparent'
listen = '127.0.0.1:0'
task = 't'
[[listeners]]
kind = 'transparent'
listen = 'unix:agent.sock'
task = 't'
[[listeners]]
kind = 'reverse'
listen = '127.0.0.1:0'
";

pub const REVERSE: &str = "\n[[listeners]]\nkind = 'reverse'\nlisten = '127.0.0.1:0'\n";

impl Site {
    /// Where the latest `serve` has each of its `[[listeners]]`.
    pub fn listeners(&self) -> Vec<String> {
        let log = self.log();
        let lines = log.split("has a listener at ").skip(1);
        let address = |line: &str| line.split(' ').next().unwrap().replace("unix:", "");
        lines.map(address).collect()
    }
}

/// A client with no variables, which knows only its own way in.
pub struct Way {
    pub name: &'static str,
    /// The options with which curl speaks each version of HTTP that it can on this way.
    pub protocols: &'static [&'static str],
    options: String,
    base: String,
    shell: Shell,
}

impl Way {
    /// Each way to the service `api` at `origin`, for a broker that has [`LISTENERS`].
    pub fn all(broker: &Site, agent: &Agent, origin: &str) -> Vec<Self> {
        // Within TLS curl offers HTTP/1.1 beside HTTP/2, and gets that.
        const ALL: [&str; 3] = ["--http1.0", "--http1.1", "--http2-prior-knowledge"];
        let at = broker.listeners();
        let way = |name, options: String, base: &str| Self {
            name,
            protocols: if base.starts_with("https:") {
                &ALL[..2]
            } else {
                &ALL
            },
            options: format!("{options} --cacert {}", agent.ca.display()),
            base: base.to_owned(),
            shell: Shell::new(),
        };
        let key = format!("-H 'X-Api-Key: {}'", agent.token());
        vec![
            way("proxy", format!("-px {}", agent.env["HTTPS_PROXY"]), origin),
            way("passwordless", format!("-px {}", at[0]), origin),
            way("transparent", format!("--connect-to ::{}", at[1]), origin),
            way("unix", format!("--unix-socket {}", at[2]), origin),
            way("reverse", key, &format!("http://{}/api", at[3])),
        ]
    }

    #[track_caller]
    pub fn curl(&self, options: &str, path: &str) -> Reply {
        let (own, base) = (&self.options, &self.base);
        self.shell.curl(&format!("{own} {options} '{base}{path}'"))
    }
}

impl Agent {
    /// A client with no proxy and no CA. It has `$KEY`, and `$BASE`, the base URL of `service`.
    pub fn with_base_url(&self, service: &str) -> Shell {
        let base = self.issued["base_urls"][service].as_str().unwrap();
        let mut shell = Shell::new();
        let variables = [("KEY", self.token()), ("BASE", base)];
        (shell.env).extend(variables.map(|(name, value)| (name.into(), value.into())));
        shell
    }
}
