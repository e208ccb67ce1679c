//! Changes to a running broker: a reload of its settings, and the rotation of its keys.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Admin;
use crate::{
    config::{Commons, KeyKind, KeyStatus, KeyStep, Keyrings, Private, Settings, Terms},
    effect::Rfc3339,
    evidence::Verdict,
    ingress::Proxy,
    ledger::clock,
    upstream::Trust,
};

/// What a broker was made from, and makes its successive setups from.
pub struct Upkeep {
    pub proxy: Arc<Proxy>,
    /// As they were at the start.
    pub settings: Settings,
    pub file: Option<PathBuf>,
    /// A command started it, with that command's environment.
    pub is_on_demand: bool,
    pub commons: Commons,
    pub system: Trust,
    /// Held for the whole of a change.
    pub keyrings: Mutex<Keyrings>,
    /// What `run` must know of the settings in force.
    pub for_runs: ArcSwap<(Private, Terms)>,
    pub has_reload_failed: AtomicBool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reload {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    /// The settings that have changed in the file, but keep their old values.
    pub need_a_restart: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RotateKeys {
    /// Without it, nothing changes.
    pub step: Option<KeyStep>,
    /// If it is empty, all.
    pub kinds: Vec<KeyKind>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RotatedKeys {
    pub keys: Vec<KeyStatus>,
    /// When the last of the grants that are live now will end.
    #[schemars(with = "Option<Rfc3339>")]
    pub last_expiry: Option<Timestamp>,
}

pub(super) async fn reload(admin: Arc<Admin>, _: Reload) -> anyhow::Result<Reloaded> {
    // A task of its own, so that a command that is interrupted can't stop it half-way.
    tokio::spawn(async move { admin.reload().await }).await?
}

pub(super) async fn rotate(admin: Arc<Admin>, asked: RotateKeys) -> anyhow::Result<RotatedKeys> {
    let (upkeep, RotateKeys { step, kinds }) = (&admin.upkeep, asked);
    let last_expiry = admin.broker.ledger().last_expiry(clock::now()).await?;
    let (_alone, state) = (upkeep.keyrings.lock().await, &upkeep.settings.state);
    if let Some(step) = step {
        state.rotate(step, &kinds)?;
        upkeep.read_keys()?();
        let kinds = BTreeSet::from_iter(kinds.iter().map(|kind| format!(" {kind}")));
        let message = format!("keys {step}{}", String::from_iter(kinds));
        admin.broker.note_upkeep(Verdict::Rotated, Some(&message));
    }
    let keys = state.key_status()?;
    Ok(RotatedKeys { keys, last_expiry })
}

impl Admin {
    /// All of it takes effect, or none. The log says which, for a reload that a signal asked for.
    pub async fn reload(&self) -> anyhow::Result<Reloaded> {
        let reloaded = self.replace_settings().await;
        let reloaded = reloaded.context("nothing was reloaded, and the old settings stay");
        (self.upkeep.has_reload_failed).store(reloaded.is_err(), Ordering::Relaxed);
        match &reloaded {
            Ok(Reloaded { need_a_restart }) => {
                for key in need_a_restart {
                    tracing::warn!("`{key}` keeps its old value until a restart");
                }
                tracing::info!("the settings were reloaded");
            }
            Err(error) => tracing::error!("{error:#}"),
        }
        reloaded
    }

    async fn replace_settings(&self) -> anyhow::Result<Reloaded> {
        let (upkeep, file) = (&self.upkeep, self.upkeep.file.as_deref());
        ensure!(
            !upkeep.is_on_demand,
            "a run started this broker, which ends with the last run; only `effectgate serve` reloads"
        );
        let mut keyrings = upkeep.keyrings.lock().await;
        let mut settings = Settings::load(file)?;
        let need_a_restart = settings.yield_to(&upkeep.settings);
        let serve_certificates = upkeep.settings.read_certificates()?;
        let use_keys = upkeep.read_keys()?;
        let (mut private, terms) = (settings.private(file)?, settings.terms(file)?);
        let setup = settings.open_setup(&upkeep.commons, self.broker.review_url(), &mut keyrings);
        let setup = setup.await?;

        // A secret that the settings no longer name may still work.
        private.add(upkeep.for_runs.load().0.clone());
        upkeep.for_runs.store((private, terms).into());
        (self.environment.placeholders).store(settings.placeholders().into());
        serve_certificates();
        use_keys();
        self.broker.reload(setup).await;
        Ok(Reloaded { need_a_restart })
    }
}

impl Upkeep {
    /// None is used until the result is called.
    fn read_keys(&self) -> anyhow::Result<impl FnOnce() + '_> {
        let (authority, keys) = self.settings.state.open_keys()?;
        self.settings.state.write_bundle(&authority, &self.system)?;
        Ok(|| {
            self.proxy.broker.replace_keys(keys);
            self.proxy.authority.store(authority.into());
        })
    }
}
