//! Gathers what is learnt about a request, and leaves one audit line however the request ends.

use std::sync::Arc;

use http::{Method, Response, Uri, header, request::Parts};
use http_body::Frame;
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::{Broker, Provenance, protocols::ending_with_status, session::Session};
use crate::{
    dialect::{Answer, Context, Shape, grpc},
    effect::{Code, Effect, Origin, Refusal, Service, clipped},
    evidence::{Entry, Footprint, Verdict},
    grant::{Preset, Scope},
    ledger::{EffectId, Noted, RefusalNote, clock},
    upstream::{Body, after, full, prefixed},
};

pub struct Trail {
    broker: Arc<Broker>,
    decision: String,
    pub began: Timestamp,
    method: Method,
    uri: Uri,
    trace_parent: Option<http::HeaderValue>,
    pub origin: Option<Origin>,
    pub session: Option<Arc<Session>>,
    pub provenance: Option<Provenance>,
    pub shape: Shape,
    pub effect: Option<Arc<Effect>>,
    pub effect_id: Option<EffectId>,
    pub footprint: Option<Box<Footprint>>,
    pub rule: Option<Arc<str>>,
    /// `None` leaves no line.
    pub verdict: Option<Verdict>,
    /// The request may have reached the upstream, so no later failure makes it a refusal.
    pub sent: bool,
    /// An HTTP/2 stream's place among its task's connections.
    pub seat: Option<OwnedSemaphorePermit>,
    status: Option<u16>,
    refusal: Option<Refusal>,
}

impl Trail {
    pub fn new(broker: &Arc<Broker>, head: &Parts, tunnel: Option<&Origin>) -> Self {
        let origin = tunnel.cloned().or_else(|| match head.uri.scheme() {
            Some(_) => Origin::of(&head.uri).ok(),
            None => Origin::parse(true, head.uri.authority()?.as_str()).ok(),
        });
        let mut trail = Self::begin(broker, head.method.clone(), head.uri.clone(), origin);
        if broker.tracer.is_some() {
            trail.trace_parent = head.headers.get("traceparent").cloned();
        }
        if grpc::is_in(&head.headers) {
            trail.shape = Shape::Grpc;
        }
        trail
    }

    pub fn begin(broker: &Arc<Broker>, method: Method, uri: Uri, origin: Option<Origin>) -> Self {
        Self {
            shape: Shape::of(uri.path()),
            broker: broker.clone(),
            decision: broker.audit.new_decision(),
            began: clock::now(),
            method,
            uri,
            trace_parent: None,
            origin,
            session: None,
            provenance: None,
            effect: None,
            effect_id: None,
            footprint: None,
            rule: None,
            verdict: Some(Verdict::Abandoned),
            sent: false,
            seat: None,
            status: None,
            refusal: None,
        }
    }

    /// A trail for one of a request's several effects. The request itself then leaves no line.
    pub fn part(&mut self, scope: &Scope) -> Self {
        self.verdict = None;
        let mut part = Self::begin(
            &self.broker,
            self.method.clone(),
            self.uri.clone(),
            self.origin.clone(),
        );
        (part.session, part.shape) = (self.session.clone(), self.shape.clone());
        part.trace_parent = self.trace_parent.clone();
        (part.effect, part.rule) = (Some(scope.effect().clone()), Some(scope.place().clone()));
        part
    }

    pub fn sending(&mut self) {
        (self.verdict, self.sent) = (Some(Verdict::Allowed), true);
    }

    pub fn answer(mut self, outcome: Result<Response<Body>, Refusal>) -> Response<Body> {
        let mut response = outcome.unwrap_or_else(|refusal| self.refuse(refusal));
        if let Some(provenance) = self.provenance.take() {
            response.extensions_mut().insert(provenance);
        }
        self.status = Some(response.status().as_u16());
        if matches!(self.shape, Shape::Grpc) && grpc::is_in(response.headers()) {
            // Over HTTP/1.1 a trailer must be announced.
            let names = "grpc-status, grpc-message, grpc-status-details-bin";
            (response.headers_mut()).append(header::TRAILER, http::HeaderValue::from_static(names));
            response = response.map(ending_with_status);
        }
        match self.seat.take() {
            Some(seat) => response.map(|body| body.map_err(move |error| (error, &seat).0).boxed()),
            None => response,
        }
    }

