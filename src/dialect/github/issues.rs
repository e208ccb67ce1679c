//! Issues, their labels, and edits of comments.

use serde_json::{Value, json};

use super::pulls;
use crate::{
    dialect::{
        Lookup, Route,
        fields::Fields,
        forge,
        rest::{self, Write},
    },
    effect::{Act, Extras, Item, Names, PullRequestEdit, Refusal, RepoName},
};

pub enum Labelling {
    Add,
    Remove(String),
    Replace,
    Clear,
}

pub fn open(
    Write { repo, outbound }: Write,
    (): (),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let (title, body) = (
        fields.required_text("title")?,
        fields.text("body")?.unwrap_or_default(),
    );
    let labels = labels(fields)?.unwrap_or_default();
    let sent = json!({"title": title, "body": body, "labels": labels});
    let extras = Extras {
        labels: Names::adding(labels),
        ..Extras::default()
    };
    Ok(forge::act(
        repo,
        Act::Issue {
            extras,
            title,
            body,
        },
        outbound.marked_json(sent, "body")?,
    ))
}

/// An issue's route edits the pull request of that number too. Of an issue, only labels can change.
pub fn edit(
    Write { repo, outbound }: Write,
    number: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let (mut edit, wanted) = (pulls::text_and_state(fields)?, labels(fields)?);
    let mut sent = pulls::spelled(&edit);
    let only_labels = wanted.is_some() && edit == PullRequestEdit::default();
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            if let Some(wanted) = wanted {
                edit.extras.labels = replacing(forge, &repo, number, &wanted).await?;
                if only_labels || !edit.extras.labels.is_empty() {
                    sent["labels"] = wanted.into();
                }
            }
            let act = if only_labels {
                Act::Label {
                    on: Item::Issue(number),
                    labels: edit.extras.labels,
                }
            } else {
                Act::EditPullRequest { number, edit }
            };
            Ok(forge::act(repo, act, outbound.json(&sent)?))
        })
    }))
}

pub fn label(
    Write { repo, mut outbound }: Write,
    (number, how): (u64, Labelling),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let mut wanted = Vec::new();
    if matches!(how, Labelling::Add | Labelling::Replace) {
        wanted =
            labels(fields)?.ok_or_else(|| Refusal::ambiguous("The field labels is missing."))?;
        outbound = outbound.json(&json!({"labels": wanted}))?;
    }
    // Older releases take an empty list to mean that every label goes.
    if matches!(how, Labelling::Add) && wanted.is_empty() {
        return Err(Refusal::ambiguous(
            "The field labels names no label to add.",
        ));
    }
    outbound.target = outbound.target.with_query("")?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let labels = match how {
                Labelling::Add => Names::adding(wanted),
                Labelling::Remove(name) => Names::removing(vec![name]),
                Labelling::Replace | Labelling::Clear => {
                    replacing(forge, &repo, number, &wanted).await?
                }
            };
            Ok(forge::act(
                repo,
                Act::Label {
                    on: Item::Issue(number),
                    labels,
                },
                outbound,
            ))
        })
    }))
}

pub fn edit_comment(write: Write, comment: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    let repo = write.repo.clone();
    let route = rest::edit_comment(write, comment, fields)?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            only_one_comment(forge, &repo, comment)
                .await
                .map(|()| route)
        })
    }))
}

/// GitHub numbers comments and review comments apart, so a task's own id can be someone else's too.
pub async fn only_one_comment(forge: &dyn Lookup, repo: &RepoName, id: u64) -> Result<(), Refusal> {
    for list in ["pulls", "issues"] {
        if forge
            .json(&format!("/repos/{repo}/{list}/comments/{id}"))
            .await?
            .is_none()
        {
            return Ok(());
        }
    }
    let message = format!("Both a comment and a review comment in {repo} have the id {id}.");
    Err(Refusal::ambiguous(message).next("Add a comment instead."))
}

async fn replacing(
    forge: &dyn Lookup,
    repo: &RepoName,
    number: u64,
    wanted: &[String],
) -> Result<Names, Refusal> {
    let path = format!("/repos/{repo}/issues/{number}");
    let issue = forge
        .json(&path)
        .await?
        .ok_or_else(|| Refusal::not_granted(format!("{repo} has no #{number}.")))?;
    Ok(Names::between(&rest::names_in(&issue["labels"]), wanted))
}

/// A label is a name, or an object that has one.
fn labels(fields: &mut Fields) -> Result<Option<Vec<String>>, Refusal> {
    let name = |label: Value| match label {
        Value::String(name) => Ok(name),
        object => Fields::of(object)?.required_text("name"),
    };
    let labels = fields.list("labels");
    labels
        .map(|labels| labels.into_iter().map(name).collect())
        .transpose()
}
