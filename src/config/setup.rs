//! Turns the settings into the part of a broker that a reload replaces.

use std::{collections::HashMap, sync::Arc};

use anyhow::anyhow;
use futures_util::future::{OptionFuture, try_join_all};

use super::{Commons, Settings, digest::deciding_settings};
use crate::{
    broker::{Endpoints, Setup},
    credential::Keyring,
    effect::{Digest, Origin},
};

/// They shape sockets, stores and pools that live as long as the process.
const NEED_A_RESTART: [&str; 11] = [
    "state_dir",
    "store",
    "listen",
    "advertise",
    "tls",
    "listeners",
    "review",
    "monitor",
    "traces",
    "parent_proxy",
    "limits",
];

/// Each service's latest keyring, with the digest of what it was made from. One whose settings are
/// as they were is kept, and with it the tokens that it has minted.
pub type Keyrings = HashMap<Arc<str>, (Digest, Arc<Keyring>)>;

impl Settings {
    /// `page` is where people reach the review page. If it fails, `keyrings` are left as they are.
    pub async fn open_setup(
        &self,
        commons: &Commons,
        page: Option<&Origin>,
        keyrings: &mut Keyrings,
    ) -> anyhow::Result<Setup> {
        let (ceiling, trusted) = (self.follow_ceiling()?, self.open_trust(commons)?);
        let opening = self.services.iter().map(|it| it.open(commons, keyrings));
        let declared = try_join_all(opening).await?;
        let opened = Vec::from_iter(declared.iter().map(|it| it.keyring.clone()));
        let page = page.map(ToString::to_string);
        let webhook = self.webhook.as_ref().map(|it| it.open(commons, page));
        let webhook = OptionFuture::from(webhook).await.transpose()?;
        let (tls, network) = (commons.public_tls.clone(), commons.network.clone());
        let endpoints = Endpoints::new(declared, tls, network, commons.limits);
        let endpoints = endpoints.map_err(|error| anyhow!(error))?;
        for (settings, keyring) in self.services.iter().zip(opened) {
            let name = settings.service.name.clone();
            keyrings.extend(keyring.map(|keyring| (name, (settings.digest(), keyring))));
        }
        Ok(Setup {
            policy: self.policy(),
            ceiling,
            refuse_on_connect: self.refuse_on_connect,
            endpoints,
            trusted,
            webhook,
        })
    }

    /// Names the keys that differ from `running` and can't take effect. Records then bear the digest
    /// of what is in force, which is not the file's.
    pub fn yield_to(&mut self, running: &Self) -> Vec<String> {
        let differs = |key: &&str| self.written.get(*key) != running.written.get(*key);
        let keys = Vec::from_iter(NEED_A_RESTART.into_iter().filter(differs));
        for key in &keys {
            self.written.remove(*key);
            let kept = running.written.get(*key);
            (self.written).extend(kept.map(|value| (key.to_string(), value.clone())));
        }
        self.digest = deciding_settings(&self.written);
        keys.into_iter().map(Into::into).collect()
    }
}
