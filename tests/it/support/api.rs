//! The usual scene for plain HTTP: a mock, a broker, and an agent with a grant for the task `t`.

use super::local::server::Handler;
use super::{Agent, Broker, Mock, Reply, numbered};

/// The host of the usual mock.
pub const API: &str = "api.example.test";
pub const HOST: &str = "Host: api.example.test";

/// The host for a second mock.
pub const OTHER: &str = "other.example.test";

/// The usual rules. More keys of the same rule can be appended.
pub const RULES: &str = "
[[http]]
service = 'api'
read = ['GET /v1/**', 'POST /v1/search']
write = ['POST /v1/invoices', 'PUT /v1/items/*', 'DELETE /v1/items/*']
";

pub struct Api {
    pub agent: Agent,
    pub broker: Broker,
    pub mock: Mock,
}

impl Api {
    #[track_caller]
    pub fn start() -> Self {
        Self::answering(numbered())
    }

    #[track_caller]
    pub fn answering(handler: impl Handler) -> Self {
        Self::with("", RULES, handler)
    }

    /// `settings` follow the service's table.
    #[track_caller]
    pub fn with(settings: &str, rules: &str, handler: impl Handler) -> Self {
        let mock = Mock::start(API, handler);
        let broker = Broker::start(&(mock.service("api") + settings));
        let agent = broker.grant(rules);
        Self {
            agent,
            broker,
            mock,
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.curl("", path)
    }

    /// The usual write. `options` for curl must make it a POST.
    #[track_caller]
    pub fn invoice(&self, options: &str) -> Reply {
        self.curl(options, "/v1/invoices")
    }

    #[track_caller]
    pub fn curl(&self, options: &str, path: &str) -> Reply {
        self.agent.curl(&format!("{options} '{}'", url(path)))
    }
}

pub fn url(path: &str) -> String {
    format!("https://{API}{path}")
}
