//! Merges on GitLab, whose precondition is `sha`.

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{GitLab, project, writes::Write};
use crate::{
    dialect::{
        Answer, Asked, Lookup, Objects, Route,
        fields::Fields,
        merge::{self, Merges, Pull, Pushing, Spelling, Wish, whole_list},
        pulls::is_by,
    },
    effect::{Merge, MergeMethod, PullState, Refusal, RepoName, Revision},
    grant::{CheckResult, Review},
};

static SPELLING: Spelling = Spelling {
    forge: &GitLab,
    fields: |merge| {
        let mut fields =
            json!({"sha": merge.revision, "should_remove_source_branch": merge.deletes_branch});
        // Whether it merges or rebases is the project's setting.
        if let Some(method) = merge.method {
            fields["squash"] = (method == MergeMethod::Squash).into();
        }
        fields
    },
    merged: |mut request, made| {
        (request["state"], request["merge_commit_sha"]) = ("merged".into(), json!(made.revision));
        Answer::json(StatusCode::OK, &request)
    },
};

pub fn merge(write: Write, number: u64, fields: &mut Fields) -> Result<Route, Refusal> {
    let method = |squash| match squash {
        true => MergeMethod::Squash,
        false => MergeMethod::Merge,
    };
    let messages = ["merge_commit_message", "squash_commit_message"];
    let wish = Wish {
        method: fields.flag("squash")?.map(method),
        deletes_branch: fields.flag("should_remove_source_branch")? == Some(true),
        ..Wish::take(fields, "sha", &messages)?
    };
    // glab asks for the first by default. None is sent, so the merge happens now or not at all.
    fields.flag("auto_merge")?;
    fields.flag("merge_when_pipeline_succeeds")?;
    fields.flag("skip_merge_train")?;
    Ok(SPELLING.route(write.grant, (write.repo, number), wish, write.outbound))
}

impl Merges for GitLab {
    fn pull(&self, object: &Value) -> Option<Pull> {
        let state = match object["state"].as_str()? {
            "opened" if object["draft"] == true => PullState::Draft,
            "opened" => PullState::Open,
            _ => PullState::Closed,
        };
        let result = ["merge_commit_sha", "squash_commit_sha", "sha"]
            .iter()
            .find_map(|key| merge::revision(&object[key]));
        Some(Pull {
            head: object["source_branch"].as_str()?.parse().ok()?,
            base: object["target_branch"].as_str()?.parse().ok()?,
            is_from_fork: object["source_project_id"] != object["target_project_id"],
            revision: merge::revision(&object["sha"])?,
            state,
            merged: (object["state"] == "merged").then(|| merge::made(object, result)),
        })
    }

    fn rules_on_pushing<'a>(
        &'a self,
        _: &'a dyn Lookup,
        _: &'a RepoName,
        pull: &'a Value,
    ) -> Asked<'a, Pushing> {
        let pushing = match pull["detailed_merge_status"].as_str() {
            Some("mergeable") => Pushing::Allowed,
            Some("approvals_syncing" | "checking" | "preparing" | "unchecked") => {
                Pushing::Not(PullState::Undetermined)
            }
            _ => Pushing::Not(PullState::Blocked),
        };
        Box::pin(async { Ok(pushing) })
    }

    /// An approval names no commit, and by default outlasts a push. So it counts only if it came
    /// after the newest version of the diff, and that version is of this revision.
    fn reviews<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        merge: &'a Merge,
    ) -> Asked<'a, Vec<Review>> {
        Box::pin(async move {
            let (path, own) = (
                self.item(repo, merge.number, true),
                self.author(forge).await?,
            );
            let approvals = forge.json(&format!("{path}/approvals")).await?;
            let mut versions =
                whole_list(forge, &format!("{path}/versions?per_page=100"), "").await?;
            versions.sort_by_key(|version| std::cmp::Reverse(version["id"].as_u64()));
            let of_revision = versions.iter().take_while(|version| {
                merge::revision(&version["head_commit_sha"]) == Some(merge.revision)
            });
            let since = of_revision
                .last()
                .and_then(|first| time(&first["created_at"]));
            let read = |approval: &Value| {
                let (user, given_at) = (&approval["user"], time(&approval["approved_at"])?);
                (given_at > since? && !is_by(user, own.as_deref())).then_some(Review {
                    id: format!("{path} {} {given_at}", user["id"]),
                    login: user["username"].as_str()?.to_owned(),
                    given_at,
                })
            };
            let approvals = approvals.unwrap_or_default();
            let approvals = approvals["approved_by"].as_array().into_iter().flatten();
            Ok(approvals.filter_map(read).collect())
        })
    }

    /// A job's author is whoever pushed, so here the task's own account is no sign of its doing.
    fn checks<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        revision: Revision,
    ) -> Asked<'a, Vec<(String, CheckResult)>> {
        let read = |status: &Value| {
            let result = match status["status"].as_str()? {
                "success" => CheckResult::Pass,
                "failed" | "canceled" | "canceling" => CheckResult::Fail,
                "skipped" | "manual" => CheckResult::Missing,
                _ => CheckResult::Pending,
            };
            Some((status["name"].as_str()?.to_owned(), result))
        };
        Box::pin(async move {
            let project = project::path(repo);
            let path = format!("{project}/repository/commits/{revision}/statuses?per_page=100");
            let statuses = whole_list(forge, &path, "").await?;
            Ok(statuses.iter().filter_map(read).collect())
        })
    }
}

fn time(text: &Value) -> Option<Timestamp> {
    text.as_str()?.parse().ok()
}
