//! One pass over the audit log. What is kept of it is bounded, however long the log is.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead},
    sync::Arc,
};

use serde::Deserialize;

use super::{
    Lesson,
    used::{Literals, Used},
};
use crate::{
    effect::{Act, Effect, Origin, RepoName, Service, TaskName, clipped, quoted},
    evidence::Footprint,
    grant::{Facts, OBSERVE, Permit, decide, table_for},
};

const MOST_HOSTS: usize = 200;
const MOST_REFUSALS: usize = 50;

#[derive(Default)]
pub struct Usage {
    pub requests: u64,
    /// By the rule's place in the grant.
    pub rules: BTreeMap<String, Used>,
    /// The services on which several rules' labels or rates bore on one request.
    pub entangled: BTreeSet<Arc<str>>,
    pub read_public: BTreeSet<String>,
    /// The hosts that links led to.
    pub followed: BTreeSet<String>,
    /// Reads that passed only because the task was observed, by the name of their service.
    pub observed: BTreeMap<Arc<str>, (Arc<Service>, Literals)>,
    pub refused: BTreeMap<String, u64>,
    more_refused: u64,
    /// Requests that were allowed, but for which this grant has no rule.
    unplaced: u64,
    damaged_lines: u64,
}

#[derive(Deserialize)]
pub struct Line {
    pub verdict: String,
    task: Option<TaskName>,
    method: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    #[serde(default)]
    path: String,
    pub status: Option<u16>,
    pub code: Option<String>,
    #[serde(default)]
    rule: String,
    effect: Option<Arc<Effect>>,
    pub effect_id: Option<String>,
    #[serde(default)]
    pub footprint: Footprint,
}

impl Usage {
    pub fn gather(lesson: &Lesson<'_>, audit: impl BufRead) -> io::Result<Self> {
        let (mut usage, task) = (Self::default(), &lesson.grant.task);
        let mark = format!("\"task\":{}", serde_json::to_string(task)?);
        let mark = memchr::memmem::Finder::new(&mark);
        for line in audit.split(b'\n') {
            let line = line?;
            match mark
                .find(&line)
                .map(|_| serde_json::from_slice::<Line>(&line))
            {
                Some(Ok(line)) if line.task.as_ref() == Some(task) => usage.add(lesson, &line),
                Some(Err(_)) => usage.damaged_lines += 1,
                _ => {}
            }
        }
        Ok(usage)
    }

    pub fn refusals(&self) -> Vec<String> {
        let line = |(what, count): (&String, &u64)| match count {
            1 => what.clone(),
            _ => format!("{what}, {count} times"),
        };
        let more = (self.more_refused > 0).then(|| format!("and {} more", self.more_refused));
        self.refused.iter().map(line).chain(more).collect()
    }

