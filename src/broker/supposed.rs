//! Stands in for the forge and the ledger while a request is explained, and notes what it assumes.

use std::{collections::BTreeMap, str::FromStr};

use bytes::Bytes;
use http::StatusCode;
use indexmap::IndexSet;
use parking_lot::Mutex;

use super::{payload::Bound, routing::Sources};
use crate::{
    dialect::{Answer, Asked, Lookup, Query, ReadBody, Request, Route, git::Commands},
    effect::{
        Act, Action, Ancestry, Branch, Change, Code, Contents, Effect, Limits, Name, RefUpdate,
        Refusal, RepoName, Revision, Service, Update, Use,
    },
    grant::{BranchState, Facts, Grant, Label, Needs, OBSERVE, Own, Permit, PushRule},
};

/// What whoever asks says of the push, the task and the forge.
#[derive(Default)]
pub struct Supposed {
    pub refs: Vec<PushedRef>,
    pub changes: Vec<(String, Action)>,
    pub own: Own,
    pub labels: Vec<Label>,
    /// Whatever approvals and checks the write needs are there.
    pub approved: bool,
    /// By the path below the root of the forge's API. `null` is "no such thing".
    pub answers: BTreeMap<String, serde_json::Value>,
}

/// As in git's refspecs: `main`, `refs/tags/v1`, `+main` for a rewrite, `:main` for a deletion.
#[derive(Clone, serde_with::DeserializeFromStr)]
pub struct PushedRef {
    name: String,
    rewrites: bool,
    deletes: bool,
}

pub(super) struct Offline<'a> {
    grant: &'a Grant,
    limits: &'a Limits,
    supposed: &'a Supposed,
    assumed: Mutex<IndexSet<String>>,
    unanswered: Mutex<Option<String>>,
}

/// The sources of one request.
struct Given<'a> {
    offline: &'a Offline<'a>,
    service: &'a Service,
    body: Bytes,
}

impl<'a> Offline<'a> {
    pub fn new(grant: &'a Grant, limits: &'a Limits, supposed: &'a Supposed) -> Self {
        Self {
            grant,
            limits,
            supposed,
            assumed: Mutex::default(),
            unanswered: Mutex::default(),
        }
    }

    pub fn sources(&self, service: &'a Service, body: Bytes) -> impl Sources {
        Given {
            offline: self,
            service,
            body,
        }
    }

    /// The first look-up for which no answer was given.
    pub fn unanswered(&self) -> Option<String> {
        self.unanswered.lock().clone()
    }

    pub fn into_assumed(self) -> Vec<String> {
        Vec::from_iter(self.assumed.into_inner())
    }

    /// What `observe` would find if nobody else had touched the branch.
    pub fn facts(&self, service: &Service, effect: &Effect) -> Facts {
        let mut facts = Facts {
            own: self.supposed.own.clone(),
            ..Facts::default()
        };
        let Some(repo) = effect
            .repo()
            .and_then(|name| self.grant.repo(service, name).ok())
        else {
            return facts;
        };
        let opens = matches!(effect.act(), Some(Act::PullRequest { .. }));
        let merged = effect.act().and_then(|act| match act {
            Act::Merge(merge) => Some(merge.revision),
            _ => None,
        });
        if effect
            .act()
            .is_some_and(|act| !opens && merged.is_none() && !matches!(act, Act::Issue { .. }))
        {
            self.assume_own(service);
        }
        let names_into = (repo.pull_request.as_ref()).is_some_and(|rule| rule.into.is_some());
        let takes_default = |default: &&Branch| repo.proposes_into().as_ref() == Some(default);
        if let Some(default) = repo.default_branch.as_ref().filter(takes_default)
            && (opens || merged.is_some())
            && !names_into
        {
            self.assume(format!("The default branch is {default}."));
        }
        let (Some(push), updates) = (&repo.push, effect.updates(None)) else {
            return facts;
        };
        let moves = updates.and_then(|updates| push.only_update(&updates).ok().cloned());
        if merged.is_some() {
            facts.ancestry = Ancestry::Linear;
            self.assume("The revision is the task's last push, and holds all of the base.".into());
        }
        if opens || merged.is_some() || moves.is_some() {
            let branch = &push.branch;
            self.assume(format!("Nobody else has moved {branch}."));
            let expected = moves.as_ref().and_then(|update| update.old).or(merged);
            facts.tip = expected;
            facts.branch = Some(BranchState {
                expected,
                floor: None,
            });
        }
        if moves.is_some_and(|update| update.new.is_some())
            || matches!(effect, Effect::Commit { .. })
        {
            facts.contents = Some(self.contents(push, effect));
        }
        facts
    }

