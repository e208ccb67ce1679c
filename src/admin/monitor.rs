//! Health, readiness and metrics, on a listener of their own. Nothing here names a task.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::ConstGauge, info::Info},
    registry::Registry,
};
use tokio::{net::TcpListener, time::timeout};

use super::{Admin, listener};
use crate::{
    broker::Broker,
    config::MonitorSettings,
    effect::Code,
    ledger::{LedgerError, Readiness, clock},
    upstream::Fence,
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The other metrics matter most when the ledger is silent.
const LEDGER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Monitor {
    listener: TcpListener,
    pub fence: Fence,
}

impl Monitor {
    pub async fn bind(settings: MonitorSettings) -> anyhow::Result<Self> {
        let (listener, fence) = listener::bind(settings.listen, "monitor", "the monitor").await?;
        Ok(Self { listener, fence })
    }

    /// Accepts connections for as long as it is polled.
    pub async fn serve(self, admin: Arc<Admin>) {
        let patience = admin.broker.limits().header_timeout;
        let routes = Router::new()
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .fallback(async || {
                (
                    StatusCode::NOT_FOUND,
                    "ask for /healthz, /readyz or /metrics\n",
                )
            });
        listener::serve(self.listener, None, routes.with_state(admin), patience).await;
    }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let faults = match admin.is_stopping.load(Ordering::Relaxed) {
        true => vec!["the broker is stopping"],
        false => admin.broker.faults().await,
    };
    match faults.is_empty() {
        true => (StatusCode::OK, "ready\n".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n"),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let (broker, mut all) = (&admin.broker, Registry::with_prefix("effectgate"));
    let meters = broker.ledger().meters().clone();
    let release = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    all.register("build", "The release", release);
    all.register("requests", "Requests that were decided", requests(broker));
    all.register("effects", "Writes that reached a state", meters.outcomes);
    let help = "Time to apply a group of changes and make it durable";
    all.register("ledger_commit_seconds", help, meters.commit_seconds);
    let help = "Commits that failed";
    all.register("ledger_commit_failures", help, meters.failed_commits);

    let mut gauge = |name: &str, help: &str, value: usize| {
        all.register(name, help, ConstGauge::new(value as i64));
    };
    let (open, most) = admin.upkeep.proxy.connections();
    gauge("connections", "Open connections of clients", open);
    gauge("connections_limit", "The most that there can be", most);
    let in_flight = broker.writes_in_flight();
    gauge("effects_in_flight", "Writes on their way", in_flight);
    let has_failed = admin.upkeep.has_reload_failed.load(Ordering::Relaxed);
    gauge(
        "reload_failed",
        "1 if the last reload failed",
        has_failed.into(),
    );
    if let Ok(Ok((unknown, waiting))) = timeout(LEDGER_PATIENCE, backlog(broker)).await {
        gauge(
            "effects_unknown",
            "Writes whose outcome is unknown",
            unknown,
        );
        gauge(
            "approvals_waiting",
            "Writes that wait for approval",
            waiting,
        );
    }
    let mut text = String::new();
    encode(&mut text, &all).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn requests(broker: &Broker) -> Family<[(&'static str, String); 2], Counter> {
    let family = Family::<_, Counter>::default();
    for (verdict, code, count) in broker.requests().counts() {
        // Each usual series is there from the start, or a rate would miss its first request.
        if count > 0 || code.is_some() == (verdict == crate::evidence::Verdict::Refused) {
            let code = code.map_or("", Code::name).into();
            let labels = [("verdict", verdict.to_string()), ("code", code)];
            family.get_or_create(&labels).inc_by(count);
        }
    }
    family
}

/// Of all nodes.
async fn backlog(broker: &Broker) -> Result<(usize, usize), LedgerError> {
    let mut pending = broker.ledger().pending(None, clock::now()).await?;
    pending.retain(|progress| progress.state == Readiness::Waiting);
    Ok((broker.ledger().count_unknown().await?, pending.len()))
}
