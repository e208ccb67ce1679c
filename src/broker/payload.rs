//! The client's body: read only as far as a step needs it, and only within limits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, Version, header, request::Parts};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use sha2::{Digest as _, Sha256};

use super::{Presented, session::Session, stream::Guarded};
use crate::{
    credential::{Scrubber, decoded},
    dialect::{
        Shape,
        client_credentials::{FormFilter, is_credential_field},
        git::Commands,
        grpc,
    },
    effect::{Digest, Limits, Refusal, Service},
    pack::{Spool, SpoolSpace, Spooled},
    upstream::{Body, BoxError, cause, full, prefixed},
};

#[derive(Default)]
pub struct Payload {
    body: Body,
    awaits_permission: bool,
    is_inflated: bool,
    held: Option<Held>,
    /// The upstream is asked in the same version.
    pub version: Version,
    /// One side of a gRPC stream may rightly be silent for as long as the other speaks.
    may_be_silent: bool,
    /// The task token, where the client has it as its API key.
    key: Option<String>,
}

/// A body that has been read to its end.
#[derive(Clone)]
pub struct Held {
    pub bytes: Arc<Spooled>,
    pub digest: Digest,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Inspected,
    Write,
    Pack,
}

impl Bound {
    pub fn check(self, size: u64, limits: &Limits) -> Result<(), Refusal> {
        let (limit, setting) = match self {
            Bound::Inspected => (limits.inspected_body_bytes, "inspected_body_bytes"),
            Bound::Write => (limits.write_body_bytes, "write_body_bytes"),
            Bound::Pack => (limits.push.packed_bytes, "push.packed_bytes"),
        };
        if size > limit {
            return Err(Refusal::too_large(
                "The request's body",
                format!("{limit} bytes"),
                setting,
            ));
        }
        Ok(())
    }
}

/// How to read a body that may carry a credential.
pub enum Syntax<'a> {
    Opaque,
    Form {
        keep: &'a [String],
    },
    Multipart {
        boundary: String,
        keep: &'a [String],
    },
}

impl Payload {
    pub fn new(head: &Parts, body: Body) -> Self {
        let awaits_permission = !body.is_end_stream() && head.headers.contains_key(header::EXPECT);
        // In gRPC a message that ends as the token starts would be held back.
        let key = match head.extensions.get() {
            Some(Presented::Key(Some(key)))
                if !body.is_end_stream() && !grpc::is_in(&head.headers) =>
            {
                String::from_utf8(key.clone()).ok()
            }
            _ => None,
        };
        Self {
            key,
            body,
            awaits_permission,
            is_inflated: false,
            held: None,
            version: head.version,
            may_be_silent: head.version == Version::HTTP_2 && grpc::is_in(&head.headers),
        }
    }

    pub fn guard(&mut self, session: &Arc<Session>, patience: Duration) {
        if !self.is_empty() {
            let patience = if self.may_be_silent {
                Duration::MAX
            } else {
                patience
            };
            self.body = Guarded::wrap(self.take(), Some(session), patience);
        }
    }

