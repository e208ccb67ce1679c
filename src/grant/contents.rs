//! Judges what a push holds.

use super::{AddressPattern, PathPattern, closing::Objection, protected::protected_name};
use crate::effect::{
    Action, Change, Code, Contents, Place, Refusal, Stray, Update, closing::Closing,
};

/// The most lines of one code in a refusal, so that one kind of fault can't hide the others.
const LINES_PER_CODE: usize = 20;

/// The keys of `[repo.push]` that bear on a push's contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentRules {
    /// `None` grants every path that is not protected.
    pub paths: Option<Vec<PathPattern>>,
    pub deny_paths: Vec<PathPattern>,
    /// Files may be added here, but those from before the task stay as they are.
    pub add_only_paths: Vec<PathPattern>,
    pub rewrite: bool,
    pub max_files: u64,
    pub max_bytes: u64,
    pub max_commits: u64,
    /// `None` grants every address.
    pub authors: Option<Vec<AddressPattern>>,
    pub committers: Option<Vec<AddressPattern>>,
}

impl Default for ContentRules {
    fn default() -> Self {
        Self {
            paths: None,
            deny_paths: Vec::new(),
            add_only_paths: Vec::new(),
            rewrite: false,
            max_files: 200_000,
            max_bytes: 4 << 30,
            max_commits: 50_000,
            authors: None,
            committers: None,
        }
    }
}

impl ContentRules {
    /// One refusal lists all that is wrong. `rule` is the table's place, such as `repo[0].push`.
    pub fn judge(
        &self,
        contents: &Contents,
        rule: &str,
        closing: impl Fn(&[Closing]) -> Option<Objection>,
    ) -> Result<(), Refusal> {
        let mut faults = Faults::new(rule);
        judge_surplus(contents, &mut faults);
        judge_leaks(contents, &mut faults);
        judge_strays(contents, &mut faults);
        self.judge_update(contents.update, &mut faults);
        for change in &contents.changes {
            self.judge_change(change, &mut faults);
        }
        self.judge_size(contents, &mut faults);
        self.judge_addresses(contents, &mut faults);
        judge_messages(contents, closing, &mut faults);
        faults.into_refusal().map_or(Ok(()), Err)
    }

    /// Whether an edit of this file passes, whoever added the file.
    pub fn grants_editing(&self, path: &[u8]) -> bool {
        self.objection(path, true).is_none()
    }

    /// Whether a pattern that grants paths spells this segment out, as a protected one must be.
    pub fn names(&self, segment: &str) -> bool {
        let mut patterns = self.paths.iter().flatten().chain(&self.add_only_paths);
        patterns.any(|pattern| pattern.names(segment))
    }

    fn judge_update(&self, update: Update, faults: &mut Faults) {
        let text = match update {
            Update::FastForward => return,
            Update::RewritesOwn if self.rewrite => return,
            Update::RewritesOwn => {
                "The push is not a fast-forward, and rewriting is not granted".into()
            }
            Update::Drops(commit) => format!(
                "The push is not a fast-forward: it drops commit {}, which this task did not push",
                commit.short()
            ),
        };
        let next = "Fetch the branch, put your work on top of it, and push without --force.";
        faults.add(Code::RefNotGranted, ".rewrite", text, next);
    }

    fn judge_change(&self, change: &Change, faults: &mut Faults) {
        let Some((key, reason)) = self.objection(change.path.as_bytes(), change.inherited) else {
            return;
        };
        let (path, commit) = (&change.path, change.commit.short());
        let verb = match change.action {
            Action::Add => "adds",
            Action::Modify => "changes",
            Action::Delete => "deletes",
        };
        let (text, next) = if change.in_merge {
            (
                format!("Merge {commit} is not a clean merge at {path}, which {reason}"),
                "Merge again with a plain `git merge`, and edit only granted paths in the merge.",
            )
        } else {
            (
                format!("Commit {commit} {verb} {path}, which {reason}"),
                "Take the change out of the commit that makes it (git commit --amend, or git \
                 rebase -i): a later revert is not enough. Or ask for a grant that names the path.",
            )
        };
        faults.add(Code::PathNotGranted, key, text, next);
    }

    /// The key that forbids a change, and why.
    fn objection(&self, path: &[u8], inherited: bool) -> Option<(&'static str, &'static str)> {
        let covered = |patterns: &[PathPattern]| patterns.iter().any(|p| p.covers(path));
        if covered(&self.deny_paths) {
            return Some((".deny_paths", "is denied"));
        }
        if inherited && covered(&self.add_only_paths) {
            return Some((".add_only_paths", "must stay as it is"));
        }
        let patterns = self.paths.iter().flatten().chain(&self.add_only_paths);
        let mut granting = patterns.filter(|pattern| pattern.matches(path));
        match protected_name(path) {
            Some(name) => (!granting.any(|pattern| pattern.names(name)))
                .then_some((".paths", "is protected unless a pattern names it")),
            None => (self.paths.is_some() && granting.next().is_none())
                .then_some((".paths", "is outside the granted paths")),
        }
    }

