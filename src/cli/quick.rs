//! The grant that `run` writes from its flags.

use std::{collections::BTreeMap, path::Path};

use clap::Args;
use jiff::Timestamp;

use crate::{
    admin::api::GrantFile,
    config::{Settings, registries},
    effect::{Branch, Service, TaskName},
    grant::GrantSource,
    launch::git::Git,
};

/// Each stays the same when a run is tried again.
const CI_RUN_IDS: [&str; 4] = [
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILDKITE_BUILD_ID",
    "CIRCLE_PIPELINE_ID",
];

#[derive(Args, Default)]
#[command(next_help_heading = "A grant without a file")]
pub(super) struct QuickGrant {
    /// Grant reading this repository: OWNER/NAME, or its URL
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Its forge, as the settings name it [default: by its URL or the workspace's remotes, or github]
    #[arg(long, value_name = "NAME", requires = "repo")]
    service: Option<String>,
    /// Grant pushing and rewriting this branch, one pull request, and comments on that
    #[arg(long, value_name = "NAME", requires = "repo")]
    branch: Option<Branch>,
    /// Grant comments on this issue
    #[arg(long, value_name = "NUMBER", requires = "repo", value_parser = number)]
    issue: Option<u64>,
    /// Grant a preset, such as anthropic or npm. NAME=URL gives a public registry's address
    #[arg(long = "use", value_name = "NAME", value_delimiter = ',')]
    presets: Vec<String>,
    /// The task that this is an attempt of [default: from the repository, the branch and the CI run]
    #[arg(long)]
    task: Option<TaskName>,
    /// The time until the deadline [default: 1h]
    #[arg(long, value_name = "TIME")]
    ttl: Option<String>,
}

impl QuickGrant {
    /// For a task of its own.
    pub fn using(presets: Vec<String>, purpose: &str, ttl: String) -> anyhow::Result<Self> {
        Ok(Self {
            task: Some(once(purpose).parse()?),
            presets,
            ttl: Some(ttl),
            ..Self::default()
        })
    }

    /// What the flags give goes in as values, which can add no rule.
    pub fn write(&self, settings: &Settings, workspace: &Path) -> anyhow::Result<GrantFile> {
        let mut values = BTreeMap::from([("task".to_owned(), self.task_name())]);
        let mut text = "task = \"${task}\"\n".to_owned();
        if let Some(ttl) = &self.ttl {
            values.insert("ttl".into(), ttl.clone());
            text += "ttl = \"${ttl}\"\n";
        }
        if !self.presets.is_empty() {
            text += &uses(&self.presets, settings, &mut values)?;
        }
        if let Some(repo) = &self.repo {
            let service = self.service.clone();
            let service = service.unwrap_or_else(|| forge_of(repo, settings, workspace));
            let has_api = (settings.declared().iter())
                .all(|it| *it.name != service || it.kind != crate::effect::ServiceKind::Git);
            values.extend([("service".into(), service), ("repo".into(), repo.clone())]);
            text += "\n[[repo]]\nservice = \"${service}\"\nname = \"${repo}\"\n";
            text.extend(self.issue.map(|issue| format!("origin = {issue}\n")));
            if let Some(branch) = &self.branch {
                values.insert("branch".into(), branch.to_string());
                text += "\n[repo.push]\nbranch = \"${branch}\"\nrewrite = true\n";
                text.extend(has_api.then_some("\n[repo.pull_request]\n"));
            }
            if self.branch.is_some() && has_api || self.issue.is_some() {
                text += "\n[repo.comment]\n";
                text.extend(self.issue.map(|issue| format!("on = [{issue}]\n")));
            }
        }
        Ok(GrantFile {
            name: "the grant from these flags".into(),
            source: GrantSource { text, values },
        })
    }

    /// A run that can write to no repository has nothing to resume, so it is a task of its own.
    fn task_name(&self) -> String {
        let run = CI_RUN_IDS.iter().find_map(|name| std::env::var(name).ok());
        let run = run.map(|id| format!("@{id}")).unwrap_or_default();
        match (&self.task, &self.repo, &self.branch, self.issue) {
            (Some(task), ..) => task.to_string(),
            (_, Some(repo), Some(branch), _) => format!("{repo}:{branch}{run}"),
            (_, Some(repo), _, Some(issue)) => format!("{repo}#{issue}{run}"),
            _ => once("run"),
        }
    }
}

/// `use`, and an address for each registry that the broker has none for.
fn uses(
    presets: &[String],
    settings: &Settings,
    values: &mut BTreeMap<String, String>,
) -> anyhow::Result<String> {
    let (declared, mut names, mut tables) = (settings.declared(), Vec::new(), String::new());
    for (number, preset) in presets.iter().enumerate() {
        let (name, url) = match preset.split_once('=') {
            Some((name, url)) => (name, Some(url.to_owned())),
            None if declared.iter().any(|service| *service.name == **preset) => (&**preset, None),
            None => (
                &**preset,
                registries::default_url(preset, &settings.exposed),
            ),
        };
        if let Some(url) = url {
            values.insert(format!("url{number}"), url);
            tables += &format!(
                "[preset.{}]\nurl = \"${{url{number}}}\"\n",
                toml::Value::from(name)
            );
        }
        names.push(name);
    }
    Ok(format!("use = {}\n{tables}", toml::Value::try_from(names)?))
}

fn once(purpose: &str) -> String {
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    format!("{purpose}-{time}-{:04x}", fastrand::u16(..))
}

fn forge_of(repo: &str, settings: &Settings, workspace: &Path) -> String {
    let mut forges = settings.declared();
    forges.retain(|service| service.is_forge());
    // The operator's own come first.
    let is_built_in = |service: &Service| matches!(&*service.name, "github" | "gitlab");
    forges.sort_by_key(|service| is_built_in(service));
    let git = Git::find(workspace, &settings.exposed);
    let is_of_repo = |remote: &&str| {
        let path = remote.trim_end_matches('/').trim_end_matches(".git");
        path.to_lowercase().ends_with(&repo.to_lowercase())
    };
    let urls = [repo].into_iter().filter(|repo| repo.contains("://"));
    let at = |url: &str| {
        let has_host = |host: &str| url.split(['/', '@', ':']).any(|part| part == host);
        forges
            .iter()
            .find(|service| has_host(service.origin.host()))
    };
    let found = urls.chain(git.remotes().filter(is_of_repo)).find_map(at);
    let only = match &forges[..] {
        [own, next, ..] if !is_built_in(own) && is_built_in(next) => Some(own),
        _ => None,
    };
    (found.or(only)).map_or("github".into(), |service| service.name.to_string())
}

fn number(text: &str) -> Result<u64, &'static str> {
    (text.trim_start_matches('#').parse()).map_err(|_| "expected the issue's number")
}
