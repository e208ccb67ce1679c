//! Points clients at the services of a grant's presets.

use std::collections::BTreeMap;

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

/// For the package managers that no variable can point at a mirror, by their place below the home folder.
pub fn files(grant: &Grant) -> BTreeMap<String, String> {
    let urls = |kind| {
        let services = grant.uses.iter().map(|rule| &rule.service);
        services.filter(move |service| service.kind == kind)
    };
    let cargo = urls(ServiceKind::Cargo).find(|it| &*it.name == "cargo").map(|service| {
        let index = toml::Value::from(format!("sparse+{}/", service.url()));
        format!("[source.crates-io]\nreplace-with = \"effectgate\"\n[registries.effectgate]\nindex = {index}\n")
    });
    let maven: Vec<_> = urls(ServiceKind::Maven).map(|it| it.url()).collect();
    let files = [
        (".cargo/config.toml", cargo),
        (".m2/settings.xml", maven_settings(&maven)),
    ];
    (files.into_iter())
        .filter_map(|(path, text)| Some((path.into(), text?)))
        .collect()
}

/// The first repository stands in for every one that is not granted.
fn maven_settings(urls: &[String]) -> Option<String> {
    let mut urls = urls
        .iter()
        .map(|url| url.replace('&', "&amp;").replace('<', "&lt;"));
    let (main, mut mirrored) = (urls.next()?, "*".to_owned());
    let (mut repositories, mut plugins) = (String::new(), String::new());
    for (number, url) in urls.enumerate() {
        let fields = format!("<id>granted-{number}</id><url>{url}</url>");
        mirrored += &format!(",!granted-{number}");
        repositories += &format!("<repository>{fields}</repository>");
        plugins += &format!("<pluginRepository>{fields}</pluginRepository>");
    }
    Some(format!(
        "<settings>
  <mirrors><mirror><id>granted</id><url>{main}</url><mirrorOf>{mirrored}</mirrorOf></mirror></mirrors>
  <profiles><profile><id>granted</id>
    <repositories>{repositories}</repositories>
    <pluginRepositories>{plugins}</pluginRepositories>
  </profile></profiles>
  <activeProfiles><activeProfile>granted</activeProfile></activeProfiles>
</settings>
"
    ))
}
