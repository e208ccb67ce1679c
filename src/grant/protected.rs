//! The files that decide what runs and who reviews. A wildcard alone never grants them.

use super::PathPattern;

/// Protected from the repository's root, with all that is below them.
const AT_ROOT: &[&str] = &[
    ".appveyor.yml",
    ".azure-pipelines",
    ".azure-pipelines.yml",
    ".buildkite",
    ".builds",
    ".build.yml",
    ".circleci",
    ".cirrus.star",
    ".cirrus.yml",
    ".drone.jsonnet",
    ".drone.star",
    ".drone.yaml",
    ".drone.yml",
    ".forgejo/actions",
    ".forgejo/workflows",
    ".gitea/actions",
    ".gitea/workflows",
    ".github/actions",
    ".github/workflows",
    ".gitlab/ci",
    ".semaphore",
    ".teamcity",
    ".tekton",
    ".travis.yml",
    ".woodpecker",
    ".woodpecker.yaml",
    ".woodpecker.yml",
    "appveyor.yml",
    "azure-pipelines.yaml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "buildspec.yml",
    "cloudbuild.json",
    "cloudbuild.yaml",
    "cloudbuild.yml",
    "docs/codeowners",
];

/// Protected in every folder.
const ANYWHERE: &[&str] = &[
    ".gitlab-ci.yaml",
    ".gitlab-ci.yml",
    ".gitmodules",
    ".lfsconfig",
    "codeowners",
    "jenkinsfile",
];

/// If the path is protected, the segment that a pattern must spell out to grant it.
pub fn protected_name(path: &[u8]) -> Option<&'static str> {
    let path = String::from_utf8_lossy(path);
    let segments: Vec<String> = path.split(['/', '\\']).map(fold).collect();
    let at_root = AT_ROOT.iter().find_map(|protected| {
        // A path that ends early is a link or a submodule in place of a folder on the way.
        let mut pairs = protected.split('/').zip(&segments);
        pairs.try_fold("", |_, (name, segment)| (name == segment).then_some(name))
    });
    let is_last = |name: &&str| segments.last().is_some_and(|last| last == name);
    at_root.or_else(|| ANYWHERE.iter().copied().find(is_last))
}

/// Every segment by which the pattern may open a protected path.
pub fn opened_by(pattern: &PathPattern) -> impl Iterator<Item = &'static str> {
    let text = pattern.as_str();
    let first = text.split('/').next().unwrap_or_default();
    let at_root = AT_ROOT.iter().flat_map(move |protected| {
        let (folder, last) = protected.split_once('/').unwrap_or((protected, protected));
        let may_start_so = first.contains(['*', '\\']) || fold(first) == folder;
        // A link in place of the folder is protected too.
        let may_end_there = text.replace("**/", "").eq_ignore_ascii_case(folder);
        let names = may_start_so.then_some(last).into_iter();
        names.chain(may_end_there.then_some(folder))
    });
    let names = at_root.chain(ANYWHERE.iter().copied());
    names.filter(|name| pattern.names(name))
}

/// The segments that open the files that say what CI runs.
pub fn ci_names() -> impl Iterator<Item = &'static str> {
    let last = |path: &&'static str| path.rsplit('/').next();
    let names = AT_ROOT.iter().chain(ANYWHERE).filter_map(last);
    names.filter(|name| !["codeowners", ".gitmodules", ".lfsconfig"].contains(name))
}

/// The name as the file systems of macOS and Windows compare it.
fn fold(segment: &str) -> String {
    let ignored = |c: &char| {
        matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(c, '\u{206a}'..='\u{206f}' | '\u{feff}')
    };
    let visible: String = segment.chars().filter(|c| !ignored(c)).collect();
    let name = visible.trim_end_matches(['.', ' ']);
    name.to_uppercase().to_lowercase()
}
