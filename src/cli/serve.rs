//! `effectgate serve`

use std::{
    io::IsTerminal,
    net::{Ipv4Addr, SocketAddr},
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Context;
use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing_subscriber::EnvFilter;

use super::assemble::assemble;
use crate::{
    admin::{self, Admin, Environment, Monitor, ReviewListener},
    broker::Broker,
    config::{Busy, Settings},
    effect::shell_word,
    ingress::{Door, Listener, handover},
    launch::host::{Host, Unready},
};

pub fn run(settings: Settings, config: Option<&Path>) -> anyhow::Result<()> {
    run_with(settings, config, None)
}

/// For the commands that hold leases, of which the first is standard input. It ends with the last.
pub fn run_on_demand(config: Option<&Path>, writable: &[PathBuf]) -> anyhow::Result<()> {
    let first = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // Out of reach of the terminal and the process group of whoever happened to come first.
    rustix::process::setsid()?;
    let served = Settings::load_exposing(config, writable).and_then(|mut settings| {
        (settings.listen, settings.advertise) = ("127.0.0.1:0".into(), None);
        (settings.listeners, settings.review) = (Vec::new(), None);
        (settings.tls, settings.monitor) = (None, None);
        run_with(settings, config, Some(&first))
    });
    Ok(match served {
        Ok(()) => Ok(()),
        Err(error) if error.is::<Busy>() => Unready::Busy(error.to_string()).tell(&first),
        Err(error) => Unready::Failed(format!("{error:#}")).tell(&first),
    }?)
}

fn run_with(
    settings: Settings,
    config: Option<&Path>,
    first: Option<&UnixStream>,
) -> anyhow::Result<()> {
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .with_env_var("EFFECTGATE_LOG");
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        // It would report a log on a full disk with `eprintln!`, which panics there.
        .log_internal_errors(false)
        .init();
    (settings.unread()).for_each(|warning| tracing::warn!("{warning}"));
    let _serving = settings.state.lock()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let (broker, last_lease) = runtime.block_on(serve(settings, config, first))?;
    // Requests still open leave their audit lines as they are dropped.
    runtime.shutdown_timeout(Duration::from_secs(1));
    broker.flush_audit();
    // Its holder waits until this process has ended, and so let go of the ledger.
    std::mem::forget(last_lease);
    Ok(())
}

async fn serve(
    settings: Settings,
    config: Option<&Path>,
    first: Option<&UnixStream>,
) -> anyhow::Result<(Arc<Broker>, Option<UnixStream>)> {
    // Before anything slow, since the signal's default is to kill.
    let hang_ups = signal(SignalKind::hangup())?;
    let (admin, address, mut accepting) = open(settings, config, first.is_some()).await?;
    let (broker, settings) = (admin.broker.clone(), &admin.upkeep.settings);
    let socket = settings.state.admin_socket();
    let mut operating = tokio::spawn(admin::serve(admin::bind(&socket)?, admin.clone()));
    let offers = admin::bind(&settings.state.handover_socket())?;
    accepting.spawn(handover::serve(admin.upkeep.proxy.clone(), offers));
    let leases = admin::bind(&settings.state.lease_socket())?;
    let leases = Host {
        admin: admin.clone(),
    }
    .serve(leases, first);
    let mut stops = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ];
    tokio::spawn(reload_on(hang_ups, admin.clone()));
    // It goes on during the drain: a node that fell silent would be taken for dead.
    let housekeeping = tokio::spawn(broker.clone().keep_house());
    if first.is_none() {
        greet(settings, config, address);
    }
    let mut last_lease = None;
    tokio::select! {
        last = leases => last_lease = Some(last.context("the socket for runs failed")?),
        stopped = &mut operating => stopped?.context("the admin socket failed")?,
        () = either(&mut stops) => {}
    }
    tracing::info!("stopping");
    tokio::select! {
        () = drain(&admin, accepting) => {}
        () = either(&mut stops) => tracing::warn!("stopping at once"),
    }
    housekeeping.abort();
    broker.finish().await;
    drop(std::fs::remove_file(socket));
    Ok((broker, last_lease))
}

