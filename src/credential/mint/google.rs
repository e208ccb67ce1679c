//! Access tokens for Google's APIs, from a service account's key file (RFC 7523) or from the file
//! that `gcloud auth application-default login` writes.

use std::sync::Arc;

use http::Request;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    Calling, Issuer, Mint, Minted, Revocation, Scope,
    oauth::{access_token, post_form},
    signing::SigningKey,
};
use crate::{
    credential::{
        Known, Source,
        source::{Parsed, Secret},
    },
    dialect::Asked,
    upstream::SendError,
};

pub struct Google {
    account: Secret<Account>,
    scope: String,
}

enum Account {
    Service {
        email: String,
        key: SigningKey,
        key_id: Option<String>,
    },
    User {
        client_id: String,
        client_secret: SecretString,
        refresh_token: SecretString,
    },
}

impl Google {
    /// A key file names this too, but what a file says must not choose where its key is used.
    pub const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

    pub fn new(key_file: Source, scopes: &[String], known: &Arc<Known>) -> Self {
        Self {
            account: Secret::new(key_file, known, Account::parse),
            scope: match scopes {
                [] => "https://www.googleapis.com/auth/cloud-platform".into(),
                scopes => scopes.join(" "),
            },
        }
    }
}

impl Issuer for Google {
    fn check(&self) -> Asked<'_, ()> {
        Box::pin(async { self.account.get().await.map(drop) })
    }

    fn mint<'a>(&'a self, mint: &'a Mint, _: &'a Scope, _: &'a str) -> Calling<'a, Minted> {
        Box::pin(async move {
            let desk = &mint.desk;
            let account = self.account.get().await.map_err(SendError::Unsent)?;
            let jwt;
            let fields = match &*account {
                Account::Service { email, key, key_id } => {
                    let claims = json!({"iss": email, "scope": self.scope, "aud": Self::TOKEN_URL});
                    let signed = key.assertion(claims, key_id.as_deref(), desk);
                    jwt = signed.map_err(SendError::Unsent)?;
                    let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
                    vec![("grant_type", grant), ("assertion", &jwt)]
                }
                Account::User {
                    client_id,
                    client_secret,
                    refresh_token,
                } => vec![
                    ("grant_type", "refresh_token"),
                    ("client_id", client_id),
                    ("client_secret", client_secret.expose_secret()),
                    ("refresh_token", refresh_token.expose_secret()),
                    ("scope", &self.scope),
                ],
            };
            let answer = post_form(desk, Request::post("/token"), &fields).await?;
            access_token(desk, &desk.success(&answer, "for a token")?)
        })
    }

    /// Revoking a user's access token would revoke the refresh token with it.
    fn revocation(&self) -> Revocation {
        Revocation::Never
    }
}

impl Account {
    fn parse(text: &str) -> Parsed<Self> {
        const UNFIT: &str = "is not Google's JSON for a `service_account` or an `authorized_user`";
        let file: Value = serde_json::from_str(text).map_err(|_| UNFIT)?;
        let field = |name: &str| file[name].as_str().ok_or(UNFIT);
        match field("type")? {
            "service_account" => {
                let (key, forms) = SigningKey::parse(field("private_key")?)?;
                let account = Self::Service {
                    email: field("client_email")?.into(),
                    key,
                    key_id: field("private_key_id").ok().map(Into::into),
                };
                Ok((account, forms))
            }
            "authorized_user" => {
                let (secret, token) = (field("client_secret")?, field("refresh_token")?);
                let account = Self::User {
                    client_id: field("client_id")?.into(),
                    client_secret: secret.into(),
                    refresh_token: token.into(),
                };
                Ok((account, vec![secret.into(), token.into()]))
            }
            _ => Err(UNFIT),
        }
    }
}
