//! One `[services.NAME]` table.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use http::Uri;
use rustls::ClientConfig;
use serde::Deserialize;
use toml::Spanned;

use super::{host_and_port, resolve};
use crate::{
    broker::Declared,
    credential::{Credential, Placement, Source},
    effect::{Origin, Service, ServiceKind, Target},
    grant::Mistake,
    upstream::Trust,
};

pub struct ServiceSettings {
    pub service: Arc<Service>,
    connect_to: Option<Origin>,
    ca_file: Option<PathBuf>,
    credential: Option<(Source, Placement)>,
}

/// Services that need no table: name, kind, URL, and the variable that holds the credential.
pub const BUILT_IN: [(&str, ServiceKind, &str, &str); 2] = [
    (
        "github",
        ServiceKind::GitHub,
        "https://github.com",
        "GH_TOKEN",
    ),
    (
        "gitlab",
        ServiceKind::GitLab,
        "https://gitlab.com",
        "GITLAB_TOKEN",
    ),
];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceTable {
    kind: Option<ServiceKind>,
    url: Option<Spanned<String>>,
    connect_to: Option<Spanned<String>>,
    ca_file: Option<PathBuf>,
    credential: Option<Spanned<CredentialTable>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct CredentialTable {
    env: Option<String>,
    file: Option<PathBuf>,
    header: Option<String>,
    username: Option<String>,
}

impl ServiceSettings {
    /// The variable that a client would look for this service's credential in.
    pub fn variable(&self) -> Option<&str> {
        match &self.credential {
            Some((Source::Variable(name), _)) => Some(name),
            _ => None,
        }
    }

    /// Reads the credential and the roots. `public_tls` serves unless there is a `ca_file`.
    pub fn open(&self, public_tls: &Arc<ClientConfig>) -> anyhow::Result<Declared> {
        let name = &self.service.name;
        let tls = match &self.ca_file {
            Some(path) => Trust::file(path)
                .map_err(|error| anyhow!("services.{name}.ca_file: {}: {error}", path.display()))?
                .client_config()?,
            None => public_tls.clone(),
        };
        let credential = self.credential.as_ref().map(|(source, placement)| {
            let secret = source.read().map_err(anyhow::Error::msg)?;
            Credential::new(&secret, placement).with_context(|| source.to_string())
        });
        Ok(Declared {
            service: self.service.clone(),
            connect_to: self.connect_to.clone(),
            tls,
            credential: credential
                .transpose()
                .with_context(|| format!("services.{name}.credential"))?,
        })
    }
}

impl ServiceTable {
    pub fn read(self, name: Spanned<String>, folder: &Path) -> Result<ServiceSettings, Mistake> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if name.get_ref().is_empty() || !name.get_ref().bytes().all(is_plain) {
            return Err(Mistake::at(
                name.span(),
                "a service's name is made of letters, digits, `-`, `_` and `.`",
            ));
        }
        let built_in = BUILT_IN.iter().find(|(known, kind, ..)| {
            known == name.get_ref() && self.kind.is_none_or(|own| own == *kind)
        });
        let missing = |key| Mistake::at(name.span(), format!("this service needs a `{key}`"));
        let kind = self
            .kind
            .or(built_in.map(|(_, kind, ..)| *kind))
            .ok_or_else(|| missing("kind"))?;
        let url = self
            .url
            .or(built_in.map(|(_, _, url, _)| Spanned::new(name.span(), (*url).to_owned())));
        let (origin, prefix) = base_url(&url.ok_or_else(|| missing("url"))?)?;
        let usual = built_in.map(|(.., variable)| CredentialTable {
            env: Some((*variable).to_owned()),
            ..CredentialTable::default()
        });
        let credential = self
            .credential
            .or(usual.map(|table| Spanned::new(name.span(), table)))
            .map(|table| {
                let span = table.span();
                table
                    .into_inner()
                    .read(kind, folder)
                    .map_err(|why| Mistake::at(span, why).hidden())
            });
        Ok(ServiceSettings {
            service: Service::declared(name.get_ref(), kind, origin, prefix).into(),
            connect_to: self
                .connect_to
                .map(|text| host_and_port(&text))
                .transpose()?,
            ca_file: self.ca_file.map(|path| resolve(folder, &path)),
            credential: credential.transpose()?,
        })
    }
}

impl CredentialTable {
    fn read(self, kind: ServiceKind, folder: &Path) -> Result<(Source, Placement), &'static str> {
        let is_variable = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && crate::effect::secrets::Scanner::new([])
                    .find(name.as_bytes())
                    .next()
                    .is_none()
        };
        let source = match (self.env, self.file) {
            (Some(name), None) if is_variable(&name) => Source::Variable(name),
            (Some(_), None) => {
                return Err("`env` must be the name of a variable, such as \"GITEA_TOKEN\"");
            }
            (None, Some(path)) => Source::File(resolve(folder, &path)),
            _ => return Err("a credential needs either `env` or `file`"),
        };
        let placement = match (self.header, self.username) {
            (Some(name), None) => Placement::Header(
                name.parse()
                    .map_err(|_| "`header` must be a header's name")?,
            ),
            (None, Some(username)) => Placement::Basic { username },
            (None, None) => match kind {
                ServiceKind::Git => Placement::Basic {
                    username: "git".into(),
                },
                ServiceKind::GitHub | ServiceKind::Gitea => Placement::Forge {
                    git_username: "x-access-token",
                },
                ServiceKind::GitLab => Placement::Forge {
                    git_username: "oauth2",
                },
                ServiceKind::Http => Placement::Bearer,
            },
            (Some(_), Some(_)) => {
                return Err("a credential takes `header` or `username`, not both");
            }
        };
        Ok((source, placement))
    }
}

fn base_url(text: &Spanned<String>) -> Result<(Origin, String), Mistake> {
    if text.get_ref().contains(['@', '?', '#']) {
        let message = "`url` may have no user, password or query; a secret goes in `credential`";
        return Err(Mistake::at(text.span(), message).hidden());
    }
    let read = || {
        let url: Uri = text.get_ref().trim().parse().ok()?;
        let prefix = Target::from_text(url.path())
            .ok()?
            .path()
            .trim_end_matches('/')
            .to_owned();
        Some((Origin::of(&url).ok()?, prefix))
    };
    read().ok_or_else(|| {
        Mistake::at(
            text.span(),
            "expected a URL, such as \"https://git.example.com\"",
        )
    })
}

/// A secret pasted into the settings must not come back out in the error.
pub fn hide_secrets(error: toml::de::Error, text: &str) -> Mistake {
    let Some(span) = error.span() else {
        return error.into();
    };
    let line_start = text
        .get(..span.start)
        .and_then(|before| before.rfind('\n'))
        .map_or(0, |end| end + 1);
    let line = text[line_start..]
        .lines()
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    if !["credential", "token", "secret", "password", "key", "value"]
        .iter()
        .any(|word| line.contains(word))
    {
        return error.into();
    }
    if error.message().starts_with("invalid type") && line.contains("credential") {
        let message = "write `credential = { env = \"NAME\" }` or `{ file = \"PATH\" }`, not the secret itself";
        return Mistake::at(span, message).hidden();
    }
    Mistake::from(error).hidden()
}