    /// The service with a preset that the request is for, granted or not.
    fn preset_service(&self) -> Option<Arc<Service>> {
        let (origin, path) = (self.origin.as_ref()?, self.uri.path());
        let granted = self
            .session
            .iter()
            .flat_map(|session| &session.grant.services);
        let declared = self.broker.services();
        let mut known = granted.chain(&*declared);
        let service =
            known.find(|service| service.is_at(origin) && path.starts_with(&service.prefix))?;
        Preset::of(service.kind).map(|_| service.clone())
    }

    fn refuse(&mut self, mut refusal: Refusal) -> Response<Body> {
        if let Some(service) = self.preset_service() {
            if service.kind.is_model() {
                self.shape = Shape::Model(service.kind);
            }
            if refusal.code == Code::HostNotGranted {
                let name = service.name.split('+').next().unwrap_or_default();
                refusal.next = vec![format!("Ask the operator to add \"{name}\" to `use`.")];
            }
        }
        let context = Context {
            task: self.session.as_ref().map(|session| &session.grant.task),
            effect: self.effect.as_deref(),
            decision: &self.decision,
        };
        let answer = self.shape.refuse(&refusal, &context);
        if !self.sent {
            self.verdict = Some(Verdict::Refused);
        }
        if let Some(session) = &self.session {
            // It may quote the client, so it is masked as the audit log is.
            let masked = |text: &String| self.broker.secrets.masked(clipped(text));
            // A grant that has ended must not crowd out what the next attempt needs to know.
            let note = session.check(self.began).is_ok().then(|| RefusalNote {
                time: self.began,
                decision: self.decision.clone(),
                code: refusal.code.name().into(),
                message: masked(&refusal.message),
                next: refusal.next.iter().map(masked).collect(),
            });
            let add = |noted: &mut Noted| noted.refusal(refusal.code.name(), note);
            session.note(&self.broker.ledger, add);
        }
        self.refusal = Some(refusal);
        respond(answer)
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let Some(verdict) = self.verdict else { return };
        let refusal = self.refusal.as_ref();
        (self.broker.requests).count(verdict, refusal.map(|refusal| refusal.code));
        let entry = Entry {
            time: self.began,
            decision: &self.decision,
            verdict,
            task: self.session.as_ref().map(|session| &session.grant.task),
            grant: self.session.as_ref().map(|session| &session.id),
            method: Some(clipped(self.method.as_str())),
            host: self.origin.as_ref().map(Origin::host),
            port: self.origin.as_ref().map(Origin::port),
            path: Some(clipped(self.uri.path())).filter(|path| !path.is_empty()),
            status: self.status,
            code: refusal.map(|refusal| refusal.code),
            message: refusal.map(|refusal| refusal.message.as_str()),
            rule: refusal
                .and_then(|refusal| refusal.rule.as_deref())
                .or(self.rule.as_deref()),
            effect: self.effect.as_deref(),
            effect_id: self.effect_id.as_ref(),
            footprint: self.footprint.as_deref(),
        };
        self.broker.audit.record(&entry);
        if let Some(tracer) = &self.broker.tracer {
            tracer.record(&entry, self.trace_parent.as_ref());
        }
    }
}

/// The length is worked out afresh, since the body may have been edited or rebuilt.
pub fn respond(mut answer: Answer) -> Response<Body> {
    answer.headers.remove(header::CONTENT_LENGTH);
    let trailers = answer.take_trailers();
    let mut response = Response::new(match trailers.is_empty() {
        true => full(answer.body),
        false => prefixed(
            answer.body,
            after(Frame::trailers(trailers), Body::default()),
        ),
    });
    (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
    response
}
