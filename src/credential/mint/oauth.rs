//! OAuth 2.0 (RFC 6749): client credentials and refresh tokens, and revocation by RFC 7009.

use std::{sync::Arc, time::Duration};

use http::{Request, header, request::Builder};
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use super::{Called, Calling, Desk, Issuer, Mint, Minted, Revocation, Scope};
use crate::{
    credential::{Known, Source, known::Remembered, placed::basic, renewed::later, source::Secret},
    dialect::{Answer, Asked},
    effect::{Refusal, RepoName, Target},
    upstream::SendError,
};

/// For an answer with no `expires_in`. If the token dies sooner, the first 401 replaces it.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(3600);

const LONGEST_REFRESH: Duration = Duration::from_secs(45);

/// Some issuers honour a replaced refresh token for a while.
const REPLACED_STAYS_KNOWN: Duration = Duration::from_secs(3600);

/// The settings of a client, whose secrets are `S`.
#[derive(Clone)]
pub struct OAuthClient<S = Source> {
    pub token_path: Target,
    pub revocation_path: Option<Target>,
    pub id: String,
    pub secret: Option<S>,
    pub auth: ClientAuth,
    /// Without one, the client asks in its own name.
    pub refresh_token: Option<S>,
    /// Further fields of the request, such as `scope`.
    pub fields: Vec<(&'static str, String)>,
}

/// Where the client's secret goes.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

pub struct OAuth {
    client: OAuthClient<Secret<SecretString>>,
    rotated: Mutex<Option<Rotated>>,
}

/// The refresh token that the issuer gave last, and the operator's that it descends from.
struct Rotated {
    seed: Arc<SecretString>,
    token: SecretString,
    _known: Remembered,
}

impl OAuth {
    pub fn new(client: OAuthClient, known: &Arc<Known>) -> Self {
        let id = client.id.clone();
        let parse = move |secret: &str| {
            let forms = vec![secret.to_owned(), client_basic(&id, secret).1];
            Ok((secret.into(), forms))
        };
        Self {
            client: OAuthClient {
                secret: client
                    .secret
                    .map(|source| Secret::new(source, known, parse)),
                refresh_token: client
                    .refresh_token
                    .map(|source| Secret::text(source, known)),
                token_path: client.token_path,
                revocation_path: client.revocation_path,
                id: client.id,
                auth: client.auth,
                fields: client.fields,
            },
            rotated: Mutex::default(),
        }
    }

