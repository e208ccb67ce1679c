//! The credential step: the client's own are taken out, and the service's is got.

use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, Response, header};
use http_body::Body as _;
use sha2::{Digest as _, Sha256};

use super::{
    access::{Access, Pass},
    endpoint::{Dispatch, Patience},
    payload::{Bound, Payload, Syntax},
    sequence::Exchange,
};
use crate::{
    credential::{BodyHash, Keyring},
    dialect::{
        Answer, Audience, Call, Content, Edit, Made, Request, Usual, Voice, client_credentials,
    },
    effect::{Digest, IDEMPOTENCY_KEY, Origin, Refusal, Target},
    grant::{OBSERVE, Permit, Scope},
    pack::Spooled,
    upstream::{Body, Purpose, SendError, full},
};

/// A permitted request, ready to send.
pub struct Outgoing {
    pub access: Access,
    pass: Pass,
    body_hash: Option<BodyHash>,
    pub origin: Origin,
    pub audience: Audience,
    pub method: Method,
    pub target: Target,
    pub headers: HeaderMap,
    pub content: Content,
    pub idempotency_key: Option<String>,
    pub edit: Option<Edit>,
    pub download: bool,
    voice: Option<Box<dyn Voice>>,
    usual: Usual,
}

impl Exchange<'_> {
    pub async fn credential(
        &mut self,
        permit: &Permit,
        mut request: Request,
        access: Access,
        call: Call,
    ) -> Result<Outgoing, Refusal> {
        let access = self.confined(access, permit.scope())?;
        let (keep, outbound) = (permit.scope().keep(), call.outbound);
        self.trail.rule = Some(permit.scope().place().clone());
        let aws = access.endpoint.keyring().and_then(Keyring::aws);
        let is_forge = access.endpoint.service.is_forge();
        let mut body_hash = None;
        if matches!(outbound.content, Content::Client(_)) && !self.payload.is_empty() {
            let syntax = if is_forge {
                Syntax::Opaque
            } else {
                syntax(&request, keep)?
            };
            // A slow upload must not hold one of the forge's turns.
            // Nor may one go on past the moment at which a label closes its rule.
            let holds =
                is_forge || matches!(permit, Permit::Write(_)) || permit.scope().can_close();
            if aws.is_some() {
                body_hash = Some(Box::pin(self.hash_body(syntax)).await?);
            } else if holds || !matches!(syntax, Syntax::Opaque) {
                Box::pin(self.hold_body(Bound::Write, syntax)).await?;
            }
        }
        // A client that knows the provider puts its key where the provider wants it.
        let provider = access.endpoint.service.idempotency.as_ref();
        if let Some(key) = provider.and_then(|keys| request.headers.remove(&keys.header)) {
            request
                .idempotency_key
                .get_or_insert_with(|| key.as_bytes().escape_ascii().to_string());
        }
        let mut headers = outbound.headers.unwrap_or(request.headers);
        client_credentials::drop_from_headers(&mut headers, keep);
        let is_signed = call.signed.is_some();
        headers.extend(call.signed.unwrap_or_default());
        // Rack reads a body that has no type as a form.
        if outbound.method == Method::POST && !self.payload.is_empty() {
            let opaque = HeaderValue::from_static("application/octet-stream");
            headers.entry(header::CONTENT_TYPE).or_insert(opaque);
        }
        if let Some(key) = request.idempotency_key.as_deref().filter(|_| !is_forge) {
            headers.extend(self.task_scoped(key).map(|key| (IDEMPOTENCY_KEY, key)));
        }
        let target = if is_signed {
            outbound.target
        } else {
            client_credentials::drop_from_query(outbound.target, keep)?
        };
        let target = match aws {
            Some(aws) => aws.unsign(&target, &mut headers)?,
            None => target,
        };
        let audience = if permit.scope().is_anonymous() {
            Audience::Anonymous
        } else {
            outbound.audience
        };
        Ok(Outgoing {
            pass: access.permitted(permit, audience).await?,
            body_hash,
            origin: outbound.origin,
            audience,
            voice: call.voice,
            usual: Usual {
                dialect: access.endpoint.dialect,
                effect: call.effect,
            },
            access,
            method: outbound.method,
            target,
            headers,
            content: outbound.content,
            idempotency_key: request.idempotency_key,
            edit: call.edit,
            download: call.download,
        })
    }

    /// An observed read reaches a private address only at a service that the grant names, and
    /// whose credential, which is left out, is what guards it.
    fn confined(&self, mut access: Access, scope: &Scope) -> Result<Access, Refusal> {
        let is_guarded = || {
            access.endpoint.keyring().is_some()
                && self.session.grant.services.contains(scope.service())
        };
        if **scope.place() == *OBSERVE && !is_guarded() {
            access.endpoint = self.broker.setup().endpoints.public_only(scope.service())?;
        }
        Ok(access)
    }

    async fn hash_body(&mut self, syntax: Syntax<'_>) -> Result<BodyHash, Refusal> {
        let digest_is_of_all = !matches!(syntax, Syntax::Multipart { .. });
        let held = self.hold_body(Bound::Write, syntax).await?;
        if digest_is_of_all {
            return Ok(BodyHash(held.digest));
        }
        let hash = |hasher: Sha256, block| std::future::ready(Ok(hasher.chain_update(block)));
        let hasher = held.bytes.blocks().try_fold(Sha256::new(), hash).await;
        Ok(BodyHash(hasher.map_err(Spooled::failure)?.into()))
    }

    /// Tasks share a credential, so with a bare key one could collect another's answer from the
    /// provider. It is shaped as a UUID, which some providers demand.
    pub fn task_scoped(&self, key: &str) -> Option<HeaderValue> {
        let hex = Digest::of([self.session.grant.task.as_str(), key]).to_string();
        let uuid = format!(
            "{}-{}-4{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..15],
            &hex[15..18],
            &hex[18..30]
        );
        uuid.try_into().ok()
    }
}

