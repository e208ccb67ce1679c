//! Makes ceilings, and for each a grant that differs from it in a few keys.

use fastrand::Rng;

/// A table's header, and each key with its values. `-` leaves the key out.
type Table = (&'static str, &'static [(&'static str, &'static str)]);

const SWITCH: &str = "- | - | true";
const LIMIT: &str = "- | 2 | 5 | 5000";
const ITEMS: &str = "- | [] | [1] | [1, 2] | ['!1']";
const NAMES: &str = "['a'] | ['A'] | ['a', 'b'] | ['*']";
const CHECKS: &str = "- | ['x'] | ['x', 'y']";
const ADDRESSES: &str = "- | - | ['*@a.test'] | ['bot@a.test'] | ['b*']";
const PATHS: &str = "- | - | ['**'] | ['src/**'] | ['src/*'] | ['**/*.rs'] | ['SRC/**', 'a.rs'] \
    | ['src/ci/**'] | ['.github/workflows/**'] | ['**/workflows/*'] | ['.github']";
const RESTRICTED: &str = "- | - | - | ['src/**'] | ['src/ci'] | ['**/*.rs'] | ['docs/**']";
const ROUTES: &str = "- | ['GET /**'] | ['GET /v1/*'] | ['* /v1/**'] | ['POST /v1/pay'] \
    | ['POST /v1/*'] | ['POST /**'] | ['GET /v1/a', 'POST /v1/find'] | ['GET /**/a'] \
    | ['GET /v1/b/**'] | ['* /v1/*/a']";
const TOOLS: &str = "- | ['get'] | ['g*'] | ['*'] | ['put']";
const CLOSED: (&str, &str) = ("deny_after", "- | - | ['p'] | ['p', 'q']");
const RATE: (&str, &str) = ("rate", "- | - | '1/m' | '5/m'");
const LABEL: (&str, &str) = ("label", "- | - | 'p' | 'q'");
const APPROVE: (&str, &str) = ("approve", SWITCH);
const MAX: (&str, &str) = ("max", LIMIT);

#[rustfmt::skip]
const HTTP: &[(&str, &str)] = &[
    ("service", "'api' | 'api' | 'api' | 'other'"), ("read", ROUTES), ("write", ROUTES),
    ("websocket", "- | - | ['/v1/a'] | ['/v1/*']"), ("redirects", "- | - | ['cdn.test']"),
    ("keep", "- | - | ['token']"), ("max_writes", LIMIT), APPROVE, LABEL, CLOSED, RATE,
];

#[rustfmt::skip]
const MCP: &[(&str, &str)] = &[
    ("path", "'/v1/mcp' | '/v1/mcp' | '/mcp'"), ("read", TOOLS), ("write", TOOLS),
    ("prompts", TOOLS), ("resources", "- | ['file:///a/**'] | ['file:///a/*'] | ['file:///**']"),
];

/// The tables up to here are in every file, and those from there on can bear on each other's requests.
const FIRST_REPO: usize = 3;
const FIRST_HTTP: usize = 14;

#[rustfmt::skip]
pub const TABLES: &[Table] = &[
    ("", &[
        ("ttl", "- | '10m' | '2h'"), ("attempts", LIMIT), ("read_public", "- | - | ['forge']"),
        ("observe", SWITCH), ("use", "['model', 'jira'] | ['model', 'jira', 'npm']"),
    ]),
    ("[preset.model]", &[
        ("max_calls", LIMIT), ("models", "- | ['m-*'] | ['m-1'] | ['*']"),
        ("tools", "- | ['search']"), ("urls", "- | ['cdn.test'] | ['*']"), ("stored", SWITCH),
        ("project", "'p' | 'p' | 'q'"), ("regions", "['eu'] | ['eu', 'us']"), LABEL, CLOSED, RATE,
    ]),
    ("[preset.jira]", &[
        ("projects", "- | ['A'] | ['A', 'B']"), ("issues", "['A-1'] | ['A-1', 'B-1']"),
        ("write_projects", SWITCH), ("comment", SWITCH), ("attach", SWITCH),
        ("transitions", "- | ['1'] | ['*']"), ("max_writes", LIMIT), APPROVE, LABEL, CLOSED, RATE,
    ]),
    ("[[repo]]", &[
        ("service", "'forge'"), ("name", "'acme/*' | 'acme/a' | '*/a' | 'acme/b' | 'corp/a'"),
        LABEL, CLOSED, RATE,
    ]),
    ("[repo.push]", &[
        ("branch", "'agent/*' | 'agent/x' | 'agent/x/y' | 'main' | '*'"),
        ("base", "- | - | 'main' | 'dev' | 'd*'"), ("paths", PATHS), ("deny_paths", RESTRICTED),
        ("add_only_paths", RESTRICTED), ("rewrite", SWITCH), ("delete", SWITCH), MAX,
        ("max_lfs_objects", LIMIT), ("max_deletes", LIMIT), ("max_files", "- | 1"),
        ("max_bytes", LIMIT), ("max_commits", "- | 1"), ("authors", ADDRESSES),
        ("committers", ADDRESSES), APPROVE, CLOSED, RATE,
    ]),
    ("[repo.pull_request]", &[
        ("into", "- | - | 'main' | 'dev' | 'd*'"), ("draft", SWITCH), ("closes", "- | [] | [3]"), MAX,
        ("max_edits", LIMIT), ("checks", CHECKS), ("forge_checks", "- | - | ['x']"), APPROVE,
        CLOSED, RATE,
    ]),
    ("[repo.merge]", &[
        ("approvals", "- | 1 | 2"), ("approvers", "- | ['a'] | ['a', 'b'] | ['*']"),
        ("checks", CHECKS), ("forge_checks", "- | - | ['x']"), ("method", "- | 'merge' | 'squash'"),
        MAX, CLOSED, RATE,
    ]),
    ("[repo.comment]", &[("on", ITEMS), ("repeat", SWITCH), MAX, ("max_edits", LIMIT), APPROVE, CLOSED, RATE]),
    ("[repo.thread]", &[("on", ITEMS), MAX, APPROVE, CLOSED, RATE]),
    ("[repo.review]", &[("on", ITEMS), MAX, APPROVE, CLOSED, RATE]),
    ("[repo.issue]", &[MAX, APPROVE, CLOSED, RATE]),
    ("[repo.issue_label]", &[("names", NAMES), ("on", ITEMS), MAX, APPROVE, CLOSED, RATE]),
    ("[repo.reviewers]", &[("names", NAMES), MAX, APPROVE, CLOSED, RATE]),
    ("[repo.rerun]", &[("branches", "- | ['main'] | ['d*'] | ['dev']"), MAX, APPROVE, CLOSED, RATE]),
    ("[[http]]", HTTP),
    ("[http.mcp]", MCP),
    ("[[http]]", HTTP),
    ("[http.mcp]", MCP),
    ("[[http]]", &[
        ("service", "'nested'"), ("read", "['GET /v1/b/a'] | ['GET /v1/b/**']"), LABEL, CLOSED, RATE,
    ]),
    ("[[http]]", &[("host", "'db.test:5432' | 'db.test:6379'"), ("tunnel", "- | true | true")]),
    ("[[repo]]", &[("service", "'forge'"), ("name", "'pub/c'"), LABEL, CLOSED, RATE]),
    ("[preset.npm]", &[LABEL, CLOSED, RATE]),
];

