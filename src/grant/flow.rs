//! Data origin and rates: the conditions that any rule may carry, and which of them bear on an effect.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    str::FromStr,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Facts, Grant, HttpRule, Mistake, Rate, RepoRule, Route, Scope, rules::listed};
use crate::effect::{Act, Code, Effect, Refusal, RepoName, Service, TaskName, quoted};

/// A name for where data came from, such as `private`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Label(Arc<str>);

/// The labels that a task carries, each with the task of its lineage that gained it.
pub type Carried = BTreeMap<Label, TaskName>;

/// What a rule asks besides a fitting request. A rule that asks nothing has none.
#[derive(Debug, Default)]
pub struct Conditions {
    pub place: Arc<str>,
    /// What the rule is about, which stays the same from one attempt to the next.
    pub subject: Arc<str>,
    /// The routes and tools, which tell apart the rates of rules with one subject.
    pub reach: String,
    /// Tells apart rules that have the same reach too.
    pub ordinal: usize,
    /// Whoever uses the rule gains it.
    pub label: Option<Label>,
    /// With where each stands in the file.
    pub deny_after: BTreeMap<Label, Range<usize>>,
    pub closed_by_any_label: bool,
    pub rate: Option<Rate>,
    /// A table below `[[repo]]`, whose rate counts its writes and not the steps before them.
    pub is_table: bool,
}

impl Conditions {
    pub fn can_close(&self) -> bool {
        self.closed_by_any_label || !self.deny_after.is_empty()
    }

    pub fn check_open(&self, task: &TaskName, carried: &Carried) -> Result<(), Refusal> {
        let closes = |label| self.closed_by_any_label || self.deny_after.contains_key(label);
        let Some((label, reader)) = carried.iter().find(|(label, _)| closes(label)) else {
            return Ok(());
        };
        let who = if reader == task {
            "This task".to_owned()
        } else {
            format!("This task descends from {}, which", quoted(reader.as_str()))
        };
        let subject = &self.subject;
        let message =
            format!("{who} has read data labelled \"{label}\", and that closes {subject} to it.");
        let key = if self.closed_by_any_label {
            ""
        } else {
            ".deny_after"
        };
        Err(Refusal::new(Code::FlowNotGranted, message)
            .by(format!("{}{key}", self.place))
            .next("Report what is left to do there. A new attempt keeps the label, so it takes a task that has not read that data."))
    }
}

impl Scope {
    /// Those of every rule that bears on the effect, the narrowest rule's first.
    pub fn conditions(&self) -> &[Arc<Conditions>] {
        &self.conditions
    }

    pub fn can_close(&self) -> bool {
        self.conditions.iter().any(|rule| rule.can_close())
    }

    /// Labels come while a task runs, so this is asked at the last moment before sending.
    pub fn check_open(&self, task: &TaskName, carried: &Carried) -> Result<(), Refusal> {
        (self.conditions.iter()).try_for_each(|rule| rule.check_open(task, carried))
    }
}

impl HttpRule {
    /// Text that is the same for rules that fit the same requests.
    pub(super) fn reach(&self) -> String {
        let names = self
            .mcp
            .iter()
            .flat_map(|mcp| [&mcp.read, &mcp.write, &mcp.prompts, &mcp.resources]);
        let all = self.routes().chain(names.flatten()).map(Route::to_string);
        Vec::from_iter(BTreeSet::from_iter(all)).join("\n")
    }

    /// Every route by which a request can fit it.
    pub(super) fn routes(&self) -> impl Iterator<Item = &Route> {
        let endpoint = self.mcp.iter().map(|mcp| &mcp.endpoint);
        (self.read.iter().chain(&self.write))
            .chain(&self.websocket)
            .chain(endpoint)
    }
}

impl Grant {
    pub fn conditions_at(&self, place: &str) -> Option<&Arc<Conditions>> {
        self.conditions.get(place)
    }

