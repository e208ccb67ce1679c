//! A service as one grant reaches it. Every request gets its credential here.

use std::sync::Arc;

use http::{Request, Response, StatusCode};

use super::endpoint::{Dispatch, Endpoint};
use crate::{
    credential::{Credential, Holder, Keyring, Need},
    dialect::Audience,
    effect::{Effect, Refusal, RepoName},
    grant::Permit,
    upstream::{Body, Purpose, SendError},
};

#[derive(Clone)]
pub struct Access {
    pub endpoint: Arc<Endpoint>,
    holder: Arc<Holder>,
    /// Chooses among the holder's tokens. `None` until a request's repository is known.
    repo: Option<RepoName>,
}

/// The credential for one request. A minted token is not revoked while a pass holds it.
pub struct Pass {
    /// `None` only if the service has none, or the request is to go without.
    credential: Option<Arc<Credential>>,
    only_reads: bool,
}

impl Access {
    pub fn new(endpoint: Arc<Endpoint>, holder: &Arc<Holder>, repo: Option<&RepoName>) -> Self {
        Self {
            endpoint,
            holder: holder.clone(),
            repo: repo.cloned(),
        }
    }

    pub fn for_effect(endpoint: Arc<Endpoint>, holder: &Arc<Holder>, effect: &Effect) -> Self {
        let repo = match effect {
            Effect::ReadForge { repos } => repos.first(),
            _ => effect.repo(),
        };
        Self::new(endpoint, holder, repo)
    }

    /// All that the grant needs, and so only for what `decide` has allowed.
    pub async fn permitted(&self, _: &Permit, audience: Audience) -> Result<Pass, Refusal> {
        self.pass(false, audience).await
    }

    /// For the broker's own look-ups.
    pub async fn reading(&self, audience: Audience) -> Result<Pass, Refusal> {
        self.pass(true, audience).await
    }

    /// Whether a request with this pass is worth building twice, in case of a 401.
    pub fn may_resend(&self, pass: &Pass) -> bool {
        pass.credential.is_some() && self.endpoint.keyring().is_some_and(Keyring::may_change)
    }

    /// A 401 shows that nothing was done, so `spare` follows it if there is a newer credential.
    pub async fn send(
        &self,
        pass: &Pass,
        (request, spare): (Request<Body>, Option<Box<Request<Body>>>),
        dispatch: Dispatch<'_>,
    ) -> Result<Response<Body>, SendError> {
        // A write may have waited for its turn for longer than a token lasts.
        let newer = match dispatch.purpose {
            Purpose::Write => Box::pin(self.newer(pass, None)).await,
            Purpose::Read => None,
        };
        let credential = newer.as_ref().or(pass.credential.as_ref());
        let sending = self
            .endpoint
            .send(request, credential.map(|c| &**c), dispatch);
        let response = sending.await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(newer) = Box::pin(self.newer(pass, credential)).await
            && let Some(spare) = spare
        {
            return Box::pin(self.endpoint.send(*spare, Some(&newer), dispatch)).await;
        }
        Ok(response)
    }

    /// This access with each token that might see what `path` asks for, where there is a choice.
    pub fn alternatives(&self, path: &str) -> Vec<Self> {
        let (need, keyring) = (self.need(true), self.endpoint.keyring());
        let keyring = keyring.filter(|_| self.repo.is_none());
        let mut repos = keyring.map_or_else(Vec::new, |keyring| keyring.alternatives(need));
        if repos.len() > 1 {
            let path = path.to_ascii_lowercase().replace("%2f", "/") + "/";
            let held = need.repos().map(|(repo, _)| repo);
            let named = held.filter(|repo| path.contains(&format!("/{repo}/")));
            if let Some(repo) = named.max_by_key(|repo| repo.as_str().len()) {
                repos = vec![repo];
            }
        }
        let with = |repo| Self::new(self.endpoint.clone(), &self.holder, Some(repo));
        repos.into_iter().map(with).collect()
    }

    async fn pass(&self, only_reads: bool, audience: Audience) -> Result<Pass, Refusal> {
        let credential = match self.endpoint.keyring() {
            Some(keyring) if audience != Audience::Anonymous => {
                Some(keyring.credential(self.need(only_reads), None).await?)
            }
            _ => None,
        };
        Ok(Pass {
            credential,
            only_reads,
        })
    }

    async fn newer(
        &self,
        pass: &Pass,
        rejected: Option<&Arc<Credential>>,
    ) -> Option<Arc<Credential>> {
        let keyring = self.endpoint.keyring().filter(|_| self.may_resend(pass))?;
        let latest = keyring
            .credential(self.need(pass.only_reads), rejected)
            .await
            .ok()?;
        (!rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, &latest))).then_some(latest)
    }

    fn need(&self, only_reads: bool) -> Need<'_> {
        Need {
            holder: &self.holder,
            service: &self.endpoint.service,
            repo: self.repo.as_ref(),
            only_reads,
        }
    }
}

impl Pass {
    /// Equal for two passes only if the service can't tell them apart.
    pub fn identity(&self) -> Option<u64> {
        self.credential.as_deref().map(Credential::id)
    }
}
