//! From a mutation's input to its effect. What is sent holds only the fields that were taken.

mod commit;
mod merge;
mod names;

use serde_json::{Value, json};

use super::{
    Granted,
    nodes::{self, Located},
    spelling::{Spelling, Verb},
};
use crate::{
    dialect::{
        Lookup,
        fields::Fields,
        github::{issues::only_one_comment, reviews},
        merge::Pinned,
        rest,
    },
    effect::{
        Act, Branch, Code, Effect, Extras, Item, Names, PullRequestEdit, Refusal, RepoName,
        ReviewVerdict, Revision, quoted,
    },
};

pub use commit::find as find_commit;

pub enum Plan {
    Send(Effect),
    /// Goes as a push, which can say where the branch must stand.
    Delete(RepoName, Branch),
    FastForward(RepoName, Box<Pinned>),
}

pub struct Input<'a> {
    forge: &'a dyn Lookup,
    granted: &'a Granted,
    fields: Fields,
    sent: Value,
}

impl<'a> Input<'a> {
    pub fn new(forge: &'a dyn Lookup, granted: &'a Granted, fields: Fields) -> Self {
        Self {
            forge,
            granted,
            fields,
            sent: json!({}),
        }
    }

    pub async fn plan(&mut self, spelling: &Spelling) -> Result<Plan, Refusal> {
        if let Verb::Commit = spelling.verb {
            return self.commit().await.map(Plan::Send);
        }
        let (field, types) = spelling.subject;
        let id = self.required(field)?;
        let subject = self.locate(id, types).await?;
        let repo = subject.repo.clone();
        Ok(match spelling.verb {
            Verb::Merge => {
                let number = nodes::number(&subject.facts["number"]);
                self.merge(repo, number.ok_or_else(|| nodes::elsewhere(&subject.id))?)
                    .await?
            }
            Verb::DeleteRef => Plan::Delete(repo, self.branch_of(&subject).await?),
            verb => {
                let act = self.act(verb, &subject).await?;
                Plan::Send(Effect::Act { repo, act })
            }
        })
    }

    /// The input to send. Any field that was not taken is refused.
    pub fn finish(self) -> Result<Value, Refusal> {
        self.fields.finish().map(|()| self.sent)
    }

    async fn act(&mut self, verb: Verb, subject: &Located) -> Result<Act, Refusal> {
        let forge = self.forge;
        let fact = |pointer: &str| {
            let found = subject.facts.pointer(pointer).and_then(nodes::number);
            found.ok_or_else(|| forge.unusable("what an id stands for", "without a number"))
        };
        let number = || fact("/number").or_else(|_| fact("/pullRequest/number"));
        let edit = |edit| -> Result<Act, Refusal> {
            Ok(Act::EditPullRequest {
                number: number()?,
                edit,
            })
        };
        // As the REST API knows it: by its first comment.
        let thread = || fact("/comments/nodes/0/fullDatabaseId").map(|id| id.to_string());
        let on = || number().map(Item::Issue);
        Ok(match verb {
            Verb::Open => self.open(subject)?,
            Verb::Update => self.update(subject, number()?).await?,
            Verb::SetClosed(closed) => edit(PullRequestEdit {
                closed: Some(closed),
                ..PullRequestEdit::default()
            })?,
            Verb::SetDraft(draft) => edit(PullRequestEdit {
                draft: Some(draft),
                ..PullRequestEdit::default()
            })?,
            Verb::Comment => Act::Comment {
                on: on()?,
                body: self.required("body")?,
            },
            Verb::EditComment => {
                let (comment, body) = (fact("/fullDatabaseId")?, self.required("body")?);
                only_one_comment(forge, &subject.repo, comment).await?;
                Act::EditComment { comment, body }
            }
            Verb::Reply => Act::Reply {
                on: on()?,
                thread: thread()?,
                body: self.required("body")?,
            },
            Verb::SetResolved(resolved) => Act::ResolveThread {
                on: on()?,
                thread: thread()?,
                resolved,
            },
            Verb::Review => self.review(number()?)?,
            Verb::OpenIssue => self.open_issue(subject).await?,
            Verb::SetLabelled(adds) => {
                let names = self.labels(subject).await?.unwrap_or_default();
                let labels = if adds {
                    Names::adding(names)
                } else {
                    Names::removing(names)
                };
                Act::Label { on: on()?, labels }
            }
            Verb::RequestReviewsById | Verb::RequestReviewsByLogin => Act::Reviewers {
                number: number()?,
                reviewers: self.reviewers(verb, subject).await?,
            },
            Verb::Rerun => Act::Rerun {
                run: format!("check suite {}", fact("/databaseId")?),
                branch: self.suite_branch(subject).await?,
            },
            Verb::DeleteRef | Verb::Commit | Verb::Merge => {
                return Err(Refusal::ambiguous("This moves a branch."));
            }
        })
    }

