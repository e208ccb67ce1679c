//! What the settings hold that a sandbox must not reach, and what a caller must share with a broker.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::{ServiceSettings, Settings, credential::CredentialSettings, read_text, resolve};
use crate::{credential::Source, effect::Digest};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Private {
    /// Not to be read.
    pub secret: Vec<PathBuf>,
    /// Not to be changed.
    pub trusted: Vec<PathBuf>,
    /// The names of the variables that hold credentials.
    pub variables: Vec<String>,
}

/// What two processes must agree on, for one to serve in the other's place.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub settings: Digest,
    pub services: BTreeMap<String, ServiceTerms>,
}

#[derive(Serialize, Deserialize)]
pub struct ServiceTerms {
    /// Of its address and its credential, except for a secret that can be lent.
    pub digest: Digest,
    /// Its credential is not a variable that is unset here.
    pub has_secret: bool,
    /// Nobody who does not use the service need set its credential.
    pub is_optional: bool,
}

impl Settings {
    /// Goes by the text and not by its keys, so that no file that a setting names is overlooked.
    pub fn private(&self, file: Option<&Path>) -> anyhow::Result<Private> {
        let mut private = Private {
            secret: vec![self.state.path().to_owned()],
            trusted: Vec::new(),
            variables: (self.services.iter())
                .flat_map(ServiceSettings::variables)
                .collect(),
        };
        for service in &self.services {
            for source in service.sources() {
                match source {
                    Source::File(path) => private.secret.push(std::path::absolute(path)?),
                    Source::Variable(name) => private.variables.push(name.clone()),
                    Source::Command { .. } | Source::Found(_) => {}
                }
            }
        }
        if let Some(file) = file {
            let file = std::path::absolute(file)?;
            let table = Value::Table(read_text(&file)?.parse().unwrap_or_default());
            private.gather("", &table, file.parent().unwrap_or(&file));
            private.secret.push(file);
        }
        Ok(private)
    }

    pub fn terms(&self, file: Option<&Path>) -> anyhow::Result<Terms> {
        // The same text in another folder names other files.
        let file = file
            .map(Path::canonicalize)
            .transpose()?
            .unwrap_or_default();
        let services = (self.services.iter()).map(|it| (it.service.name.to_string(), it.terms()));
        Ok(Terms {
            settings: Digest::of([self.digest.as_ref(), file.as_os_str().as_encoded_bytes()]),
            services: services.collect(),
        })
    }

    /// Each credential that came with this process, by its service.
    pub fn secrets_to_lend(&self) -> BTreeMap<String, String> {
        let secret = |it: &ServiceSettings| Some((it.service.name.to_string(), it.lendable()??));
        self.services.iter().filter_map(secret).collect()
    }
}

impl ServiceSettings {
    /// `None` unless its secret comes with the process; `Some(None)` if this one lacks it.
    pub(super) fn lendable(&self) -> Option<Option<String>> {
        match &self.credential {
            Some(CredentialSettings::Static(Source::Variable(name), _)) => Some(value(name)),
            Some(CredentialSettings::Static(Source::Found(secret), _)) => {
                Some(Some(secret.expose_secret().into()))
            }
            _ => None,
        }
    }

    pub(super) fn terms(&self) -> ServiceTerms {
        let mut parts = vec![format!("{:?}", self.service)];
        match &self.credential {
            Some(CredentialSettings::Static(_, placement)) => parts.push(format!("{placement:?}")),
            _ => parts.extend(self.sources().into_iter().map(|source| match source {
                Source::Variable(name) => value(name).unwrap_or_default(),
                other => other.to_string(),
            })),
        }
        ServiceTerms {
            digest: Digest::of(parts),
            has_secret: self.lendable().is_none_or(|secret| secret.is_some()),
            is_optional: self.is_credential_implied,
        }
    }

    fn sources(&self) -> Vec<&Source> {
        use CredentialSettings as Of;
        match &self.credential {
            None => Vec::new(),
            Some(
                Of::Static(source, _)
                | Of::GitHubApp { key: source, .. }
                | Of::GitLabToken {
                    personal_token: source,
                }
                | Of::GiteaToken {
                    password: source, ..
                }
                | Of::Google(source, ..),
            ) => vec![source],
            Some(Of::OAuth(_, client, _)) => {
                client.secret.iter().chain(&client.refresh_token).collect()
            }
            Some(Of::Aws(aws)) => {
                let keys = [&aws.access_key_id, &aws.secret_access_key].into_iter();
                keys.chain(&aws.session_token).collect()
            }
        }
    }
}

impl Private {
    pub fn add(&mut self, other: Self) {
        fn join<T: Ord>(own: &mut Vec<T>, more: Vec<T>) {
            own.extend(more);
            own.sort();
            own.dedup();
        }
        join(&mut self.secret, other.secret);
        join(&mut self.trusted, other.trusted);
        join(&mut self.variables, other.variables);
    }

    fn gather(&mut self, key: &str, value: &Value, folder: &Path) {
        match value {
            Value::Table(table) => {
                (table.iter()).for_each(|(key, it)| self.gather(key, it, folder))
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let is_program = key == "command" && index == 0;
                    self.gather(if is_program { "program" } else { key }, item, folder);
                }
            }
            Value::String(name) if key == "env" => self.variables.push(name.clone()),
            Value::String(text) => {
                let path = resolve(folder, Path::new(text));
                match key {
                    _ if !path.exists() || path.is_dir() => {}
                    "ca_file" | "program" => self.trusted.push(path),
                    _ => self.secret.push(path),
                }
            }
            _ => {}
        }
    }
}

fn value(variable: &str) -> Option<String> {
    env::var(variable)
        .ok()
        .filter(|value| !value.trim().is_empty())
}
