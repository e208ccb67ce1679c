//! GitLab takes reviewers by id, and a grant names them by username.

use serde_json::Value;

use crate::{
    dialect::{Lookup, fields::Fields},
    effect::{Names, Refusal},
};

/// Each costs a look-up.
const MOST: usize = 100;

/// The whole set that is asked for. The id 0 stands for nobody.
pub fn take(fields: &mut Fields) -> Result<Option<Vec<u64>>, Refusal> {
    let Some(entries) = fields.list("reviewer_ids") else {
        return Ok(None);
    };
    let texts: Vec<String> = (entries.into_iter())
        .map(|entry| match entry {
            Value::String(text) => text,
            other => other.to_string(),
        })
        .collect();
    let ids = texts.iter().flat_map(|text| text.split_terminator(','));
    let ids = ids.map(|id| id.trim().parse()).filter(|id| *id != Ok(0));
    match ids.take(MOST + 1).collect::<Result<Vec<u64>, _>>() {
        Ok(ids) if ids.len() <= MOST => Ok(Some(ids)),
        _ => Err(Refusal::ambiguous(format!(
            "The field reviewer_ids must be a list of at most {MOST} numbers."
        ))),
    }
}

/// What setting `wanted` would change on a merge request as GitLab shows it.
pub async fn change(
    forge: &dyn Lookup,
    merge_request: &Value,
    wanted: Option<&[u64]>,
) -> Result<Names, Refusal> {
    let Some(wanted) = wanted else {
        return Ok(Names::default());
    };
    let username = |user: &Value| user["username"].as_str().map(str::to_owned);
    let now = merge_request["reviewers"].as_array().into_iter().flatten();
    let now: Vec<_> = now.filter_map(username).collect();
    let mut names = Vec::new();
    for id in wanted {
        let user = forge.stable_json(&format!("/users/{id}")).await?;
        names.push(user.as_ref().and_then(username).ok_or_else(|| {
            Refusal::not_granted(format!("GitLab shows no user with the id {id}."))
                .next("Find a reviewer's id with GET /api/v4/users?username=NAME.")
        })?);
    }
    Ok(Names::between(&now, &names))
}
