//! A classified request: its effect, and the request that will carry that effect out.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use super::{Asked, Lookup, Request, Shape, Voice};
use crate::effect::{Effect, Origin, Refusal, RepoName, Target};

/// A classified request, or what it takes to get further. Where a step names a repository, it is
/// taken only if that repository is granted.
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one"
)]
pub enum Route {
    Call(Call),
    /// Each is an effect of its own, sent as a request of its own.
    Several(Vec<Call>, Combine),
    /// The whole body.
    Body(Option<RepoName>, ReadBody),
    /// Facts from the forge, such as what an id stands for.
    Ask(Option<RepoName>, Ask),
    /// The commands at the start of a push.
    Push(RepoName),
    /// From here on, a refusal takes this shape.
    Shaped(Shape, Box<Result<Route, Refusal>>),
}

pub type ReadBody = Box<dyn FnOnce(&[u8]) -> Result<Route, Refusal> + Send>;
pub type Ask = Box<dyn for<'a> FnOnce(&'a dyn Lookup) -> Asked<'a, Route> + Send>;
pub type Combine = Box<dyn FnOnce(Vec<Result<Answer, Refusal>>) -> Answer + Send>;

pub struct Call {
    pub effect: Arc<Effect>,
    pub outbound: Outbound,
    /// A change to a read's successful answer, which is then read whole.
    pub edit: Option<Edit>,
    /// How a write's route answers, if not as usual.
    pub voice: Option<Box<dyn Voice>>,
    /// The answer may redirect to a store on any host.
    pub download: bool,
    /// The upstream gave out this very URL, and these headers for it. Neither is the client's credential.
    pub signed: Option<HeaderMap>,
}

pub struct Outbound {
    /// One of the service's.
    pub origin: Origin,
    pub audience: Audience,
    pub method: Method,
    pub target: Target,
    /// `None` sends the client's own.
    pub headers: Option<HeaderMap>,
    pub content: Content,
}

/// Which form of the service's credential a request takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Api,
    Git,
    Anonymous,
}

pub enum Content {
    Empty,
    Built(Bytes),
    /// Built around the marker by which the write can be found again.
    Marked(Box<dyn Fn(&str) -> Bytes + Send + Sync>),
    /// These bytes, then what is left of the client's body.
    Client(Bytes),
}

pub struct Edit {
    /// The media types of answers that stream through as they are.
    pub spares: fn(&str) -> bool,
    pub apply: Apply,
}

type Apply = Box<dyn FnOnce(&[u8]) -> Result<Edited, Refusal> + Send + Sync>;

pub struct Edited {
    pub body: Bytes,
    pub links: Vec<Pointer>,
}

/// A request that an answer tells the client to make, such as the transfer of an LFS object.
pub struct Pointer {
    pub url: Uri,
    pub step: Step,
}

#[derive(Clone)]
pub struct Step {
    pub method: Method,
    /// What the request would do on the forge that pointed to it.
    pub effect: Arc<Effect>,
    /// The broker adds these, since a credential may be among them.
    pub headers: HeaderMap,
    /// Sent in place of the client's, unless the effect is an upload.
    pub body: Bytes,
}

/// An upstream's answer, scrubbed and read whole.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Route {
    pub fn body(
        repo: Option<RepoName>,
        read: impl FnOnce(&[u8]) -> Result<Self, Refusal> + Send + 'static,
    ) -> Self {
        Self::Body(repo, Box::new(read))
    }

    pub fn ask(
        repo: Option<RepoName>,
        ask: impl for<'a> FnOnce(&'a dyn Lookup) -> Asked<'a, Self> + Send + 'static,
    ) -> Self {
        Self::Ask(repo, Box::new(ask))
    }
}

impl From<Call> for Route {
    fn from(call: Call) -> Self {
        Self::Call(call)
    }
}

impl Step {
    pub fn download() -> Self {
        Self {
            method: Method::GET,
            effect: Effect::Download.into(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    /// `None` if the request is not the one that was pointed to.
    pub fn call(self, request: &Request) -> Option<Call> {
        let outbound = match *self.effect {
            Effect::Download if request.is_get() => Outbound::as_asked(request, Content::Empty),
            _ if request.method != self.method => return None,
            Effect::LfsObject { .. } => Outbound {
                headers: Some(HeaderMap::new()),
                ..Outbound::as_asked(request, Content::Client(Bytes::new()))
            },
            _ => Outbound {
                headers: Some(HeaderMap::new()),
                ..Outbound::as_asked(request, Content::Built(self.body))
            },
        };
        Some(Call {
            signed: Some(self.headers),
            ..Call::new(Effect::clone(&self.effect), outbound)
        })
    }
}

impl Outbound {
    pub fn as_asked(request: &Request, content: Content) -> Self {
        Self {
            origin: request.origin.clone(),
            audience: Audience::Api,
            method: request.method.clone(),
            target: request.target.clone(),
            headers: None,
            content,
        }
    }
}

impl Call {
    pub fn new(effect: Effect, outbound: Outbound) -> Self {
        Self {
            effect: effect.into(),
            outbound,
            edit: None,
            voice: None,
            download: false,
            signed: None,
        }
    }

    #[must_use]
    pub fn voiced(mut self, voice: impl Voice + 'static) -> Self {
        self.voice = Some(Box::new(voice));
        self
    }

    #[must_use]
    pub fn edited(
        self,
        edit: impl FnOnce(&[u8]) -> Result<Edited, Refusal> + Send + Sync + 'static,
    ) -> Self {
        self.edited_unless(|_| false, edit)
    }

    #[must_use]
    pub fn edited_unless(
        mut self,
        spares: fn(&str) -> bool,
        edit: impl FnOnce(&[u8]) -> Result<Edited, Refusal> + Send + Sync + 'static,
    ) -> Self {
        // A part of the answer could not be edited.
        if let Some(headers) = &mut self.outbound.headers {
            headers.remove(header::RANGE);
        }
        self.edit = Some(Edit {
            spares,
            apply: Box::new(edit),
        });
        self
    }
}

impl From<Vec<u8>> for Edited {
    fn from(body: Vec<u8>) -> Self {
        Self {
            body: body.into(),
            links: Vec::new(),
        }
    }
}

impl Answer {
    pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let content_type = (header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self {
            status,
            headers: HeaderMap::from_iter([content_type]),
            body: body.into(),
        }
    }

    pub fn no_content() -> Self {
        Self {
            status: StatusCode::NO_CONTENT,
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    pub fn json(status: StatusCode, value: &serde_json::Value) -> Self {
        Self::new(status, "application/json", value.to_string())
    }
}
