//! One message to an MCP server.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, clipped, effects::start_only, quoted};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct McpMessage {
    #[serde(serialize_with = "start_only")]
    pub path: String,
    /// The JSON-RPC method, or the HTTP one for a request with no message.
    #[serde(serialize_with = "start_only")]
    pub method: String,
    pub subject: McpSubject,
    /// The tool, prompt or resources that it names.
    #[serde(serialize_with = "first_few")]
    pub names: Vec<String>,
    /// Equal for two tool calls that ask for the same, whatever their ids and sessions.
    pub arguments: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum McpSubject {
    /// The protocol's own business: handshakes, lists, notifications and replies.
    Session,
    Tool,
    Prompt,
    Resource,
    Unknown,
}

fn first_few<S: serde::Serializer>(names: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(names.iter().take(20).map(|name| clipped(name)))
}

impl fmt::Display for McpMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.subject, self.names.first()) {
            (McpSubject::Tool, Some(name)) => write!(f, "a call of the tool {}", quoted(name)),
            (McpSubject::Prompt, Some(name)) => write!(f, "the prompt {}", quoted(name)),
            (McpSubject::Resource, Some(name)) => write!(f, "the resource {}", quoted(name)),
            _ => write!(f, "the MCP message {}", quoted(&self.method)),
        }
    }
}
