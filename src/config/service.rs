//! One `[services.NAME]` table.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    credential::{CredentialSettings, CredentialTable},
    host_and_port, preset,
    registries::Machine,
    resolve,
};
use crate::{
    credential::{Placement, Source},
    effect::{Origin, ProviderKeys, Service, ServiceKind, base_url},
    grant::{Mistake, Preset, Spanned},
};

pub struct ServiceSettings {
    pub service: Arc<Service>,
    pub(super) dialling: Dialling,
    pub(super) credential: Option<CredentialSettings>,
    /// It is a built-in service's usual variable, which only those who use the service need set.
    pub(super) is_credential_implied: bool,
    /// As the file has it, if it does.
    pub(super) table: serde_json::Value,
}

/// How a host is reached, if not as usual.
#[derive(Clone, Default)]
pub struct Dialling {
    pub connect_to: Option<Origin>,
    pub ca_file: Option<PathBuf>,
}

/// Services that need no table: name, kind and URL.
const BUILT_IN: [(&str, ServiceKind, &str); 2] = [
    ("github", ServiceKind::GitHub, "https://github.com"),
    ("gitlab", ServiceKind::GitLab, "https://gitlab.com"),
];

/// The forges, and each preset that has an address.
pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    let presets =
        (Preset::all().iter()).filter(|preset| preset::usual_url(preset, false).is_some());
    (BUILT_IN.iter().map(|(name, ..)| *name)).chain(presets.map(|preset| preset.name))
}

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
        let keys = preset::key_variables(service.kind, self.credential.as_ref());
        names.extend(keys.iter().map(String::as_str));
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

/// The settings' services, and the registries that the package managers know and the settings give no address for.
pub fn read_all(
    tables: BTreeMap<Spanned<String>, ServiceTable>,
    folder: &Path,
    machine: &Machine,
) -> Result<Vec<ServiceSettings>, Mistake> {
    let has_address = |name: &str| {
        (tables.iter()).any(|(key, table)| key.get_ref() == name && table.url.is_some())
    };
    let mut found = machine.registries(|name| !has_address(name));
    let mut all = Vec::new();
    for (name, mut table) in tables {
        let known = found
            .iter()
            .position(|it| *it.service.name == **name.get_ref());
        let known = known.map(|at| found.remove(at));
        let url = known
            .as_ref()
            .map(|known| Spanned::new(name.span(), known.service.url()));
        table.url = table.url.or(url);
        let mut settings = table.read(name, folder)?;
        if let Some(known) = known.filter(|known| known.service.kind == settings.service.kind) {
            settings.service = known.service;
            settings.credential = settings.credential.or(known.credential);
        }
        all.push(settings);
    }
    all.append(&mut found);
    Ok(all)
}

impl ServiceTable {
    fn read(self, name: Spanned<String>, folder: &Path) -> Result<ServiceSettings, Mistake> {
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
        let preset = Preset::named(name.get_ref())
            .filter(|preset| self.kind.is_none_or(|own| own == preset.kind()));
        let missing = |key| Mistake::at(name.span(), format!("this service needs a `{key}`"));
        let kind = self
            .kind
            .or(built_in.map(|(_, kind, ..)| *kind))
            .or(preset.map(Preset::kind))
            .ok_or_else(|| missing("kind"))?;
        let usual = (built_in.map(|(.., url)| (*url).to_owned()))
            .or_else(|| preset::usual_url(preset?, self.credential.is_some()));
        let url = self.url.or(usual.map(|url| Spanned::new(name.span(), url)));
        let url = url.ok_or_else(|| missing("url"))?;
        if kind == ServiceKind::Tcp && self.credential.is_some() {
            let message = "nothing in a tunnel is read, so no credential can be put into it";
            return Err(Mistake::at(name.span(), message));
        }
        let read = if kind == ServiceKind::Tcp {
            tcp_url
        } else {
            base_url
        };
        let (origin, prefix) = read(url.get_ref()).map_err(|why| {
            let mistake = Mistake::at(url.span(), why);
            if url.get_ref().contains(['@', '?', '#']) {
                mistake.hidden()
            } else {
                mistake
            }
        })?;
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
                "`idempotency` is for a service of kind \"http\"; the other kinds ignore keys",
            ));
        }
        let implied = built_in.and_then(|_| {
            let names = usual_variables(kind);
            let source =
                Source::first_set(names).or(Some(Source::Variable((*names.first()?).into())));
            Some(CredentialSettings::Static(source?, Placement::usual(kind)))
        });
        let service = preset::placed(Service {
            idempotency: self.idempotency,
            ..Service::declared(name.get_ref(), kind, origin, prefix)
        });
        let implied = implied.or_else(|| preset::usual_credential(preset?, &service));
        Ok(ServiceSettings {
            service: service.into(),
            dialling: Dialling::read(self.connect_to, self.ca_file, folder)?,
            is_credential_implied: declared.is_none(),
            table: serde_json::Value::Null,
            credential: declared.or(implied),
        })
    }
}

/// The origin is the one that a CONNECT to it names.
fn tcp_url(text: &str) -> Result<(Origin, String), &'static str> {
    let authority = text
        .strip_prefix("tcp://")
        .filter(|rest| rest.contains(':'));
    let origin = authority.and_then(|authority| Origin::parse(true, authority).ok());
    let why = "expected a host and a port, such as \"tcp://db.example.com:5432\"";
    Ok((origin.ok_or(why)?, String::new()))
}

/// In the order in which `gh` and `glab` try them.
fn usual_variables(kind: ServiceKind) -> &'static [&'static str] {
    match kind {
        ServiceKind::GitHub => &["GH_TOKEN", "GITHUB_TOKEN"],
        ServiceKind::GitLab => &["GITLAB_TOKEN"],
        _ => &[],
    }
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
    if ![
        "postgres",
        "credential",
        "token",
        "secret",
        "password",
        "key",
        "value",
    ]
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
