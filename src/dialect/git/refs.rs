//! Where a repository's refs stand: read with `ls-refs` (gitprotocol-v2), or advertised for a push.

use std::collections::HashMap;

use super::packet::{self, Packet};
use crate::{
    dialect::{Edited, Lookup, Query},
    effect::{Branch, Refusal, RepoName, Revision},
};

#[derive(Debug, Default)]
pub struct Refs {
    tips: HashMap<String, Revision>,
    /// Set if `HEAD` was asked for, even when that branch has no commit yet.
    pub default_branch: Option<Branch>,
}

impl Refs {
    /// Those of `names` that a push's advertisement lists (gitprotocol-pack).
    pub fn advertised(mut body: &[u8], names: &[String]) -> Option<Self> {
        let mut refs = Self::default();
        for line in discovery(&mut body)?.into_iter().filter_map(packet::text) {
            let (id, name) = line.split('\0').next()?.split_once(' ')?;
            if names.iter().any(|wanted| wanted == name) {
                refs.tips.insert(name.to_owned(), id.parse().ok()?);
            }
        }
        Some(refs)
    }

    pub fn tip(&self, full_ref: &str) -> Option<Revision> {
        self.tips.get(full_ref).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.tips.is_empty()
    }

    pub fn has_other_than(&self, full_ref: &str) -> bool {
        self.tips.keys().any(|name| name != full_ref)
    }
}

/// Reads the refs that start with `prefixes`. Any `known` id of the repository tells its hash
/// function, and saves asking the server.
pub async fn read_refs(
    forge: &dyn Lookup,
    repo: &RepoName,
    prefixes: &[String],
    known: Option<Revision>,
) -> Result<Refs, Refusal> {
    let asked = format!("the refs of {repo}");
    let (hash, unborn) = match known {
        Some(known) => (known.id().kind().to_string(), false),
        None => capabilities(
            &forge
                .body(Query::capabilities(forge.service(), repo), &asked)
                .await?,
        )
        .ok_or_else(|| forge.unusable(&asked, "without git's protocol version 2"))?,
    };
    let mut command = Vec::new();
    packet::put(&mut command, "command=ls-refs\n");
    if hash != "sha1" {
        packet::put(&mut command, format!("object-format={hash}\n"));
    }
    command.extend(packet::DELIMITER);
    packet::put(&mut command, "symrefs\n");
    if unborn {
        packet::put(&mut command, "unborn\n");
    }
    for prefix in prefixes {
        packet::put(&mut command, format!("ref-prefix {prefix}\n"));
    }
    command.extend(packet::FLUSH);
    let listing = forge
        .body(Query::upload_pack(forge.service(), repo, command), &asked)
        .await?;
    parse_listing(&listing)
        .ok_or_else(|| forge.unusable(&asked, "something that is not a list of refs"))
}

/// The hash function, and whether the server can name a default branch that has no commit.
fn capabilities(mut body: &[u8]) -> Option<(String, bool)> {
    let lines = discovery(&mut body)?;
    let value = |key: &str| {
        lines
            .iter()
            .find_map(|line| packet::text(line)?.strip_prefix(key))
    };
    value("version 2")?;
    let hash = value("object-format=").unwrap_or("sha1").to_owned();
    Some((hash, value("ls-refs")?.contains("unborn")))
}

/// The lines of an answer to `info/refs`.
fn discovery<'a>(body: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let lines = packet::section(body)?;
    if lines.first()?.starts_with(b"# service=") {
        return packet::section(body);
    }
    Some(lines)
}

fn parse_listing(mut body: &[u8]) -> Option<Refs> {
    let mut refs = Refs::default();
    // A name that is not UTF-8 can't be one that a grant names.
    for line in packet::section(&mut body)?
        .into_iter()
        .filter_map(packet::text)
    {
        let mut words = line.split(' ');
        let (id, name) = (words.next()?, words.next()?);
        if id != "unborn" {
            refs.tips.insert(name.to_owned(), id.parse().ok()?);
        }
        if name == "HEAD" {
            let target = words.find_map(|word| word.strip_prefix("symref-target:"));
            refs.default_branch = target.and_then(|branch| branch.parse().ok());
        }
    }
    Some(refs)
}

/// Adds `no-thin` to a push's advertisement, so that the pack can be read without fetching bases.
pub fn ask_for_whole_packs(advertisement: &[u8]) -> Result<Edited, Refusal> {
    let mut rest = advertisement;
    loop {
        let before = &advertisement[..advertisement.len() - rest.len()];
        match packet::take(&mut rest) {
            Packet::Data(line) if line.contains(&0) => {
                let mut edited = before.to_vec();
                packet::put(&mut edited, [line.trim_ascii_end(), b" no-thin\n"].concat());
                edited.extend(rest);
                return Ok(edited.into());
            }
            Packet::Data(_) | Packet::Flush => {}
            Packet::Incomplete | Packet::Malformed => return Ok(advertisement.to_vec().into()),
        }
    }
}
