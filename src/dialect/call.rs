//! A classified request: its effect, and the request that will carry that effect out.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};

use crate::effect::{Effect, Refusal, RepoName, Target};

/// How much of a request it takes to classify it.
pub enum Route {
    Head(Call),
    /// The whole body, once the repository is known to be granted.
    Body(RepoName, ReadBody),
    /// The commands at the start of a push.
    Push(RepoName),
}

pub type ReadBody = Box<dyn FnOnce(&[u8]) -> Result<Call, Refusal> + Send>;

pub struct Call {
    pub effect: Effect,
    pub outbound: Outbound,
    /// A change to a successful answer, which is then read whole.
    pub edit: Option<Edit>,
    /// The answer may redirect to a store on any host.
    pub download: bool,
}

pub struct Outbound {
    pub method: Method,
    pub target: Target,
    /// `None` sends the client's own.
    pub headers: Option<HeaderMap>,
    pub content: Content,
}

pub enum Content {
    Empty,
    Built(Bytes),
    /// Built around the marker by which the write can be found again.
    Marked(Box<dyn Fn(&str) -> Bytes + Send + Sync>),
    /// These bytes, then what is left of the client's body.
    Client(Bytes),
}

pub type Edit = Box<dyn FnOnce(&[u8]) -> Result<Edited, Refusal> + Send + Sync>;

pub struct Edited {
    pub body: Bytes,
    /// URLs in the answer that the client must be able to GET.
    pub links: Vec<Uri>,
}

/// An upstream's answer, scrubbed and read whole.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn new(effect: Effect, outbound: Outbound) -> Self {
        Self {
            effect,
            outbound,
            edit: None,
            download: false,
        }
    }

    #[must_use]
    pub fn edited(
        mut self,
        edit: impl FnOnce(&[u8]) -> Result<Edited, Refusal> + Send + Sync + 'static,
    ) -> Self {
        self.edit = Some(Box::new(edit));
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

    pub fn json(status: StatusCode, value: &serde_json::Value) -> Self {
        Self::new(status, "application/json", value.to_string())
    }
}
