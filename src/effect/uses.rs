//! What a request to a preset's service would do.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quoted;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Use {
    ModelCall(Box<ModelCall>),
    PackageRead,
    /// With no issue, it shows none but those of the grant.
    JiraRead {
        issue: Option<IssueKey>,
    },
    JiraComment {
        issue: IssueKey,
    },
    JiraTransition {
        issue: IssueKey,
        transition: String,
    },
    JiraAttachment {
        issue: IssueKey,
    },
}

/// All that a call to a model API asks of the provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelCall {
    /// It runs a model, as counting tokens and listing models do not.
    pub metered: bool,
    pub models: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The host's and the path's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<String>,
    /// Those that the provider would run, or that are not known to be the client's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// Where the provider would fetch inputs from, as `scheme://host`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// It names a file, prompt or cache that the account has stored.
    pub stored: bool,
}

/// A Jira issue's key, such as `PARSE-12`, in capitals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IssueKey(String);

impl IssueKey {
    pub fn project(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }

    pub fn is_project(key: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        key.starts_with(|first: char| first.is_ascii_alphabetic())
            && key.len() <= 255
            && key.bytes().all(is_plain)
    }
}

impl std::str::FromStr for IssueKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (project, number) = text.split_once('-').unwrap_or_default();
        match number.parse::<u64>() {
            Ok(number) if Self::is_project(project) => {
                Ok(Self(format!("{}-{number}", project.to_ascii_uppercase())))
            }
            _ => Err(format!(
                "{} is not an issue's key, such as \"PARSE-12\"",
                quoted(text)
            )),
        }
    }
}

impl fmt::Display for IssueKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ModelCall(call) => match call.models.first().filter(|_| call.metered) {
                Some(model) => write!(f, "a call of the model {}", quoted(model)),
                None => write!(f, "a read of a model API"),
            },
            Self::PackageRead => write!(f, "a read of a package registry"),
            Self::JiraRead { issue: None } => write!(f, "a read of Jira"),
            Self::JiraRead { issue: Some(issue) } => write!(f, "a read of {issue}"),
            Self::JiraComment { issue } => write!(f, "a comment on {issue}"),
            Self::JiraTransition { issue, transition } => {
                write!(f, "the transition {transition} of {issue}")
            }
            Self::JiraAttachment { issue } => write!(f, "an attachment to {issue}"),
        }
    }
}
