//! Package managers' settings without their credentials, and without a proxy or roots of their own.

use toml::{Table, Value};

const SECRET: [&str; 6] = ["auth", "credential", "passw", "secret", "token", "key"];
const ROUTE: [&str; 4] = ["cafile", "cainfo", "cert", "proxy"];

/// For `name = value` lines, as in `.npmrc` and `pip.conf`. Comments go too.
pub fn lines(text: &str) -> String {
    let is_kept = |line: &&str| {
        let name = line.split('=').next().unwrap_or_default().trim();
        let is_registry = name.ends_with(":registry");
        !name.starts_with(['#', ';']) && (is_registry || is_plain(name) && !name.starts_with("//"))
    };
    let kept = text.lines().filter(is_kept);
    kept.map(|line| without_userinfo(line) + "\n").collect()
}

/// For Cargo's `config.toml`. What can't be read gives nothing.
pub fn toml(text: &str) -> String {
    fn clean(table: &mut Table) {
        table.retain(|name, value| name != "env" && (value.is_table() || is_plain(name)));
        for (_, value) in table.iter_mut() {
            match value {
                Value::Table(table) => clean(table),
                Value::String(text) => *text = without_userinfo(text),
                _ => {}
            }
        }
    }
    let mut table: Table = text.parse().unwrap_or_default();
    clean(&mut table);
    table.to_string()
}

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET.iter().any(|word| name.contains(word))
}

pub fn may_hold_a_secret(text: &str) -> bool {
    names_a_secret(text) || without_userinfo(text) != text
}

fn is_plain(name: &str) -> bool {
    let is_route = ROUTE.iter().any(|word| name.contains(word));
    !names_a_secret(name) && !is_route && !matches!(name, "ca" | "ca[]")
}

/// Takes the user and password out of every HTTP URL in `text`.
pub fn without_userinfo(text: &str) -> String {
    let mut clean = String::new();
    for part in text.split_inclusive("://") {
        let before = clean.to_ascii_lowercase();
        let is_http = before.ends_with("http://") || before.ends_with("https://");
        let authority = part.split(['/', ' ']).next().unwrap_or_default();
        let userinfo = authority.rfind('@').filter(|_| is_http);
        clean += &part[userinfo.map_or(0, |at| at + 1)..];
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_stay_and_credentials_go() {
        let npmrc = "registry=https://u:p@ss@r.test/@a\n//r.test/:_authToken=x\n_auth=x\n\
            ; old: x\n@keyco:registry=https://k.test/\ncafile=/x\nfund=false\n";
        let kept = "registry=https://r.test/@a\n@keyco:registry=https://k.test/\nfund=false\n";
        assert_eq!(lines(npmrc), kept);
        let cargo =
            "[env]\nA = 'x'\n[registries.own]\nindex = 'sparse+https://x@r.test/'\ntoken = 'x'";
        let kept = "[registries.own]\nindex = \"sparse+https://r.test/\"\n";
        assert_eq!(toml(cargo), kept);
        assert_eq!(without_userinfo("ssh://git@h/r"), "ssh://git@h/r");
    }
}