    fn open(&mut self, home: &Located) -> Result<Act, Refusal> {
        let source = self.fields.text("headrepositoryid")?;
        if source.is_some_and(|source| source != home.id) {
            let message = format!(
                "A pull request must come from a branch of {} itself.",
                home.repo
            );
            return Err(Refusal::new(Code::RefNotGranted, message).by("repo"));
        }
        let Granted { grant, service, .. } = self.granted;
        let draft = self.flag("draft")? == Some(true) || grant.forces_drafts(service, &home.repo);
        self.sent["draft"] = draft.into();
        self.flag("maintainerCanModify")?;
        let mut branch = |name| self.branch(name, &home.repo)?.ok_or_else(|| missing(name));
        Ok(Act::PullRequest {
            head: branch("headRefName")?,
            base: branch("baseRefName")?,
            draft,
            extras: Extras::default(),
            title: self.required("title")?,
            body: self.body()?,
        })
    }

    async fn update(&mut self, pull: &Located, number: u64) -> Result<Act, Refusal> {
        let state = self.choice("state", &["OPEN", "CLOSED"])?;
        // It means something only for a fork's pull request, which is never the task's own.
        self.fields.flag("maintainercanmodify")?;
        let mut edit = PullRequestEdit {
            base: self.branch("baseRefName", &pull.repo)?,
            closed: state.map(|state| state == "CLOSED"),
            title: self.text("title")?,
            body: self.text("body")?,
            ..PullRequestEdit::default()
        };
        if let Some(wanted) = self.labels(pull).await? {
            let labels = Names::between(&self.labels_now(pull).await?, &wanted);
            if edit == PullRequestEdit::default() {
                return Ok(Act::Label {
                    on: Item::Issue(number),
                    labels,
                });
            }
            edit.extras.labels = labels;
        }
        Ok(Act::EditPullRequest { number, edit })
    }

    async fn open_issue(&mut self, home: &Located) -> Result<Act, Refusal> {
        let labels = Names::adding(self.labels(home).await?.unwrap_or_default());
        // A template can bring labels and assignees of its own. gh has put its text in the body.
        self.fields.text("issuetemplate")?;
        Ok(Act::Issue {
            extras: Extras {
                labels,
                ..Extras::default()
            },
            title: self.required("title")?,
            body: self.body()?,
        })
    }

    fn review(&mut self, number: u64) -> Result<Act, Refusal> {
        let verdict = match self.text("event")?.as_deref() {
            Some("COMMENT") => ReviewVerdict::Comment,
            Some("REQUEST_CHANGES") => ReviewVerdict::RequestChanges,
            Some("APPROVE") => ReviewVerdict::Approve,
            _ => return Err(rest::pending_review()),
        };
        self.revision("commitOID")?;
        let mut remarks = Vec::new();
        for list in ["comments", "threads"] {
            let mut sent = Vec::new();
            for remark in self.fields.list(list).unwrap_or_default() {
                let mut fields = Fields::of(renamed(remark, false))?;
                let (mut place, body) =
                    (reviews::place(&mut fields)?, fields.required_text("body")?);
                fields.finish()?;
                remarks.push((place.to_string(), body.clone()));
                place["body"] = body.into();
                sent.push(renamed(place, true));
            }
            if !sent.is_empty() {
                self.sent[list] = sent.into();
            }
        }
        let body = self.body()?;
        Ok(Act::Review {
            number,
            verdict,
            body,
            remarks,
        })
    }

