//! `[monitor]`: the listener for health checks and metrics.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorSettings {
    /// Its IP address and port (default: "127.0.0.1:3130"). It asks for no login.
    #[serde(default = "usual_address")]
    pub listen: SocketAddr,
}

fn usual_address() -> SocketAddr {
    ([127, 0, 0, 1], 3130).into()
}
