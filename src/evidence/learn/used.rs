//! What a task used of one rule.

use std::collections::{BTreeMap, BTreeSet};

use super::{sheet::printable, usage::Line};
use crate::effect::{Act, Effect, Item, McpSubject, Use};

/// In one list. Past it, the grant's own patterns serve a reader better.
const MOST_LITERALS: usize = 1000;

/// What was used of one rule.
#[derive(Default)]
pub struct Used {
    /// By the key that sets the limit: what is spent, and the most that was needed at once.
    budgets: BTreeMap<&'static str, (u32, u32)>,
    pub reads: Literals,
    pub writes: Literals,
    pub websockets: Literals,
    /// Files, issue labels, reviewers, branches, tools or models: whichever the rule names.
    pub names: Literals,
    pub written_tools: Literals,
    pub items: BTreeSet<u64>,
    pub closed: BTreeSet<u64>,
    /// The keys that need no more than having been used, such as `rewrite`.
    pub keys: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct Literals {
    pub known: BTreeSet<String>,
    /// There were more, or some that the log does not hold exactly.
    pub is_partial: bool,
}

impl Used {
    pub fn needed(&self, key: &str) -> u32 {
        self.budgets.get(key).map_or(0, |(_, needed)| *needed)
    }

    /// A rejected write gives its unit back, but there must have been one for it.
    pub fn spend(&mut self, key: &'static str, line: &Line) {
        let (spent, needed) = self.budgets.entry(key).or_default();
        if line.verdict == "allowed" {
            *needed = (*needed).max(spent.saturating_add(1));
            let is_rejected = line.effect_id.is_some()
                && line.code.is_none()
                && matches!(line.status, Some(400..500));
            *spent = spent.saturating_add(u32::from(!is_rejected));
        }
    }

    pub fn add_write(&mut self, line: &Line, effect: &Effect) {
        let key = match effect {
            Effect::PreparePush { .. } => return,
            Effect::LfsObject { .. } => "max_lfs_objects",
            Effect::Push { updates, .. } if updates.iter().all(|update| update.new.is_none()) => {
                "max_deletes"
            }
            Effect::Act { act, .. } => self.add_act(act),
            _ => {
                let changed = line.footprint.changed.as_deref();
                self.names.is_partial |= changed.is_none_or(|changed| changed.omitted > 0);
                for (path, _) in changed.iter().flat_map(|changed| &changed.paths) {
                    // That is how the record ends a path that it had to cut.
                    self.names.is_partial |= path.ends_with("...");
                    self.names.add(path);
                }
                self.keys
                    .extend(line.footprint.rewrote.then_some("rewrite"));
                "max"
            }
        };
        self.spend(key, line);
    }

    /// Gives the key of the limit that it spends.
    fn add_act(&mut self, act: &Act) -> &'static str {
        let mut note = |item: Item| self.items.extend([item.number()]);
        match act {
            Act::EditPullRequest { .. } | Act::EditComment { .. } => return "max_edits",
            Act::Comment { on, .. } | Act::Reply { on, .. } | Act::ResolveThread { on, .. } => {
                note(*on)
            }
            Act::Review { number, .. } => note(Item::Issue(*number)),
            Act::Label { on, labels } => {
                note(*on);
                labels.all().for_each(|name| self.names.add(name));
            }
            Act::Reviewers { reviewers, .. } => {
                reviewers.all().for_each(|name| self.names.add(name))
            }
            Act::Rerun { branch, .. } => {
                branch.iter().for_each(|name| self.names.add(name.as_str()))
            }
            Act::PullRequest { .. } | Act::Issue { .. } | Act::Merge(_) => {}
        }
        "max"
    }

    pub fn add_call(&mut self, line: &Line, effect: &Effect, is_write: bool) {
        if is_write {
            self.spend("max_writes", line);
        }
        match effect {
            Effect::Http { method, path } if is_write => {
                self.writes.add_route(&format!("{method} "), path)
            }
            Effect::Http { method, path } => self.reads.add_route(&format!("{method} "), path),
            Effect::WebSocket { path } => self.websockets.add_route("", path),
            Effect::Mcp(message) => {
                self.keys.insert("mcp");
                match message.subject {
                    McpSubject::Tool if is_write => message
                        .names
                        .iter()
                        .for_each(|name| self.written_tools.add(name)),
                    McpSubject::Tool => message.names.iter().for_each(|name| self.names.add(name)),
                    McpSubject::Prompt => self.keys.extend(["prompts"]),
                    McpSubject::Resource => self.keys.extend(["resources"]),
                    McpSubject::Session | McpSubject::Unknown => {}
                }
            }
            Effect::Use(Use::ModelCall(call)) => {
                call.models.iter().for_each(|name| self.names.add(name));
                if call.metered {
                    self.spend("max_calls", line);
                }
            }
            _ => {}
        }
    }
}

impl Literals {
    /// All of them, if all are known.
    pub fn exact(&self) -> Option<Vec<String>> {
        (!self.is_partial).then(|| self.known.iter().cloned().collect())
    }

    pub fn add(&mut self, text: &str) {
        let is_shown = text.chars().all(|letter| printable(letter) == letter)
            && !text.contains(char::REPLACEMENT_CHARACTER);
        if is_shown && self.known.len() < MOST_LITERALS {
            self.known.insert(text.to_owned());
        }
        self.is_partial |= !self.known.contains(text);
    }

    /// The path is encoded already. A route compares it decoded, so two more escapes change nothing.
    pub fn add_route(&mut self, method: &str, path: &str) {
        let path = if path.is_empty() { "/" } else { path };
        // The log may have cut it.
        if path.len() > 1000 {
            self.is_partial = true;
            return;
        }
        self.add(&format!(
            "{method}{}",
            path.replace('*', "%2A").replace('$', "%24")
        ));
    }
}
