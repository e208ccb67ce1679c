//! Opening and editing pull requests.

use serde_json::{Value, json};

use super::writes::given;
use crate::{
    dialect::{
        Route,
        fields::Fields,
        forge,
        rest::{self, Write},
    },
    effect::{Act, Extras, PullRequestEdit, Refusal},
};

pub fn open(
    Write { repo, outbound }: Write,
    forces_draft: bool,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let head = rest::branch(&fields.required_text("head")?, &repo)?;
    let base = rest::branch(&fields.required_text("base")?, &repo)?;
    let (title, body) = (
        fields.required_text("title")?,
        fields.text("body")?.unwrap_or_default(),
    );
    let draft = fields.flag("draft")?.unwrap_or(false) || forces_draft;
    drop_what_only_forks_need(fields)?;
    let sent = json!({"head": head, "base": base, "title": title, "body": body, "draft": draft});
    let act = Act::PullRequest {
        head,
        base,
        draft,
        extras: Extras::default(),
        title,
        body,
    };
    Ok(forge::act(repo, act, outbound.marked_json(sent, "body")?))
}

pub fn edit(
    Write { repo, outbound }: Write,
    number: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let base = fields.text("base")?.map(|base| rest::branch(&base, &repo));
    let edit = PullRequestEdit {
        base: base.transpose()?,
        ..text_and_state(fields)?
    };
    drop_what_only_forks_need(fields)?;
    let outbound = outbound.json(&spelled(&edit))?;
    Ok(forge::act(
        repo,
        Act::EditPullRequest { number, edit },
        outbound,
    ))
}

/// The part of an edit that an issue's route can make too.
pub fn text_and_state(fields: &mut Fields) -> Result<PullRequestEdit, Refusal> {
    Ok(PullRequestEdit {
        closed: fields
            .text("state")?
            .as_deref()
            .map(rest::is_closed)
            .transpose()?,
        title: fields.text("title")?,
        body: fields.text("body")?,
        ..PullRequestEdit::default()
    })
}

pub fn spelled(edit: &PullRequestEdit) -> Value {
    let state = edit
        .closed
        .map(|closed| if closed { "closed" } else { "open" });
    given(json!({"title": edit.title, "body": edit.body, "base": edit.base, "state": state}))
}

fn drop_what_only_forks_need(fields: &mut Fields) -> Result<(), Refusal> {
    fields.flag("maintainer_can_modify").map(drop)
}
