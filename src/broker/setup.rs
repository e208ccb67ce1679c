//! All that a reload replaces, and what becomes of the grants that are in use.

use std::sync::{Arc, atomic::Ordering};

use arc_swap::Guard;

use super::{Broker, Endpoints, ReadCeiling, Trusted, Webhook};
use crate::{
    credential::TokenKey,
    evidence::{Entry, Verdict, record::RecordKey},
    ledger::{Policy, clock},
};

pub struct Setup {
    pub policy: Policy,
    pub ceiling: Option<ReadCeiling>,
    /// Refuse a CONNECT to port 443 outright, instead of inside the tunnel.
    pub refuse_on_connect: bool,
    pub endpoints: Endpoints,
    pub trusted: Vec<Trusted>,
    pub webhook: Option<Webhook>,
}

pub struct Keys {
    pub tokens: TokenKey,
    pub record: RecordKey,
}

impl Broker {
    /// It takes no lock.
    pub(super) fn setup(&self) -> Guard<Arc<Setup>> {
        self.setup.load()
    }

    /// Every request from here on goes by `setup`. A stream whose grant it changes ends as if revoked.
    pub async fn reload(&self, setup: Setup) {
        let new = Arc::new(setup);
        let old = self.setup.swap(new.clone());
        self.reloads.fetch_add(1, Ordering::SeqCst);
        self.reloaded.notify_one();
        let is_kept = |old: &_| new.endpoints.keyrings().any(|new| Arc::ptr_eq(old, new));
        let replaced = old.endpoints.keyrings().filter(|old| !is_kept(old));
        self.retired.lock().extend(replaced.cloned());
        // A service that comes back as it was has its keyring again.
        self.retired.lock().retain(|keyring| !is_kept(keyring));
        let services = old.endpoints.services().iter();
        for gone in services.filter(|old| !new.endpoints.services().contains(old)) {
            self.sessions.forget_links(gone);
        }
        // The others are checked when they are next used.
        for grant in self.sessions.serving() {
            drop(self.session(grant).await);
        }
        self.note_upkeep(Verdict::Reloaded, None);
    }

    pub fn replace_keys(&self, keys: Keys) {
        self.keys.store(keys.into());
    }

    /// An audit line for a change to the broker itself.
    pub fn note_upkeep(&self, verdict: Verdict, message: Option<&str>) {
        self.audit.record(&Entry {
            time: clock::now(),
            decision: &self.audit.new_decision(),
            verdict,
            message,
            ..Entry::default()
        });
    }

    /// With `stopping`, that is every minted token.
    pub(super) async fn revoke_unused(&self, stopping: bool) {
        let mut keyrings = self.retired.lock().clone();
        keyrings.iter().for_each(|keyring| keyring.release());
        keyrings.extend(self.setup().endpoints.keyrings().cloned());
        let revoking = keyrings.iter().map(|it| it.revoke_unused(stopping));
        futures_util::future::join_all(revoking).await;
    }
}