impl Outgoing {
    pub fn voice(&self) -> &dyn Voice {
        self.voice.as_deref().unwrap_or(&self.usual)
    }

    /// The answer to a write that is known to be applied, where the forge can still give it.
    pub async fn recall(&self, made: &Made) -> Option<Answer> {
        self.voice().recall(&self.access, made).await.ok().flatten()
    }

    pub fn dispatch(&self, purpose: Purpose, patience: Patience) -> Dispatch<'_> {
        Dispatch {
            origin: &self.origin,
            audience: self.audience,
            purpose,
            patience,
        }
    }

    /// `marker` is hidden in what a write creates.
    pub fn send<'a>(
        &'a self,
        headers: HeaderMap,
        payload: &mut Payload,
        marker: &str,
        dispatch: Dispatch<'a>,
    ) -> impl Future<Output = Result<Response<Body>, SendError>> + use<'a> {
        let streams = matches!(self.content, Content::Client(_))
            && payload.held().is_none()
            && !payload.is_empty();
        let spare = (!streams && self.access.may_resend(&self.pass))
            .then(|| self.request(headers.clone(), payload, marker).into());
        let requests = (self.request(headers, payload, marker), spare);
        self.access.send(&self.pass, requests, dispatch)
    }

    fn request(
        &self,
        headers: HeaderMap,
        payload: &mut Payload,
        marker: &str,
    ) -> http::Request<Body> {
        let (body, length) = match (&self.content, payload.held()) {
            (Content::Empty, _) => (Body::default(), None),
            (Content::Built(bytes), _) => (full(bytes.clone()), None),
            (Content::Marked(build), _) => (full(build(marker)), None),
            (Content::Client(start), Some(held)) => (
                held.after(start.clone()),
                Some(start.len() as u64 + held.bytes.size()),
            ),
            (Content::Client(_), None) => (payload.take(), None),
        };
        let mut request = http::Request::new(body);
        (
            *request.method_mut(),
            *request.uri_mut(),
            *request.headers_mut(),
        ) = (self.method.clone(), self.target.uri(), headers);
        *request.version_mut() = payload.version;
        if let Some(hash) = self.body_hash {
            request.extensions_mut().insert(hash);
            request.extensions_mut().insert(self.origin.clone());
        }
        match length.or(request.body().size_hint().exact()) {
            Some(0) if !matches!(self.method, Method::POST | Method::PUT | Method::PATCH) => None,
            Some(length) => request
                .headers_mut()
                .insert(header::CONTENT_LENGTH, length.into()),
            None => request.headers_mut().insert(
                header::TRANSFER_ENCODING,
                HeaderValue::from_static("chunked"),
            ),
        };
        request
    }
}

pub fn syntax<'a>(request: &Request, keep: &'a [String]) -> Result<Syntax<'a>, Refusal> {
    let syntax = match request.media_type().as_deref() {
        Some("application/x-www-form-urlencoded") => Syntax::Form { keep },
        Some("multipart/form-data" | "multipart/mixed" | "multipart/related") => {
            let value = request
                .headers
                .get(header::CONTENT_TYPE)
                .and_then(|value| value.to_str().ok());
            let only_one =
                value.filter(|value| value.to_ascii_lowercase().matches("boundary=").count() == 1);
            // The parser takes only forms, but the others are framed alike.
            let as_form = only_one.and_then(|value| {
                Some(format!("multipart/form-data;{}", value.split_once(';')?.1))
            });
            let boundary = as_form.and_then(|value| multer::parse_boundary(value).ok());
            let boundary = boundary.ok_or_else(|| {
                Refusal::ambiguous("A multipart form needs exactly one boundary.")
            })?;
            Syntax::Multipart { boundary, keep }
        }
        _ => return Ok(Syntax::Opaque),
    };
    if request.headers.contains_key(header::CONTENT_ENCODING) {
        return Err(
            Refusal::ambiguous("A compressed form can't be checked for credentials.")
                .next("Send it uncompressed, or with the Content-Type that it really has."),
        );
    }
    Ok(syntax)
}