    /// Some clients put their key in the body too, and the upstream could use it at the listener.
    /// A forge's writes are refused if they hold it, and a pack may not be changed.
    pub fn mask_key(&mut self, service: &Service) {
        if let Some(key) = self.key.take().filter(|_| !service.is_forge()) {
            self.body = Arc::new(Scrubber::new([key])).body(self.take());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    pub fn held(&self) -> Option<&Held> {
        self.held.as_ref()
    }

    pub fn take(&mut self) -> Body {
        std::mem::take(&mut self.body)
    }

    pub fn decode(&mut self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(coding) = headers
            .get(header::CONTENT_ENCODING)
            .filter(|_| !self.is_inflated)
        else {
            return Ok(());
        };
        // Codings inside each other multiply the work of a few bytes without bound.
        if coding.as_bytes().contains(&b',')
            || headers.get_all(header::CONTENT_ENCODING).iter().count() > 1
        {
            return Err(Refusal::ambiguous(
                "A request's body may be compressed only once.",
            ));
        }
        self.is_inflated = true;
        let body = decoded(&mut headers.clone(), self.take());
        self.body = body
            .map_err(|error| Refusal::ambiguous(format!("The body is compressed, and {error}.")))?;
        Ok(())
    }

    /// Reads a push's commands, and leaves its pack.
    pub async fn commands(&mut self) -> Result<Commands, Refusal> {
        let (mut commands, mut buffer) = (Commands::default(), BytesMut::new());
        while let Some(chunk) = self.next().await? {
            buffer.extend_from_slice(&chunk);
            let mut rest = &buffer[..];
            let ended = commands.read(&mut rest)?;
            buffer.advance(buffer.len() - rest.len());
            if ended {
                self.body = prefixed(buffer.freeze(), self.take());
                return Ok(commands);
            }
        }
        Err(Refusal::ambiguous(
            "The push ends before its list of commands does.",
        ))
    }

    /// Reads the rest of the body into a spool, less any credential that `syntax` shows in it.
    pub async fn hold(
        &mut self,
        space: &Arc<SpoolSpace>,
        limits: &Limits,
        bound: Bound,
        syntax: Syntax<'_>,
    ) -> Result<Held, Refusal> {
        if let Some(held) = &self.held {
            return Ok(held.clone());
        }
        let mut sink = Sink {
            spool: Spool::new(space),
            hasher: Sha256::new(),
            bound,
            limits,
        };
        bound.check(self.body.size_hint().lower(), limits)?;
        match syntax {
            Syntax::Opaque => {
                while let Some(chunk) = self.next().await? {
                    sink.write(&chunk).await?;
                }
            }
            Syntax::Form { keep } => self.copy_form(keep, &mut sink).await?,
            Syntax::Multipart { boundary, keep } => {
                Box::pin(copy_parts(self.take(), &boundary, keep, &mut sink)).await?
            }
        }
        let bytes = Arc::new(sink.spool.finish(matches!(bound, Bound::Pack)).await?);
        Ok(self
            .held
            .insert(Held {
                bytes,
                digest: sink.hasher.into(),
            })
            .clone())
    }

    async fn copy_form(&mut self, keep: &[String], sink: &mut Sink<'_>) -> Result<(), Refusal> {
        let (mut filter, mut kept, mut is_form) = (FormFilter::new(keep), Vec::new(), true);
        while let Some(chunk) = self.next().await? {
            is_form = is_form
                && !chunk
                    .iter()
                    .any(|byte| byte.is_ascii_control() || b"\"{<".contains(byte));
            filter.push(&chunk, &mut kept)?;
            sink.write(&std::mem::take(&mut kept)).await?;
        }
        filter.finish(&mut kept)?;
        // curl labels any body a form. Cutting a piece out of JSON or a script would corrupt it.
        if filter.has_dropped() && !is_form {
            let message = "The body is labelled a form and has a credential's field, but does not look like a form.";
            return Err(Refusal::ambiguous(message)
                .next("Send it with the Content-Type that it really has."));
        }
        sink.write(&kept).await
    }

    /// Reads away what is left, since closing on an unread body can cost the client the answer.
    pub async fn discard(mut self, shape: &Shape, limits: &Limits) {
        if self.body.is_end_stream() || self.awaits_permission || self.is_inflated {
            return;
        }
        let mut left = limits.push.packed_bytes;
        let reading = async move {
            while let Ok(Some(chunk)) = self.next().await
                && let Some(less) = left.checked_sub(chunk.len() as u64)
            {
                left = less;
            }
        };
        match shape {
            // git reads no answer until it has sent everything.
            Shape::Push(_) => Box::pin(reading).await,
            _ => drop(tokio::spawn(tokio::time::timeout(
                limits.header_timeout,
                reading,
            ))),
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        self.awaits_permission = false;
        // A decoder can go on for long without waiting for input.
        tokio::task::coop::consume_budget().await;
        match self.body.frame().await {
            // Trailers are not passed on.
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            end => {
                self.body = Body::default();
                end.transpose().map(|_| None).map_err(unreadable)
            }
        }
    }
}

impl Held {
    /// `start`, then this body. The length must be given beside it.
    pub fn after(&self, start: Bytes) -> Body {
        match self.bytes.in_memory() {
            Some(bytes) if start.is_empty() => full(bytes.clone()),
            _ => {
                let frames = self
                    .bytes
                    .clone()
                    .blocks()
                    .map_ok(Frame::data)
                    .map_err(BoxError::from);
                prefixed(start, BodyExt::boxed(StreamBody::new(frames)))
            }
        }
    }
}

struct Sink<'a> {
    spool: Spool,
    hasher: Sha256,
    bound: Bound,
    limits: &'a Limits,
}

impl Sink<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        // A push is known by its revisions, so its digest is never asked for.
        if !matches!(self.bound, Bound::Pack) {
            self.hasher.update(bytes);
        }
        self.write_framing(bytes).await
    }