    /// What the ledger would say.
    pub fn admit(&self, permit: &Permit) -> Result<(), Refusal> {
        let (scope, task) = (permit.scope(), &self.grant.task);
        let carried = self
            .supposed
            .labels
            .iter()
            .map(|label| (label.clone(), task.clone()));
        scope.check_open(task, &carried.collect())?;
        if let Permit::Write(permit) = permit
            && let Some(needs) = permit.needs()
        {
            self.approve(needs)
                .map_err(|refusal| refusal.by(&**scope.place()))?;
        }
        self.assume_room(permit);
        Ok(())
    }

    fn approve(&self, needs: &Needs) -> Result<(), Refusal> {
        let approvals = (needs.approvals > 0).then(|| format!("approval by {}", needs.approvals));
        let checks = needs
            .checks
            .iter()
            .map(|check| format!("the check {:?}", check.name));
        let wanted = Vec::from_iter(approvals.into_iter().chain(checks)).join(", ");
        if self.supposed.approved {
            self.assume(format!("It has what it needs: {wanted}."));
            return Ok(());
        }
        self.assume(
            "Nothing has been approved or checked yet; say otherwise with --approved.".into(),
        );
        let code = match needs.approvals {
            0 => Code::EvidenceMissing,
            _ => Code::ApprovalRequired,
        };
        Err(Refusal::new(
            code,
            format!("The grant allows it once it has: {wanted}."),
        ))
    }

    fn assume_room(&self, permit: &Permit) {
        let scope = permit.scope();
        if !scope.service().declared || **scope.place() == *OBSERVE {
            let host = scope.service().origin.host();
            self.assume(format!("{host} is at a public address."));
        }
        for rule in scope.conditions() {
            let place = &rule.place;
            if rule.can_close() {
                self.assume(format!("The task carries no label that closes {place}."));
            }
            if let Some(rate) = rule.rate {
                self.assume(format!("The task is within the rate of {place}: {rate}."));
            }
        }
        if let Some(budget) = scope.meter() {
            self.assume(format!(
                "The budget of {} ({}) is not spent.",
                budget.limit, budget.place
            ));
        }
        if let Effect::LfsObject { .. }
        | Effect::Use(Use::JiraComment { .. } | Use::JiraAttachment { .. }) = **scope.effect()
        {
            self.assume("Its body holds no secret.".into());
        }
        if let Permit::Write(permit) = permit
            && let Some(budget) = permit.budget()
        {
            let (place, limit) = (&budget.place, budget.limit);
            self.assume(format!(
                "The budget of {limit} ({place}) is not spent, and writes are not stopped."
            ));
        }
    }

    pub fn assume_no_link(&self, request: &Request) {
        let has_links = !self.grant.repos.is_empty()
            || (self.grant.http.iter()).any(|rule| rule.redirects.contains(&request.origin));
        if self.grant.has_listings() && request.is_get() {
            self.assume("No registry of the grant lists this URL as a package's file.".into());
        }
        if has_links && request.is_get() {
            self.assume("No allowed answer has just redirected to this URL.".into());
        }
    }

    fn assume_own(&self, service: &Service) {
        let own = Vec::from_iter(
            self.supposed
                .own
                .items(service)
                .map(|item| item.to_string()),
        );
        self.assume(match &own[..] {
            [] => "The task has opened no issue or pull request.".into(),
            _ => format!("The task has opened {} and nothing else.", own.join(", ")),
        });
    }

