//! A service's credential, however it is come by.

use std::sync::Arc;

use secrecy::SecretString;

use super::{
    Aws, Credential, Holder, Known, Loan, Mint, Need, Placement, Scrubber, Source, source::Secret,
};
use crate::effect::{Refusal, RepoName, Service};

pub struct Keyring {
    provider: Provider,
    known: Arc<Known>,
}

pub enum Provider {
    Static(Secret<Credential>),
    Minted(Arc<Mint>),
    Aws(Aws),
}

impl Provider {
    pub fn fixed(source: Source, placement: Placement, known: &Arc<Known>) -> Self {
        Self::Static(Secret::placed(source, known, placement))
    }
}

impl Keyring {
    /// `known` is what the provider tells its secrets to.
    pub fn new(provider: Provider, known: Arc<Known>) -> Self {
        Self { provider, known }
    }

    /// Whether the operator's secrets can be read. Nothing is minted.
    pub async fn check(&self) -> Result<(), Refusal> {
        match &self.provider {
            Provider::Static(secret) => secret.get().await.map(drop),
            Provider::Minted(mint) => mint.issuer().check().await,
            Provider::Aws(aws) => aws.signer().await.map(drop),
        }
    }

    /// The same, for a holder that may have brought its own.
    pub async fn check_for(&self, holder: &Holder, service: &Service) -> Result<(), Refusal> {
        match holder.loan(service) {
            Some(loan) => loan.credential().map(drop),
            None => self.check().await,
        }
    }

    pub fn borrow(&self, offered: Option<&SecretString>) -> Option<Loan> {
        match &self.provider {
            Provider::Static(own) => Loan::new(own, offered),
            _ => None,
        }
    }

    pub fn mints(&self) -> bool {
        matches!(self.provider, Provider::Minted(_))
    }

    /// `rejected` is one that the service has just answered with 401.
    pub async fn credential(
        &self,
        need: Need<'_>,
        rejected: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>, Refusal> {
        let got = match &self.provider {
            Provider::Static(secret) => match need.holder.loan(need.service) {
                Some(loan) => loan.credential(),
                None => {
                    rejected.inspect(|rejected| secret.discard(rejected));
                    secret.get().await
                }
            },
            Provider::Minted(mint) => Box::pin(mint.credential(need, rejected)).await,
            Provider::Aws(aws) => {
                (Box::pin(aws.signer()).await).map(|signer| Arc::new(signer.into()))
            }
        };
        got.map_err(|refusal| refusal.by(format!("services.{}.credential", need.service.name)))
    }

    /// Whether one that is rejected may have a successor.
    pub fn may_change(&self) -> bool {
        match &self.provider {
            Provider::Static(secret) => secret.may_change(),
            Provider::Minted(_) => true,
            Provider::Aws(_) => false,
        }
    }

    /// One of the holder's repositories for each token that it has here, if tokens are minted.
    pub fn alternatives<'a>(&self, need: Need<'a>) -> Vec<&'a RepoName> {
        let Provider::Minted(mint) = &self.provider else {
            return Vec::new();
        };
        let mut scopes = std::collections::HashSet::new();
        let has_own_token = |repo: &&'a RepoName| {
            let repo = Some(*repo);
            scopes.insert(mint.issuer().scope(Need { repo, ..need }).ok())
        };
        let repos = need.repos().map(|(repo, _)| repo);
        repos.filter(has_own_token).collect()
    }

    pub fn aws(&self) -> Option<&Aws> {
        match &self.provider {
            Provider::Aws(aws) => Some(aws),
            _ => None,
        }
    }

    pub fn scrubber(&self) -> Arc<Scrubber> {
        self.known.scrubber()
    }

    /// For the keyring that replaces this one, which must hide this one's secrets too.
    pub fn known(&self) -> Arc<Known> {
        self.known.clone()
    }

    /// No grant holds its tokens any longer.
    pub fn release(&self) {
        if let Provider::Minted(mint) = &self.provider {
            mint.release();
        }
    }

    /// With `stopping`, that is every token.
    pub async fn revoke_unused(&self, stopping: bool) {
        if let Provider::Minted(mint) = &self.provider {
            mint.revoke_unused(stopping).await;
        }
    }
}