    pub fn doubts(&self) -> impl Iterator<Item = String> {
        let counts = [
            (
                self.unplaced,
                "allowed requests fit no rule of this grant, and are left out.",
            ),
            (
                self.damaged_lines,
                "lines of the task's audit trail are damaged, and were skipped.",
            ),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        counts.map(|(count, what)| format!("{count} {what}"))
    }

    fn add(&mut self, lesson: &Lesson<'_>, line: &Line) {
        match (line.verdict.as_str(), &line.effect) {
            ("refused", _) => self.add_refusal(line, line.code.as_deref().unwrap_or("refused")),
            ("allowed" | "replayed", Some(effect)) if line.rule != "undo" => {
                self.requests += 1;
                self.unplaced += u64::from(self.add_use(lesson, line, effect).is_none());
            }
            _ => {}
        }
    }

    fn add_refusal(&mut self, line: &Line, code: &str) {
        let [method, host] = [&line.method, &line.host].map(|part| part.as_deref().unwrap_or("-"));
        let what = match line.effect.as_deref() {
            Some(effect) => format!("{code}: {} on {host}", clipped(&effect.to_string())),
            None => format!("{code}: {method} {} on {host}", quoted(&line.path)),
        };
        if self.refused.len() < MOST_REFUSALS || self.refused.contains_key(&what) {
            *self.refused.entry(what).or_default() += 1;
        } else {
            self.more_refused += 1;
        }
    }

    /// Rules are found anew, since the line's own may be that of an earlier attempt's grant.
    fn add_use(&mut self, lesson: &Lesson<'_>, line: &Line, effect: &Arc<Effect>) -> Option<()> {
        match &**effect {
            Effect::OwnStatus | Effect::TokenExchange => return Some(()),
            // A package's file may come from any host, but a preset's place is its name.
            Effect::Use(_) if line.rule != OBSERVE => {
                let mut rules = lesson.grant.uses.iter();
                let rule = rules.find(|rule| *rule.place == line.rule)?;
                self.of(&rule.place).add_call(line, effect, false);
                return Some(());
            }
            Effect::Download if self.followed.len() < MOST_HOSTS => {
                self.followed.insert(line.host.clone()?);
                return Some(());
            }
            _ => {}
        }
        let (grant, service) = (lesson.grant, line.service(lesson, effect.repo())?);
        if let Some(rule) = effect
            .repo()
            .and_then(|name| grant.repo(&service, name).ok())
        {
            for (name, number) in &line.footprint.closes {
                if let Ok(home) = grant.repo(&service, name) {
                    self.of(&home.place).closed.insert(*number);
                }
            }
            self.add_in_repo(&rule.place, line, effect);
            return Some(());
        }
        let permit = decide(grant, &service, effect, &Facts::default()).ok()?;
        let (scope, is_write) = (permit.scope(), matches!(permit, Permit::Write(_)));
        if scope
            .conditions()
            .iter()
            .any(|rule| rule.place != *scope.place())
        {
            self.entangled.insert(service.name.clone());
        }
        match &**effect {
            // A repository that could not be read without a credential is for a person to name.
            _ if scope.is_anonymous() && service.is_forge() => match line.status {
                Some(401 | 403 | 404) => self.add_refusal(line, "not public"),
                _ => self.read_public.extend([service.name.to_string()]),
            },
            _ if **scope.place() == *OBSERVE => {
                let has_room =
                    self.observed.len() < MOST_HOSTS || self.observed.contains_key(&service.name);
                let entry = has_room.then(|| self.observed.entry(service.name.clone()))?;
                let (_, routes) = entry.or_insert_with(|| (service.clone(), Literals::default()));
                routes.add_route("GET ", &line.path);
            }
            Effect::ReadForge { repos } => {
                let any = grant.repos_on(&service).take(usize::from(repos.is_empty()));
                let named = repos.iter().flat_map(|name| grant.repo(&service, name));
                // The forge's own routes need one of its repositories, whichever it is.
                let is_met = grant
                    .repos_on(&service)
                    .any(|rule| self.rules.contains_key(&*rule.place));
                for rule in named.chain(any.filter(|_| !is_met)) {
                    self.of(&rule.place);
                }
            }
            effect => self.of(scope.place()).add_call(line, effect, is_write),
        }
        Some(())
    }

    fn add_in_repo(&mut self, place: &str, line: &Line, effect: &Effect) {
        self.of(place);
        let table = match effect {
            Effect::Read { .. } => return,
            Effect::Act { act, .. } => table_for(act),
            _ => "push",
        };
        self.of(&format!("{place}.{table}")).add_write(line, effect);
        let Some(act) = effect.act() else { return };
        for (table, names) in act
            .extras()
            .into_iter()
            .flat_map(|extras| [("label", &extras.labels), ("reviewers", &extras.reviewers)])
        {
            names
                .all()
                .for_each(|name| self.of(&format!("{place}.{table}")).names.add(name));
        }
        if let Act::Merge(merge) = act
            && merge.deletes_branch
        {
            self.of(&format!("{place}.push")).spend("max_deletes", line);
        }
    }

    fn of(&mut self, place: &str) -> &mut Used {
        self.rules.entry(place.to_owned()).or_default()
    }
}

impl Line {
    /// The line has no scheme. An upload that a forge sent elsewhere is known by its repository.
    fn service(&self, lesson: &Lesson<'_>, repo: Option<&RepoName>) -> Option<Arc<Service>> {
        let (grant, host, port) = (lesson.grant, self.host.as_deref()?, self.port?);
        let is_at = |service: &&Arc<Service>| {
            service
                .origins()
                .any(|origin| (origin.host(), origin.port()) == (host, port))
                && self.path.starts_with(&service.prefix)
        };
        let by_repo = grant.repos.iter().filter(|rule| Some(&rule.name) == repo);
        let known = (grant.services.iter().find(is_at))
            .or_else(|| {
                lesson
                    .declared
                    .iter()
                    .filter(is_at)
                    .max_by_key(|service| service.prefix.len())
            })
            .filter(|service| repo.is_none() || service.is_forge())
            .or(by_repo.map(|rule| &rule.service).next());
        let plain = || Some(Service::undeclared(Origin::parse(true, host).ok()?).into());
        known.cloned().or_else(plain)
    }
}
