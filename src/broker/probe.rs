//! Reads with a service's credential for the operator, outside any grant.

use std::sync::Arc;

use super::{Broker, access::Access};
use crate::{
    credential::{Holder, Offers},
    dialect::{Answer, Lookup, Query},
    effect::{Refusal, RepoName, Service},
    ledger::clock,
};

pub struct Probe {
    access: Access,
    /// Its tokens are minted, each for one repository.
    pub is_for_one_repo: bool,
    pub repo: Option<RepoName>,
}

impl Broker {
    /// `None` if the service has no credential. Fails if its secret can't be read.
    pub async fn probe(
        &self,
        service: &Arc<Service>,
        offers: &Offers,
        repo: Option<&str>,
    ) -> Result<Option<Probe>, Refusal> {
        let endpoint = self.setup().endpoints.of(service)?;
        let Some(keyring) = endpoint.keyring() else {
            return Ok(None);
        };
        let repo = repo.and_then(|name| service.repo(name).ok());
        let holder = Holder::for_probe(service, repo.as_ref(), clock::now());
        self.borrow(&holder, offers)?;
        keyring.check_for(&holder, service).await?;
        Ok(Some(Probe {
            is_for_one_repo: service.is_forge() && keyring.mints(),
            access: Access::new(endpoint.clone(), &holder, repo.as_ref()),
            repo,
        }))
    }

    pub(super) fn borrow(&self, holder: &Holder, offers: &Offers) -> Result<(), Refusal> {
        let mut loans = Vec::new();
        for (name, secret) in offers {
            let endpoint = self.setup().endpoints.named(name)?;
            let loan = (endpoint.keyring()).and_then(|keyring| keyring.borrow(secret.as_ref()));
            loans.extend(loan.map(|loan| (endpoint.service.name.clone(), loan)));
        }
        holder.lend(loans);
        Ok(())
    }
}

impl Probe {
    pub async fn get(&self, path: &str) -> Result<Answer, Refusal> {
        let query = Query::get(self.access.service(), path);
        self.access.read(query).await
    }
}
