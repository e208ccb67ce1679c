//! The `[parent_proxy]` table.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::anyhow;
use rustls::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{credential::SecretTable, resolve};
use crate::{
    credential::{Known, Source, for_parent},
    effect::Origin,
    grant::{Mistake, Spanned},
    upstream::{Exception, Parent, Trust},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParentTable {
    /// The proxy, such as `"http://proxy.corp.example:3128"`.
    url: Spanned<String>,
    /// With this, the credential is its password. Without, it is a bearer token.
    username: Option<Spanned<String>>,
    /// Where its secret comes from. Never the secret itself.
    credential: Option<Spanned<SecretTable>>,
    /// For an https proxy: trust the authorities in this PEM file, instead of the system's.
    ca_file: Option<PathBuf>,
    /// Domains and address ranges that are dialled directly.
    #[serde(default)]
    except: Vec<Spanned<String>>,
    /// Trust the proxy to resolve hosts that only a grant names, and to refuse private addresses.
    #[serde(default)]
    resolves_names: bool,
}

pub struct ParentSettings {
    origin: Origin,
    username: Option<String>,
    credential: Option<Source>,
    ca_file: Option<PathBuf>,
    except: Vec<Exception>,
    resolves_names: bool,
}

impl ParentTable {
    pub fn read(self, folder: &Path) -> Result<ParentSettings, Mistake> {
        let url = self.url.get_ref().parse::<http::Uri>().ok();
        let origin = url.filter(|url| url.path() == "/" && url.query().is_none());
        let origin = origin
            .and_then(|url| Origin::of(&url).ok())
            .ok_or_else(|| {
                let message = "expected a URL such as \"http://proxy.corp.example:3128\"; \
                a user goes in `username`, and a password in `credential`";
                Mistake::at(self.url.span(), message).hidden()
            })?;
        if let (Some(username), None) = (&self.username, &self.credential) {
            let message = "`username` needs its password, as `credential = { env = \"NAME\" }`";
            return Err(Mistake::at(username.span(), message));
        }
        let credential = self.credential.map(|table| {
            let span = table.span();
            (table.into_inner().read(folder)).map_err(|why| Mistake::at(span, why).hidden())
        });
        let except = (self.except.iter())
            .map(|text| (text.get_ref().parse()).map_err(|why| Mistake::at(text.span(), why)));
        Ok(ParentSettings {
            origin,
            username: self.username.map(Spanned::into_inner),
            credential: credential.transpose()?,
            ca_file: self.ca_file.map(|path| resolve(folder, &path)),
            except: except.collect::<Result<_, _>>()?,
            resolves_names: self.resolves_names,
        })
    }
}

impl ParentSettings {
    /// Fails if its secret can't be read.
    pub async fn open(
        &self,
        public_tls: &Arc<ClientConfig>,
        known: &Arc<Known>,
    ) -> anyhow::Result<Parent> {
        let tls = match &self.ca_file {
            Some(path) => Trust::file(path)
                .map_err(|error| anyhow!("parent_proxy.ca_file: {}: {error}", path.display()))?
                .client_config()?,
            None => public_tls.clone(),
        };
        let authorization = (self.credential.clone())
            .map(|source| for_parent(source, self.username.clone(), known));
        if let Some(authorization) = &authorization {
            let checked = authorization().await;
            checked.map_err(|refusal| anyhow!("parent_proxy.credential: {}", refusal.message))?;
        }
        Ok(Parent {
            origin: self.origin.clone(),
            tls: self.origin.tls().then_some(tls),
            authorization,
            except: self.except.clone(),
            resolves_names: self.resolves_names,
        })
    }
}
