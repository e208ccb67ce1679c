//! npm's variables and `.npmrc`, which pnpm and Yarn 1 read too.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Found, Machine, assignments, authorization, basic};
use crate::credential::Placement;

type Config = BTreeMap<String, String>;

pub fn find(machine: &Machine) -> Vec<Found> {
    let config = config(machine);
    let registries = config.iter().filter(|(key, _)| {
        *key == "registry" || key.starts_with('@') && key.ends_with(":registry")
    });
    let found = |(key, url): (&String, &String)| Found {
        secret: secret(&config, url),
        ..Found::at(url, key == "registry")
    };
    registries.map(found).collect()
}

fn config(machine: &Machine) -> Config {
    let variables = machine.variables.iter().filter_map(|(name, value)| {
        let key = name
            .to_ascii_lowercase()
            .strip_prefix("npm_config_")?
            .to_owned();
        (!value.is_empty()).then(|| (key, value.clone()))
    });
    let variables: Config = variables.collect();
    let file = |key: &str| variables.get(key).map(Into::into);
    let global =
        file("globalconfig").or_else(|| Some(machine.installation_of("node")?.join("etc/npmrc")));
    let user = file("userconfig").unwrap_or_else(|| machine.home.join(".npmrc"));
    let mut config = Config::new();
    for text in [machine.etc.join("npmrc")]
        .into_iter()
        .chain(global)
        .chain([user])
        .map(|file| machine.read(file))
    {
        let expanded = |(key, value)| (machine.expand(key, ""), machine.expand(value, ""));
        config.extend(assignments(&text).map(expanded));
    }
    config.extend(variables);
    config
}

/// That of the longest `//host/path/` which the URL starts with.
fn secret(config: &Config, url: &str) -> Option<(Placement, String)> {
    let place = format!("//{}/", url.split_once("://")?.1.trim_end_matches('/'));
    let mut starts = place.rmatch_indices('/').map(|(at, _)| &place[..at]);
    starts.find_map(|start| {
        let field = |name: &str| {
            let spelt = |slash: &str| config.get(&format!("{start}{slash}:{name}"));
            spelt("/")
                .or_else(|| spelt(""))
                .filter(|value| !value.is_empty())
        };
        let token = field("_authToken").map(|token| (Placement::Bearer, token.clone()));
        let pair = || field("_auth").map(|pair| authorization(&format!("Basic {pair}")));
        token.or_else(pair).or_else(|| {
            let password = String::from_utf8(BASE64_STANDARD.decode(field("_password")?).ok()?);
            Some(basic(field("username")?, &password.ok()?))
        })
    })
}
