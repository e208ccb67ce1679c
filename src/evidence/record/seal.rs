//! The hash chain over a record's entries, and the signature over its head and length.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{PublicKey, RecordKey, entry::Entry};
use crate::{
    dialect::strict_json,
    effect::{Digest, quoted},
};

const FORMAT: &str = "effectgate-record/1";

/// A task's signed record.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sealed {
    format: String,
    entries: Vec<Value>,
    count: usize,
    head: String,
    /// The fingerprint of the key that signed it, which is of no use for checking it.
    key: String,
    signature: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Unsound {
    #[error("it is not a record as `effectgate report --json` prints it: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("it is not a record as `effectgate report --json` prints it: it names no format")]
    NoFormat,
    #[error("its format is {}, and this release reads {FORMAT}", quoted(.0))]
    Format(String),
    #[error("it names the key {}, not {trusted}; give --key the record.pub of the broker that made it", quoted(.named))]
    OtherKey { named: String, trusted: Digest },
    #[error("its signature is not valid, so its head, its count or the signature was changed")]
    Signature,
    #[error("it has {found} entries, but {signed} were signed")]
    Count { found: usize, signed: usize },
    #[error("entry {0} was changed or moved")]
    Link(usize),
    #[error("its entries are not those that were signed")]
    Head,
    #[error("entry {0} is not one that this release knows ({1}); upgrade effectgate")]
    Entry(usize, serde_json::Error),
}

impl Sealed {
    pub(super) fn sign(entries: impl Iterator<Item = Value>, key: &RecordKey) -> Self {
        let mut head = start();
        let linked = entries.map(|mut entry| {
            head = link(&head, &entry);
            entry["hash"] = head.clone().into();
            entry
        });
        let entries: Vec<_> = linked.collect();
        Self {
            format: FORMAT.into(),
            count: entries.len(),
            signature: key.sign(&statement(entries.len(), &head)),
            key: key.public().fingerprint().to_string(),
            entries,
            head,
        }
    }

    /// The entries of a record that `key` has signed and nobody has changed.
    pub fn open(text: &str, key: &PublicKey) -> Result<(Self, Vec<Entry>), Unsound> {
        let value = strict_json(text.as_bytes(), usize::MAX)?;
        match value["format"].as_str() {
            Some(FORMAT) => {}
            Some(other) => return Err(Unsound::Format(other.into())),
            None => return Err(Unsound::NoFormat),
        }
        let sealed: Self = serde_json::from_value(value)?;
        sealed.check_signature(key)?;
        sealed.check_chain()?;
        let entries = sealed.entries()?;
        Ok((sealed, entries))
    }

    /// Takes the record at its word.
    pub fn entries(&self) -> Result<Vec<Entry>, Unsound> {
        let read = |(entry, number)| {
            serde_json::from_value(unlinked(entry)).map_err(|error| Unsound::Entry(number, error))
        };
        self.entries.iter().zip(1..).map(read).collect()
    }

    pub fn head(&self) -> &str {
        &self.head
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    fn check_signature(&self, key: &PublicKey) -> Result<(), Unsound> {
        let (named, trusted) = (self.key.clone(), key.fingerprint());
        if named != trusted.to_string() {
            return Err(Unsound::OtherKey { named, trusted });
        }
        let is_signed = key.has_signed(&statement(self.count, &self.head), &self.signature);
        is_signed.then_some(()).ok_or(Unsound::Signature)
    }

    fn check_chain(&self) -> Result<(), Unsound> {
        let (found, signed) = (self.entries.len(), self.count);
        if found != signed {
            return Err(Unsound::Count { found, signed });
        }
        let mut head = start();
        for (entry, number) in self.entries.iter().zip(1..) {
            head = link(&head, entry);
            if entry["hash"] != head {
                return Err(Unsound::Link(number));
            }
        }
        (head == self.head).then_some(()).ok_or(Unsound::Head)
    }
}

fn start() -> String {
    "0".repeat(64)
}

fn link(previous: &str, entry: &Value) -> String {
    let mut entry = unlinked(entry);
    entry.sort_all_objects();
    Digest::sha256(format!("{previous}{entry}")).to_string()
}

fn unlinked(entry: &Value) -> Value {
    let mut entry = entry.clone();
    if let Some(fields) = entry.as_object_mut() {
        fields.remove("hash");
    }
    entry
}

fn statement(count: usize, head: &str) -> String {
    format!("{FORMAT} {count} {head}")
}