    fn judge_size(&self, contents: &Contents, faults: &mut Faults) {
        let files = contents.changes.chunk_by(|a, b| a.path == b.path).count() as u64;
        let commits = contents.commits.len() as u64;
        for (key, unit, count, limit) in [
            (".max_files", "changed files", files, self.max_files),
            (".max_bytes", "new bytes", contents.bytes, self.max_bytes),
            (".max_commits", "new commits", commits, self.max_commits),
        ] {
            if count > limit {
                let text = format!("The push has {count} {unit}, past the limit of {limit}");
                let next = "Push less, or ask for a grant with a higher limit.";
                faults.add(Code::TooLarge, key, text, next);
            }
        }
    }

    fn judge_addresses(&self, contents: &Contents, faults: &mut Faults) {
        for commit in &contents.commits {
            for (key, role, address, granted) in [
                (".authors", "author", &commit.author, &self.authors),
                (
                    ".committers",
                    "committer",
                    &commit.committer,
                    &self.committers,
                ),
            ] {
                let Some(granted) = granted else { continue };
                if !granted.iter().any(|p| p.matches(address.as_bytes())) {
                    let id = commit.id.short();
                    let text = format!("Commit {id} has the {role} {address}, who is not granted");
                    let granted: Vec<_> = granted.iter().map(AddressPattern::as_str).collect();
                    let next = format!(
                        "Set user.email to match one of {granted:?}, and redo each commit with \
                         git commit --amend --reset-author."
                    );
                    faults.add(Code::RequestNotGranted, key, text, &next);
                }
            }
        }
    }
}

fn judge_messages(
    contents: &Contents,
    closing: impl Fn(&[Closing]) -> Option<Objection>,
    faults: &mut Faults,
) {
    let objections = contents
        .commits
        .iter()
        .filter_map(|commit| Some((commit.id, closing(&commit.closes)?)));
    let mut first_next = None;
    for (commit, Objection { reason, next }) in objections {
        let text = format!("The message of commit {} {reason}", commit.short());
        faults.add(
            Code::RequestNotGranted,
            "",
            text,
            first_next.get_or_insert(next),
        );
    }
}

fn judge_surplus(contents: &Contents, faults: &mut Faults) {
    for object in &contents.surplus {
        let id = object.short();
        let text = format!("The pack holds object {id}, which the pushed commit does not lead to");
        let next = "Push with git itself, which sends only what the commit needs.";
        faults.add(Code::AmbiguousRequest, "", text, next);
    }
}

fn judge_leaks(contents: &Contents, faults: &mut Faults) {
    for leak in &contents.leaks {
        let place = match &leak.place {
            Place::File(path) => path.to_string(),
            Place::FileName(path) => format!("the name of {path}"),
            Place::Commit => "its message or headers".into(),
        };
        let (commit, kind) = (leak.commit.short(), leak.rule);
        let text = format!("Commit {commit} has a secret ({kind}) in {place}");
        let next = "Take the secret out of the commit that adds it (git commit --amend, or git \
                    rebase -i): deleting it in a later commit is not enough.";
        faults.add(Code::SecretDetected, "", text, next);
    }
}

fn judge_strays(contents: &Contents, faults: &mut Faults) {
    for stray in &contents.strays {
        let (commit, fault) = match stray {
            Stray::Foreign(commit) => (commit, "is neither on the base nor on this branch"),
            Stray::Root(commit) => (commit, "starts a history unrelated to the base"),
            Stray::MissesPin(commit) => (commit, "is the base, but is not in the pushed history"),
        };
        let text = format!("Commit {} {fault}", commit.short());
        let next = "Fetch the base and move your own commits onto it (git rebase --onto).";
        faults.add(Code::StaleBase, ".base", text, next);
    }
}

/// A refusal in the making. The first fault gives it its code, and those of one code come together.
struct Faults<'a> {
    rule: &'a str,
    refusal: Option<Refusal>,
    total: usize,
    /// The latest code, and how many faults have it.
    run: Option<(Code, usize)>,
}

impl<'a> Faults<'a> {
    fn new(rule: &'a str) -> Self {
        Self {
            rule,
            refusal: None,
            total: 0,
            run: None,
        }
    }

    fn add(&mut self, code: Code, key: &str, text: String, next: &str) {
        self.total += 1;
        let count = match self.run {
            Some((latest, count)) if latest == code => count + 1,
            _ => 1,
        };
        self.run = Some((code, count));
        let (rule, name) = (self.rule, code.name());
        let first = || Refusal::new(code, format!("{text}.")).by(format!("{rule}{key}"));
        let refusal = self.refusal.get_or_insert_with(first);
        if count > LINES_PER_CODE + 1 {
            refusal.details.pop();
        }
        refusal
            .details
            .push(match count.saturating_sub(LINES_PER_CODE) {
                0 => format!("{name}: {text} ({rule}{key})."),
                more => format!("{name}: and {more} more."),
            });
        if !refusal.next.iter().any(|step| step == next) {
            refusal.next.push(next.to_owned());
        }
    }

    fn into_refusal(self) -> Option<Refusal> {
        let mut refusal = self.refusal?;
        if self.total > 1 {
            refusal.message += &format!(" The push has {} faults in all.", self.total);
        }
        Some(refusal)
    }
}
