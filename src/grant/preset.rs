//! The files of `policy/presets/`: what each kind of service is, and which of its routes `use` grants.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Deserializer, de::Error};

use super::Route;
use crate::effect::{Origin, Service, ServiceKind};

macro_rules! files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../policy/presets/", $name, ".toml")))),*]
    };
}

const FILES: [(&str, &str); 13] = files![
    "anthropic",
    "openai",
    "gemini",
    "vertex",
    "bedrock",
    "pip",
    "npm",
    "cargo",
    "go",
    "sumdb",
    "maven",
    "apt",
    "jira"
];

static PRESETS: LazyLock<Vec<Preset>> = LazyLock::new(|| {
    let read = |(name, text)| {
        Some(Preset {
            name,
            ..toml::from_str(text).ok()?
        })
    };
    FILES.into_iter().filter_map(read).collect()
});

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: &'static str,
    kind: Option<ServiceKind>,
    /// Where the service is, unless the settings or one of `url_variables` say otherwise.
    pub url: Option<String>,
    pub url_variables: Vec<String>,
    pub project_variables: Vec<String>,
    pub region_variables: Vec<String>,
    /// The kinds of key that it takes, the usual one first.
    pub keys: Vec<Key>,
    #[serde(deserialize_with = "routes")]
    calls: Vec<Route>,
    #[serde(deserialize_with = "routes")]
    read: Vec<Route>,
    /// Holes in `read`, unless a route there is narrower.
    #[serde(deserialize_with = "routes")]
    except: Vec<Route>,
    /// Answered with 404 and never sent, so that a client's start-up is no refusal.
    #[serde(deserialize_with = "routes")]
    pub absent: Vec<Route>,
    /// The query parameters that are passed on. Any other might be a credential.
    pub parameters: Vec<String>,
    tools: Vec<String>,
    /// The presets whose models it serves, and so whose `tools` it shares.
    tools_of: Vec<String>,
    hosts: Vec<RegionalHosts>,
    /// Variables for clients. One whose `{name}` has no value is left out.
    pub env: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub variables: Vec<String>,
    /// Without one, it is a bearer token.
    pub header: Option<String>,
    /// If this is set, the key is that user's password.
    pub username_variable: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RegionalHosts {
    pattern: String,
    regions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Read,
    /// It runs a model.
    Call,
}

impl Preset {
    pub fn all() -> &'static [Self] {
        &PRESETS
    }

    pub fn of(kind: ServiceKind) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.kind == Some(kind))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name == name)
    }

    pub fn kind(&self) -> ServiceKind {
        self.kind.unwrap_or(ServiceKind::Http)
    }

    /// `path` is below the service's prefix.
    pub fn lists(&self, method: &str, path: &str) -> Option<Listed> {
        let is_excepted = |read: &Route| {
            (self.except.iter())
                .any(|hole| hole.resembles(method, path) && hole.narrowness() >= read.narrowness())
        };
        if (self.read.iter()).any(|read| read.matches(method, path) && !is_excepted(read)) {
            return Some(Listed::Read);
        }
        let is_call = self.calls.iter().any(|call| call.matches(method, path));
        is_call.then_some(Listed::Call)
    }

    /// Whether a tool makes the provider reach nothing beyond the request.
    pub fn is_harmless(&self, tool: &str) -> bool {
        let others = self.tools_of.iter().filter_map(|name| Self::named(name));
        let mut lists = others.chain([self]).map(|preset| &preset.tools);
        lists.any(|tools| tools.iter().any(|known| known == tool))
    }

    /// Whether the service is at the provider's own address.
    pub fn is_usual(&self, service: &Service) -> bool {
        self.url.as_ref() == Some(&service.url())
    }

    pub fn regional_origins(&self) -> impl Iterator<Item = Origin> {
        let hosts = self.hosts.iter().flat_map(|hosts| {
            let host = |region: &String| hosts.pattern.replace("{region}", region);
            hosts.regions.iter().map(host)
        });
        hosts.flat_map(|host| Origin::parse(true, &host))
    }

    pub fn regions(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().flat_map(|hosts| &hosts.regions)
    }

    pub fn region_of<'o>(&self, origin: &'o Origin) -> Option<&'o str> {
        self.hosts.iter().find_map(|hosts| {
            let (start, end) = hosts.pattern.split_once("{region}")?;
            origin.host().strip_prefix(start)?.strip_suffix(end)
        })
    }
}

fn routes<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Route>, D::Error> {
    let texts = Vec::<String>::deserialize(list)?.into_iter();
    texts
        .map(|text| text.parse().map_err(Error::custom))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_a_preset_named_after_its_kind() {
        for (name, text) in FILES {
            let preset: Preset = toml::from_str(text).unwrap();
            assert_eq!(format!("{:?}", preset.kind()).to_lowercase(), name);
            assert!(preset.tools_of.iter().all(|of| Preset::named(of).is_some()));
        }
    }

    #[test]
    fn only_a_narrower_route_reads_through_a_hole() {
        let npm = Preset::of(ServiceKind::Npm).unwrap();
        for (path, expected) in [
            ("/@scope%2fname", Some(Listed::Read)),
            ("/name/-/name-1.0.0.tgz", Some(Listed::Read)),
            ("/-/npm/v1/keys", Some(Listed::Read)),
            ("/-/npm/v1/tokens", None),
            ("//-/npm/v1/tokens", None),
            ("/-%2Fwhoami", None),
        ] {
            assert_eq!(npm.lists("GET", path), expected, "{path}");
        }
    }
}
