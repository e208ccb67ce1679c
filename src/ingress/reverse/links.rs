//! Makes the URLs in an answer lead back through the listener. Files and packs are never touched.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use regex::bytes::{Captures, Regex};

use super::{
    documents::Document,
    mounts::{Mounts, split_url},
    rewrite::{rewritten, substitute},
};
use crate::{
    broker::Provenance,
    credential::{
        decoded,
        seal::{Good, Seals},
    },
    dialect::media_type,
    effect::{Origin, Service},
    upstream::{Body, failing},
};

/// A target of a `Link` header.
static TARGET: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)(?:^|,)\s*<(?<url>[^>]*)>").ok());

/// How one request came.
pub struct WayBack {
    pub mounts: Arc<Mounts>,
    pub seals: Arc<Seals>,
    pub gateway: Origin,
    /// Where it went.
    pub origin: Origin,
    pub target: String,
    pub service: Option<Arc<str>>,
}

impl WayBack {
    pub fn lead(self, mut response: Response<Body>) -> Response<Body> {
        let Some(from) = response.extensions_mut().remove::<Provenance>() else {
            return response;
        };
        let (mut head, mut body) = response.into_parts();
        self.lead_headers(&mut head.headers, &from);
        let path = self.target.split('?').next().unwrap_or_default();
        if head.status.is_success()
            && head.status != StatusCode::PARTIAL_CONTENT
            && let Some(service) = from.service.clone()
            && let media_type = media_type(&head.headers).unwrap_or_default()
            && let Some(document) = Document::of(&service, from.is_file, path, &media_type)
            && let Some(pattern) = document.pattern()
        {
            let plain = decoded(&mut head.headers, body).unwrap_or_else(failing);
            head.headers.remove(header::CONTENT_LENGTH);
            let edit = move |found: &Captures<'_>| self.lead_link(found, document, &service, &from);
            body = rewritten(plain, pattern, edit);
        }
        Response::from_parts(head, body)
    }

    fn lead_link(
        &self,
        found: &Captures<'_>,
        document: Document,
        service: &Service,
        from: &Provenance,
    ) -> Option<Vec<u8>> {
        let (name, url) = (
            str::from_utf8(&found["name"]).ok()?,
            str::from_utf8(&found["url"]).ok()?,
        );
        let url = match document {
            Document::IndexPage => url.to_owned(),
            _ => serde_json::from_str(&format!("\"{url}\"")).ok()?,
        };
        // Elsewhere a value that starts with a slash is as likely a file's name.
        let is_link = service.kind.is_registry() || !url.starts_with('/');
        let (origin, target) = self.resolve(&url)?;
        let url = match document {
            _ if !is_link || !document.links(name, &origin, &target, service) => return None,
            Document::IndexPage => return Some(self.plain(&origin, &target).into()),
            Document::LfsBatch => self.sealed(&origin, &target, Good::ToTransfer, from),
            _ => self.plain(&origin, &target),
        };
        let quoted = serde_json::to_vec(&url).ok()?;
        Some(quoted.get(1..quoted.len() - 1)?.to_vec())
    }

    /// To any host: a client that went there by itself might take its key along.
    fn lead_headers(&self, headers: &mut HeaderMap, from: &Provenance) {
        let lead = |url: &[u8]| {
            let (origin, target) = self.resolve(str::from_utf8(url).ok()?)?;
            let url = match from.is_link(&origin, &target) {
                true => self.sealed(&origin, &target, Good::ToRead, from),
                false => self.plain(&origin, &target),
            };
            Some(url.into_bytes())
        };
        for (name, value) in headers.iter_mut() {
            let led = match (name, TARGET.as_ref()) {
                (&header::LOCATION | &header::CONTENT_LOCATION, _) => lead(value.as_bytes()),
                (&header::LINK, Some(pattern)) => {
                    let edit = |target: &Captures<'_>| lead(&target["url"]);
                    Some(substitute(value.as_bytes(), value.len(), pattern, &edit).0)
                }
                _ => None,
            };
            if let Some(led) = led.and_then(|led| HeaderValue::try_from(led).ok()) {
                *value = led;
            }
        }
    }

    /// `None` for a reference that is relative to the request's path, which works as it is.
    fn resolve(&self, reference: &str) -> Option<(Origin, String)> {
        let own_scheme = if self.origin.tls() { "https" } else { "http" };
        match reference.strip_prefix("//") {
            Some(rest) => split_url(own_scheme, rest),
            None if reference.starts_with('/') => Some((self.origin.clone(), reference.into())),
            None => {
                (reference.split_once("://")).and_then(|(scheme, rest)| split_url(scheme, rest))
            }
        }
    }

    fn plain(&self, origin: &Origin, target: &str) -> String {
        let path = self.mounts.path_to(origin, target, self.service.as_deref());
        format!("{}{path}", self.gateway)
    }

    fn sealed(&self, origin: &Origin, target: &str, good: Good, from: &Provenance) -> String {
        let seal = (self.seals).seal(from.grant(), good, &format!("{origin}{target}"));
        let path = Mounts::sealed_path_to(origin, target, &seal);
        format!("{}{path}", self.gateway)
    }
}
