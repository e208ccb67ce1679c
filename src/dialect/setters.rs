//! Looks a setter up: by whether its issue or pull request is now as it asked.

use serde_json::Value;

use super::{Dialect, Lookup};
use crate::effect::{Act, Effect, Item, Names, PullRequestEdit, Refusal};

/// Says nothing of any text that the act set. False for an act that the forge's state can't show.
pub async fn is_set(
    dialect: &dyn Dialect,
    forge: &dyn Lookup,
    effect: &Effect,
) -> Result<bool, Refusal> {
    let (Effect::Act { repo, act }, Some(objects)) = (effect, dialect.objects()) else {
        return Ok(false);
    };
    let mut edit = PullRequestEdit::default();
    let (number, is_pull_request) = match act {
        Act::EditPullRequest {
            number,
            edit: asked,
        } => {
            edit = asked.clone();
            (*number, true)
        }
        Act::Label { on, labels } => {
            edit.extras.labels = labels.clone();
            (on.number(), matches!(on, Item::MergeRequest(_)))
        }
        Act::Reviewers { number, reviewers } => {
            edit.extras.reviewers = reviewers.clone();
            (*number, true)
        }
        _ => return Ok(false),
    };
    let item = forge
        .json(&objects.item(repo, number, is_pull_request))
        .await?;
    Ok(item.is_some_and(|item| shows(&item, &edit)))
}

/// Reads the fields under each forge's names.
fn shows(item: &Value, edit: &PullRequestEdit) -> bool {
    let base = item["base"]["ref"]
        .as_str()
        .or(item["target_branch"].as_str());
    let people = item
        .get("requested_reviewers")
        .unwrap_or(&item["reviewers"]);
    let names_a_team = edit.extras.reviewers.all().any(|name| name.contains('/'));
    edit.closed
        .is_none_or(|closed| closed == (item["state"] == "closed"))
        && edit.draft.is_none_or(|draft| item["draft"] == draft)
        && edit
            .base
            .as_ref()
            .is_none_or(|asked| base == Some(asked.as_str()))
        && holds(&item["labels"], &edit.extras.labels)
        && holds(people, &edit.extras.reviewers)
        && !names_a_team
}

fn holds(list: &Value, change: &Names) -> bool {
    let has = |name: &String| {
        let entries = list.as_array().into_iter().flatten();
        let mut names =
            entries.flat_map(|entry| [entry, &entry["name"], &entry["login"], &entry["username"]]);
        names.any(|known| {
            known
                .as_str()
                .is_some_and(|known| known.eq_ignore_ascii_case(name))
        })
    };
    change.add.iter().all(has) && !change.remove.iter().any(has)
}