    fn contents(&self, push: &PushRule, effect: &Effect) -> Contents {
        let mut changes = self.supposed.changes.clone();
        if let Effect::Commit { commit, .. } = effect {
            changes.extend((commit.files().iter()).map(|file| (file.path.clone(), Action::Modify)));
        }
        changes.sort();
        if changes.is_empty() {
            self.assume("It changes only granted files; name them with --path.".into());
        }
        self.assume(
            "Its commits start from the base, are within the limits, have granted authors, hold no secret and close no other issue.".into(),
        );
        let change = |(path, action): (String, Action)| Change {
            path: Name::new(path, None),
            action,
            commit: made_up(2),
            in_merge: false,
            inherited: action != Action::Add,
        };
        let mut refs = self.supposed.refs.iter();
        let rewrites = refs.any(|pushed| pushed.rewrites && push.branch.is(&pushed.name));
        Contents {
            update: if rewrites {
                Update::RewritesOwn
            } else {
                Update::FastForward
            },
            changes: changes.into_iter().map(change).collect(),
            ..Contents::default()
        }
    }

    fn assume(&self, fact: String) {
        self.assumed.lock().insert(fact);
    }
}

impl Sources for Given<'_> {
    async fn body(&mut self, _: &Request, read: ReadBody) -> Result<Route, Refusal> {
        Bound::Inspected.check(self.body.len() as u64, self.offline.limits)?;
        read(&self.body)
    }

    async fn commands(&mut self, _: &Request) -> Result<Commands, Refusal> {
        let update = |pushed: &PushedRef| RefUpdate {
            name: pushed.name.clone(),
            old: Some(made_up(1)),
            new: (!pushed.deletes).then(|| made_up(2)),
        };
        let updates = Vec::from_iter(self.offline.supposed.refs.iter().map(update));
        if updates.is_empty() {
            self.offline
                .assume("It moves no ref; name them with --ref.".into());
        }
        Ok(Commands::own(&updates))
    }

    fn forge(&self, _: Option<&RepoName>) -> impl Lookup {
        Given {
            body: Bytes::new(),
            ..*self
        }
    }
}

impl Lookup for Given<'_> {
    fn service(&self) -> &Service {
        self.service
    }

    fn read(&self, query: Query) -> Asked<'_, Answer> {
        Box::pin(async {
            let request = query.into_request()?;
            let (path, root) = (request.uri().path(), self.service.api().1);
            let path = path.strip_prefix(&self.service.prefix).unwrap_or(path);
            let path = path.strip_prefix(root).unwrap_or(path);
            // With no refs listed, a merge goes by the revision in the pull request.
            if path.ends_with("/git-upload-pack") {
                return Ok(Answer {
                    status: StatusCode::OK,
                    headers: http::HeaderMap::new(),
                    body: Bytes::from_static(b"0000"),
                });
            }
            let Some(answer) = self.offline.supposed.answers.get(path) else {
                (self.offline.unanswered.lock()).get_or_insert_with(|| path.to_owned());
                return Err(Refusal::new(
                    Code::UpstreamFailed,
                    "The forge was not asked.",
                ));
            };
            self.offline
                .assume(format!("The forge answers {path} as given."));
            // Lists are read page by page until one is empty.
            let query = request.uri().query().unwrap_or_default();
            let mut parameters = form_urlencoded::parse(query.as_bytes());
            Ok(match answer {
                serde_json::Value::Null => Answer::json(StatusCode::NOT_FOUND, answer),
                _ if parameters.any(|(name, page)| name == "page" && page != "1") => {
                    Answer::json(StatusCode::OK, &serde_json::json!([]))
                }
                _ => Answer::json(StatusCode::OK, answer),
            })
        })
    }
}

impl FromStr for PushedRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (rewrites, text) = text
            .strip_prefix('+')
            .map_or((false, text), |rest| (true, rest));
        let (source, name) = text.split_once(':').unwrap_or((text, text));
        if name.is_empty() || name.contains([' ', ':']) {
            return Err("expected a branch or a full ref, such as main or refs/tags/v1");
        }
        let folder = if name.starts_with("refs/") {
            ""
        } else {
            "refs/heads/"
        };
        Ok(Self {
            name: format!("{folder}{name}"),
            rewrites,
            deletes: source.is_empty(),
        })
    }
}

/// A commit id of one repeated digit, which nobody takes for a real one.
fn made_up(digit: u8) -> Revision {
    gix_hash::ObjectId::from([digit * 0x11; 20]).into()
}
