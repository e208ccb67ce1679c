//! `effectgate serve`

use std::{
    io::IsTerminal,
    net::{Ipv4Addr, SocketAddr},
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures_util::future::{OptionFuture, try_join_all};
use jiff::Timestamp;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use crate::{
    admin::{self, Admin, Environment, ReviewListener},
    broker::{Broker, Endpoints, Parts},
    config::{Busy, Commons, Settings},
    credential::mint::Vault,
    effect::shell_word,
    evidence::Audit,
    ingress::{Door, Listener, Proxy, handover, most_connections},
    launch::host::{Host, Unready},
    ledger::Ledger,
    upstream::{SystemNetwork, Trust},
};

/// Within the ten seconds that Docker waits before it kills.
const DRAIN: Duration = Duration::from_secs(8);

pub fn run(settings: Settings, config: Option<&Path>) -> anyhow::Result<()> {
    run_with(settings, config, None)
}

/// For the commands that hold leases, of which the first is standard input. It ends with the last.
pub fn run_on_demand(config: Option<&Path>) -> anyhow::Result<()> {
    let first = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // Out of reach of the terminal and the process group of whoever happened to come first.
    rustix::process::setsid()?;
    let served = Settings::load(config).and_then(|mut settings| {
        (settings.listen, settings.advertise) = ("127.0.0.1:0".into(), None);
        (settings.listeners, settings.review) = (Vec::new(), None);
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
        .init();
    let _serving = settings.state.lock()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let (broker, last_lease) = runtime.block_on(serve(&settings, config, first))?;
    // Requests still open leave their audit lines as they are dropped.
    runtime.shutdown_timeout(Duration::from_secs(1));
    broker.flush_audit();
    // Its holder waits until this process has ended, and so let go of the ledger.
    std::mem::forget(last_lease);
    Ok(())
}

async fn serve(
    settings: &Settings,
    config: Option<&Path>,
    first: Option<&UnixStream>,
) -> anyhow::Result<(Arc<Broker>, Option<UnixStream>)> {
    let review = settings.review.as_ref().map(ReviewListener::bind);
    let review = OptionFuture::from(review).await.transpose()?;
    let proxy = assemble(settings, review.as_ref()).await?;
    if first.is_some() {
        rustix::stdio::dup2_stderr(settings.state.open_on_demand_log()?)?;
    }
    let broker = proxy.broker.clone();
    let listener = TcpListener::bind(&settings.listen).await;
    let listener = listener.with_context(|| {
        format!(
            "can't listen on {}; `listen` in the settings chooses another address",
            settings.listen
        )
    })?;
    let address = listener.local_addr()?;
    let mut environment = environment(settings, address);
    let mut accepting = super::listeners::open(settings, &proxy, address, &mut environment).await?;
    let offers = admin::bind(&settings.state.handover_socket())?;
    let socket = settings.state.admin_socket();
    let admin = Arc::new(Admin {
        broker: broker.clone(),
        environment,
    });
    let leases = Host::new(admin.clone(), settings, config, first.is_some())?;
    let admin = admin::serve(admin::bind(&socket)?, admin);
    let leases = leases.serve(admin::bind(&settings.state.lease_socket())?, first);
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    if let Some(review) = review {
        eprintln!(
            "the review page is at {}; `effectgate approver add NAME` makes a login",
            review.url()
        );
        accepting.spawn(review.serve(broker.clone()));
    }
    if first.is_none() {
        greet(settings, config, address);
    }
    accepting.spawn(handover::serve(proxy.clone(), offers));
    accepting.spawn(proxy.serve(Listener::Tcp(listener), Door::Proxy(None)));
    let housekeeping = tokio::spawn(broker.clone().keep_house());
    let mut last_lease = None;
    tokio::select! {
        last = leases => last_lease = Some(last.context("the socket for runs failed")?),
        stopped = admin => stopped.context("the admin socket failed")?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping");
    accepting.abort_all();
    housekeeping.abort();
    broker.drain(DRAIN).await;
    drop(std::fs::remove_file(socket));
    Ok((broker, last_lease))
}

async fn assemble(
    settings: &Settings,
    review: Option<&ReviewListener>,
) -> anyhow::Result<Arc<Proxy>> {
    let (state, mut limits) = (&settings.state, settings.limits);
    // However few files there are, one task can't have them all.
    limits.connections_per_task = limits.connections_per_task.min(most_connections() / 2);
    let ceiling = settings.follow_ceiling()?;
    let store = settings.open_store().await?;
    let authority = state.authority()?;
    let system = Trust::system(authority.certificate());
    state.write_bundle(&authority, &system)?;
    let ledger = Ledger::open(store, Timestamp::now()).await.map(Arc::new);
    let unusable = || format!("the ledger in {} can't be used", state.path().display());
    let ledger = ledger.with_context(unusable)?;
    let vault = Vault::open(ledger.clone(), &state.seal_key()?).await;
    let (public_tls, known) = (system.client_config()?, Arc::default());
    let parent = match &settings.parent_proxy {
        Some(parent) => Some(parent.open(&public_tls, &known).await?),
        None => None,
    };
    let network = SystemNetwork { parent };
    let commons = Commons {
        public_tls,
        network: match review {
            Some(review) => Arc::new(review.fence(network)),
            None => Arc::new(network),
        },
        limits,
        known,
        vault: vault.with_context(unusable)?.into(),
    };
    let declared = try_join_all(
        settings
            .services
            .iter()
            .map(|service| service.open(&commons)),
    )
    .await?;
    commons.vault.report_orphans().await?;
    let webhook = match &settings.webhook {
        Some(webhook) => Some(
            webhook
                .open(&commons, review.map(|review| review.url().to_string()))
                .await?,
        ),
        None => None,
    };
    let trusted = settings.open_trust(&commons)?;
    let endpoints = Endpoints::new(declared, commons.public_tls, commons.network, limits)
        .map_err(|error| anyhow!(error))?;
    let broker = Broker::new(Parts {
        limits,
        ceiling,
        policy: settings.policy(),
        refuse_on_connect: settings.refuse_on_connect,
        review_url: review.map(|review| review.url().clone()),
        scratch: state.path().to_owned(),
        ledger,
        audit: Audit::start(state.open_audit_log()?, commons.known.clone())?,
        secrets: commons.known,
        tokens: state.token_key()?,
        record_key: state.record_key()?,
        trusted,
        endpoints,
        webhook,
    });
    Ok(Proxy::new(broker, authority))
}

fn environment(settings: &Settings, mut address: SocketAddr) -> Environment {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let variable = |service: &crate::config::ServiceSettings| {
        (service.service.name.clone(), service.variables())
    };
    Environment {
        proxy: settings
            .advertise
            .as_ref()
            .map_or(address.to_string(), |origin| origin.authority().to_string()),
        gateway: None,
        bundle: settings.state.bundle().display().to_string(),
        ca_certificate: settings.state.ca_certificate().display().to_string(),
        placeholders: settings.services.iter().map(variable).collect(),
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
