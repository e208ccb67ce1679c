//! Containment of `[repo.push]`, but for its base, which can come from the repository.

use super::{
    Judged, Pair,
    patterns::{address_within, admits, are_apart, path_within},
};
use crate::grant::{AddressPattern, ContentRules, PathPattern, PushRule, protected};

pub fn judge(pair: &Pair, own: &PushRule, wider: &PushRule) -> Judged {
    let PushRule {
        budget,
        uploads,
        deletes,
        branch,
        base: _,
        expect,
        contents,
    } = own;
    let is_admitted = admits(wider.branch.as_str(), branch.as_str());
    pair.need(is_admitted, "branch", || {
        format!("{branch} does not match {}", wider.branch)
    })?;
    if let Some(pinned) = wider.expect {
        pair.need(*expect == Some(pinned), "expect", || {
            format!("the branch must be expected at {}", pinned.short())
        })?;
    }
    pair.permission("delete", deletes.is_some(), wider.deletes.is_some())?;
    judge_contents(pair, contents, &wider.contents)?;
    pair.budget(budget, &wider.budget)?;
    pair.budget(uploads, &wider.uploads)?;
    (deletes.iter().zip(&wider.deletes)).try_for_each(|(own, wider)| pair.budget(own, wider))
}

fn judge_contents(pair: &Pair, own: &ContentRules, wider: &ContentRules) -> Judged {
    let ContentRules {
        paths,
        deny_paths,
        add_only_paths,
        rewrite,
        max_files,
        max_bytes,
        max_commits,
        authors,
        committers,
    } = own;
    pair.permission("rewrite", *rewrite, wider.rewrite)?;
    let is_everything = |paths: &Vec<PathPattern>| paths.iter().any(|all| all.as_str() == "**");
    let grants_all = wider.paths.as_ref().is_none_or(is_everything);
    let is_granted = |pattern: &&PathPattern| {
        let opens = || protected::opened_by(pattern);
        let mut granting = wider.paths.iter().flatten().chain(&wider.add_only_paths);
        grants_all && opens().next().is_none()
            || granting
                .any(|wider| path_within(pattern, wider) && opens().all(|name| wider.names(name)))
    };
    pair.need(paths.is_some() || grants_all, "paths", || {
        "without `paths`, it may change every file".into()
    })?;
    pair.each("paths", paths.iter().flatten(), is_granted)?;
    pair.each("add_only_paths", add_only_paths, is_granted)?;

    // A restriction is kept by repeating it, or by granting nothing that it bears on.
    let is_kept = |restriction: &PathPattern, kept: &[PathPattern]| {
        let mut granting = paths.iter().flatten().chain(add_only_paths);
        let mut restricting = deny_paths.iter().chain(kept);
        restricting.any(|own| path_within(restriction, own))
            || paths.is_some() && granting.all(|pattern| are_apart(pattern, restriction))
    };
    for (key, restrictions, kept) in [
        ("deny_paths", &wider.deny_paths, deny_paths),
        ("add_only_paths", &wider.add_only_paths, add_only_paths),
    ] {
        for restriction in restrictions {
            pair.need(is_kept(restriction, kept), key, || {
                format!("it may reach \"{restriction}\", so `{key}` must have that too")
            })?;
        }
    }
    judge_addresses(pair, "authors", authors, &wider.authors)?;
    judge_addresses(pair, "committers", committers, &wider.committers)?;
    pair.limit("max_files", *max_files, wider.max_files)?;
    pair.limit("max_bytes", *max_bytes, wider.max_bytes)?;
    pair.limit("max_commits", *max_commits, wider.max_commits)
}

fn judge_addresses(
    pair: &Pair,
    key: &str,
    own: &Option<Vec<AddressPattern>>,
    wider: &Option<Vec<AddressPattern>>,
) -> Judged {
    let Some(wider) = wider else { return Ok(()) };
    pair.need(own.is_some(), key, || {
        format!("without `{key}`, every address passes")
    })?;
    pair.each(key, own.iter().flatten(), |pattern| {
        wider.iter().any(|wider| address_within(pattern, wider))
    })
}
