//! Issues, comments and labels.

use serde_json::{Value, json};

use crate::{
    dialect::{
        Lookup, Route,
        fields::Fields,
        forge,
        rest::{self, Write},
    },
    effect::{Act, Extras, Item, Names, Refusal, RepoName},
};

pub enum Labelling {
    Add,
    Replace,
    Remove(u64),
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
    let labels = fields.list("labels").unwrap_or_default();
    let outbound = outbound.marked_json(
        json!({"title": title, "body": body, "labels": labels}),
        "body",
    )?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let labels = Names::adding(label_names(forge, &repo, &labels).await?);
            let extras = Extras {
                labels,
                ..Extras::default()
            };
            Ok(forge::act(
                repo,
                Act::Issue {
                    extras,
                    title,
                    body,
                },
                outbound,
            ))
        })
    }))
}

pub fn label(
    Write { repo, outbound }: Write,
    (number, how): (u64, Labelling),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    // Gitea reads no body with a DELETE, so one is refused as any unknown field is.
    let has_body = outbound.method != http::Method::DELETE;
    let given = has_body
        .then(|| fields.list("labels"))
        .flatten()
        .unwrap_or_default();
    let outbound = outbound.json(&json!({"labels": given}))?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let labels = match how {
                Labelling::Add => Names::adding(label_names(forge, &repo, &given).await?),
                Labelling::Replace => replacing_labels(forge, &repo, number, &given).await?,
                Labelling::Remove(id) => {
                    Names::removing(label_names(forge, &repo, &[id.into()]).await?)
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

pub async fn replacing_labels(
    forge: &dyn Lookup,
    repo: &RepoName,
    number: u64,
    wanted: &[Value],
) -> Result<Names, Refusal> {
    let now = forge
        .json(&format!("/repos/{repo}/issues/{number}/labels"))
        .await?
        .unwrap_or_default();
    let now = rest::names_in(&now);
    Ok(Names::between(
        &now,
        &label_names(forge, repo, wanted).await?,
    ))
}

/// A label is given by its name or its id, and may be the repository's or its organisation's.
pub async fn label_names(
    forge: &dyn Lookup,
    repo: &RepoName,
    labels: &[Value],
) -> Result<Vec<String>, Refusal> {
    // Each one named by its id costs a look-up.
    Names::check_count(labels.len())?;
    let mut names = Vec::new();
    for (at, label) in labels.iter().enumerate() {
        if labels[..at].contains(label) {
            continue;
        }
        let mut name = label.as_str().map(str::to_owned);
        for home in [format!("repos/{repo}"), format!("orgs/{}", repo.owner())] {
            if let (None, Some(id)) = (&name, label.as_u64()) {
                name = forge
                    .stable_json(&format!("/{home}/labels/{id}"))
                    .await?
                    .as_ref()
                    .and_then(name_of);
            }
        }
        names.push(name.ok_or_else(|| {
            Refusal::ambiguous(format!(
                "A label must be a name, or the id of one in {repo}."
            ))
        })?);
    }
    Ok(names)
}

fn name_of(label: &Value) -> Option<String> {
    label["name"].as_str().map(str::to_owned)
}
