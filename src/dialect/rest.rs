//! The writes that GitHub's REST API and Gitea's, which follows it, spell alike.

use serde_json::{Value, json};

use super::{Outbound, Route, fields::Fields, forge};
use crate::effect::{Act, Branch, Code, Item, Names, Refusal, RepoName, quoted};

/// A write whose route is known, and whose fields are yet to be read.
pub struct Write {
    pub repo: RepoName,
    pub outbound: Outbound,
}

pub type Build = Box<dyn FnOnce(Write, &mut Fields) -> Result<Route, Refusal> + Send>;

/// Binds what the path said to the function that reads the fields.
pub fn with<P: Send + 'static>(
    from_path: P,
    build: fn(Write, P, &mut Fields) -> Result<Route, Refusal>,
) -> Build {
    Box::new(move |write, fields| build(write, from_path, fields))
}

pub fn comment(
    Write { repo, outbound }: Write,
    on: Item,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let body = fields.required_text("body")?;
    let outbound = outbound.marked_json(json!({"body": body}), "body")?;
    Ok(forge::act(repo, Act::Comment { on, body }, outbound))
}

pub fn edit_comment(
    Write { repo, outbound }: Write,
    comment: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let body = fields.required_text("body")?;
    let outbound = outbound.json(&json!({"body": body}))?;
    Ok(forge::act(
        repo,
        Act::EditComment { comment, body },
        outbound,
    ))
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

/// Copies people and teams to `sent`, and names them as a grant does: a team as `OWNER/TEAM`.
pub fn reviewers(
    fields: &mut Fields,
    repo: &RepoName,
    sent: &mut Value,
) -> Result<Vec<String>, Refusal> {
    let people = fields.texts("reviewers")?.unwrap_or_default();
    let teams = fields.texts("team_reviewers")?.unwrap_or_default();
    (sent["reviewers"], sent["team_reviewers"]) = (json!(people), json!(teams));
    let teams = teams.iter().map(|team| format!("{}/{team}", repo.owner()));
    Ok(people.into_iter().chain(teams).collect())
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

pub fn is_closed(state: &str) -> Result<bool, Refusal> {
    match state {
        "open" | "closed" => Ok(state == "closed"),
        other => Err(Refusal::ambiguous(format!(
            "The state {} is neither open nor closed.",
            quoted(other)
        ))),
    }
}

/// The names in a list of labels, as an API shows them.
pub fn names_in(labels: &Value) -> Vec<String> {
    let labels = labels.as_array().into_iter().flatten();
    labels
        .filter_map(|label| Some(label["name"].as_str()?.to_owned()))
        .collect()
}

/// Tasks that share an account would share its pending review.
pub fn pending_review() -> Refusal {
    Refusal::not_granted("A review must be submitted in one request.")
        .next("Set event to COMMENT or REQUEST_CHANGES.")
}
