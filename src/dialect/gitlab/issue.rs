//! Opening an issue, and changing its labels.

use serde_json::json;

use super::{
    labels::{LabelFields, joined},
    quick_actions,
    writes::{Write, current, path_of},
};
use crate::{
    dialect::{Route, fields::Fields},
    effect::{Act, Extras, Item, Names, Refusal},
};

pub fn open(write: Write, fields: &mut Fields) -> Result<Route, Refusal> {
    let title = fields.required_text("title")?;
    let body = quick_actions::defused(&fields.text("description")?.unwrap_or_default());
    let labels = LabelFields::take(fields)?.first();
    let sent = json!({
        "title": title,
        "description": body,
        "labels": joined(&labels.add),
        "confidential": fields.flag("confidential")?,
    });
    let extras = Extras {
        labels,
        ..Extras::default()
    };
    let act = Act::Issue {
        extras,
        title,
        body,
    };
    write.create(act, sent, "description")
}

pub fn edit(write: Write, on: Item, fields: &mut Fields) -> Result<Route, Refusal> {
    let labels = LabelFields::take(fields)?;
    if !labels.are_given() {
        let message = format!("No grant allows changing {on}, except for its labels.");
        return Err(Refusal::not_granted(message)
            .by("repo")
            .next("Add a comment instead."));
    }
    Ok(write.ask(move |write, forge| {
        Box::pin(async move {
            let issue = current(forge, &write.repo, &path_of(on)).await?;
            relabel(write, on, labels.change(&issue))
        })
    }))
}

/// Sent as a difference, so that a label which someone adds meanwhile stays.
pub fn relabel(write: Write, on: Item, labels: Names) -> Result<Route, Refusal> {
    let sent = json!({"add_labels": joined(&labels.add), "remove_labels": joined(&labels.remove)});
    write.send(Act::Label { on, labels }, sent)
}
