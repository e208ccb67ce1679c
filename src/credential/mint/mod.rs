//! Tokens that are minted for what grants need, shared by scope, and revoked once unused.

mod desk;
mod gitea;
mod github;
mod gitlab;
mod google;
mod oauth;
mod revoke;
mod signing;
mod vault;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

pub use desk::Desk;
pub use gitea::GiteaTokens;
pub use github::GitHubApp;
pub use gitlab::ProjectTokens;
pub use google::Google;
pub use oauth::{ClientAuth, OAuth, OAuthClient};
pub use vault::Vault;

use super::{
    Credential, Holder, Need, Placement,
    holder::Rights,
    renewed::{Freshness, Renewal, Renewed, later},
    unavailable,
};
use crate::{
    dialect::Asked,
    effect::{Refusal, RepoName},
    ledger::{Cluster, MintRecord},
    upstream::SendError,
};
use desk::Called;
use revoke::Outstanding;

/// How long a token that does not expire is used before it is replaced.
const ROTATION: Duration = Duration::from_secs(3600);

/// One provider's way to make and revoke tokens.
pub trait Issuer: Send + Sync {
    /// Reads the secrets that minting takes, and mints nothing.
    fn check(&self) -> Asked<'_, ()>;

    /// The least that a token for `need` must be able to do.
    fn scope(&self, _need: Need<'_>) -> Result<Scope, Refusal> {
        Ok(Scope::default())
    }

    /// `name` is for an issuer that revokes [`Revocation::ByName`].
    fn mint<'a>(&'a self, mint: &'a Mint, scope: &'a Scope, name: &'a str) -> Calling<'a, Minted>;

    fn revocation(&self) -> Revocation;

    /// Whether the issuer had such a token. `handle` is the token or its name, as `revocation` says.
    fn revoke<'a>(
        &'a self,
        _desk: &'a Desk,
        _handle: &'a str,
        _repo: Option<&'a RepoName>,
    ) -> Calling<'a, bool> {
        Box::pin(async { Ok(false) })
    }
}

pub type Calling<'a, T> = BoxFuture<'a, Called<T>>;

/// All that tells one token of a service from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Sorted; empty if the issuer can't narrow a token to repositories.
    repos: Vec<RepoName>,
    rights: Rights,
}

pub struct Minted {
    token: SecretString,
    /// `None` if it lasts until it is revoked.
    lifetime: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Revocation {
    Never,
    ByName,
    WithToken,
}

/// The tokens of one service.
pub struct Mint {
    /// What its records in the ledger are filed under.
    label: String,
    issuer: Box<dyn Issuer>,
    desk: Desk,
    vault: Arc<Vault>,
    placement: Placement,
    slots: Mutex<HashMap<Scope, Slot>>,
    outstanding: Mutex<Vec<Outstanding>>,
}

struct Slot {
    token: Arc<Renewed<Credential>>,
    holders: HashMap<u64, Arc<Holder>>,
}

impl Scope {
    /// Covers those of the holder's repositories that `shares` picks.
    fn of(need: Need<'_>, shares: impl Fn(&RepoName) -> bool) -> Self {
        let mut scope = Self::default();
        for (repo, rights) in need.repos().filter(|(repo, _)| shares(repo)) {
            scope.repos.push(repo.clone());
            scope.rights = scope.rights | rights;
        }
        scope.repos.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        scope
    }

    fn first_repo(&self) -> Called<&RepoName> {
        let none = || SendError::Unsent(unavailable("the token would be for no repository"));
        self.repos.first().ok_or_else(none)
    }
}

impl Mint {
    /// Takes on the revoking of what an earlier run left behind.
    pub fn new(
        service: &str,
        issuer: Box<dyn Issuer>,
        desk: Desk,
        placement: Placement,
        vault: &Arc<Vault>,
    ) -> Arc<Self> {
        let mint = Arc::new(Self {
            outstanding: Mutex::default(),
            label: format!("{service} at {}", desk.origin),
            issuer,
            desk,
            vault: vault.clone(),
            placement,
            slots: Mutex::default(),
        });
        mint.adopt_orphans();
        mint
    }

