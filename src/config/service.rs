//! One `[services.NAME]` table.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    credential::{CredentialSettings, CredentialTable},
    host_and_port, resolve,
};
use crate::{
    credential::{Placement, Source},
    effect::{Origin, ProviderKeys, Service, ServiceKind, Target},
    grant::{Mistake, Spanned},
};

pub struct ServiceSettings {
    pub service: Arc<Service>,
    pub(super) dialling: Dialling,
    pub(super) credential: Option<CredentialSettings>,
    /// It is a built-in service's usual variable, which only those who use the service need set.
    pub(super) is_credential_implied: bool,
}

/// How a host is reached, if not as usual.
#[derive(Clone, Default)]
pub struct Dialling {
    pub connect_to: Option<Origin>,
    pub ca_file: Option<PathBuf>,
}

/// Services that need no table: name, kind and URL.
pub const BUILT_IN: [(&str, ServiceKind, &str); 2] = [
    ("github", ServiceKind::GitHub, "https://github.com"),
    ("gitlab", ServiceKind::GitLab, "https://gitlab.com"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceTable {
    /// What the service speaks.
    kind: Option<ServiceKind>,
    /// Where it is served, such as "https://git.example.com".
    url: Option<Spanned<String>>,
    /// Dial this "host:port" instead. Names and certificates are checked as usual.
    connect_to: Option<Spanned<String>>,
    /// Trust the authorities in this PEM file, instead of the system's.
    ca_file: Option<PathBuf>,
    /// Where its secret comes from. Never the secret itself.
    credential: Option<Spanned<CredentialTable>>,
    /// The provider applies a write only once for each key.
    idempotency: Option<ProviderKeys>,
}

impl ServiceSettings {
    /// The variables that clients look for this service's credential in.
    pub fn variables(&self) -> Vec<String> {
        let service = &self.service;
        let mut names = usual_variables(service.kind).to_vec();
        if service.kind == ServiceKind::GitHub && service.siblings.is_empty() {
            names.push("GH_ENTERPRISE_TOKEN");
        }
        match &self.credential {
            Some(CredentialSettings::Static(Source::Variable(name), _)) => names.push(name),
            Some(CredentialSettings::Aws(_)) => {
                names.extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
            }
            _ => {}
        }
        names.into_iter().map(Into::into).collect()
    }
}

impl Dialling {
    pub fn read(
        connect_to: Option<Spanned<String>>,
        ca_file: Option<PathBuf>,
        folder: &Path,
    ) -> Result<Self, Mistake> {
        Ok(Self {
            connect_to: connect_to.map(|text| host_and_port(&text)).transpose()?,
            ca_file: ca_file.map(|path| resolve(folder, &path)),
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
            .or(built_in.map(|(.., url)| Spanned::new(name.span(), (*url).to_owned())));
        let url = url.ok_or_else(|| missing("url"))?;
        let (origin, prefix) = match kind {
            ServiceKind::Tcp if self.credential.is_some() => {
                let message = "nothing in a tunnel is read, so no credential can be put into it";
                return Err(Mistake::at(name.span(), message));
            }
            ServiceKind::Tcp => (tcp_url(&url)?, String::new()),
            _ => base_url(&url)?,
        };
        let declared = self
            .credential
            .map(|table| CredentialTable::read(table, kind, folder));
        let declared = declared.transpose()?;
        if declared.is_some() && origin.host() == "iamcredentials.googleapis.com" {
            let message = "this service answers with credentials, which no agent may be given";
            return Err(Mistake::at(name.span(), message));
        }
        if self.idempotency.is_some() && kind != ServiceKind::Http {
            return Err(Mistake::at(
                name.span(),
                "`idempotency` is for a service of kind \"http\"; forges ignore keys",
            ));
        }
        let implied = built_in.and_then(|_| {
            let names = usual_variables(kind);
            let source =
                Source::first_set(names).or(Some(Source::Variable((*names.first()?).into())));
            Some(CredentialSettings::Static(source?, Placement::usual(kind)))
        });
        Ok(ServiceSettings {
            service: Service {
                idempotency: self.idempotency,
                ..Service::declared(name.get_ref(), kind, origin, prefix)
            }
            .into(),
            dialling: Dialling::read(self.connect_to, self.ca_file, folder)?,
            is_credential_implied: declared.is_none(),
            credential: declared.or(implied),
        })
    }
}

/// In the order in which `gh` and `glab` try them.
fn usual_variables(kind: ServiceKind) -> &'static [&'static str] {
    match kind {
        ServiceKind::GitHub => &["GH_TOKEN", "GITHUB_TOKEN"],
        ServiceKind::GitLab => &["GITLAB_TOKEN"],
        _ => &[],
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

/// The origin is the one that a CONNECT to it names.
fn tcp_url(text: &Spanned<String>) -> Result<Origin, Mistake> {
    let authority = text.get_ref().strip_prefix("tcp://");
    let origin = authority.filter(|authority| authority.contains(':'));
    let message = "expected a host and a port, such as \"tcp://db.example.com:5432\"";
    (origin.and_then(|authority| Origin::parse(true, authority).ok()))
        .ok_or_else(|| Mistake::at(text.span(), message).hidden())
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
    let message = error.message();
    if message.starts_with("invalid type")
        && (line.contains("credential") || message.ends_with("a table"))
    {
        let message = "write `{ env = \"NAME\" }`, `{ file = \"PATH\" }` or `{ command = [\"PROGRAM\"] }`, not the secret itself";
        return Mistake::at(span, message).hidden();
    }
    Mistake::from(error).hidden()
}
