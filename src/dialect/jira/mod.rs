//! Jira's REST API: reads and searches within the grant's issues, and three kinds of write.

mod jql;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::{Call, Content, Dialect, Incoming, Outbound, Route, json, preset::as_json};
use crate::{
    effect::{Effect, IssueKey, Refusal, Use, quoted},
    grant::Options,
};

const SCOPE: &str =
    "It may read and search issues, and at most comment on them, transition them and attach files.";

/// Not `reconcileIssues`, which names issues by numbers that say nothing of their projects.
const SEARCH_FIELDS: [&str; 9] = [
    "jql",
    "expand",
    "fields",
    "fieldsByKeys",
    "maxResults",
    "nextPageToken",
    "properties",
    "startAt",
    "validateQuery",
];

pub struct Jira;

impl Dialect for Jira {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let request = incoming.request;
        let segments: Vec<_> = incoming.path.trim_end_matches('/').split('/').collect();
        let ["", "rest", "api", "2" | "3" | "latest", route @ ..] = &segments[..] else {
            return Err(incoming.unlisted(SCOPE));
        };
        let read =
            |issue| Ok(call(Use::JiraRead { issue }, incoming.plain(Content::Empty)?).into());
        let method = if request.is_get() {
            "GET"
        } else {
            request.method.as_str()
        };
        match (method, route) {
            ("GET", ["search"] | ["search", "jql"]) => search_by_query(incoming),
            ("POST", ["search"] | ["search", "jql" | "approximate-count"]) => {
                search_by_body(incoming)
            }
            ("GET", ["issue", key, part @ ..]) if is_readable(part) => read(Some(issue(key)?)),
            ("POST", ["issue", key, "comment"]) => {
                let issue = issue(key)?;
                with_body(incoming, |body| {
                    only_fields(body, &["body", "visibility", "properties"], "A comment")?;
                    Ok(Use::JiraComment { issue })
                })
            }
            ("POST", ["issue", key, "transitions"]) => {
                let issue = issue(key)?;
                with_body(incoming, |body| transition(issue, body))
            }
            ("POST", ["issue", key, "attachments"]) => attach(incoming, issue(key)?),
            _ => incoming.listed(SCOPE).and_then(|_| read(None)),
        }
    }
}

fn call(asked: Use, outbound: Outbound) -> Call {
    Call::new(Effect::Use(asked), outbound)
}

/// An issue's number would say nothing of its project.
fn issue(segment: &str) -> Result<IssueKey, Refusal> {
    let unfit = |why| Refusal::not_granted(format!("{why}.")).next("Name the issue by its key.");
    segment.parse().map_err(unfit)
}

fn is_readable(part: &[&str]) -> bool {
    match part {
        [] | ["transitions" | "changelog" | "watchers" | "editmeta"] => true,
        ["comment" | "worklog" | "remotelink"] => true,
        ["comment" | "worklog" | "remotelink", id] => id.parse::<u64>().is_ok(),
        _ => false,
    }
}

/// What is sent is the body as `read` left it.
fn with_body(
    incoming: &Incoming<'_>,
    read: impl FnOnce(&mut Value) -> Result<Use, Refusal> + Send + 'static,
) -> Result<Route, Refusal> {
    let mut outbound = incoming.plain(Content::Empty)?;
    outbound.headers = Some(as_json(&incoming.request.headers));
    Ok(Route::body(None, move |bytes| {
        let mut body = json::parse(bytes)?;
        if !body.is_object() {
            return Err(Refusal::ambiguous("The body is not a JSON object."));
        }
        let asked = read(&mut body)?;
        outbound.content = Content::Built(body.to_string().into());
        Ok(call(asked, outbound).into())
    }))
}

/// Jira applies any `fields` and `update` that come with a transition.
fn transition(issue: IssueKey, body: &Value) -> Result<Use, Refusal> {
    only_fields(body, &["transition", "fields"], "A transition")?;
    only_fields(&body["fields"], &["resolution"], "A transition's `fields`")?;
    only_fields(&body["transition"], &["id"], "A transition's `transition`")?;
    let id = &body["transition"]["id"];
    let id = id.as_u64().or_else(|| id.as_str()?.parse().ok());
    let id =
        id.ok_or_else(|| Refusal::ambiguous("A transition needs its number in `transition.id`."))?;
    Ok(Use::JiraTransition {
        issue,
        transition: id.to_string(),
    })
}

/// Clients send empty objects and lists for what they do not set.
fn only_fields(object: &Value, allowed: &[&str], what: &str) -> Result<(), Refusal> {
    let is_set = |value: &Value| match value {
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => !value.is_null(),
    };
    let mut fields = object.as_object().into_iter().flatten();
    match fields.find(|(key, value)| is_set(value) && !allowed.contains(&key.as_str())) {
        None => Ok(()),
        Some((key, _)) => {
            let (key, allowed) = (quoted(key), allowed.join(", "));
            Err(
                Refusal::not_granted(format!("{what} may have only {allowed}, not {key}."))
                    .next("Leave it out. A comment goes in a request of its own."),
            )
        }
    }
}

fn attach(incoming: &Incoming<'_>, issue: IssueKey) -> Result<Route, Refusal> {
    if incoming.request.media_type().as_deref() != Some("multipart/form-data") {
        return Err(Refusal::ambiguous(
            "An attachment is sent as multipart/form-data.",
        ));
    }
    // Jira demands it, and from the client it would be dropped as a credential.
    let no_check = (
        HeaderName::from_static("x-atlassian-token"),
        HeaderValue::from_static("no-check"),
    );
    let outbound = incoming.plain(Content::Client(Bytes::new()))?;
    Ok(Call {
        signed: Some(HeaderMap::from_iter([no_check])),
        ..call(Use::JiraAttachment { issue }, outbound)
    }
    .into())
}

fn search_by_query(incoming: &Incoming<'_>) -> Result<Route, Refusal> {
    let mut asked = (incoming.request.target.parameters()).filter(|(name, _)| name == "jql");
    let (first, None) = (asked.next(), asked.next()) else {
        return Err(Refusal::ambiguous("The parameter jql is given twice."));
    };
    let jql = jql::confine(&first.unwrap_or_default().1, &scope(incoming)?)?;
    let mut outbound = incoming.plain(Content::Empty)?;
    let others = outbound.target.query().unwrap_or_default().to_owned();
    let query = form_urlencoded::Serializer::for_suffix(others, 0)
        .append_pair("jql", &jql)
        .finish();
    outbound.target = outbound.target.with_query(&query)?;
    Ok(call(Use::JiraRead { issue: None }, outbound).into())
}

fn search_by_body(incoming: &Incoming<'_>) -> Result<Route, Refusal> {
    let scope = scope(incoming)?;
    with_body(incoming, move |body| {
        only_fields(body, &SEARCH_FIELDS, "A search")?;
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|key, _| SEARCH_FIELDS.contains(&key.as_str()));
        }
        body["jql"] = jql::confine(body["jql"].as_str().unwrap_or_default(), &scope)?.into();
        Ok(Use::JiraRead { issue: None })
    })
}

fn scope(incoming: &Incoming<'_>) -> Result<String, Refusal> {
    match incoming
        .grant
        .use_of(incoming.service)
        .map(|rule| &rule.options)
    {
        Some(Options::Jira(rule)) => Ok(jql::any_of(&rule.projects, &rule.issues)),
        _ => Err(incoming.unlisted(SCOPE)),
    }
}