    /// `None` for a tag, or a branch of a fork.
    async fn suite_branch(&mut self, suite: &Located) -> Result<Option<Branch>, Refusal> {
        let home = self.required("repositoryId")?;
        if self.locate(home, &["Repository"]).await?.repo != suite.repo {
            return Err(nodes::elsewhere(&suite.id));
        }
        let selection = "... on CheckSuite{branch{prefix name repository{nameWithOwner}}}";
        let branch = &self.now(suite, selection).await?["branch"];
        let home = self.granted.named(&branch["repository"]["nameWithOwner"]);
        Ok(as_branch(branch).filter(|_| home.as_ref() == Some(&suite.repo)))
    }

    async fn branch_of(&self, git_ref: &Located) -> Result<Branch, Refusal> {
        as_branch(&self.now(git_ref, "... on Ref{prefix name}").await?).ok_or_else(|| {
            let message = format!("The ref {} is not a branch.", quoted(&git_ref.id));
            Refusal::new(Code::RefNotGranted, message).by("repo")
        })
    }

    async fn locate(&self, id: String, types: &[&str]) -> Result<Located, Refusal> {
        let found = nodes::locate(self.forge, std::slice::from_ref(&id), self.granted).await?;
        let node = found
            .into_iter()
            .next()
            .ok_or_else(|| nodes::elsewhere(&id))?;
        if !types.iter().any(|name| node.facts["__typename"] == *name) {
            let message = format!(
                "The id {} is not that of a {}.",
                quoted(&id),
                types.join(" or ")
            );
            return Err(Refusal::not_granted(message).by("repo"));
        }
        Ok(node)
    }

    async fn now(&self, node: &Located, selection: &str) -> Result<Value, Refusal> {
        let mut found =
            nodes::current(self.forge, std::slice::from_ref(&node.id), selection).await?;
        (found.pop().filter(Value::is_object)).ok_or_else(|| nodes::elsewhere(&node.id))
    }

    /// Reads a field, and notes it for sending.
    fn take<T: Clone + Into<Value>>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Fields, &str) -> Result<Option<T>, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let value = read(&mut self.fields, &name.to_ascii_lowercase())?;
        if let Some(value) = &value {
            self.sent[name] = value.clone().into();
        }
        Ok(value)
    }

    fn text(&mut self, name: &str) -> Result<Option<String>, Refusal> {
        self.take(name, Fields::text)
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>, Refusal> {
        self.take(name, Fields::flag)
    }

    fn required(&mut self, name: &str) -> Result<String, Refusal> {
        let text = self.text(name)?.filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| missing(name))
    }

    /// Sent even if empty, to carry the marker.
    fn body(&mut self) -> Result<String, Refusal> {
        self.sent["body"] = "".into();
        Ok(self.text("body")?.unwrap_or_default())
    }

    fn choice(&mut self, name: &str, choices: &[&str]) -> Result<Option<String>, Refusal> {
        self.take(name, |fields, name| reviews::one_of(fields, name, choices))
    }

    fn revision(&mut self, name: &str) -> Result<Option<Revision>, Refusal> {
        let revision = self.text(name)?.map(|id| id.parse()).transpose();
        revision.map_err(|error| Refusal::ambiguous(format!("{error}.")))
    }

    fn branch(&mut self, name: &str, repo: &RepoName) -> Result<Option<Branch>, Refusal> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let branch = rest::branch(&text, repo)?;
        self.sent[name] = branch.as_str().into();
        Ok(Some(branch))
    }
}

fn as_branch(git_ref: &Value) -> Option<Branch> {
    let full = format!(
        "{}{}",
        git_ref["prefix"].as_str()?,
        git_ref["name"].as_str()?
    );
    full.parse().ok().filter(|branch: &Branch| branch.is(&full))
}

/// Between GraphQL's and REST's names for a remark's fields, so that both spell the same effect.
fn renamed(mut remark: Value, to_graphql: bool) -> Value {
    for names @ (graphql, rest) in [("startLine", "start_line"), ("startSide", "start_side")] {
        let (from, to) = if to_graphql { (rest, graphql) } else { names };
        if let Some(value) = remark.as_object_mut().and_then(|all| all.remove(from)) {
            remark[to] = value;
        }
    }
    remark
}

fn missing(name: &str) -> Refusal {
    Refusal::ambiguous(format!("The field {name} is missing or empty."))
}
