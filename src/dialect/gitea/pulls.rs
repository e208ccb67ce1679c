//! Opening and editing pull requests.

use serde_json::json;

use super::issues;
use crate::{
    dialect::{
        Route,
        fields::Fields,
        forge,
        rest::{self, Write, branch, reviewers},
    },
    effect::{Act, Extras, Names, PullRequestEdit, Refusal},
};

pub fn open(
    Write { repo, outbound }: Write,
    forces_draft: bool,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let head = branch(&fields.required_text("head")?, &repo)?;
    let base = branch(&fields.required_text("base")?, &repo)?;
    let mut title = fields.required_text("title")?;
    if forces_draft && !is_draft(&title) {
        title = format!("WIP: {title}");
    }
    let body = fields.text("body")?.unwrap_or_default();
    let labels = fields.list("labels").unwrap_or_default();
    let mut sent =
        json!({"head": head, "base": base, "title": title, "body": body, "labels": labels});
    let reviewers = Names::adding(reviewers(fields, &repo, &mut sent)?);
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let labels = Names::adding(issues::label_names(forge, &repo, &labels).await?);
            let act = Act::PullRequest {
                head,
                base,
                draft: is_draft(&title),
                extras: Extras { labels, reviewers },
                title,
                body,
            };
            Ok(forge::act(repo, act, outbound.marked_json(sent, "body")?))
        })
    }))
}

pub fn edit(
    Write { repo, outbound }: Write,
    number: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    // To Gitea an empty title, base or state means "as it is".
    let mut filled = |name| Ok::<_, Refusal>(fields.text(name)?.filter(|text| !text.is_empty()));
    let (title, base, state) = (filled("title")?, filled("base")?, filled("state")?);
    let closed = state.as_deref().map(rest::is_closed);
    let mut edit = PullRequestEdit {
        base: base.map(|base| branch(&base, &repo)).transpose()?,
        draft: title.as_deref().map(is_draft),
        closed: closed.transpose()?,
        extras: Extras::default(),
        title,
        body: fields.text("body")?,
    };
    let labels = fields.list("labels");
    let sent = json!({"title": edit.title, "body": edit.body, "base": edit.base, "state": state, "labels": labels});
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            if let Some(labels) = labels {
                edit.extras.labels =
                    issues::replacing_labels(forge, &repo, number, &labels).await?;
            }
            Ok(forge::act(
                repo,
                Act::EditPullRequest { number, edit },
                outbound.json(&sent)?,
            ))
        })
    }))
}

/// Gitea's default prefixes for work in progress.
fn is_draft(title: &str) -> bool {
    let starts_with = |prefix: &str| {
        title
            .get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    starts_with("WIP:") || starts_with("[WIP]")
}
