//! Reviews and their threads.

use serde_json::{Value, json};

use super::writes::given;
use crate::{
    dialect::{
        Route,
        fields::Fields,
        forge,
        rest::{self, Write},
    },
    effect::{Act, Item, Refusal, ReviewVerdict, Target, quoted},
};

pub fn review(
    Write { repo, outbound }: Write,
    number: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let event = fields.text("event")?.unwrap_or_default();
    let verdict = match event.as_str() {
        "COMMENT" => ReviewVerdict::Comment,
        "REQUEST_CHANGES" => ReviewVerdict::RequestChanges,
        "APPROVE" => ReviewVerdict::Approve,
        _ => return Err(rest::pending_review()),
    };
    let (mut remarks, mut comments) = (Vec::new(), Vec::new());
    for comment in fields.list("comments").unwrap_or_default() {
        let mut fields = Fields::of(comment)?;
        let (mut comment, body) = (place(&mut fields)?, fields.required_text("body")?);
        fields.finish()?;
        remarks.push((comment.to_string(), body.clone()));
        comment["body"] = body.into();
        comments.push(comment);
    }
    let body = fields.text("body")?.unwrap_or_default();
    let sent = given(
        json!({"event": event, "body": body, "comments": comments, "commit_id": commit(fields)?}),
    );
    let act = Act::Review {
        number,
        verdict,
        body,
        remarks,
    };
    Ok(forge::act(repo, act, outbound.marked_json(sent, "body")?))
}

/// A comment on the diff, which starts a thread unless it is a reply.
pub fn comment(mut write: Write, number: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    if let Some(parent) = fields.number("in_reply_to")?.filter(|id| *id != 0) {
        // GitHub ignores the place of a reply, so the route that has none does as well.
        for name in [
            "commit_id",
            "path",
            "position",
            "line",
            "side",
            "start_line",
            "start_side",
            "subject_type",
        ] {
            fields.list(name);
        }
        let path = format!("{}/{parent}/replies", write.outbound.target.path());
        write.outbound.target = Target::from_text(&path)?;
        return reply(write, (number, parent), fields);
    }
    let mut sent = place(fields)?;
    let (thread, body) = (sent.to_string(), fields.required_text("body")?);
    sent["commit_id"] = commit(fields)?.into();
    sent["subject_type"] = one_of(fields, "subject_type", &["line", "file"])?.into();
    sent["body"] = body.as_str().into();
    let act = Act::Reply {
        on: Item::Issue(number),
        thread,
        body,
    };
    Ok(forge::act(
        write.repo,
        act,
        write.outbound.marked_json(given(sent), "body")?,
    ))
}

pub fn reply(
    Write { repo, outbound }: Write,
    (number, parent): (u64, u64),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let body = fields.required_text("body")?;
    let outbound = outbound.marked_json(json!({"body": body}), "body")?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let found = forge
                .stable_json(&format!("/repos/{repo}/pulls/comments/{parent}"))
                .await?;
            let found = found.unwrap_or_default();
            let pull = found["pull_request_url"].as_str().unwrap_or_default();
            if !pull.ends_with(&format!("/pulls/{number}")) {
                let message = format!("Pull request {number} has no review comment {parent}.");
                return Err(Refusal::not_granted(message).by("repo"));
            }
            let thread = found["in_reply_to_id"]
                .as_u64()
                .unwrap_or(parent)
                .to_string();
            Ok(forge::act(
                repo,
                Act::Reply {
                    on: Item::Issue(number),
                    thread,
                    body,
                },
                outbound,
            ))
        })
    }))
}

/// Where in the diff a comment stands.
pub fn place(fields: &mut Fields) -> Result<Value, Refusal> {
    let mut place = json!({"path": fields.required_text("path")?});
    for name in ["position", "line", "start_line"] {
        place[name] = fields.number(name)?.filter(|line| *line != 0).into();
    }
    for name in ["side", "start_side"] {
        place[name] = one_of(fields, name, &["LEFT", "RIGHT"])?.into();
    }
    Ok(given(place))
}

pub fn one_of(
    fields: &mut Fields,
    name: &str,
    choices: &[&str],
) -> Result<Option<String>, Refusal> {
    match fields.text(name)?.filter(|text| !text.is_empty()) {
        Some(other) if !choices.contains(&other.as_str()) => Err(Refusal::ambiguous(format!(
            "The field {name} must be {}, not {}.",
            choices.join(" or "),
            quoted(&other)
        ))),
        choice => Ok(choice),
    }
}

fn commit(fields: &mut Fields) -> Result<Option<String>, Refusal> {
    match fields.text("commit_id")?.filter(|id| !id.is_empty()) {
        Some(id) if id.len() > 64 || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) => Err(
            Refusal::ambiguous("The field commit_id must be a commit's id."),
        ),
        id => Ok(id),
    }
}
