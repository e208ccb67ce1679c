//! Holds a selection to the table, so that it can't walk out of the repository that it starts in.

use super::{
    answer,
    selection::{Field, Selection},
    table::{self, Entry, Leads},
};
use crate::effect::{Code, Refusal, quoted};

/// Checks what is selected below `field`, and marks what the answer must then be checked for.
pub fn confine(field: &mut Field, leads: Leads) -> Result<(), Refusal> {
    match leads {
        Leads::Nowhere => Ok(()),
        Leads::To(view) => confine_to(field, view),
        Leads::ToConnection(view) => walk(&mut field.selections, Place::Connection(view)),
    }
}

pub fn confine_to(field: &mut Field, view: &str) -> Result<(), Refusal> {
    walk(&mut field.selections, Place::Object(view))
}

/// Connections and their edges have the same fields whatever they hold, so they have no rows.
#[derive(Clone, Copy)]
enum Place<'a> {
    Object(&'a str),
    Connection(&'static str),
    Edge(&'static str),
}

fn walk(selections: &mut Vec<Selection>, place: Place<'_>) -> Result<(), Refusal> {
    let mut needs_home = false;
    for selection in selections.iter_mut() {
        match (selection, place) {
            (Selection::Field(field), _) => needs_home |= step(field, place)?,
            (Selection::On(condition, inner), Place::Object(view)) => {
                walk(inner, Place::Object(&table::narrowed(view, condition)))?;
            }
            (Selection::On(_, inner), _) => walk(inner, place)?,
            (Selection::Added(_), _) => {}
        }
    }
    if needs_home {
        selections.push(Selection::Added(match place {
            Place::Object("~Repository") => answer::OWN_NAME,
            _ => answer::HOME,
        }));
    }
    Ok(())
}

/// Whether the field is shown only in a granted repository.
fn step(field: &mut Field, place: Place<'_>) -> Result<bool, Refusal> {
    let entry = match (place, &*field.name) {
        (_, "__typename") => Entry::SCALAR,
        (Place::Object(view), name) => {
            table::entry(view, name).ok_or_else(|| not_followed(view, name))?
        }
        (Place::Connection(view), "edges") => {
            return walk(&mut field.selections, Place::Edge(view)).map(|()| false);
        }
        (Place::Connection(view), "nodes") | (Place::Edge(view), "node") => {
            Entry::leading(Leads::To(view))
        }
        (Place::Connection(_), "pageInfo") => Entry::leading(Leads::To("PageInfo")),
        _ => Entry::SCALAR,
    };
    if matches!(entry.leads, Leads::Nowhere) && !field.selections.is_empty() {
        let (Place::Object(view) | Place::Connection(view) | Place::Edge(view)) = place;
        return Err(not_followed(view, &field.name));
    }
    if field.name == "compare" {
        compares_within(field)?;
    }
    confine(field, entry.leads)?;
    if entry.if_granted {
        field.key.insert_str(0, answer::IF_GRANTED);
    }
    Ok(entry.if_granted)
}

/// `owner:branch` names a branch of a fork.
fn compares_within(field: &mut Field) -> Result<(), Refusal> {
    let head = field.pin_text("headRef")?;
    if head.contains(':') {
        let message = format!("Comparing with {} could read a fork.", quoted(&head));
        return Err(Refusal::new(Code::RepoNotGranted, message)
            .by("repo")
            .next("Give headRef as a branch of this repository, with no owner before it."));
    }
    Ok(())
}

pub fn not_followed(view: &str, field: &str) -> Refusal {
    let (code, name, reason) = match view.strip_prefix('~') {
        Some(name) => (
            Code::RepoNotGranted,
            name,
            "a step out of the repository shows only who or what is there",
        ),
        None => (
            Code::RequestNotGranted,
            view,
            "it is not known to stay within the granted repositories",
        ),
    };
    let path = format!("{name}.{field}");
    let message = format!("This query may not select {}: {reason}.", quoted(&path));
    Refusal::new(code, message).by("repo").next(
        "Leave that field out. To read a granted repository, start at repository(owner, name).",
    )
}
