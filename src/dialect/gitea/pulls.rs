//! Opening and editing pull requests.

use serde_json::json;

use super::{issues, writes::Write};
use crate::{
    dialect::{Route, fields::Fields, forge},
    effect::{Act, Branch, Code, Extras, Names, PullRequestEdit, Refusal, RepoName, quoted},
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
    let closed = state.as_deref().map(|state| match state {
        "open" | "closed" => Ok(state == "closed"),
        other => Err(Refusal::ambiguous(format!(
            "The state {} is neither open nor closed.",
            quoted(other)
        ))),
    });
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

pub fn request_reviews(
    Write { repo, outbound }: Write,
    (number, withdraws): (u64, bool),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let mut sent = json!({});
    let names = reviewers(fields, &repo, &mut sent)?;
    let reviewers = if withdraws {
        Names::removing(names)
    } else {
        Names::adding(names)
    };
    Ok(forge::act(
        repo,
        Act::Reviewers { number, reviewers },
        outbound.json(&sent)?,
    ))
}

/// `owner:branch` names a fork's branch, unless the owner is this repository's.
pub fn branch(text: &str, repo: &RepoName) -> Result<Branch, Refusal> {
    let refuse = |message: String| Refusal::new(Code::RefNotGranted, message).by("repo");
    let name = match text.split_once(':') {
        None => text,
        Some((owner, name)) if owner.eq_ignore_ascii_case(repo.owner()) => name,
        Some(_) => {
            return Err(refuse(format!(
                "A pull request must come from a branch of {repo} itself."
            )));
        }
    };
    name.parse().map_err(|error| refuse(format!("{error}.")))
}

/// Copies people and teams to `sent`, and names them as a grant does: a team as `OWNER/TEAM`.
fn reviewers(
    fields: &mut Fields,
    repo: &RepoName,
    sent: &mut serde_json::Value,
) -> Result<Vec<String>, Refusal> {
    let people = fields.texts("reviewers")?.unwrap_or_default();
    let teams = fields.texts("team_reviewers")?.unwrap_or_default();
    (sent["reviewers"], sent["team_reviewers"]) = (json!(people), json!(teams));
    Ok(people
        .into_iter()
        .chain(teams.iter().map(|team| format!("{}/{team}", repo.owner())))
        .collect())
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