/// Gives the proxy's address too. Agents' listeners are served until the last part is dropped.
async fn open(
    settings: Settings,
    config: Option<&Path>,
    is_on_demand: bool,
) -> anyhow::Result<(Arc<Admin>, SocketAddr, JoinSet<()>)> {
    let review = settings.review.as_ref().map(ReviewListener::bind);
    let review = OptionFuture::from(review).await.transpose()?;
    let monitor = OptionFuture::from(settings.monitor.map(Monitor::bind));
    let monitor = monitor.await.transpose()?;
    let fences = review.iter().map(|it| it.fence.clone());
    let fences = fences.chain(monitor.iter().map(|it| it.fence.clone()));
    let page = review.as_ref().map(ReviewListener::url);
    let mut upkeep = assemble(settings, config, page, fences.collect()).await?;
    upkeep.is_on_demand = is_on_demand;
    let (settings, proxy) = (&upkeep.settings, upkeep.proxy.clone());
    if is_on_demand {
        rustix::stdio::dup2_stderr(settings.state.open_on_demand_log()?)?;
    }
    let listener = TcpListener::bind(&settings.listen).await;
    let listener = listener.with_context(|| {
        format!(
            "can't listen on {}; `listen` in the settings chooses another address",
            settings.listen
        )
    })?;
    let address = listener.local_addr()?;
    let tls = settings.tls.as_ref().map(|tls| tls.server()).transpose()?;
    let mut environment = environment(settings, address);
    let mut accepting = super::listeners::open(settings, &proxy, address, &mut environment).await?;
    let admin = Arc::new(Admin {
        broker: proxy.broker.clone(),
        environment,
        upkeep,
        is_stopping: false.into(),
    });
    accepting.spawn(proxy.serve(Listener::Tcp(listener), Door::proxy(None, tls)));
    if let Some(review) = review {
        eprintln!(
            "the review page is at {}; `effectgate approver add NAME` makes a login",
            review.url()
        );
        accepting.spawn(review.serve(admin.broker.clone()));
    }
    if let Some(monitor) = monitor {
        eprintln!("health checks and metrics are at {}", monitor.fence.url);
        tokio::spawn(monitor.serve(admin.clone()));
    }
    Ok((admin, address, accepting))
}

async fn reload_on(mut hang_ups: Signal, admin: Arc<Admin>) {
    while hang_ups.recv().await.is_some() {
        // It logs what came of it.
        drop(admin.reload().await);
    }
}

async fn either([one, other]: &mut [Signal; 2]) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}

/// New writes are admitted for the first half of the time, so that the last has time to settle.
async fn drain(admin: &Admin, mut accepting: JoinSet<()>) {
    let (proxy, limits) = (&admin.upkeep.proxy, admin.broker.limits());
    admin.is_stopping.store(true, Ordering::Relaxed);
    if !admin.upkeep.is_on_demand {
        sleep(limits.drain_delay).await;
    }
    accepting.shutdown().await;
    let settled = async {
        drop(timeout(limits.drain_timeout / 2, proxy.close()).await);
        tokio::join!(admin.broker.settle_writes(), proxy.close());
    };
    if timeout(limits.drain_timeout, settled).await.is_err() {
        let (connections, _) = proxy.connections();
        tracing::warn!(
            connections,
            "limits.drain_timeout has passed; what is still open is cut"
        );
    }
}

fn environment(settings: &Settings, mut address: SocketAddr) -> Environment {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Environment {
        proxy: settings
            .advertise
            .as_ref()
            .map_or(address.to_string(), |origin| origin.authority().to_string()),
        is_proxy_tls: settings.tls.is_some(),
        gateway: None,
        bundle: settings.state.bundle().display().to_string(),
        ca_certificate: settings.state.ca_certificate().display().to_string(),
        placeholders: ArcSwap::from_pointee(settings.placeholders()).into(),
    }
}

fn greet(settings: &Settings, config: Option<&Path>, address: SocketAddr) {
    let config = config
        .map(|path| format!(" --config {}", shell_word(&path.to_string_lossy())))
        .unwrap_or_default();
    let services = settings.service_names();
    eprintln!(
        r#"effectgate is listening on {address}
  state:    {state}
  services: {services}

Nothing passes without a grant. Save one as grant.toml:

  task = "first-try"
  [[http]]
  host = "example.com"
  read = ["GET /**"]

Then, in the shell that the agent runs in:

  eval "$(effectgate grant issue grant.toml{config})"
"#,
        state = settings.state.path().display()
    );
}
