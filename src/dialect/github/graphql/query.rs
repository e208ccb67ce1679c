//! A query: each root names the repositories that it reads, and the table keeps it inside them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Granted, answer,
    confine::{confine, not_followed},
    nodes,
    selection::{Field, Operation, Selection},
    table::Leads,
};
use crate::{
    dialect::{
        Call, Edited, Outbound, Route,
        github::search::{self, Syntax},
    },
    effect::{Effect, Refusal, RepoName},
};

pub fn classify(
    mut operation: Operation,
    outbound: Outbound,
    mut granted: Granted,
) -> Result<Route, Refusal> {
    let mut reach = Reach::default();
    for root in &mut operation.roots {
        reach.add(root, &granted)?;
    }
    let outbound = outbound.json(&operation.body("query", None))?;
    let Reach { mut repos, ids } = reach;
    Ok(Route::ask(None, move |forge| {
        Box::pin(async move {
            let located = nodes::locate(forge, &Vec::from_iter(ids), &granted).await?;
            repos.extend(located.into_iter().map(|node| node.repo));
            let repos = Vec::from_iter(repos);
            granted.asked.clone_from(&repos);
            let call = Call::new(Effect::ReadForge { repos }, outbound).edited(move |body| {
                let (body, links) = (answer::filtered(body, &granted)?, Vec::new());
                Ok(Edited { body, links })
            });
            Ok(call.into())
        })
    }))
}

/// Where a query starts.
#[derive(Default)]
struct Reach {
    repos: BTreeSet<RepoName>,
    ids: BTreeSet<String>,
}

impl Reach {
    fn add(&mut self, root: &mut Field, granted: &Granted) -> Result<(), Refusal> {
        let view = match &*root.name {
            // Introspection leads only to more of itself.
            "__typename" | "__type" | "__schema" => return Ok(()),
            "viewer" | "user" => "~User",
            "rateLimit" => "RateLimit",
            "organization" => {
                granted.require_owner(&root.pin_text("login")?)?;
                "Organization"
            }
            "repository" => {
                let name = format!("{}/{}", root.pin_text("owner")?, root.pin_text("name")?);
                self.repos.insert(granted.require(&name)?);
                "Repository"
            }
            "node" => {
                self.ids.insert(root.pin_text("id")?);
                "Node"
            }
            "nodes" => {
                let ids = match root.argument("ids").clone() {
                    Value::String(only) => Ok(vec![only]),
                    list => serde_json::from_value(list),
                };
                let ids = ids.map_err(|_| Refusal::ambiguous("The ids must be strings."))?;
                root.set("ids", ids.clone().into());
                self.ids.extend(ids);
                "Node"
            }
            "search" => return self.add_search(root, granted),
            other => return Err(not_followed("Query", other)),
        };
        confine(root, Leads::To(view))
    }

    fn add_search(&mut self, root: &mut Field, granted: &Granted) -> Result<(), Refusal> {
        let kind = root.argument("type").as_str().unwrap_or_default();
        let syntax = match kind {
            "ISSUE" | "DISCUSSION" | "REPOSITORY" => Syntax::Plain,
            "ISSUE_ADVANCED" => Syntax::Advanced,
            _ => return Err(not_followed("Query", &format!("search(type: {kind})"))),
        };
        let (kind, text) = (kind.to_owned(), root.pin_text("query")?);
        let (text, repos) = search::hold(&text, syntax, &granted.service, &granted.grant)?;
        root.set("query", text.into());
        root.set_text("type", kind);
        self.repos.extend(repos);
        confine(root, Leads::ToConnection("SearchResultItem"))?;
        check_results(&mut root.selections);
        Ok(())
    }
}

/// In case GitHub reads the search in a way that we did not foresee.
fn check_results(selections: &mut [Selection]) {
    for selection in selections {
        match selection {
            Selection::Field(field) if matches!(&*field.name, "nodes" | "node") => {
                (field.selections).push(Selection::Added(answer::ONLY_IF_GRANTED));
            }
            Selection::Field(Field { selections, .. }) | Selection::On(_, selections) => {
                check_results(selections);
            }
            Selection::Added(_) => {}
        }
    }
}
