//! Finds package registries in the package managers' own configuration: the broker's variables, and
//! the files of its user and its system. No file is read that a command could have written.

mod apt;
mod cargo;
mod defaults;
mod go;
mod maven;
mod npm;
mod pip;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
pub use defaults::default_url;

use super::{Exposed, ServiceSettings, credential::CredentialSettings, service::Dialling};
use crate::{
    credential::{Placement, Source},
    effect::{Home, Service, ServiceKind, base_url, decoded},
};

/// Where configuration is looked for.
pub struct Machine {
    variables: BTreeMap<String, String>,
    home: PathBuf,
    etc: PathBuf,
    exposed: Exposed,
    passed_over: RefCell<Vec<PathBuf>>,
}

/// One registry, as its package manager knows it.
#[derive(Default)]
struct Found {
    url: String,
    /// It is the one that packages come from unless they name another.
    is_main: bool,
    /// If not the package manager's own.
    kind: Option<ServiceKind>,
    secret: Option<(Placement, String)>,
    /// What else clients must be told.
    variables: Vec<(String, String)>,
}

type Find = fn(&Machine) -> Vec<Found>;

const MANAGERS: [(&str, ServiceKind, Find); 6] = [
    ("pip", ServiceKind::Pip, pip::find),
    ("npm", ServiceKind::Npm, npm::find),
    ("cargo", ServiceKind::Cargo, cargo::find),
    ("go", ServiceKind::Go, go::find),
    ("maven", ServiceKind::Maven, maven::find),
    ("apt", ServiceKind::Apt, apt::find),
];

impl Machine {
    pub fn this(exposed: Exposed) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self {
            variables: std::env::vars_os().filter_map(text).collect(),
            home: dirs::home_dir().unwrap_or_else(|| "/nonexistent".into()),
            etc: "/etc".into(),
            exposed,
            passed_over: RefCell::default(),
        }
    }

    /// The main registry takes the package manager's name, and the others `NAME+2` and so on.
    /// What can't be read as an HTTP address is left out.
    pub fn registries(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<ServiceSettings> {
        let mut all = Vec::new();
        for (name, kind, find) in MANAGERS.into_iter().filter(|(name, ..)| is_wanted(name)) {
            let (mut found, mut seen) = (find(self), Vec::new());
            found.sort_by_key(|found| !found.is_main);
            let variables: Vec<_> = found.iter().flat_map(|it| it.variables.clone()).collect();
            for mut found in found {
                found.take_user();
                let Some(address) = base_url(&found.url).ok().filter(|it| !seen.contains(it))
                else {
                    continue;
                };
                let name = match seen.len() {
                    0 if found.is_main => name.to_owned(),
                    earlier => format!("{name}+{}", earlier + 1),
                };
                seen.push(address.clone());
                let service = Service {
                    home: Home {
                        variables: variables.clone(),
                        ..Home::default()
                    },
                    ..Service::declared(&name, found.kind.unwrap_or(kind), address.0, address.1)
                };
                let known = |(placement, secret): (_, String)| {
                    CredentialSettings::Static(Source::Found(secret.into()), placement)
                };
                all.push(ServiceSettings {
                    service: service.into(),
                    dialling: Dialling::default(),
                    credential: found.secret.map(known),
                    is_credential_implied: true,
                    table: serde_json::Value::Null,
                });
            }
        }
        all
    }

    pub fn passed_over(self) -> Vec<PathBuf> {
        self.passed_over.into_inner()
    }

    /// A file that is missing or unreadable says nothing. Nor does one that a command could have
    /// written: it could send any of our variables to any address.
    fn read(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        if path.exists() && !self.exposed.touches(path) {
            return std::fs::read_to_string(path).unwrap_or_default();
        }
        (self.passed_over.borrow_mut()).extend(path.exists().then(|| path.into()));
        String::new()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name).map(|value| value.trim());
        value.filter(|value| !value.is_empty())
    }

    /// The path in `variable`, or else `usual` below the home folder.
    fn path(&self, variable: &str, usual: &str) -> PathBuf {
        (self.variable(variable)).map_or_else(|| self.home.join(usual), PathBuf::from)
    }

    /// The folder above the `bin` that a program on `PATH` is really in.
    fn installation_of(&self, program: &str) -> Option<PathBuf> {
        let folders = std::env::split_paths(self.variable("PATH")?).filter(|it| it.is_absolute());
        let programs = folders.map(|folder| folder.join(program));
        let mut found = (programs.filter(|it| it.exists() && !self.exposed.touches(it)))
            .flat_map(|it| it.canonicalize());
        Some(found.next()?.parent()?.parent()?.to_owned())
    }

    /// Fills in each `${NAME}`, where `NAME` follows `prefix`.
    fn expand(&self, text: &str, prefix: &str) -> String {
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |filled, piece| {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            let name = name
                .strip_prefix(prefix)
                .unwrap_or(name)
                .trim_end_matches('?');
            filled + self.variable(name).unwrap_or_default() + rest
        })
    }
}

impl Found {
    fn at(url: &str, is_main: bool) -> Self {
        Self {
            url: url.trim().to_owned(),
            is_main,
            ..Self::default()
        }
    }

    /// Takes `user:password@` out of the URL, so that no client is told of it.
    fn take_user(&mut self) {
        let Some((scheme, rest)) = self.url.split_once("://") else {
            return;
        };
        let authority = rest.split('/').next().unwrap_or_default();
        if let Some((user, _)) = authority.rsplit_once('@') {
            self.secret = Some(
                match user
                    .split_once(':')
                    .filter(|(_, password)| !password.is_empty())
                {
                    Some((name, password)) => basic(&decoded(name), &decoded(password)),
                    // A token in the user's place, with no password.
                    None => {
                        let pair = format!("{}:", decoded(user.trim_end_matches(':')));
                        authorization(&format!("Basic {}", BASE64_STANDARD.encode(pair)))
                    }
                },
            );
            self.url = format!("{scheme}://{}", &rest[user.len() + 1..]);
        }
    }
}

fn basic(username: &str, password: &str) -> (Placement, String) {
    (
        Placement::Basic {
            username: username.into(),
        },
        password.into(),
    )
}

/// `value` is the whole of the header's.
fn authorization(value: &str) -> (Placement, String) {
    (Placement::Header(http::header::AUTHORIZATION), value.into())
}

/// The `key = value` lines of a file that has no sections.
fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']));
    let pairs = lines.filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\''])))
}
