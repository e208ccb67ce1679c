//! pip's variables and `pip.conf`, and uv's variables.

use std::{collections::BTreeMap, path::PathBuf};

use super::{Found, Machine};

pub fn find(machine: &Machine) -> Vec<Found> {
    let mut options = BTreeMap::new();
    for file in files(machine) {
        read_options(&machine.read(file), &mut options);
    }
    let option = |variables: &[&str], key: &str| {
        let in_file = |section: &str| options.get(&format!("{section}.{key}")).map(String::as_str);
        (variables.iter().find_map(|name| machine.variable(name)))
            .or_else(|| in_file("install"))
            .or_else(|| in_file("global"))
    };
    let main = option(
        &["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"],
        "index-url",
    );
    let further = option(
        &["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"],
        "extra-index-url",
    );
    let further = further.into_iter().flat_map(str::split_whitespace);
    (main.map(|url| Found::at(url, true)).into_iter())
        .chain(further.map(|url| Found::at(url, false)))
        .collect()
}

/// A later file overrides an earlier one.
fn files(machine: &Machine) -> Vec<PathBuf> {
    let system = ["xdg/pip/pip.conf", "pip.conf"].map(|name| machine.etc.join(name));
    let user = [
        machine.home.join(".pip/pip.conf"),
        machine
            .path("XDG_CONFIG_HOME", ".config")
            .join("pip/pip.conf"),
    ];
    match machine.variable("PIP_CONFIG_FILE").map(PathBuf::from) {
        Some(file) if file.as_os_str() == "/dev/null" => Vec::new(),
        Some(file) if file.exists() => system.into_iter().chain([file]).collect(),
        _ => system.into_iter().chain(user).collect(),
    }
}

/// By `section.key`. An indented line goes on with the value before it.
fn read_options(text: &str, options: &mut BTreeMap<String, String>) {
    let (mut section, mut last) = ("", None::<(usize, String)>);
    for line in text.lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        match (&last, content.split_once(['=', ':'])) {
            _ if content.is_empty() || content.starts_with(['#', ';']) => {}
            (Some((depth, key)), _) if indent > *depth => {
                options
                    .entry(key.clone())
                    .or_default()
                    .extend([" ", content]);
            }
            _ if content.starts_with('[') => {
                (section, last) = (content.trim_matches(['[', ']']), None)
            }
            (_, Some((key, value))) => {
                let key = format!("{section}.{}", key.trim().to_lowercase().replace('_', "-"));
                options.insert(key.clone(), value.trim().to_owned());
                last = Some((indent, key));
            }
            (_, None) => {}
        }
    }
}
