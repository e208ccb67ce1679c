//! Every way in, as curl takes it.

use super::local::server::Handler;
use super::{API, Agent, Api, Reply, Shell, Site, url};

/// One listener of each kind, for the task `t`, in the order that [`Doors::ways`] reads them.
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

/// The usual scene for plain HTTP, with [`LISTENERS`].
pub struct Doors(pub Api);

/// A client with no variables, which knows only its own way in.
pub struct Way {
    pub name: &'static str,
    options: String,
    base: String,
    shell: Shell,
}

impl Doors {
    #[track_caller]
    pub fn with(rules: &str, handler: impl Handler) -> Self {
        Self(Api::with(LISTENERS, rules, handler))
    }

    pub fn ways(&self) -> Vec<Way> {
        let (agent, at) = (&self.0.agent, self.0.broker.listeners());
        let intercepted = |name, options: String| Way {
            name,
            options: format!("{options} --cacert {}", agent.ca.display()),
            base: url(""),
            shell: Shell::new(),
        };
        vec![
            intercepted("proxy", format!("-x {}", agent.env["HTTPS_PROXY"])),
            intercepted("passwordless", format!("-x {}", at[0])),
            intercepted("transparent", format!("--connect-to {API}:443:{}", at[1])),
            intercepted("unix", format!("--unix-socket {}", at[2])),
            Way {
                name: "reverse",
                options: format!("-H 'X-Api-Key: {}'", agent.token()),
                base: format!("http://{}/api", at[3]),
                shell: Shell::new(),
            },
        ]
    }
}

impl Way {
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
