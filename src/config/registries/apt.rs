//! apt's sources, in the one-line format and in deb822.

use super::{Found, Machine};

pub fn find(machine: &Machine) -> Vec<Found> {
    let folder = std::fs::read_dir(machine.etc.join("apt/sources.list.d"));
    let mut files: Vec<_> = (folder.into_iter().flatten().flatten())
        .map(|it| it.path())
        .collect();
    files.sort();
    files.insert(0, machine.etc.join("apt/sources.list"));
    let mut found = Vec::new();
    for file in files {
        let text = machine.read(&file);
        let lines: Vec<_> = match file.extension().and_then(|it| it.to_str()) {
            Some("list") => text
                .lines()
                .filter(|line| line.trim_start().starts_with("deb"))
                .collect(),
            Some("sources") => text.split("\n\n").flat_map(addresses).collect(),
            _ => Vec::new(),
        };
        let words = lines
            .iter()
            .flat_map(|line| line.split('#').next())
            .flat_map(str::split_whitespace);
        found.extend(
            words
                .filter(|word| word.starts_with("http"))
                .map(|url| Found::at(url, true)),
        );
    }
    found
}

fn addresses(stanza: &str) -> Option<&str> {
    let field = |name: &str| {
        let mut fields = stanza.lines().filter_map(|line| line.split_once(':'));
        Some(
            fields
                .find(|(key, _)| key.eq_ignore_ascii_case(name))?
                .1
                .trim(),
        )
    };
    field("URIs").filter(|_| field("Enabled") != Some("no"))
}
