//! The commands at the start of a push (gitprotocol-pack, "Reference Update Request").

use bytes::Bytes;

use super::{
    Report,
    packet::{self, Packet},
};
use crate::effect::{Code, RefUpdate, Refusal, Revision, quoted};

/// Enough for `git push --mirror` of a large repository to be told why it is refused.
const MOST_BYTES: usize = 4 * 1024 * 1024;
const LONGEST_REF: usize = 1024;

#[derive(Debug, Default)]
pub struct Commands {
    pub updates: Vec<RefUpdate>,
    capabilities: Vec<String>,
    consumed: usize,
}

impl Commands {
    pub fn own(updates: &[RefUpdate]) -> Self {
        let id = updates.iter().find_map(|update| update.old.or(update.new));
        let hash = id.map(|id| format!("object-format={}", id.id().kind()));
        Self {
            capabilities: hash
                .into_iter()
                .chain(["report-status".to_owned()])
                .collect(),
            updates: updates.to_vec(),
            consumed: 0,
        }
    }
    /// Takes whole packets off the front of `input`. True once the list has ended.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<bool, Refusal> {
        loop {
            match packet::take(input) {
                Packet::Data(data) => self.add(data)?,
                Packet::Flush => return Ok(true),
                Packet::Incomplete => return Ok(false),
                Packet::Malformed => {
                    return Err(Refusal::ambiguous(
                        "The push is not in git's packet format.",
                    ));
                }
            }
        }
    }

    fn add(&mut self, data: &[u8]) -> Result<(), Refusal> {
        self.consumed += data.len();
        if self.consumed > MOST_BYTES {
            let message = format!("The push's list of commands is longer than {MOST_BYTES} bytes.");
            return Err(Refusal::new(Code::TooLarge, message));
        }
        let line =
            packet::text(data).ok_or_else(|| Refusal::ambiguous("A push command is not UTF-8."))?;
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        self.capabilities
            .extend(capabilities.split_whitespace().take(64).map(str::to_owned));
        let malformed =
            || Refusal::ambiguous(format!("{} is not a push command.", quoted(command)));
        let id = |text: &str| text.parse::<Revision>().map_err(|_| malformed());
        match command.split(' ').collect::<Vec<_>>()[..] {
            // Not passed on: every parent is checked to be on the forge, so it needs no grafts.
            ["shallow", boundary] => drop(id(boundary)?),
            ["push-cert"] => {
                return Err(Refusal::not_granted(
                    "A signed push can't be rebuilt after it is checked.",
                )
                .next("git push --no-signed"));
            }
            [old, new, name]
                if old.len() == new.len()
                    && name.len() <= LONGEST_REF
                    && !name.contains(char::is_control) =>
            {
                self.updates.push(RefUpdate {
                    name: name.to_owned(),
                    old: id(old)?.unless_zero(),
                    new: id(new)?.unless_zero(),
                });
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    /// How this client wants to hear of the result, if it does.
    pub fn report(&self) -> Option<Report> {
        (self.has("report-status") || self.has("report-status-v2")).then(|| Report {
            refs: self
                .updates
                .iter()
                .map(|update| update.name.clone())
                .collect(),
            sideband: self.has("side-band-64k"),
        })
    }

    /// The list as it will be sent, with only the capabilities that change nothing.
    pub(super) fn rebuilt(&self) -> Result<Bytes, Refusal> {
        if self.has("push-options") {
            return Err(Refusal::not_granted(
                "Push options can change settings or open pull requests, so no grant allows them.",
            )
            .by("repo")
            .next("Push again without -o or --push-option."));
        }
        let harmless = [
            "report-status",
            "report-status-v2",
            "side-band-64k",
            "quiet",
            "atomic",
        ];
        let harmless = harmless
            .into_iter()
            .chain(["object-format=sha1", "object-format=sha256"]);
        let mut capabilities = Some(
            harmless
                .filter(|name| self.has(name))
                .collect::<Vec<_>>()
                .join(" "),
        );
        let mut out = Vec::new();
        for RefUpdate { name, old, new } in &self.updates {
            let Some(zero) = old.or(*new).map(Revision::zero) else {
                // Deleting what is absent: the decision refuses it as any other deletion.
                continue;
            };
            let (old, new) = (old.unwrap_or(zero), new.unwrap_or(zero));
            let first = capabilities
                .take()
                .map(|list| format!("\0 {list}"))
                .unwrap_or_default();
            packet::put(&mut out, format!("{old} {new} {name}{first}"));
        }
        out.extend(packet::FLUSH);
        Ok(out.into())
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|asked| asked == capability)
    }
}