    /// `place` is the rule that allowed the effect.
    pub(super) fn conditions_on(
        &self,
        place: &str,
        service: &Arc<Service>,
        effect: &Effect,
        facts: &Facts,
    ) -> Vec<Arc<Conditions>> {
        if self.conditions.is_empty() {
            return Vec::new();
        }
        // Otherwise another spelling of a path would fit a broader rule, and shed the narrow one's.
        let fitting = |method: &str, path: &str| {
            let rules = self.http.iter().filter(|rule| {
                rule.service == *service && rule.routes().any(|route| route.resembles(method, path))
            });
            Vec::from_iter(rules.map(|rule| &*rule.place))
        };
        let mut places = vec![place];
        places.extend(place.split_once('.').map(|(outer, _)| outer));
        match effect {
            // A public wiki has its repository's data.
            Effect::Read { repo } if self.reads_public(service) == Some(place) => {
                let main = service.main_repo(repo.as_str());
                let rules = self
                    .repos_on(service)
                    .filter(|it| Some(it.name.as_str()) == main);
                places.extend(rules.map(|rule| &*rule.place));
            }
            Effect::ReadForge { repos } => {
                let rules = repos.iter().flat_map(|name| self.repo(service, name));
                places.extend(rules.map(|rule| &*rule.place));
            }
            Effect::Http { method, path } => places.extend(fitting(method, path)),
            Effect::WebSocket { path } => places.extend(fitting("GET", path)),
            Effect::Mcp(message) => {
                let rules = self.http.iter().filter(|rule| {
                    rule.service == *service && rule.mcp.iter().any(|mcp| mcp.bears_on(message))
                });
                places.extend(rules.map(|rule| &*rule.place));
            }
            _ => {}
        }
        // What is set on the way needs its own rule, and so that rule must be open.
        let extras = effect.act().and_then(Act::extras).zip(places.last());
        let on_the_way = extras.into_iter().flat_map(|(extras, repo)| {
            [(&extras.labels, "label"), (&extras.reviewers, "reviewers")]
                .into_iter()
                .filter(|(names, _)| !names.is_empty())
                .flat_map(move |(_, table)| self.conditions_at(&format!("{repo}.{table}")))
        });
        let mut seen = BTreeSet::new();
        let own = places.iter().filter_map(|at| self.conditions_at(at));
        (own.chain(on_the_way).chain(&facts.pointed_under))
            .filter(|rule| seen.insert(&rule.place))
            .cloned()
            .collect()
    }

    /// The repositories that an answer about `asked` may show: none whose label the request does not gain.
    pub fn in_sight<'g>(
        &'g self,
        service: &'g Service,
        asked: &'g [RepoName],
    ) -> impl Iterator<Item = &'g RepoName> {
        let label = |rule: &RepoRule| self.conditions_at(&rule.place)?.label.as_ref();
        let gains = move |wanted| {
            let mut rules = self.repos_on(service);
            rules.any(|rule| asked.contains(&rule.name) && label(rule) == Some(wanted))
        };
        let rules = self.repos_on(service);
        rules
            .filter(move |rule| label(rule).is_none_or(gains))
            .map(|rule| &rule.name)
    }

    /// The labels that its rules set.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.conditions.values().flat_map(|rule| &rule.label)
    }

    /// Each `deny_after` label that could never close its rule. `elsewhere` are the labels that
    /// earlier attempts, ancestors and the ceiling set.
    pub fn unknown_labels(&self, elsewhere: &BTreeSet<Label>) -> Vec<Mistake> {
        let known: BTreeSet<_> = self.labels().chain(elsewhere).collect();
        let awaited = self.conditions.values().flat_map(|rule| &rule.deny_after);
        let mistake = |(label, span): (&Label, &Range<usize>)| {
            let names = || known.iter().map(|label| &*label.0);
            let set = listed(names().map(quoted));
            let message = format!(
                "no rule has label = \"{label}\", so this would never close; the rules set: {set}"
            );
            Mistake::at(span.clone(), message).suggest(&label.0, names())
        };
        awaited
            .filter(|(label, _)| !known.contains(label))
            .map(mistake)
            .collect()
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
        if !(1..=64).contains(&text.len()) || !text.bytes().all(is_plain) {
            return Err(format!(
                "{} is not a label: write one word of up to 64 letters, digits and -_.:/",
                quoted(text)
            ));
        }
        Ok(Self(text.to_ascii_lowercase().into()))
    }
}

impl TryFrom<String> for Label {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
