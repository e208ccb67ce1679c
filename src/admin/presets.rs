//! Points clients at the services of a grant's presets.

use crate::{
    effect::{Service, ServiceKind},
    grant::{Grant, Options, Preset, UseRule},
};

/// The variables of each preset's file, for the first service of its kind.
pub fn variables(grant: &Grant) -> Vec<(String, String)> {
    let found = grant
        .uses
        .iter()
        .flat_map(|rule| &rule.service.home.variables);
    let mut variables: Vec<_> = found.cloned().chain(cargo_indexes(grant)).collect();
    for preset in Preset::all() {
        let of_kind = |rule: &&UseRule| rule.service.kind == preset.kind();
        let rules: Vec<_> = grant.uses.iter().filter(of_kind).collect();
        let Some(first) = rules.first() else { continue };
        let services: Vec<_> = rules.iter().map(|rule| &*rule.service).collect();
        let values = values(preset, first, &services);
        for (name, template) in &preset.env {
            let filled = values
                .iter()
                .try_fold(template.clone(), |text, (hole, value)| {
                    match text.contains(hole) {
                        true => value.as_ref().map(|value| text.replace(hole, value)),
                        false => Some(text),
                    }
                });
            variables.extend(filled.map(|value| (name.clone(), value)));
        }
    }
    variables
}

/// A registry of the settings goes by its service's name in a `Cargo.toml`.
fn cargo_indexes(grant: &Grant) -> impl Iterator<Item = (String, String)> {
    let services = grant.uses.iter().map(|rule| &rule.service);
    let named =
        services.filter(|it| it.kind == ServiceKind::Cargo && !it.name.contains(['+', '.']));
    named.map(|service| {
        let name = service.name.to_ascii_uppercase().replace('-', "_");
        (
            format!("CARGO_REGISTRIES_{name}_INDEX"),
            format!("sparse+{}/", service.url()),
        )
    })
}

fn values(
    preset: &Preset,
    first: &UseRule,
    services: &[&Service],
) -> [(&'static str, Option<String>); 6] {
    let urls: Vec<_> = services.iter().map(|service| service.url()).collect();
    let further = urls.get(1..).filter(|rest| !rest.is_empty());
    let model = match &first.options {
        Options::Model(rule) => Some(rule),
        _ => None,
    };
    let url = first.service.url();
    [
        (
            "{other_url}",
            (!preset.is_usual(&first.service)).then(|| url.clone()),
        ),
        ("{url}", Some(url)),
        ("{url_list}", Some(urls.join(","))),
        ("{further_urls}", further.map(|urls| urls.join(" "))),
        ("{project}", model.and_then(|rule| rule.project.clone())),
        (
            "{region}",
            model.and_then(|rule| rule.regions.first().cloned()),
        ),
    ]
}
