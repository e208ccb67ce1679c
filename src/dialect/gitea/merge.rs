//! Merges on Gitea, whose precondition is `head_commit_id`.

use std::sync::Arc;

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Gitea;
use crate::{
    dialect::{
        Answer, Asked, Lookup, Route,
        fields::Fields,
        merge::{self, Merges, Pull, Pushing, Spelling, Wish},
        pulls,
        rest::Write,
    },
    effect::{Merge, MergeMethod, Refusal, RepoName, Revision},
    grant::{CheckResult, Grant, Review},
};

const METHODS: [(&str, MergeMethod); 4] = [
    ("merge", MergeMethod::Merge),
    ("squash", MergeMethod::Squash),
    ("rebase", MergeMethod::Rebase),
    ("fast-forward-only", MergeMethod::FastForward),
];

static SPELLING: Spelling = Spelling {
    forge: &Gitea,
    fields: |merge| {
        json!({
            "Do": merge::method_name(merge, &METHODS).unwrap_or("merge"),
            "head_commit_id": merge.revision,
            "delete_branch_after_merge": merge.deletes_branch,
        })
    },
    merged: |_, _| Answer {
        status: StatusCode::OK,
        ..Answer::no_content()
    },
};

pub fn merge(
    Write { repo, outbound }: Write,
    (number, grant): (u64, Arc<Grant>),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let messages = ["MergeTitleField", "MergeMessageField"];
    let wish = Wish {
        method: merge::method(fields.text("do")?, &METHODS)?,
        deletes_branch: fields.flag("delete_branch_after_merge")? == Some(true),
        ..Wish::take(fields, "head_commit_id", &messages)?
    };
    // Neither is sent: the first would void the precondition, the second the branch's protection.
    fields.flag("merge_when_checks_succeed")?;
    fields.flag("force_merge")?;
    Ok(SPELLING.route(grant, (repo, number), wish, outbound))
}

impl Merges for Gitea {
    fn pull(&self, object: &Value) -> Option<Pull> {
        pulls::pull(object)
    }

    fn rules_on_pushing<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        pull: &'a Value,
    ) -> Asked<'a, Pushing> {
        Box::pin(async move {
            let base = pull["base"]["ref"].as_str().unwrap_or_default();
            let base = utf8_percent_encode(base, NON_ALPHANUMERIC);
            let branch = forge
                .json(&format!("/repos/{repo}/branches/{base}"))
                .await?;
            let is_free = branch.is_some_and(|branch| branch["protected"] == false);
            Ok(if is_free {
                Pushing::Allowed
            } else {
                Pushing::LeftToForge
            })
        })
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
        Box::pin(pulls::statuses(self, forge, repo, revision))
    }
}
