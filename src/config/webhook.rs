//! The `[webhook]` table.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{
    Commons,
    credential::{SecretTable, url},
    service::Dialling,
};
use crate::{
    broker::Webhook,
    credential::{Secret, Source},
    grant::{Mistake, Spanned},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct WebhookTable {
    /// Where to POST. A chat's URL is a secret, so it can be `{ env = "NAME" }` or `{ file = "PATH" }`.
    url: Spanned<Address>,
    /// Dial this "host:port" instead.
    connect_to: Option<Spanned<String>>,
    /// Trust these certificates instead of the system's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a URL, or { env = \"NAME\" }")]
enum Address {
    Plain(String),
    Secret(SecretTable),
}

pub struct WebhookSettings {
    url: Result<String, Source>,
    dialling: Dialling,
}

const EXPECTED: &str = "expected a URL, such as \"https://chat.example.com/hooks/1\"";

impl WebhookTable {
    pub fn read(self, folder: &Path) -> Result<WebhookSettings, Mistake> {
        let span = self.url.span();
        let mistake = |why: &str| Mistake::at(span.clone(), why).hidden();
        let url = match self.url.into_inner() {
            Address::Plain(text) if url(&text).is_some() => Ok(text),
            Address::Plain(_) => return Err(mistake(EXPECTED)),
            Address::Secret(table) => Err(table.read(folder).map_err(|why| mistake(&why))?),
        };
        let dialling = Dialling::read(self.connect_to, self.ca_file, folder)?;
        Ok(WebhookSettings { url, dialling })
    }
}

impl WebhookSettings {
    /// `page` is where people reach the review page, if there is one.
    pub async fn open(&self, commons: &Commons, page: Option<String>) -> anyhow::Result<Webhook> {
        let text = match &self.url {
            Ok(text) => text.clone(),
            Err(source) => {
                let secret = Secret::text(source.clone(), &commons.known).get().await;
                let secret = secret.map_err(|refusal| anyhow!(refusal.message));
                secret.context("webhook.url")?.expose_secret().to_owned()
            }
        };
        let (origin, target) = url(&text).context(EXPECTED).context("webhook.url")?;
        let upstream = self.dialling.clone().upstream(&origin, commons);
        Ok(Webhook {
            upstream: upstream.context("webhook")?,
            target,
            page,
        })
    }
}