/// For each of [`TABLES`] that a file has, the value of each key.
#[derive(Clone)]
pub struct File(Vec<Option<Vec<&'static str>>>);

impl File {
    /// It has the table `focus`, those that this stands below, and few others.
    pub fn any(rng: &mut Rng, focus: usize) -> Self {
        let table = |(index, (header, keys)): (usize, &Table)| {
            let is_needed = match (*header, TABLES[focus].0) {
                _ if index <= FIRST_REPO => true,
                ("[repo.push]", "[repo.pull_request]" | "[repo.merge]") => true,
                ("[[http]]", "[http.mcp]") => index + 1 == focus,
                _ => index == focus,
            };
            let values = keys.iter().map(|(_, values)| pick(rng, values)).collect();
            (is_needed || rng.u8(..8) == 0).then_some(values)
        };
        Self(TABLES.iter().enumerate().map(table).collect())
    }

    /// A copy in which one key of the table `focus` is drawn again, and by chance some more.
    pub fn near(&self, rng: &mut Rng, focus: usize, key: usize) -> Self {
        let (mut near, fresh) = (self.clone(), Self::any(rng, focus));
        for (index, (table, fresh)) in near.0.iter_mut().zip(fresh.0).enumerate() {
            match (table, fresh) {
                (Some(values), Some(fresh)) if index == focus => {
                    for (at, (value, fresh)) in values.iter_mut().zip(fresh).enumerate() {
                        if at == key || rng.u8(..12) == 0 {
                            *value = fresh;
                        }
                    }
                }
                (table, fresh) if index > 4 && index != focus && rng.u8(..20) == 0 => {
                    *table = fresh
                }
                _ => {}
            }
        }
        near
    }

    /// It has most of the rules that can bear on each other's requests, and no table below `[[repo]]`.
    pub fn crowded(rng: &mut Rng) -> Self {
        let table = |(index, (_, keys)): (usize, &Table)| {
            let values = keys.iter().map(|(key, values)| match *key {
                "name" if index == FIRST_REPO => "'acme/a'",
                "use" => "['model', 'jira', 'npm']",
                _ => pick(rng, values),
            });
            let values = values.collect();
            (index <= FIRST_REPO || index >= FIRST_HTTP && rng.u8(..3) > 0).then_some(values)
        };
        Self(TABLES.iter().enumerate().map(table).collect())
    }

    /// A copy that leaves out some rules, and some of their keys.
    pub fn thinned(&self, rng: &mut Rng) -> Self {
        let mut thin = self.clone();
        for (table, (_, keys)) in thin.0.iter_mut().zip(TABLES).skip(FIRST_HTTP) {
            table.take_if(|_| rng.u8(..3) == 0);
            for (value, (_, choices)) in table.iter_mut().flatten().zip(*keys) {
                if choices.starts_with('-') && rng.u8(..16) == 0 {
                    *value = "-";
                }
            }
        }
        if thin.0.last().is_some_and(Option::is_none) {
            let uses = thin.0[0]
                .iter_mut()
                .flatten()
                .filter(|it| it.contains("npm"));
            uses.for_each(|uses| *uses = "['model', 'jira']");
        }
        thin
    }

    /// `value` is given each key and its value, and gives the one to write.
    pub fn text(&self, value: impl Fn(&str, &'static str) -> String) -> String {
        let mut text = String::new();
        for ((header, keys), values) in TABLES.iter().zip(&self.0) {
            let Some(values) = values else { continue };
            text += &format!("{header}\n");
            for ((key, _), written) in keys.iter().zip(values) {
                match value(key, written) {
                    left_out if left_out == "-" => {}
                    value => text += &format!("{key} = {value}\n"),
                }
            }
        }
        text
    }
}

fn pick(rng: &mut Rng, values: &'static str) -> &'static str {
    let values: Vec<_> = values.split('|').map(str::trim).collect();
    values[rng.usize(..values.len())]
}
