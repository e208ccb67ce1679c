//! `[monitor]`: the listener for health checks and metrics.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorSettings {
    /// Its IP address and port (default: "127.0.0.1:3130"). It asks for no login.
    #[serde(default = "usual_address", deserialize_with = "address")]
    pub listen: SocketAddr,
}

fn usual_address() -> SocketAddr {
    ([127, 0, 0, 1], 3130).into()
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let message = "expected an IP address and a port, such as \"127.0.0.1:3130\"";
    (String::deserialize(deserializer)?.parse()).map_err(|_| D::Error::custom(message))
}
