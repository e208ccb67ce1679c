//! Warnings for `[[repo]]` rules.

use super::Lint;
use crate::grant::{
    Base, ContentRules, PathPattern, PushRule, RepoRule,
    within::{admits, path_within},
};

impl Lint<'_> {
    pub(super) fn repo(&mut self, rule: &RepoRule) {
        let at = |key: &str| format!("{}.{key}", rule.place);
        if let Some(push) = &rule.push {
            self.branch(rule, push);
            self.contents(&at("push"), &push.contents);
        }
        for (key, names) in [
            ("label.names", rule.label.as_ref().map(|it| &it.names)),
            (
                "reviewers.names",
                rule.reviewers.as_ref().map(|it| &it.names),
            ),
        ] {
            if names.is_some_and(Vec::is_empty) {
                self.warn(&at(key), "with no names this allows nothing", "list them");
            }
        }
        if self.is_ceiling {
            return;
        }
        let proposes = rule.pull_request.is_some();
        let opens = proposes || rule.issue.is_some();
        for (key, items, has_own) in [
            ("comment", rule.comment.as_ref().map(|it| &it.items), opens),
            ("label", rule.label.as_ref().map(|it| &it.items), opens),
            ("thread", rule.thread.as_ref(), proposes),
            ("review", rule.review.as_ref(), proposes),
        ] {
            if items.is_some_and(|items| items.on.is_empty()) && !has_own {
                let message = "this covers only what the task opens, and it may open nothing";
                self.warn(&at(key), message, "name issues or pull requests in `on`");
            }
        }
        if rule.reviewers.is_some() && !proposes {
            let message = "this covers only the task's own pull requests, and it may open none";
            self.warn(&at("reviewers"), message, "add [repo.pull_request]");
        }
        if (rule.rerun.as_ref())
            .is_some_and(|rerun| rerun.branches.is_empty() && rule.push.is_none())
        {
            let message = "this covers only the push branch, and there is none";
            self.warn(&at("rerun"), message, "name branches in `branches`");
        }
    }

    fn branch(&mut self, rule: &RepoRule, push: &PushRule) {
        let base = match rule.base() {
            Some(Base::Branch(base)) => Some(base),
            _ => None,
        };
        let into = rule.proposes_into();
        let named = into.iter().chain(&base).map(|branch| branch.as_str());
        let mut shared = named
            .filter(|name| !name.contains('*'))
            .chain(["main", "master"]);
        if let Some(name) = shared.find(|name| admits(push.branch.as_str(), name)) {
            self.warn(
                &format!("{}.push.branch", rule.place),
                format!("this allows pushing straight to {name}, with no pull request"),
                "give tasks branches of their own, below a name such as agent/",
            );
        }
    }

    fn contents(&mut self, table: &str, rules: &ContentRules) {
        let paths = rules.paths.as_deref();
        for (key, is_empty) in [
            (
                "paths",
                paths.is_some_and(<[_]>::is_empty) && rules.add_only_paths.is_empty(),
            ),
            ("authors", rules.authors.as_ref().is_some_and(Vec::is_empty)),
            (
                "committers",
                rules.committers.as_ref().is_some_and(Vec::is_empty),
            ),
        ] {
            if is_empty {
                let help = "leave the key out to allow any";
                self.warn(&format!("{table}.{key}"), "an empty list allows none", help);
            }
        }
        if paths.is_none() && !rules.add_only_paths.is_empty() && !self.is_ceiling {
            let message = "without `paths`, every other file may still be changed";
            let help = "write paths = [] to allow only adding files here, or paths = [\"**\"]";
            self.warn(&format!("{table}.add_only_paths"), message, help);
        }
        for (key, patterns) in [
            ("paths", paths.unwrap_or_default()),
            ("add_only_paths", &rules.add_only_paths),
            ("deny_paths", &rules.deny_paths),
        ] {
            for (index, pattern) in patterns.iter().enumerate() {
                let doubt = foreign_syntax(pattern.as_str()).or_else(|| match key {
                    "deny_paths" => denies_less(pattern.as_str()),
                    _ => grants_less(pattern, rules),
                });
                if let Some((message, help)) = doubt {
                    self.warn(&format!("{table}.{key}[{index}]"), message, help);
                }
            }
        }
    }
}

/// A message and its help.
type Doubt = Option<(String, String)>;

/// What other tools' patterns have, and these take literally.
fn foreign_syntax(text: &str) -> Doubt {
    let unescaped = text.replace(r"\\", "");
    let (message, help) = if text.starts_with('!') {
        (
            "`!` is a letter here, not a negation",
            "put the pattern in `deny_paths`",
        )
    } else if text.contains('{') && text.contains(',') || text.contains('?') {
        (
            "only `*` and `**` are wildcards",
            "write a pattern for each case",
        )
    } else if unescaped.contains(r"\**") || unescaped.replace(r"\*", "").contains('\\') {
        (
            "a backslash is an escape, not a separator",
            "write `/` between folders",
        )
    } else {
        return None;
    };
    Some((message.into(), help.into()))
}

fn denies_less(text: &str) -> Doubt {
    (text.starts_with("*.") && !text.contains('/')).then(|| {
        let help = format!("write \"**/{text}\" for every folder");
        (
            "this denies such files only at the repository's root".into(),
            help,
        )
    })
}

fn grants_less(pattern: &PathPattern, rules: &ContentRules) -> Doubt {
    let text = pattern.as_str();
    if let Some(denied) = (rules.deny_paths.iter()).find(|denied| path_within(pattern, denied)) {
        let message = format!("this grants nothing, since \"{denied}\" is denied");
        return Some((message, "remove one of the two".into()));
    }
    let name = text.rsplit('/').next()?;
    if name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        let help = format!("for what is in a folder, write \"{text}/**\"");
        return Some(("this grants only a file of that name".into(), help));
    }
    let workflows = format!("{}/workflows", text.strip_suffix("/**")?);
    let is_ci = [".github/**", ".gitea/**", ".forgejo/**"].contains(&text);
    (is_ci && !rules.names("workflows")).then(|| {
        let help = format!("to grant them, add \"{workflows}/**\"");
        (
            "this leaves out workflows, which no wildcard grants".into(),
            help,
        )
    })
}
