//! What a preset's service takes from the broker's environment, where the settings say nothing.

use std::path::PathBuf;

use super::{credential::CredentialSettings, service::Dialling};
use crate::{
    credential::{AwsSettings, Placement, Source},
    effect::{Home, Service, ServiceKind, base_url},
    grant::{Key, Preset},
};

/// The address of the service that is named after the preset. A key from the environment belongs
/// to the address that the environment gives, and one from the settings does not.
pub fn usual_url(preset: &Preset, has_credential: bool) -> Option<String> {
    match first_set(&preset.url_variables) {
        Some(url) if !has_credential || preset.url.is_none() => {
            base_url(&url).is_ok().then_some(url)
        }
        _ => preset.url.clone(),
    }
}

/// Adds the provider's regional hosts, and where a grant that names no place goes.
pub fn placed(service: Service) -> Service {
    let Some(preset) = Preset::of(service.kind) else {
        return service;
    };
    let regional = (preset.regional_origins()).filter(|origin| *origin != service.origin);
    Service {
        siblings: Vec::from_iter(
            preset
                .is_usual(&service)
                .then_some(regional)
                .into_iter()
                .flatten(),
        ),
        home: Home {
            variables: Vec::new(),
            project: first_set(&preset.project_variables),
            region: (preset
                .region_of(&service.origin)
                .filter(|_| !preset.is_usual(&service)))
            .map(Into::into)
            .or_else(|| first_set(&preset.region_variables)),
        },
        ..service
    }
}

/// If none is there, the one whose absence is best reported.
pub fn usual_credential(preset: &Preset, service: &Service) -> Option<CredentialSettings> {
    let as_static = |key: &Key, name: &String| {
        CredentialSettings::Static(Source::Variable(name.clone()), placement(key))
    };
    let keys = preset.keys.iter();
    let mut variables = keys.flat_map(|key| key.variables.iter().map(move |name| (key, name)));
    if let Some((key, name)) = variables.clone().find(|(_, name)| variable(name).is_some()) {
        return Some(as_static(key, name));
    }
    match service.kind {
        ServiceKind::Bedrock => Some(CredentialSettings::Aws(AwsSettings {
            region: service.home.region.clone().unwrap_or("us-east-1".into()),
            service: "bedrock".into(),
            access_key_id: Source::Variable("AWS_ACCESS_KEY_ID".into()),
            secret_access_key: Source::Variable("AWS_SECRET_ACCESS_KEY".into()),
            session_token: Source::first_set(&["AWS_SESSION_TOKEN"]),
        })),
        ServiceKind::Vertex => Some(google()),
        _ => variables.next().map(|(key, name)| as_static(key, name)),
    }
}

/// The variables in which clients expect a key of the kind that the broker holds.
pub fn key_variables(
    kind: ServiceKind,
    credential: Option<&CredentialSettings>,
) -> &'static [String] {
    let keys = Preset::of(kind).map_or(&[][..], |preset| &preset.keys);
    let named = match credential {
        Some(CredentialSettings::Aws(_)) => return &[],
        Some(CredentialSettings::Static(Source::Variable(name), _)) => {
            keys.iter().find(|key| key.variables.contains(name))
        }
        _ => None,
    };
    named.or(keys.first()).map_or(&[], |key| &key.variables)
}

/// Google's application default credentials, where they are a file.
fn google() -> CredentialSettings {
    const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
    let login = dirs::home_dir()
        .map(|home| home.join(".config/gcloud/application_default_credentials.json"))
        .filter(|file| file.exists());
    match variable(VARIABLE).map(PathBuf::from).or(login) {
        Some(file) => {
            CredentialSettings::Google(Source::File(file), Vec::new(), Dialling::default())
        }
        None => CredentialSettings::Static(Source::Variable(VARIABLE.into()), Placement::Bearer),
    }
}

fn placement(key: &Key) -> Placement {
    match key.username_variable.as_deref().and_then(variable) {
        Some(username) => Placement::Basic { username },
        None => Placement::of_key(key),
    }
}

fn first_set(names: &[String]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