    fn adopt_orphans(&self) {
        let orphans = self.vault.adopt(&self.label).into_iter().map(|record| {
            let sealed = record.token.as_ref();
            let token = sealed.and_then(|token| self.vault.unseal(token, &record.name));
            let placed = token
                .and_then(|token| Credential::new(token.expose_secret(), &self.placement).ok());
            let known = placed.map(|(_, forms)| self.desk.known.learn(forms));
            Outstanding::new(record, None, known)
        });
        self.outstanding.lock().extend(orphans);
    }

    pub(super) fn issuer(&self) -> &dyn Issuer {
        &*self.issuer
    }

    /// `rejected` is a token that the service has just turned down.
    pub(super) async fn credential(
        self: &Arc<Self>,
        need: Need<'_>,
        rejected: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>, Refusal> {
        let scope = self.issuer.scope(need)?;
        let token = self.hold(scope.clone(), need.holder);
        if let Some(rejected) = rejected {
            token.discard(rejected);
        }
        token.get(|| self.clone().renew(scope)).await
    }

    fn hold(&self, scope: Scope, holder: &Arc<Holder>) -> Arc<Renewed<Credential>> {
        let mut slots = self.slots.lock();
        let slot = slots.entry(scope).or_insert_with(|| Slot {
            token: Renewed::new(),
            holders: HashMap::new(),
        });
        (slot.holders.entry(holder.id())).or_insert_with(|| holder.clone());
        slot.token.clone()
    }

    /// A lost answer gets one more try, under a new name. The first name is revoked like any other.
    async fn renew(self: Arc<Self>, scope: Scope) -> Renewal<Credential> {
        let mut minted = self.mint(&scope).await;
        if matches!(minted, Err(SendError::Lost(_))) {
            minted = self.mint(&scope).await;
        }
        minted.map_err(Refusal::from).inspect_err(|refusal| {
            tracing::warn!(issuer = self.label, "{}", refusal.message);
        })
    }

    async fn mint(&self, scope: &Scope) -> Called<(Arc<Credential>, Freshness)> {
        let (asked_at, revocation) = (Timestamp::now(), self.issuer.revocation());
        let mut record = MintRecord {
            name: format!("effectgate-{:032x}", fastrand::u128(..)),
            issuer: self.label.clone(),
            repo: scope.repos.first().cloned(),
            asked_at,
            expires_at: None,
            token: None,
            node: self.vault.ledger.cluster().map(Cluster::node),
        };
        if revocation == Revocation::ByName {
            self.record(&record).await?;
        }
        let minted = self.issuer.mint(self, scope, &record.name).await;
        let Minted { token, lifetime } = match minted {
            Ok(minted) => minted,
            Err(error) if revocation == Revocation::ByName => {
                self.abandon(record, &error).await;
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let token = token.expose_secret();
        record.expires_at = lifetime.map(|lifetime| later(Timestamp::now(), lifetime));
        // Even one that can't be revoked is kept, so that it is still hidden after a restart.
        if revocation != Revocation::ByName {
            let sealed = self.vault.seal(token, &record.name);
            record.token = Some(sealed.map_err(SendError::Unsent)?);
        }
        let recorded = self.record(&record).await;
        let (credential, forms) = match Credential::new(token, &self.placement) {
            Ok((credential, forms)) => (Some(Arc::new(credential)), forms),
            Err(_) => (None, vec![token.to_owned()]),
        };
        // Whatever goes wrong from here on, the token is hidden and will be revoked.
        let known = self.desk.known.learn(forms);
        let outstanding = Outstanding::new(record, credential.as_ref(), Some(known));
        self.outstanding.lock().push(outstanding);
        recorded?;
        let unsendable = || self.desk.fault("gave a token that no header can carry");
        let credential = credential.ok_or_else(|| SendError::Unsent(unsendable()))?;
        let lifetime = lifetime.unwrap_or(ROTATION);
        Ok((credential, Freshness::of_token(asked_at, lifetime)))
    }

    async fn record(&self, record: &MintRecord) -> Called<()> {
        let recorded = self.vault.ledger.record_mint(record.clone()).await;
        recorded.map_err(|error| SendError::Unsent(error.into()))
    }
}
