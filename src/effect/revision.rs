//! A full git object id.

use std::{fmt, str::FromStr};

use gix_hash::ObjectId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A full SHA-1 or SHA-256 object id. Never abbreviated, so it has one meaning.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Revision(ObjectId);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a full commit id (40 or 64 hexadecimal digits)")]
pub struct NotARevision(String);

impl Revision {
    pub fn id(self) -> ObjectId {
        self.0
    }

    /// Git writes "no such ref" as an id of zeros.
    pub fn unless_zero(self) -> Option<Self> {
        (!self.0.is_null()).then_some(self)
    }

    /// The id of zeros in this revision's hash function.
    pub fn zero(self) -> Self {
        Self(ObjectId::null(self.0.kind()))
    }

    pub fn short(&self) -> impl fmt::Display {
        self.0.to_hex_with_len(12)
    }
}

impl From<ObjectId> for Revision {
    fn from(id: ObjectId) -> Self {
        Self(id)
    }
}

impl FromStr for Revision {
    type Err = NotARevision;

    fn from_str(text: &str) -> Result<Self, NotARevision> {
        ObjectId::from_hex(text.as_bytes())
            .map(Self)
            .map_err(|_| NotARevision(text.chars().take(80).collect()))
    }
}

impl TryFrom<String> for Revision {
    type Error = NotARevision;

    fn try_from(text: String) -> Result<Self, NotARevision> {
        text.parse()
    }
}

impl From<Revision> for String {
    fn from(revision: Revision) -> Self {
        revision.to_string()
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
