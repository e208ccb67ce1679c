//! Gitea and Forgejo.

mod reads;
mod writes;

use http::{Method, StatusCode};
use serde_json::Value;

use super::{
    Answer, Asked, Dialect, Found, Lookup, Made, Proof, Request, Route, Sought, forge,
    git::{self, PlainGit},
    http::by_status,
};
use crate::effect::{Effect, Refusal, Service};

pub struct Gitea;

impl Dialect for Gitea {
    fn classify(&self, service: &Service, request: &Request, path: &str) -> Result<Route, Refusal> {
        let segments = forge::segments(path);
        match (&request.method, &segments[..]) {
            (&Method::GET | &Method::HEAD, ["api", "v1", rest @ ..]) => {
                reads::api(service, request, rest)
            }
            (_, ["api", "v1", "repos", owner, name, rest @ ..]) => writes::classify(
                service,
                request,
                forge::repo(service, &[owner, name])?,
                rest,
            ),
            (_, [owner, name, rest @ ..]) if git::is_route(rest) => {
                git::classify(service, request, &[owner, name], rest)
            }
            (&Method::GET | &Method::HEAD, [owner, name, rest @ ..]) => {
                reads::file(service, request, &[owner, name], rest)
            }
            _ => Err(forge::no_such_route(request)),
        }
    }

    fn proof(&self, effect: &Effect, answer: &Answer) -> Proof {
        match effect {
            Effect::PullRequest { .. } | Effect::Comment { .. } => {
                let made = serde_json::from_slice(&answer.body).map(|object| made(effect, &object));
                match by_status(answer.status, || made.unwrap_or_default()) {
                    // A success that does not name what it made, such as a login page.
                    Proof::Applied(Made { number: None, .. }) => Proof::Nothing,
                    proof => proof,
                }
            }
            _ => PlainGit.proof(effect, answer),
        }
    }

    fn author<'a>(&self, forge: &'a dyn Lookup) -> Asked<'a, Option<String>> {
        Box::pin(async move {
            let answer = forge
                .read(super::Query::get(forge.service(), "/api/v1/user"))
                .await?;
            // A token without the `read:user` scope is told 403; the marker then stands alone.
            let user: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            Ok(user["id"].as_i64().map(|id| id.to_string()))
        })
    }

    fn find<'a>(&self, forge: &'a dyn Lookup, sought: Sought<'a>) -> Asked<'a, Option<Found>> {
        match sought.effect {
            Effect::PullRequest { repo, .. } => Box::pin(find_listed(
                forge,
                sought,
                format!("/api/v1/repos/{repo}/pulls?state=all"),
                true,
            )),
            // This list comes whole, whatever page is asked for.
            Effect::Comment { repo, number, .. } => Box::pin(find_listed(
                forge,
                sought,
                format!("/api/v1/repos/{repo}/issues/{number}/comments"),
                false,
            )),
            _ => PlainGit.find(forge, sought),
        }
    }

    fn stands<'a>(
        &self,
        forge: &'a dyn Lookup,
        effect: &'a Effect,
        made: &'a Made,
    ) -> Asked<'a, bool> {
        Box::pin(async move {
            Ok(match (effect, made.number) {
                (Effect::PullRequest { repo, .. }, Some(number)) => {
                    let pull = forge
                        .json(&format!("/api/v1/repos/{repo}/pulls/{number}"))
                        .await?;
                    pull.is_some_and(|pull| pull["state"] != "closed")
                }
                (Effect::Comment { repo, .. }, Some(id)) => forge
                    .json(&format!("/api/v1/repos/{repo}/issues/comments/{id}"))
                    .await?
                    .is_some(),
                _ => true,
            })
        })
    }
}

/// Lists show a write at once; search lags behind.
async fn find_listed(
    forge: &dyn Lookup,
    sought: Sought<'_>,
    list: String,
    paged: bool,
) -> Result<Option<Found>, Refusal> {
    let is_ours = |object: &Value| {
        object["body"]
            .as_str()
            .is_some_and(|body| body.contains(sought.marker))
            && sought
                .author
                .is_none_or(|author| object["user"]["id"].as_i64() == author.parse().ok())
    };
    // The server may cap the page size, so only an empty page is the last.
    for page in 1..=if paged { u16::MAX } else { 1 } {
        let path = if paged {
            format!("{list}&limit=50&page={page}")
        } else {
            list.clone()
        };
        let Some(Value::Array(objects)) = forge.json(&path).await? else {
            break;
        };
        if let Some(object) = objects.iter().find(|object| is_ours(object)) {
            return Ok(Some(Found {
                made: made(sought.effect, object),
                answer: Some(Answer::json(StatusCode::CREATED, object)),
            }));
        }
        if objects.is_empty() {
            break;
        }
    }
    Ok(None)
}

fn made(effect: &Effect, object: &Value) -> Made {
    let key = if matches!(effect, Effect::Comment { .. }) {
        "id"
    } else {
        "number"
    };
    Made {
        number: object[key].as_u64(),
        url: object["html_url"].as_str().map(str::to_owned),
    }
}
