//! Turns a service's settings into its connections and its keyring.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use rustls::ClientConfig;

use super::{
    Keyrings, ServiceSettings,
    credential::{CredentialSettings, url},
    digest::Written,
    service::Dialling,
};
use crate::{
    broker::Declared,
    credential::{
        Aws, Keyring, Known, Placement, Provider,
        mint::{Desk, GitHubApp, GiteaTokens, Google, Issuer, Mint, OAuth, ProjectTokens, Vault},
    },
    dialect::exchange::TokenUrl,
    effect::{Digest, Limits, Origin},
    upstream::{Destination, Network, Trust, Upstream},
};

/// Google's client libraries do not agree on one.
const GOOGLE_TOKEN_URLS: [&str; 3] = [
    Google::TOKEN_URL,
    "https://www.googleapis.com/oauth2/v4/token",
    "https://accounts.google.com/o/oauth2/token",
];

/// What all services share.
pub struct Commons {
    /// Serves unless there is a `ca_file`.
    pub public_tls: Arc<ClientConfig>,
    pub network: Arc<dyn Network>,
    pub limits: Limits,
    pub known: Arc<Known>,
    pub vault: Arc<Vault>,
}

impl ServiceSettings {
    /// Fails if a secret that the settings name can't be read.
    pub async fn open(&self, commons: &Commons, earlier: &Keyrings) -> anyhow::Result<Declared> {
        let name = &self.service.name;
        let tls =
            (self.dialling.tls(commons)).with_context(|| format!("services.{name}.ca_file"))?;
        let keyring = self.keyring(commons, earlier).await;
        Ok(Declared {
            service: self.service.clone(),
            connect_to: self.dialling.connect_to.clone(),
            tls,
            keyring: keyring.with_context(|| format!("services.{name}.credential"))?,
            token_urls: self.token_urls(),
        })
    }

    async fn keyring(
        &self,
        commons: &Commons,
        earlier: &Keyrings,
    ) -> anyhow::Result<Option<Arc<Keyring>>> {
        let Some(settings) = self.credential.clone() else {
            return Ok(None);
        };
        let keyring = match earlier.get(&self.service.name) {
            Some((digest, keyring)) if *digest == self.digest() => keyring.clone(),
            replaced => {
                let known = replaced.map_or_else(|| commons.known.part(), |(_, it)| it.known());
                Keyring::new(self.provider(settings, commons, &known)?, known).into()
            }
        };
        // Read only once a grant uses it: a dummy such as "not-needed" would be masked and refused everywhere.
        if self.is_credential_implied && !self.service.is_forge() {
            return Ok(Some(keyring));
        }
        match keyring.check().await {
            Err(refusal) if !self.is_credential_implied => bail!("{}", refusal.message),
            _ => Ok(Some(keyring)),
        }
    }

    fn provider(
        &self,
        settings: CredentialSettings,
        commons: &Commons,
        known: &Arc<Known>,
    ) -> anyhow::Result<Provider> {
        let service = &self.service;
        let (mut origin, api) = (
            service.api().0.clone(),
            service.prefix.clone() + service.api().1,
        );
        let mut dialling = Dialling::default();
        let issuer: Box<dyn Issuer> = match settings {
            CredentialSettings::Static(source, placement) => {
                return Ok(Provider::fixed(source, placement, known));
            }
            CredentialSettings::Aws(aws) => return Ok(Provider::Aws(Aws::new(aws, origin, known))),
            CredentialSettings::GitHubApp { id, key } => {
                Box::new(GitHubApp::new(id, key, api, known))
            }
            CredentialSettings::GitLabToken { personal_token } => {
                Box::new(ProjectTokens::new(personal_token, api, known))
            }
            CredentialSettings::GiteaToken { username, password } => {
                Box::new(GiteaTokens::new(username, password, &api, known))
            }
            CredentialSettings::OAuth(issuer, client, own) => {
                (origin, dialling) = (issuer, own);
                Box::new(OAuth::new(*client, known))
            }
            CredentialSettings::Google(key, scopes, own) => {
                (origin, dialling) = (url(Google::TOKEN_URL).context("no token URL")?.0, own);
                Box::new(Google::new(key, &scopes, known))
            }
        };
        let upstream = dialling.or(&self.dialling).upstream(&origin, commons)?;
        let (desk, placement) = (
            Desk::new(origin, upstream, known),
            Placement::usual(service.kind),
        );
        let mint = Mint::new(&service.name, issuer, desk, placement, &commons.vault);
        Ok(Provider::Minted(mint))
    }

    pub(super) fn note_table(&mut self, written: &Written) {
        let table = written.get("services").map(|all| &all[&*self.service.name]);
        self.table = table.cloned().unwrap_or_default();
    }

    /// Of all that its keyring is made from and would not read again by itself.
    pub(super) fn digest(&self) -> Digest {
        let issuers = match &self.credential {
            Some(CredentialSettings::OAuth(.., own) | CredentialSettings::Google(.., own)) => own,
            _ => &self.dialling,
        };
        let roots = issuers.ca_file.as_ref().or(self.dialling.ca_file.as_ref());
        let roots = roots.and_then(|path| std::fs::read(path).ok());
        Digest::of([
            self.terms().digest.as_ref(),
            self.table.to_string().as_bytes(),
            self.lendable().flatten().unwrap_or_default().as_bytes(),
            &roots.unwrap_or_default(),
        ])
    }

    pub fn has_credential(&self) -> bool {
        self.credential.is_some()
    }

    pub fn token_urls(&self) -> Vec<TokenUrl> {
        let is_on_google = self.service.origin.host().ends_with(".googleapis.com");
        let google = || GOOGLE_TOKEN_URLS.into_iter().filter_map(url).collect();
        let urls = match &self.credential {
            Some(CredentialSettings::OAuth(origin, client, _)) => {
                vec![(origin.clone(), client.token_path.clone())]
            }
            Some(CredentialSettings::Google(..)) => google(),
            Some(_) if is_on_google && !self.is_credential_implied => google(),
            _ => Vec::new(),
        };
        let own = |(origin, path)| TokenUrl::new(&self.service, origin, &path);
        urls.into_iter().map(own).collect()
    }
}

impl Dialling {
    fn or(self, other: &Self) -> Self {
        Self {
            connect_to: self.connect_to.or_else(|| other.connect_to.clone()),
            ca_file: self.ca_file.or_else(|| other.ca_file.clone()),
        }
    }

    fn tls(&self, commons: &Commons) -> anyhow::Result<Arc<ClientConfig>> {
        let Some(path) = &self.ca_file else {
            return Ok(commons.public_tls.clone());
        };
        let trust = Trust::file(path).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        Ok(trust.client_config()?)
    }

    pub(super) fn upstream(self, origin: &Origin, commons: &Commons) -> anyhow::Result<Upstream> {
        let destination = Destination {
            origin: origin.clone(),
            tls: self.tls(commons)?,
            connect_to: self.connect_to,
            may_be_private: true,
        };
        Upstream::new(destination, commons.network.clone(), &commons.limits)
            .map_err(|error| anyhow!(error))
    }
}
