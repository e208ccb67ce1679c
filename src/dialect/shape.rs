//! One refusal, in the form that each client prints.

use std::fmt::Write;

use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use super::{Answer, git::Report, grpc, mcp, model};
use crate::effect::{Code, Effect, Refusal, ServiceKind, TaskName};

const CHALLENGE: HeaderValue = HeaderValue::from_static("Basic realm=\"effectgate\"");

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// RFC 9457, with `message`, `error` and `errors` added for the clients that print only those.
    #[default]
    Problem,
    /// git hides a JSON body.
    GitText,
    /// git-lfs reads only its own media type.
    Lfs,
    /// git says "Everything up-to-date" after a 403 on a push; it prints a report.
    Push(Report),
    /// gRPC clients read only `grpc-status` and `grpc-message`.
    Grpc,
    /// An error for the request with this id, or for each in this list.
    JsonRpc(Box<serde_json::Value>),
    /// A model API's clients print only its own error object.
    Model(ServiceKind),
}

/// What a refusal says about the request that it answers.
pub struct Context<'a> {
    pub task: Option<&'a TaskName>,
    pub effect: Option<&'a Effect>,
    pub decision: &'a str,
}

impl Shape {
    /// Works from the raw path, so that even a request that can't be normalised has a shape.
    pub fn of(path: &str) -> Self {
        if ["/info/refs", "/git-upload-pack", "/git-receive-pack"]
            .iter()
            .any(|end| path.ends_with(end))
        {
            Self::GitText
        } else if path.contains("/info/lfs/") || path.contains("/gitlab-lfs/") {
            Self::Lfs
        } else {
            Self::Problem
        }
    }

    pub fn refuse(&self, refusal: &Refusal, context: &Context<'_>) -> Answer {
        let status = refusal.code.status();
        let mut answer = match self {
            Self::Problem => Answer::new(
                status,
                "application/problem+json",
                format!("{}\n", problem(refusal, context, &refusal.message)),
            ),
            Self::Lfs => Answer::new(
                status,
                "application/vnd.git-lfs+json",
                format!("{}\n", problem(refusal, context, &refusal.to_string())),
            ),
            Self::Model(kind) => model::reshape(*kind, refusal, problem(refusal, context, "")),
            Self::GitText => {
                Answer::new(status, "text/plain; charset=utf-8", text(refusal, context))
            }
            Self::Grpc => grpc::only(grpc::refused(refusal, &text(refusal, context))),
            Self::JsonRpc(ids) => {
                let problem = problem(refusal, context, &refusal.message);
                mcp::refused(ids, refusal, &text(refusal, context), problem)
            }
            Self::Push(report) => report.refused(&refusal.to_string(), &text(refusal, context)),
        };
        let headers = &mut answer.headers;
        headers.insert(
            "effectgate-code",
            HeaderValue::from_static(refusal.code.name()),
        );
        headers.insert(
            "proxy-status",
            HeaderValue::from_static(proxy_status(refusal.code)),
        );
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.extend(
            refusal
                .retry_after
                .map(|seconds| (header::RETRY_AFTER, seconds.into())),
        );
        match refusal.code {
            Code::TokenRequired => drop(headers.insert(header::PROXY_AUTHENTICATE, CHALLENGE)),
            Code::KeyRequired => drop(headers.insert(header::WWW_AUTHENTICATE, CHALLENGE)),
            Code::EffectInFlight => drop(headers.insert(header::RETRY_AFTER, 1.into())),
            _ => {}
        }
        answer
    }

    /// A write that is known to be applied, but whose answer was lost or too large to keep.
    pub fn applied(&self, status: Option<StatusCode>, effect_id: &str) -> Answer {
        if let Self::Push(report) = self {
            return report.accepted();
        }
        let message = "The write was applied, but the upstream's answer to it is not available.";
        let status =
            status.filter(|status| status.is_success() && *status != StatusCode::NO_CONTENT);
        let body = json!({"message": message, "effect_id": effect_id});
        let mut answer = match self {
            Self::Grpc => grpc::applied(&format!("effectgate: {message} ({effect_id})")),
            Self::JsonRpc(ids) => mcp::applied(ids),
            _ => Answer::json(status.unwrap_or(StatusCode::OK), &body),
        };
        answer
            .headers
            .insert("effectgate-answer", HeaderValue::from_static("unavailable"));
        answer
    }
}

fn problem(refusal: &Refusal, context: &Context<'_>, message: &str) -> Value {
    let code = refusal.code;
    let lines = std::iter::once(&refusal.message)
        .chain(&refusal.details)
        .map(String::as_str)
        .chain(refusal.steps());
    let source = format!("effectgate: {}.", code.name());
    let hint: Vec<_> = std::iter::once(source.as_str())
        .chain(refusal.steps())
        .collect();
    let mut problem = json!({
        "type": format!("urn:effectgate:problem:{}", code.name()),
        "title": code.title(),
        "status": code.status().as_u16(),
        "code": code,
        "message": message,
        "detail": lines.collect::<Vec<_>>().join("\n"),
        "error": if code.status() == StatusCode::FORBIDDEN { "policy_denied" } else { code.name() },
        "errors": [{"message": hint.join(" ")}],
        "task": context.task,
        "rule": refusal.rule,
        "effect": context.effect.map_or(json!({}), |effect| json!(effect)),
        "next": Vec::from_iter(refusal.steps()),
        "decision": context.decision,
    });
    if let Some(id) = &refusal.approval {
        problem["approval"] = json!(id);
    }
    problem
}

fn text(refusal: &Refusal, context: &Context<'_>) -> String {
    let mut text = format!("effectgate: {refusal}\n");
    let details = refusal.details.iter().map(|line| ("", line.as_str()));
    let next = refusal.steps().map(|step| ("next: ", step));
    let rule = refusal.rule.as_deref().map(|rule| ("rule: ", rule));
    for (label, line) in details
        .chain(next)
        .chain(rule)
        .chain([("decision: ", context.decision)])
    {
        let _ = writeln!(text, "  {label}{line}");
    }
    text
}

/// The error types are those of RFC 9209.
fn proxy_status(code: Code) -> &'static str {
    match code {
        Code::PrivateAddress => "effectgate; error=destination_ip_prohibited",
        Code::UpstreamFailed => "effectgate; error=destination_unavailable",
        Code::UpstreamTimeout => "effectgate; error=http_response_timeout",
        Code::EffectUnknown => "effectgate; error=http_response_incomplete",
        Code::NotRecorded | Code::CredentialUnavailable => "effectgate; error=proxy_internal_error",
        _ => "effectgate; error=http_request_denied",
    }
}
