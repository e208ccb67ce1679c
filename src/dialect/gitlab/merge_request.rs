//! Opening and changing a merge request.

use serde_json::{Value, json};

use super::{
    issue::relabel,
    labels::{LabelFields, joined},
    project, quick_actions, reviewers,
    writes::{Write, branch, current, path_of},
};
use crate::{
    dialect::{Lookup, Route, fields::Fields},
    effect::{Act, Code, Extras, Item, PullRequestEdit, Refusal},
};

pub fn open(write: Write, fields: &mut Fields) -> Result<Route, Refusal> {
    let head = branch(&fields.required_text("source_branch")?)?;
    let base = branch(&fields.required_text("target_branch")?)?;
    let mut title = fields.required_text("title")?;
    let body = quick_actions::defused(&fields.text("description")?.unwrap_or_default());
    let target = fields.number("target_project_id")?;
    let labels = LabelFields::take(fields)?.first();
    let reviewer_ids = reviewers::take(fields)?;
    let options = MergeOptions::take(fields)?;
    Ok(write.ask(move |write, forge| {
        Box::pin(async move {
            let repo = &write.repo;
            if target.is_some() && target != project::id(forge, repo).await? {
                let message = format!("A merge request from {repo} must go into {repo} itself.");
                return Err(Refusal::new(Code::RepoNotGranted, message)
                    .by("repo")
                    .next("Send the request without target_project_id."));
            }
            if write.grant.forces_drafts(forge.service(), repo) && !is_draft(&title) {
                title.insert_str(0, "Draft: ");
            }
            let sent = json!({
                "source_branch": head,
                "target_branch": base,
                "title": title,
                "description": body,
                "labels": joined(&labels.add),
                "reviewer_ids": reviewer_ids,
                "squash": options.squash,
                "remove_source_branch": options.removes_branch(&write, forge),
            });
            let reviewers = reviewers::change(forge, &Value::Null, reviewer_ids.as_deref()).await?;
            let act = Act::PullRequest {
                head,
                base,
                draft: is_draft(&title),
                extras: Extras { labels, reviewers },
                title,
                body,
            };
            write.create(act, sent, "description")
        })
    }))
}

pub fn edit(write: Write, number: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    let title = fields.text("title")?;
    let base = fields.text("target_branch")?;
    let edit = PullRequestEdit {
        base: base.as_deref().map(branch).transpose()?,
        draft: title.as_deref().map(is_draft),
        closed: closes(fields)?,
        extras: Extras::default(),
        title,
        body: (fields.text("description")?.as_deref()).map(quick_actions::defused),
    };
    let changes = Changes {
        number,
        edit,
        labels: LabelFields::take(fields)?,
        reviewer_ids: reviewers::take(fields)?,
        options: MergeOptions::take(fields)?,
    };
    Ok(write.ask(|write, forge| Box::pin(changes.classify(write, forge))))
}

struct Changes {
    number: u64,
    edit: PullRequestEdit,
    labels: LabelFields,
    reviewer_ids: Option<Vec<u64>>,
    options: MergeOptions,
}

impl Changes {
    async fn classify(self, write: Write, forge: &dyn Lookup) -> Result<Route, Refusal> {
        let Self {
            number,
            mut edit,
            labels,
            reviewer_ids,
            options,
        } = self;
        let on = Item::MergeRequest(number);
        let now = current(forge, &write.repo, &path_of(on)).await?;
        // glab sends the title that it has just read along with every change.
        let keeps_title = (edit.title.as_deref()).is_none_or(|title| now["title"] == title);
        let is_only_names = keeps_title
            && (edit.base.is_none() && edit.closed.is_none() && edit.body.is_none())
            && (options.squash.is_none() && options.remove_source_branch.is_none());
        let sets = (labels.are_given(), reviewer_ids.is_some());
        let labels = labels.change(&now);
        let reviewers = reviewers::change(forge, &now, reviewer_ids.as_deref()).await?;
        match sets {
            (true, false) if is_only_names => return relabel(write, on, labels),
            (false, true) if is_only_names => {
                let sent = json!({"reviewer_ids": reviewer_ids});
                return write.send(Act::Reviewers { number, reviewers }, sent);
            }
            _ => {}
        }
        let listed = |names: &[String]| (!names.is_empty()).then(|| joined(names));
        let sent = json!({
            "title": edit.title,
            "description": edit.body,
            "target_branch": edit.base,
            "state_event": edit.closed.map(|closed| if closed { "close" } else { "reopen" }),
            "add_labels": listed(&labels.add),
            "remove_labels": listed(&labels.remove),
            "reviewer_ids": reviewer_ids,
            "squash": options.squash,
            "remove_source_branch": options.removes_branch(&write, forge),
        });
        edit.extras = Extras { labels, reviewers };
        write.send(Act::EditPullRequest { number, edit }, sent)
    }
}

/// What the merge button will offer to the person who presses it.
struct MergeOptions {
    squash: Option<bool>,
    remove_source_branch: Option<bool>,
}

impl MergeOptions {
    fn take(fields: &mut Fields) -> Result<Self, Refusal> {
        // It means something only between a fork and its parent.
        fields.flag("allow_collaboration")?;
        Ok(Self {
            squash: fields.flag("squash")?,
            remove_source_branch: fields.flag("remove_source_branch")?,
        })
    }

    /// A task that may not delete its branch may not have it deleted later. Scripts ask for that
    /// by habit, so the wish is left out and the request goes on.
    fn removes_branch(&self, write: &Write, forge: &dyn Lookup) -> Option<bool> {
        let rule = write.grant.repo(forge.service(), &write.repo).ok()?;
        let may_delete = rule.push.as_ref()?.deletes.is_some();
        (self.remove_source_branch).filter(|removes| may_delete || !removes)
    }
}

fn closes(fields: &mut Fields) -> Result<Option<bool>, Refusal> {
    match fields.text("state_event")?.as_deref() {
        None => Ok(None),
        Some("close") => Ok(Some(true)),
        Some("reopen") => Ok(Some(false)),
        Some(_) => Err(Refusal::ambiguous(
            "The field state_event must be close or reopen.",
        )),
    }
}

/// The title is all that makes a draft. `WIP:` no longer counts.
fn is_draft(title: &str) -> bool {
    ["draft:", "[draft]", "(draft)"].iter().any(|prefix| {
        let start = title.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    })
}
