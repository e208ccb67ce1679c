//! Snapshots of all that `check` says of a faulty file. `INSTA_UPDATE=always` rewrites them.

mod refusals;

use crate::support::*;

const SERVICES: &str = r#"
[services]
forge = { kind = "gitea", url = "https://git.example.com" }
plain = { kind = "git", url = "https://src.example.com" }
api = { kind = "http", url = "https://api.example.com" }
twin = { kind = "http", url = "https://api.example.com" }
below = { kind = "http", url = "https://example.com/v2" }
db = { kind = "tcp", url = "tcp://db.example.com:5432" }
jira = { kind = "jira", url = "https://jira.example.com" }
npm = { url = "https://packages.example.com" }
"#;

/// What the cases' abbreviations stand for.
const PARTS: [(&str, &str); 8] = [
    ("TASK", "task = \"t\""),
    ("PUSH", "REPO ; [repo.push] ; branch = \"agent/x\""),
    (
        "REPO",
        "[[repo]] ; service = \"forge\" ; name = \"acme/parser\"",
    ),
    ("HTTP", "[[http]] ; service = \"api\""),
    (
        "SERVICE",
        "[services.a] ; kind = \"http\" ; url = \"https://a.example.com\"",
    ),
    (
        "TERMS",
        "[[exception]] ; owner = \"team-1\" ; reason = \"a move\"",
    ),
    (
        "TRUST",
        "[[listeners]] ; kind = \"reverse\" ; listen = \"127.0.0.1:3130\" ; [[trust]] ; grant = \"job.toml\"",
    ),
    (" ; ", "\n"),
];

#[test]
fn mistakes_in_grants() {
    insta::assert_snapshot!(checked("", "grant.toml", include_str!("grants.txt")));
}

#[test]
fn warnings_in_grants() {
    insta::assert_snapshot!(checked("", "grant.toml", include_str!("warnings.txt")));
}

#[test]
fn mistakes_and_warnings_in_ceilings() {
    insta::assert_snapshot!(checked("", "ceiling.toml", include_str!("ceilings.txt")));
}

#[test]
fn mistakes_and_warnings_in_settings() {
    insta::assert_snapshot!(checked(
        "",
        "settings.toml --as settings",
        include_str!("settings.txt")
    ));
}

#[test]
fn grants_beyond_a_ceiling() {
    let ceiling = include_str!("most.toml");
    insta::assert_snapshot!(checked(ceiling, "grant.toml", include_str!("beyond.txt")));
}

/// A case is a line: the file, then any options after ` ## `.
fn checked(ceiling: &str, arguments: &str, cases: &str) -> String {
    let named = if ceiling.is_empty() {
        ""
    } else {
        "ceiling = 'most.toml'"
    };
    let site = Site::new(&format!("{named}{SERVICES}"));
    site.0.write("most.toml", ceiling);
    site.0.write("job.toml", "task = '${repo}'");
    site.cli("check effectgate.toml");
    let folder = format!("{}/", site.0.ok("pwd -P"));
    let said = |case: &str| {
        let (text, options) = case.split_once(" ## ").unwrap_or((case, ""));
        let text = PARTS.iter().fold(text.to_owned(), |text, (short, long)| {
            text.replace(short, long)
        });
        site.0
            .write(arguments.split(' ').next().unwrap(), text + "\n");
        let command =
            format!("effectgate check {arguments} {options} --config effectgate.toml >/dev/null");
        let ran = site.0.run(&command);
        let first = if ran.succeeded {
            "warning: "
        } else {
            "error: "
        };
        assert!(ran.text.starts_with(first), "{case} gave: {}", ran.text);
        format!(
            "=== {case}\n{}\n\n",
            ran.text.replace(&folder, "").trim_end()
        )
    };
    let all: String = cases.lines().map(said).collect();
    // Registries that this machine is set up for are services too.
    let count = regex::Regex::new(r"and \d+ more").unwrap();
    count.replace_all(&all, "and N more").into()
}
