//! Narrows one `[[repo]]`.

use std::collections::BTreeSet;

use super::{
    sheet::{Sheet, path_literal, text},
    usage::Usage,
    used::Used,
};
use crate::{
    effect::Item,
    grant::{PathPattern, RepoRule},
};

/// Each table's key, the name of its rule, and its limits.
const TABLES: [(&str, &str, &[&str]); 11] = [
    ("push", "push", &["max", "max_lfs_objects"]),
    ("pull_request", "pull_request", &["max", "max_edits"]),
    ("merge", "merge", &["max"]),
    ("comment", "comment", &["max", "max_edits"]),
    ("thread", "thread", &["max"]),
    ("review", "review", &["max"]),
    ("issue", "issue", &["max"]),
    ("label", "label", &["max"]),
    ("issue_label", "label", &["max"]),
    ("reviewers", "reviewers", &["max"]),
    ("rerun", "rerun", &["max"]),
];

/// False if the repository was not used at all, and can go.
pub fn narrow(sheet: &mut Sheet<'_>, rule: &RepoRule, usage: &Usage, must_stay: bool) -> bool {
    let idle = Used::default();
    let Some(whole) = usage.rules.get(&*rule.place).or(must_stay.then_some(&idle)) else {
        return false;
    };
    let used = |table: &str| usage.rules.get(&format!("{}.{table}", rule.place));
    // A closing keyword may name any item of the grant. `closes` keeps that and allows no more.
    let closed = rule
        .named_items()
        .filter(|item| whole.closed.contains(&item.number()));
    let closed = BTreeSet::from_iter(closed.map(Item::number));
    let has_closes = rule.pull_request.is_some() && !closed.is_empty();
    let proposes = has_closes || used("pull_request").or(used("merge")).is_some();
    for (key, name, limits) in TABLES {
        let Some(mut table) = sheet.below(key) else {
            continue;
        };
        let keeps_item = |number| !has_closes && closed.contains(&number);
        let named = table.table.get("on").and_then(toml::Value::as_array);
        let mut named = named.into_iter().flatten().map(text);
        let is_needed = used(name).is_some()
            || proposes && matches!(name, "push" | "pull_request")
            || named.any(|item| number(&item).is_some_and(keeps_item));
        if is_needed {
            let used = used(name).unwrap_or(&idle);
            let is_named = |number| used.items.contains(&number) || keeps_item(number);
            table.keep_entries("on", |item| number(item).is_some_and(is_named));
            narrow_table(&mut table, name, used, &closed);
            for limit in limits {
                table
                    .table
                    .insert((*limit).into(), used.needed(limit).into());
            }
        }
        sheet.keep_if(key, is_needed);
    }
    true
}

fn narrow_table(table: &mut Sheet<'_>, name: &str, used: &Used, closed: &BTreeSet<u64>) {
    let names = &used.names;
    match name {
        "push" => narrow_push(table, used),
        "pull_request" => {
            table.keep_entries("closes", |item| {
                number(item).is_some_and(|item| closed.contains(&item))
            });
            table.set_list(
                "closes",
                closed.iter().flat_map(|number| i64::try_from(*number)),
            );
        }
        "label" | "reviewers" if !names.is_partial => {
            let is_same = |granted: &str, name: &str| {
                granted.trim_start_matches('@').eq_ignore_ascii_case(name)
            };
            table.keep_entries("names", |granted| {
                names.known.iter().any(|name| is_same(granted, name))
            });
            table
                .table
                .entry("names")
                .or_insert(Vec::<String>::new().into());
        }
        // The push rule, which also allows its own branch, may be gone.
        "rerun" => {
            table.keep_entries("branches", |branch| {
                names.is_partial || names.known.contains(branch)
            });
            names
                .known
                .iter()
                .for_each(|branch| table.add_entry("branches", branch.as_str()));
        }
        _ => {}
    }
}

fn narrow_push(table: &mut Sheet<'_>, used: &Used) {
    let deletes = used.needed("max_deletes");
    table.keep_if("delete", deletes > 0);
    table.table.remove("max_deletes");
    table
        .table
        .extend((deletes > 0).then(|| ("max_deletes".into(), deletes.into())));
    let Some(paths) = used.names.exact() else {
        let why = "stays as it was: the task changed too many files to list, or the log lacks some names.";
        return table.doubt("paths", why);
    };
    table.keep_if("rewrite", used.keys.contains("rewrite"));
    table.keep_entries("paths", |pattern| {
        let pattern = pattern.parse::<PathPattern>();
        pattern.is_ok_and(|pattern| paths.iter().any(|path| pattern.matches(path.as_bytes())))
    });
    // Left out, it would grant every path.
    let literals = Vec::from_iter(paths.iter().map(|path| path_literal(path)));
    table.table.insert("paths".into(), literals.into());
}

fn number(item: &str) -> Option<u64> {
    item.parse().ok().map(Item::number)
}
