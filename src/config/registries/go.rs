//! Go's variables, the file of `go env -w`, and the toolchain's `go.env`, which holds its defaults.

use std::collections::BTreeMap;

use super::{Found, Machine, assignments};
use crate::effect::ServiceKind;

pub fn find(machine: &Machine) -> Vec<Found> {
    let toolchain =
        (machine.variable("GOROOT").map(Into::into)).or_else(|| machine.installation_of("go"));
    let user = machine.variable("GOENV").map(Into::into);
    let user = user.unwrap_or_else(|| machine.path("XDG_CONFIG_HOME", ".config").join("go/env"));
    let files = toolchain
        .map(|root| root.join("go.env"))
        .into_iter()
        .chain([user]);
    let texts: Vec<_> = files.map(|file| machine.read(file)).collect();
    let written: BTreeMap<_, _> = texts.iter().flat_map(|text| assignments(text)).collect();
    let setting = |name: &str| machine.variable(name).or(written.get(name).copied());

    let proxies = setting("GOPROXY")
        .unwrap_or_default()
        .split([',', '|'])
        .map(str::trim);
    let proxies = proxies.take_while(|entry| !matches!(*entry, "direct" | "off"));
    let mut found: Vec<_> = proxies
        .map(|entry| Found::at(&with_scheme(entry), true))
        .collect();
    // Its forms are `off`, `NAME`, `NAME+KEY` and `NAME+KEY URL`.
    if let Some(database) = setting("GOSUMDB").filter(|it| !it.contains('@')) {
        let name = database
            .split(['+', ' '])
            .next()
            .filter(|name| *name != "off");
        let address = database.split_whitespace().nth(1).or(name);
        let unchecked = setting("GONOSUMDB").or(setting("GOPRIVATE"));
        let variables = [("GOSUMDB", Some(database)), ("GONOSUMDB", unchecked)].into_iter();
        found.push(Found {
            kind: Some(ServiceKind::SumDb),
            variables: variables
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
            ..Found::at(&address.map(with_scheme).unwrap_or_default(), false)
        });
    }
    found
}

fn with_scheme(address: &str) -> String {
    match address.contains("://") {
        true => address.to_owned(),
        false => format!("https://{address}"),
    }
}
