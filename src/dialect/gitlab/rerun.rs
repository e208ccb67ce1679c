//! Retrying a job or a pipeline, which is judged by the branch that it ran for.

use serde_json::{Value, json};

use super::writes::{Write, current, path_of};
use crate::{
    dialect::{Lookup, Route},
    effect::{Act, Branch, Item, Refusal, RepoName},
};

/// `run` is its path below the project, such as `jobs/7`.
pub fn retry(write: Write, run: String) -> Route {
    write.ask(|write, forge| {
        Box::pin(async move {
            let ran = current(forge, &write.repo, &run).await?;
            let branch = branch_of(forge, &write.repo, &ran).await?;
            write.send(Act::Rerun { run, branch }, json!({}))
        })
    })
}

/// A tag or a fork's branch may have the granted branch's name. A merge train's run is a step of
/// merging, so it belongs to no branch.
async fn branch_of(
    forge: &dyn Lookup,
    repo: &RepoName,
    ran: &Value,
) -> Result<Option<Branch>, Refusal> {
    let Some(name) = ran["ref"].as_str().filter(|_| ran["tag"] != true) else {
        return Ok(None);
    };
    let ["refs", "merge-requests", number, "head" | "merge"] =
        name.split('/').collect::<Vec<_>>()[..]
    else {
        return Ok(name.parse().ok());
    };
    let Ok(item) = number.parse().map(Item::MergeRequest) else {
        return Ok(None);
    };
    let request = current(forge, repo, &path_of(item)).await?;
    let source = &request["source_project_id"];
    let is_from_here = source.is_u64() && *source == request["target_project_id"];
    let name = request["source_branch"].as_str().filter(|_| is_from_here);
    Ok(name.and_then(|name| name.parse().ok()))
}
