//! Puts a broker together from its settings, for `serve`.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use arc_swap::ArcSwap;
use jiff::Timestamp;

use crate::{
    admin::upkeep::Upkeep,
    broker::{Broker, Parts},
    config::{Commons, Keyrings, Settings},
    credential::mint::Vault,
    effect::Origin,
    evidence::Audit,
    ingress::{Proxy, most_connections},
    ledger::Ledger,
    upstream::{Fence, Fenced, SystemNetwork, Trust},
};

/// `page` is where people reach the review page.
pub async fn assemble(
    settings: Settings,
    config: Option<&Path>,
    page: Option<&Origin>,
    fences: Vec<Fence>,
) -> anyhow::Result<Upkeep> {
    let (state, mut limits) = (&settings.state, settings.limits);
    // However few files there are, one task can't have them all.
    limits.connections_per_task = limits.connections_per_task.min(most_connections() / 2);
    settings.read_certificates()?();
    let store = settings.open_store().await?;
    let (authority, keys) = state.open_keys()?;
    let system = Trust::system(authority.certificates());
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
        network: Arc::new(Fenced { network, fences }),
        limits,
        known,
        vault: vault.with_context(unusable)?.into(),
    };
    let mut keyrings = Keyrings::new();
    let setup = settings.open_setup(&commons, page, &mut keyrings).await?;
    commons.vault.report_orphans().await?;
    let tracer = settings.traces.as_ref().map(|it| it.open(&commons));
    let broker = Broker::new(Parts {
        limits,
        setup,
        keys,
        review_url: page.cloned(),
        scratch: state.path().to_owned(),
        ledger,
        audit: Audit::start(state.open_audit_log(&limits)?, commons.known.clone())?,
        tracer: tracer.transpose().context("[traces] can't be used")?,
        secrets: commons.known.clone(),
    });
    Ok(Upkeep {
        proxy: Proxy::new(broker, authority),
        for_runs: ArcSwap::from_pointee((settings.private(config)?, settings.terms(config)?)),
        settings,
        file: config.map(Path::to_owned),
        is_on_demand: false,
        commons,
        system,
        keyrings: keyrings.into(),
        has_reload_failed: false.into(),
    })
}
