//! What every forge's dialect needs to rebuild requests.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde_json::Value;

use super::{Call, Content, Outbound, Request, Route};
use crate::effect::{Act, Code, Effect, Refusal, RepoName, Service, Target, quoted};

/// Forges honour many headers (`Sudo`, `X-Gitea-OTP`), so only these few pass.
const PASSED: [HeaderName; 9] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::IF_RANGE,
    header::RANGE,
    header::USER_AGENT,
    HeaderName::from_static("git-protocol"),
];

/// Forges ignore empty segments, and so do we.
pub fn segments(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .collect()
}

pub fn repo(service: &Service, segments: &[&str]) -> Result<RepoName, Refusal> {
    service
        .repo(&segments.join("/"))
        .map_err(|error| Refusal::new(Code::RepoNotGranted, format!("{error}.")))
}

/// A number as forges read it in a path: `1`, `01` and `+1` are the same.
pub fn number(segment: &str) -> Result<u64, Refusal> {
    let number = crate::effect::decoded(segment).parse();
    number.map_err(|_| Refusal::ambiguous(format!("{} is not a number.", quoted(segment))))
}

/// A request with no body for `root/rest` below the service, with the client's query.
pub fn rebuilt(
    service: &Service,
    request: &Request,
    root: &str,
    rest: &[&str],
) -> Result<Outbound, Refusal> {
    let mut target = format!("{}{root}", service.prefix);
    target.extend(rest.iter().flat_map(|segment| ["/", segment]));
    target.extend(
        request
            .target
            .query()
            .into_iter()
            .flat_map(|query| ["?", query]),
    );
    let mut headers = HeaderMap::new();
    for (name, value) in request
        .headers
        .iter()
        .filter(|(name, _)| PASSED.contains(name))
    {
        headers.append(name, value.clone());
    }
    Ok(Outbound {
        target: Target::from_text(&target)?,
        headers: Some(headers),
        ..Outbound::as_asked(request, Content::Empty)
    })
}

pub fn read(repo: RepoName, outbound: Outbound) -> Call {
    Call::new(Effect::Read { repo }, outbound)
}

pub fn act(repo: RepoName, act: Act, outbound: Outbound) -> Route {
    Call::new(Effect::Act { repo, act }, outbound).into()
}

pub fn no_such_route(request: &Request) -> Refusal {
    let (method, path) = (&request.method, quoted(request.target.path()));
    Refusal::not_granted(format!("No grant allows {method} {path} on a forge."))
        .by("repo")
        .next(
            "A grant can allow reading a repository, pushing a branch, and work on its pull requests and issues.",
        )
}

/// For the APIs that make commits or move refs with no precondition on the branch's head.
pub fn use_git_instead(request: &Request) -> Refusal {
    let (method, path) = (&request.method, quoted(request.target.path()));
    let message = format!(
        "{method} {path} would change a branch without checking where it stands. Use git push instead."
    );
    Refusal::not_granted(message)
        .by("repo")
        .next("git commit && git push origin HEAD")
}

impl Outbound {
    /// Another request to the same place, with no body.
    pub fn bare_copy(&self) -> Self {
        Self {
            origin: self.origin.clone(),
            audience: self.audience,
            method: self.method.clone(),
            target: self.target.clone(),
            headers: self.headers.clone(),
            content: Content::Empty,
        }
    }

    /// A write is made of its parsed fields alone, so the client's query goes.
    pub fn carrying(
        mut self,
        content_type: &'static str,
        content: Content,
    ) -> Result<Self, Refusal> {
        let headers = self.headers.get_or_insert_default();
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(super::lookup::USER_AGENT));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.target = self.target.with_query("")?;
        self.content = content;
        Ok(self)
    }

    pub fn json(self, fields: &Value) -> Result<Self, Refusal> {
        self.carrying(
            "application/json",
            Content::Built(fields.to_string().into()),
        )
    }

    /// Sends `fields` as JSON, with the write's marker at the end of the text in `fields[key]`.
    pub fn marked_json(self, fields: Value, key: &'static str) -> Result<Self, Refusal> {
        self.marked_json_at(fields, vec![key])
    }

    /// The same, for text that `path` leads to through nested objects.
    pub fn marked_json_at(self, fields: Value, path: Vec<&'static str>) -> Result<Self, Refusal> {
        let build = move |marker: &str| {
            let mut fields = fields.clone();
            let place = path
                .iter()
                .fold(&mut fields, |object, key| &mut object[key]);
            let text = place.as_str().unwrap_or_default();
            let gap = if text.is_empty() { "" } else { "\n\n" };
            *place = format!("{text}{gap}{marker}").into();
            Bytes::from(fields.to_string())
        };
        self.carrying("application/json", Content::Marked(Box::new(build)))
    }
}
