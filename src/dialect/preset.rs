//! What the dialects of presets share: their routes, and a request with nothing of the client's own.

use http::{HeaderMap, HeaderValue, header};

use super::{Content, Incoming, Outbound};
use crate::{
    effect::{Refusal, Target, quoted},
    grant::{Listed, Preset},
};

impl Incoming<'_> {
    pub(super) fn preset(&self) -> Result<&'static Preset, Refusal> {
        Preset::of(self.service.kind).ok_or_else(|| self.unlisted(""))
    }

    /// `scope` says in a sentence what the preset is for.
    pub(super) fn listed(&self, scope: &str) -> Result<Listed, Refusal> {
        let listed = self
            .preset()?
            .lists(self.request.method.as_str(), self.path);
        listed.ok_or_else(|| self.unlisted(scope))
    }

    pub(super) fn unlisted(&self, scope: &str) -> Refusal {
        let (method, path) = (&self.request.method, quoted(self.request.target.path()));
        let name = &self.service.name;
        Refusal::not_granted(format!(
            "This task may not {method} {path} on {name}. {scope}"
        ))
        .by("use")
        .next(
            "For other routes, the operator can declare the address as a service of kind \"http\".",
        )
    }

    /// The request's target, with only the parameters that the preset names.
    pub(super) fn plain_target(&self) -> Result<Target, Refusal> {
        let (target, known) = (&self.request.target, &self.preset()?.parameters);
        if target.query().is_none() {
            return Ok(target.clone());
        }
        let kept = (target.parameters()).filter(|(name, _)| known.iter().any(|it| it == name));
        let mut query = form_urlencoded::Serializer::new(String::new());
        target.with_query(&query.extend_pairs(kept).finish())
    }

    pub(super) fn plain(&self, content: Content) -> Result<Outbound, Refusal> {
        Ok(Outbound {
            target: self.plain_target()?,
            ..Outbound::as_asked(self.request, content)
        })
    }
}

/// The client's headers, for a body that is sent as the plain JSON that was checked.
pub(super) fn as_json(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for stale in ["content-encoding", "content-md5", "content-digest"] {
        headers.remove(stale);
    }
    let json = HeaderValue::from_static("application/json");
    headers.insert(header::CONTENT_TYPE, json);
    headers
}
