//! Merges on GitHub, whose precondition is `sha`, or `expectedHeadOid` in GraphQL.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use super::{GitHub, writes::given};
use crate::{
    dialect::{
        Answer, Asked, Lookup, Route,
        fields::Fields,
        merge::{self, Merges, Pull, Spelling, Wish, whole_list},
        pulls,
        rest::Write,
    },
    effect::{Merge, MergeMethod, Refusal, RepoName, Revision},
    grant::{CheckResult, Grant, Review},
};

const METHODS: [(&str, MergeMethod); 3] = [
    ("merge", MergeMethod::Merge),
    ("squash", MergeMethod::Squash),
    ("rebase", MergeMethod::Rebase),
];

static SPELLING: Spelling = Spelling {
    forge: &GitHub,
    fields: |merge| {
        let method = merge::method_name(merge, &METHODS);
        given(json!({"sha": merge.revision, "merge_method": method}))
    },
    merged: |_, made| {
        let body = json!({"sha": made.revision, "merged": true, "message": "Merged."});
        Answer::json(StatusCode::OK, &body)
    },
};

pub fn merge(
    Write { repo, outbound }: Write,
    (number, grant): (u64, Arc<Grant>),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let wish = Wish {
        method: merge::method(fields.text("merge_method")?, &METHODS)?,
        ..Wish::take(fields, "sha", &["commit_title", "commit_message"])?
    };
    Ok(SPELLING.route(grant, (repo, number), wish, outbound))
}

impl Merges for GitHub {
    fn pull(&self, object: &Value) -> Option<Pull> {
        pulls::pull(object)
    }

    fn reviews<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        merge: &'a Merge,
    ) -> Asked<'a, Vec<Review>> {
        Box::pin(pulls::reviews(self, forge, repo, merge))
    }

    fn checks<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        revision: Revision,
    ) -> Asked<'a, Vec<(String, CheckResult)>> {
        Box::pin(async move {
            let path =
                format!("/repos/{repo}/commits/{revision}/check-runs?filter=latest&per_page=100");
            let runs = whole_list(forge, &path, "/check_runs").await?;
            let mut checks = pulls::statuses(self, forge, repo, revision).await?;
            checks.extend(runs.iter().filter_map(check_run));
            Ok(checks)
        })
    }
}

/// To GitHub a skipped or neutral run is good enough, but it has checked nothing.
fn check_run(run: &Value) -> Option<(String, CheckResult)> {
    let result = match run["conclusion"].as_str() {
        Some("success") => CheckResult::Pass,
        Some("skipped" | "neutral") => CheckResult::Missing,
        Some(_) => CheckResult::Fail,
        None => CheckResult::Pending,
    };
    Some((run["name"].as_str()?.to_owned(), result))
}
