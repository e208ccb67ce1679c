//! The writes that a grant can allow, each rebuilt from its parsed fields.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::{issue, merge, merge_request, notes, project, rerun};
use crate::{
    dialect::{
        Answer, Asked, Incoming, Lookup, Outbound, Route, fields::Fields, forge, git,
        merge::not_now,
    },
    effect::{Act, Branch, Code, Item, Refusal, RepoName, ReviewVerdict, decoded},
    grant::Grant,
};

/// A write on its way to being classified.
pub struct Write {
    pub repo: RepoName,
    pub grant: Arc<Grant>,
    pub outbound: Outbound,
}

type Build = Box<dyn FnOnce(Write, &mut Fields) -> Result<Route, Refusal> + Send>;

/// `outbound` is for `rest`, which follows `/api/v4/projects/ID`.
pub fn classify(
    incoming: &Incoming<'_>,
    repo: RepoName,
    outbound: Outbound,
    rest: &[&str],
) -> Result<Route, Refusal> {
    let request = incoming.request;
    let write = Write {
        repo: repo.clone(),
        grant: incoming.grant.clone(),
        outbound,
    };
    let build: Build = match (&request.method, rest) {
        (&Method::POST, ["merge_requests"]) => Box::new(merge_request::open),
        (&Method::POST, ["issues"]) => Box::new(issue::open),
        (&Method::PUT, ["merge_requests", number, "merge"]) => {
            let number = forge::number(number)?;
            Box::new(move |write, fields| merge::merge(write, number, fields))
        }
        (&Method::POST, ["merge_trains", ..]) => return Err(not_now()),
        (&Method::POST, ["merge_requests", number, "approve"]) => {
            let approval = Act::Review {
                number: forge::number(number)?,
                verdict: ReviewVerdict::Approve,
                body: String::new(),
                remarks: Vec::new(),
            };
            return write.send(approval, json!({}));
        }
        (&Method::DELETE, ["repository", "branches", name]) => {
            let name = branch(&decoded(name))?;
            return Ok(git::delete_branch(repo, name, Answer::no_content()));
        }
        (
            _,
            [
                "repository",
                "branches" | "changelog" | "commits" | "files" | "submodules",
                ..,
            ],
        )
        | (_, ["merge_requests", _, "rebase"])
            if !matches!(rest.last(), Some(&"comments" | &"discussions")) =>
        {
            return Err(forge::use_git_instead(request));
        }
        (&Method::POST, [kind @ ("jobs" | "pipelines"), id, "retry"]) => {
            let run = format!("{kind}/{}", forge::number(id)?);
            Box::new(|write, _| Ok(rerun::retry(write, run)))
        }
        (method, [kind @ ("issues" | "merge_requests"), number, rest @ ..]) => {
            let item = match (*kind, forge::number(number)?) {
                ("issues", number) => Item::Issue(number),
                (_, number) => Item::MergeRequest(number),
            };
            on_item(method, item, rest)?.ok_or_else(|| forge::no_such_route(request))?
        }
        _ => return Err(forge::no_such_route(request)),
    };
    Ok(Fields::route(request, repo, |_, fields| {
        build(write, fields)
    }))
}

/// GitLab looks for a note or a thread only on the item in the path, so ids need no look-up.
fn on_item(method: &Method, on: Item, rest: &[&str]) -> Result<Option<Build>, Refusal> {
    Ok(Some(match (method, on, rest) {
        (&Method::PUT, Item::Issue(_), []) => {
            Box::new(move |write, fields| issue::edit(write, on, fields))
        }
        (&Method::PUT, Item::MergeRequest(number), []) => {
            Box::new(move |write, fields| merge_request::edit(write, number, fields))
        }
        (&Method::POST, _, ["notes"]) => {
            Box::new(move |write, fields| notes::add(write, on, fields))
        }
        (&Method::PUT, _, ["notes", id]) => {
            let id = forge::number(id)?;
            Box::new(move |write, fields| notes::edit(write, id, fields))
        }
        (&Method::POST, _, ["discussions"]) => {
            Box::new(move |write, fields| notes::start_thread(write, on, fields))
        }
        (&Method::POST, _, ["discussions", thread, "notes"]) => {
            let thread = notes::thread(thread)?;
            Box::new(move |write, fields| notes::reply(write, on, thread, fields))
        }
        (&Method::PUT, _, ["discussions", thread]) => {
            let thread = notes::thread(thread)?;
            Box::new(move |write, fields| notes::resolve(write, on, thread, fields))
        }
        (&Method::PUT, _, ["discussions", thread, "notes", id]) => {
            let (thread, id) = (notes::thread(thread)?, forge::number(id)?);
            Box::new(move |write, fields| {
                if fields.has("resolved") {
                    notes::resolve(write, on, thread, fields)
                } else {
                    notes::edit(write, id, fields)
                }
            })
        }
        (&Method::POST, Item::MergeRequest(number), ["draft_notes", "bulk_publish"]) => {
            Box::new(move |write, fields| notes::review(write, number, fields))
        }
        _ => return Ok(None),
    }))
}

impl Write {
    /// A field that is null is left out.
    pub fn send(self, act: Act, fields: Value) -> Result<Route, Refusal> {
        let outbound = self.outbound.json(&without_nulls(fields))?;
        Ok(forge::act(self.repo, act, outbound))
    }

    /// The same, with the marker at the end of the field `text`.
    pub fn create(self, act: Act, fields: Value, text: &'static str) -> Result<Route, Refusal> {
        let outbound = self.outbound.marked_json(without_nulls(fields), text)?;
        Ok(forge::act(self.repo, act, outbound))
    }

    pub fn ask(
        self,
        ask: impl for<'a> FnOnce(Self, &'a dyn Lookup) -> Asked<'a, Route> + Send + 'static,
    ) -> Route {
        Route::ask(Some(self.repo.clone()), |forge| ask(self, forge))
    }
}

/// What is at `path` below the project now. A write that depends on it can't be judged without it.
pub async fn current(forge: &dyn Lookup, repo: &RepoName, path: &str) -> Result<Value, Refusal> {
    let found = forge.json(&format!("{}/{path}", project::path(repo))).await;
    found?.ok_or_else(|| {
        Refusal::not_granted(format!("GitLab shows no {path} in {repo}."))
            .next("Check the number in the request's path.")
    })
}

/// Below its project.
pub fn path_of(item: Item) -> String {
    match item {
        Item::Issue(number) => format!("issues/{number}"),
        Item::MergeRequest(number) => format!("merge_requests/{number}"),
    }
}

pub fn branch(name: &str) -> Result<Branch, Refusal> {
    name.parse()
        .map_err(|error| Refusal::new(Code::RefNotGranted, format!("{error}.")).by("repo"))
}

/// To GitLab a null clears a field.
pub fn without_nulls(mut fields: Value) -> Value {
    if let Value::Object(fields) = &mut fields {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}
