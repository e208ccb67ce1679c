//! Notes, threads (GitLab's discussions) and reviews.

use serde_json::{Value, json};

use super::{
    quick_actions,
    writes::{Write, current, without_nulls},
};
use crate::{
    dialect::{Route, fields::Fields},
    effect::{Act, Digest, Item, Refusal, ReviewVerdict, quoted},
};

/// Starts the name of a thread that does not exist yet. An id is hexadecimal, so none does.
pub const NEW_THREAD: &str = "new";

pub fn add(write: Write, on: Item, fields: &mut Fields) -> Result<Route, Refusal> {
    let body = text(fields, "body")?;
    let sent = json!({"body": body, "internal": fields.flag("internal")?});
    write.create(Act::Comment { on, body }, sent, "body")
}

pub fn edit(write: Write, comment: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    let body = text(fields, "body")?;
    let sent = json!({"body": body});
    write.send(Act::EditComment { comment, body }, sent)
}

pub fn start_thread(write: Write, on: Item, fields: &mut Fields) -> Result<Route, Refusal> {
    let body = text(fields, "body")?;
    let position = fields.nested("position", position)?;
    let thread = match &position {
        Some(position) => format!("{NEW_THREAD} at {}", Digest::of([position.to_string()])),
        None => NEW_THREAD.to_owned(),
    };
    let sent = json!({"body": body, "position": position, "commit_id": hex(fields, "commit_id")?});
    write.create(Act::Reply { on, thread, body }, sent, "body")
}

pub fn reply(
    write: Write,
    on: Item,
    thread: String,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let body = text(fields, "body")?;
    let sent = json!({"body": body});
    write.create(Act::Reply { on, thread, body }, sent, "body")
}

pub fn resolve(
    write: Write,
    on: Item,
    thread: String,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let resolved = (fields.flag("resolved")?)
        .ok_or_else(|| Refusal::ambiguous("The field resolved is missing."))?;
    let act = Act::ResolveThread {
        on,
        thread,
        resolved,
    };
    write.send(act, json!({"resolved": resolved}))
}

/// A summary and a reviewer's state. The same route publishes the account's pending comments,
/// which the task did not write and whose quick actions would run, so there must be none.
pub fn review(write: Write, number: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    let body = text(fields, "note")?;
    let state = fields.text("reviewer_state")?;
    let verdict = match state.as_deref() {
        None | Some("reviewed") => ReviewVerdict::Comment,
        Some("requested_changes") => ReviewVerdict::RequestChanges,
        Some("approved") => ReviewVerdict::Approve,
        Some(_) => {
            let message = "The field reviewer_state must be reviewed or requested_changes.";
            return Err(Refusal::ambiguous(message));
        }
    };
    let sent = json!({"note": body, "reviewer_state": state});
    let act = Act::Review {
        number,
        verdict,
        body,
        remarks: Vec::new(),
    };
    Ok(write.ask(move |write, forge| {
        Box::pin(async move {
            let pending = format!("merge_requests/{number}/draft_notes");
            if current(forge, &write.repo, &pending).await? != json!([]) {
                let message = format!(
                    "A review would publish pending comments on !{number} that this task did not write."
                );
                return Err(Refusal::not_granted(message).next("Add a comment instead."));
            }
            write.create(act, sent, "note")
        })
    }))
}

/// A thread's id in a path.
pub fn thread(segment: &str) -> Result<String, Refusal> {
    if is_id(segment) {
        return Ok(segment.to_owned());
    }
    let message = format!("{} is not the id of a discussion.", quoted(segment));
    Err(Refusal::ambiguous(message))
}

fn text(fields: &mut Fields, name: &str) -> Result<String, Refusal> {
    Ok(quick_actions::defused(&fields.required_text(name)?))
}

/// Where in the diff a thread starts.
fn position(fields: &mut Fields) -> Result<Value, Refusal> {
    let mut position = json!({"line_range": fields.nested("line_range", line_range)?});
    for name in ["base_sha", "start_sha", "head_sha"] {
        position[name] = hex(fields, name)?.into();
    }
    for name in ["position_type", "old_path", "new_path"] {
        position[name] = fields.text(name)?.into();
    }
    for name in ["old_line", "new_line", "width", "height", "x", "y"] {
        position[name] = fields.number(name)?.into();
    }
    Ok(without_nulls(position))
}

fn line_range(fields: &mut Fields) -> Result<Value, Refusal> {
    let line = |fields: &mut Fields| {
        Ok(without_nulls(json!({
            "line_code": fields.text("line_code")?,
            "type": fields.text("type")?,
            "old_line": fields.number("old_line")?,
            "new_line": fields.number("new_line")?,
        })))
    };
    let (start, end) = (fields.nested("start", line)?, fields.nested("end", line)?);
    Ok(without_nulls(json!({"start": start, "end": end})))
}

fn hex(fields: &mut Fields, name: &str) -> Result<Option<String>, Refusal> {
    match fields.text(name)? {
        Some(id) if !is_id(&id) => Err(Refusal::ambiguous(format!(
            "The field {name} must be a commit's id."
        ))),
        id => Ok(id),
    }
}

fn is_id(text: &str) -> bool {
    text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