    /// Left out of the digest: clients choose a new boundary for each try.
    async fn write_framing(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.bound
            .check(self.spool.size() + bytes.len() as u64, self.limits)?;
        self.spool.write(bytes).await
    }
}

/// Rebuilds a multipart form from its parts, so that the upstream finds no other.
async fn copy_parts(
    body: Body,
    boundary: &str,
    keep: &[String],
    sink: &mut Sink<'_>,
) -> Result<(), Refusal> {
    // The parser buffers without bound while it looks for a boundary or the end of a part's head.
    const MOST_UNPARSED: u64 = 16 * 1024 * 1024;
    let unparsed = Arc::new(AtomicU64::new(0));
    let counted = unparsed.clone();
    let chunks = body.into_data_stream().map(move |chunk| {
        let chunk = chunk?;
        let within = counted.fetch_add(chunk.len() as u64, Ordering::Relaxed) < MOST_UNPARSED;
        within
            .then_some(chunk)
            .ok_or(BoxError::from("it has no boundary where one should be"))
    });
    let mut form = multer::Multipart::new(chunks, boundary);
    while let Some(mut part) = form
        .next_field()
        .await
        .map_err(|error| unreadable(error.into()))?
    {
        let disposition = part
            .headers()
            .get(header::CONTENT_DISPOSITION)
            .map(|value| value.as_bytes().to_ascii_lowercase());
        // Rack takes a part's id for its name, if it has no other.
        let id = part
            .headers()
            .get("content-id")
            .and_then(|id| id.to_str().ok());
        let name = match part.name() {
            Some(name) => name,
            None if disposition.is_none_or(|value| {
                !value
                    .windows(5)
                    .any(|word| word == b" name" || word == b";name")
            }) =>
            {
                id.unwrap_or_default()
            }
            None => {
                return Err(Refusal::ambiguous(
                    "The name of a part of the form can't be read.",
                ));
            }
        };
        let stays = !is_credential_field(name, "", keep)?;
        if stays {
            sink.write_framing(format!("--{boundary}").as_bytes())
                .await?;
            for (name, value) in part.headers() {
                let name = match name.as_str() {
                    "content-disposition" => "Content-Disposition",
                    "content-type" => "Content-Type",
                    other => other,
                };
                sink.write(&[b"\r\n", name.as_bytes(), b": ", value.as_bytes()].concat())
                    .await?;
            }
            sink.write(b"\r\n\r\n").await?;
        }
        while let Some(chunk) = part
            .chunk()
            .await
            .map_err(|error| unreadable(error.into()))?
        {
            unparsed.store(0, Ordering::Relaxed);
            sink.write(if stays { &chunk } else { &[] }).await?;
        }
        sink.write(if stays { b"\r\n" } else { b"" }).await?;
    }
    sink.write_framing(format!("--{boundary}--\r\n").as_bytes())
        .await
}

fn unreadable(error: BoxError) -> Refusal {
    let cause = cause(&*error);
    let ended_grant = cause.downcast_ref::<Refusal>().cloned();
    ended_grant.unwrap_or_else(|| {
        Refusal::ambiguous(format!("The request's body can't be read: {cause}."))
    })
}
