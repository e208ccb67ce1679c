//! Cargo's variables, `config.toml` and `credentials.toml`. Only sparse indexes count.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Found, Machine, authorization};

pub fn find(machine: &Machine) -> Vec<Found> {
    let folder = machine.path("CARGO_HOME", ".cargo");
    let [config, credentials] = ["config", "credentials"].map(|name| {
        let text = machine.read(folder.join(name));
        let text = if text.is_empty() {
            machine.read(folder.join(name).with_extension("toml"))
        } else {
            text
        };
        toml::from_str::<Value>(&text).unwrap_or_default()
    });
    let mut named = BTreeMap::new();
    for (name, registry) in config["registries"].as_object().into_iter().flatten() {
        let token = credentials["registries"][name]["token"]
            .as_str()
            .or(registry["token"].as_str());
        named.insert(as_variable(name), (registry["index"].as_str(), token));
    }
    for (name, index) in &machine.variables {
        let name = name.strip_prefix("CARGO_REGISTRIES_");
        if let Some(name) = name.and_then(|name| name.strip_suffix("_INDEX")) {
            named.entry(name.to_owned()).or_default().0 = Some(index);
        }
    }
    let next = |source: &&str| config["source"][source]["replace-with"].as_str();
    // A chain of replacements may be a loop.
    let replacement = std::iter::successors(Some("crates-io"), next)
        .take(16)
        .last()
        .unwrap_or_default();
    let sparse =
        |index: Option<&str>, is_main| Some(Found::at(index?.strip_prefix("sparse+")?, is_main));
    let mirror = sparse(config["source"][replacement]["registry"].as_str(), true);
    let registries = named.into_iter().filter_map(|(name, (index, token))| {
        let token = machine
            .variable(&format!("CARGO_REGISTRIES_{name}_TOKEN"))
            .or(token);
        let told = index.filter(|index| !index.contains('@'));
        Some(Found {
            secret: token.map(authorization),
            variables: Vec::from_iter(
                told.map(|it| (format!("CARGO_REGISTRIES_{name}_INDEX"), it.into())),
            ),
            ..sparse(index, name == as_variable(replacement))?
        })
    });
    mirror.into_iter().chain(registries).collect()
}

fn as_variable(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}
