//! Rerunning a workflow's jobs.

use serde_json::json;

use crate::{
    dialect::{Lookup, Route, fields::Fields, forge, rest::Write},
    effect::{Act, Branch, Refusal, RepoName},
};

#[derive(Clone, Copy)]
pub enum Rerun {
    Job(u64),
    Run(u64),
    FailedJobs(u64),
}

pub fn rerun(
    Write { repo, outbound }: Write,
    what: Rerun,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let debug = fields.flag("enable_debug_logging")?.unwrap_or(false);
    let outbound = outbound.json(&json!({"enable_debug_logging": debug}))?;
    let run = match what {
        Rerun::Job(id) => format!("job {id}"),
        Rerun::Run(id) => format!("run {id}"),
        Rerun::FailedJobs(id) => format!("the failed jobs of run {id}"),
    };
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let branch = branch(forge, &repo, what).await?;
            Ok(forge::act(repo, Act::Rerun { run, branch }, outbound))
        })
    }))
}

/// The branch of this repository that it ran for.
async fn branch(
    forge: &dyn Lookup,
    repo: &RepoName,
    what: Rerun,
) -> Result<Option<Branch>, Refusal> {
    let read = async |path: String| {
        let found = forge
            .stable_json(&format!("/repos/{repo}/actions/{path}"))
            .await?;
        found.ok_or_else(|| {
            Refusal::not_granted(format!("{repo} has no actions/{path}.")).by("repo")
        })
    };
    let id = match what {
        Rerun::Job(id) => read(format!("jobs/{id}")).await?["run_id"]
            .as_u64()
            .unwrap_or_default(),
        Rerun::Run(id) | Rerun::FailedJobs(id) => id,
    };
    let run = read(format!("runs/{id}")).await?;
    // A fork can name its branch as it likes, and one that was deleted leaves no repository here.
    let home = run["head_repository"]["full_name"].as_str();
    let is_here = home.is_some_and(|home| home.eq_ignore_ascii_case(repo.as_str()));
    Ok(run["head_branch"]
        .as_str()
        .filter(|_| is_here)
        .and_then(|name| name.parse().ok()))
}
