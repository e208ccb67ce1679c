//! A span for each request, exported over OTLP. Only the fields that are picked here can be in one.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span, SpanBuilder, SpanKind, Status, TracerProvider},
};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider},
};
use tokio::runtime::Handle;

use super::{Entry, Tracer, Verdict};
use crate::{
    effect::{Refusal, Target},
    upstream::{BoxError, Purpose, Upstream, full},
};

const PATIENCE: Duration = Duration::from_secs(10);
const LAST_EXPORT: Duration = Duration::from_secs(1);

/// A client can put anything in the place of a method.
const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT",
];

pub struct Otlp {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// Exports go out as the broker's other calls do: with its roots, and through its parent proxy.
struct Collector {
    upstream: Arc<Upstream>,
    /// The library calls from a thread of its own.
    runtime: Handle,
}

impl Otlp {
    /// `share` of the traces are kept, whatever clients ask for.
    pub fn start(upstream: Upstream, target: &Target, share: f64) -> Result<Self, BoxError> {
        let collector = Collector {
            upstream: upstream.into(),
            runtime: Handle::current(),
        };
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(format!("http://collector{}", target.uri()))
            .with_http_client(collector);
        let resource = Resource::builder()
            .with_service_name("effectgate")
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.build()?)
            .with_sampler(Sampler::TraceIdRatioBased(share))
            .with_resource(resource.build())
            .build();
        let tracer = provider.tracer("effectgate");
        Ok(Self { provider, tracer })
    }
}

impl Tracer for Otlp {
    fn record(&self, entry: &Entry<'_>, parent: Option<&HeaderValue>) {
        let method = METHODS.into_iter().find(|it| Some(*it) == entry.method);
        let mut span = SpanBuilder::from_name(method.unwrap_or("HTTP"))
            .with_kind(SpanKind::Server)
            .with_start_time(UNIX_EPOCH + entry.time.as_duration().unsigned_abs())
            .start_with_context(&self.tracer, &context(parent));
        if !span.is_recording() {
            return;
        }
        span.set_attribute(KeyValue::new(
            "http.request.method",
            method.unwrap_or("_OTHER"),
        ));
        span.set_attributes(attributes(entry));
        if entry.status.is_some_and(|status| status >= 500) {
            span.set_status(Status::error(""));
        }
    }

    fn flush(&self) {
        drop(self.provider.shutdown_with_timeout(LAST_EXPORT));
    }
}

fn context(parent: Option<&HeaderValue>) -> Context {
    let parent = parent.and_then(|parent| parent.to_str().ok());
    let headers = parent.map(|parent| ("traceparent".to_owned(), parent.to_owned()));
    TraceContextPropagator::new().extract(&HashMap::<_, _>::from_iter(headers))
}

fn attributes(entry: &Entry<'_>) -> impl Iterator<Item = KeyValue> {
    // A host that no grant allowed is the client's own text, as every path is.
    let is_granted = matches!(entry.verdict, Verdict::Allowed | Verdict::Replayed);
    let host = entry.host.filter(|_| is_granted);
    let texts = [
        ("server.address", host.map(Into::into)),
        ("effectgate.decision", Some(entry.decision.into())),
        ("effectgate.verdict", Some(entry.verdict.to_string())),
        ("effectgate.code", entry.code.map(|code| code.name().into())),
        ("effectgate.rule", entry.rule.map(Into::into)),
        ("effectgate.task", entry.task.map(ToString::to_string)),
        ("effectgate.grant", entry.grant.map(ToString::to_string)),
        (
            "effectgate.effect_id",
            entry.effect_id.map(ToString::to_string),
        ),
    ];
    let status = entry.status.map(i64::from);
    (texts.into_iter())
        .filter_map(|(key, text): (_, Option<String>)| Some(KeyValue::new(key, text?)))
        .chain(status.map(|status| KeyValue::new("http.response.status_code", status)))
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        // The upstream knows its own origin.
        let target = request.uri().path_and_query().cloned();
        *request.uri_mut() = target.map(Into::into).unwrap_or_default();
        let upstream = self.upstream.clone();
        let sending = self.runtime.spawn(async move {
            let sending = upstream.send(request.map(full), Purpose::Write);
            let sent = tokio::time::timeout(PATIENCE, sending).await?;
            let answer = sent.map_err(Refusal::from)?;
            if !answer.status().is_success() {
                tracing::warn!(status = %answer.status(), "the collector did not take the traces");
            }
            Ok::<_, BoxError>(answer.map(|_| Bytes::new()))
        });
        (sending.await?).inspect_err(|error| tracing::warn!(%error, "traces were not exported"))
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