    async fn call(&self, desk: &Desk, path: &Target, fields: &[(&str, &str)]) -> Called<Answer> {
        let (client, mut fields) = (&self.client, fields.to_vec());
        let secret = value_of(client.secret.as_ref()).await;
        let secret = secret.map_err(SendError::Unsent)?;
        let mut request = Request::post(path.uri());
        match (
            secret.as_deref().map(ExposeSecret::expose_secret),
            client.auth,
        ) {
            (Some(secret), ClientAuth::Basic) => {
                request = request.header(header::AUTHORIZATION, client_basic(&client.id, secret).0);
            }
            (secret, _) => {
                fields.push(("client_id", &client.id));
                fields.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        post_form(desk, request, &fields).await
    }

    /// The operator's token, until the issuer replaces it. A new one from the operator starts over.
    async fn refresh_token(&self, mint: &Mint, seed: &Arc<SecretString>) -> Called<SecretString> {
        if let Some(rotated) = &*self.rotated.lock()
            && rotated.seed.expose_secret() == seed.expose_secret()
            // Another node may have rotated it since.
            && mint.vault.ledger.cluster().is_none()
        {
            return Ok(rotated.token.clone());
        }
        let saved = mint.vault.ledger.rotated(mint.label.clone()).await;
        let saved = saved.map_err(|error| SendError::Unsent(error.into()))?;
        let token = saved.and_then(|sealed| mint.vault.unseal(&sealed, seed.expose_secret()));
        let token = token.unwrap_or_else(|| (**seed).clone());
        self.remember(&mint.desk, seed, &token);
        Ok(token)
    }

    /// The one before may be dead by now, so failing to save this one must not lose it.
    async fn rotate(&self, mint: &Mint, seed: &Arc<SecretString>, token: &SecretString) {
        self.remember(&mint.desk, seed, token);
        let save = async {
            let sealed = mint
                .vault
                .seal(token.expose_secret(), seed.expose_secret())?;
            Ok::<_, Refusal>(mint.vault.ledger.rotate(mint.label.clone(), sealed).await?)
        };
        if save.await.is_err() {
            tracing::error!(
                issuer = mint.label,
                "a new refresh token will not outlive this run"
            );
        }
    }

    fn remember(&self, desk: &Desk, seed: &Arc<SecretString>, token: &SecretString) {
        let forms = |token: &SecretString| vec![token.expose_secret().to_owned()];
        let mut rotated = self.rotated.lock();
        if let Some(replaced) = &*rotated {
            let until = later(Timestamp::now(), REPLACED_STAYS_KNOWN);
            desk.known.learn_until(forms(&replaced.token), until);
        }
        *rotated = Some(Rotated {
            seed: seed.clone(),
            token: token.clone(),
            _known: desk.known.learn(forms(token)),
        });
    }
}

impl Issuer for OAuth {
    fn check(&self) -> Asked<'_, ()> {
        Box::pin(async {
            value_of(self.client.secret.as_ref()).await?;
            value_of(self.client.refresh_token.as_ref()).await.map(drop)
        })
    }

    fn mint<'a>(&'a self, mint: &'a Mint, _: &'a Scope, _: &'a str) -> Calling<'a, Minted> {
        Box::pin(async move {
            let (client, desk) = (&self.client, &mint.desk);
            let seed = value_of(client.refresh_token.as_ref()).await;
            let seed = seed.map_err(SendError::Unsent)?;
            // An issuer that sees a refresh token twice may take it for stolen, and void them all.
            let _turn = match &seed {
                Some(_) => (mint.vault.ledger.lease(&mint.label, LONGEST_REFRESH).await)
                    .map_err(|error| SendError::Unsent(error.into()))?,
                None => None,
            };
            let refresh = match &seed {
                Some(seed) => Some(self.refresh_token(mint, seed).await?),
                None => None,
            };
            let refresh = refresh.as_ref().map(ExposeSecret::expose_secret);
            let mut fields = match refresh {
                Some(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
                None => vec![("grant_type", "client_credentials")],
            };
            fields.extend(client.fields.iter().map(|(name, value)| (*name, &**value)));
            let answer = self.call(desk, &client.token_path, &fields).await?;
            let json = desk.success(&answer, "for a token")?;
            if let (Some(seed), Ok(next)) = (&seed, desk.token_in(&json, "refresh_token"))
                && Some(next.expose_secret()) != refresh
            {
                self.rotate(mint, seed, &next).await;
            }
            access_token(desk, &json)
        })
    }

    fn revocation(&self) -> Revocation {
        match self.client.revocation_path {
            Some(_) => Revocation::WithToken,
            None => Revocation::Never,
        }
    }

    fn revoke<'a>(
        &'a self,
        desk: &'a Desk,
        token: &'a str,
        _: Option<&'a RepoName>,
    ) -> Calling<'a, bool> {
        Box::pin(async move {
            let Some(path) = &self.client.revocation_path else {
                return Ok(false);
            };
            let fields = [("token", token), ("token_type_hint", "access_token")];
            let answer = self.call(desk, path, &fields).await?;
            desk.success(&answer, "to revoke a token").map(|_| true)
        })
    }
}

pub(super) async fn post_form(
    desk: &Desk,
    request: Builder,
    fields: &[(&str, &str)],
) -> Called<Answer> {
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish();
    let request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    desk.call(request, form).await
}

pub(super) fn access_token(desk: &Desk, json: &Value) -> Called<Minted> {
    let stated = &json["expires_in"];
    // Microsoft's older endpoint gives the number as a string.
    let seconds = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let lifetime = lifetime.filter(|lifetime| !lifetime.is_zero());
    Ok(Minted {
        token: desk.token_in(json, "access_token")?,
        lifetime: Some(lifetime.unwrap_or(ASSUMED_LIFETIME)),
    })
}

async fn value_of(
    secret: Option<&Secret<SecretString>>,
) -> Result<Option<Arc<SecretString>>, Refusal> {
    match secret {
        Some(secret) => secret.get().await.map(Some),
        None => Ok(None),
    }
}

/// RFC 6749, 2.3.1: both parts are form-encoded first.
fn client_basic(id: &str, secret: &str) -> (String, String) {
    let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    basic(&encoded(id), &encoded(secret))
}
