//! What an attempt carries onto the record beside its grant. None of it decides anything.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::effect::Digest;

/// What whoever asked for the grant says of the run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    pub isolation: Isolation,
    pub model: Option<String>,
    pub harness: Option<String>,
    pub ci_job: Option<String>,
}

/// What keeps the agent from going round the proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// The grant was issued for a sandbox that effectgate knows nothing of.
    #[default]
    NotArranged,
    /// `run` started the command with no isolation.
    None,
    /// `run` started the command in namespaces whose only way out is the proxy.
    Namespaces,
}

/// What decides beside the grant.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub settings: Digest,
    pub ceiling: Option<Digest>,
    /// The release of effectgate, which has presets and protected paths built in.
    pub release: String,
}

impl Run {
    #[must_use]
    pub fn map_texts(self, change: impl Fn(&str) -> String) -> Self {
        Self {
            model: self.model.as_deref().map(&change),
            harness: self.harness.as_deref().map(&change),
            ci_job: self.ci_job.as_deref().map(&change),
            ..self
        }
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotArranged => "not arranged by effectgate",
            Self::None => "none",
            Self::Namespaces => "namespaces",
        })
    }
}
