//! `mergePullRequest`.

use super::{Input, Plan};
use crate::{
    dialect::{
        github::GitHub,
        merge::{self, Wish},
    },
    effect::{Act, Effect, MergeMethod, Refusal, RepoName},
};

const METHODS: [(&str, MergeMethod); 3] = [
    ("MERGE", MergeMethod::Merge),
    ("SQUASH", MergeMethod::Squash),
    ("REBASE", MergeMethod::Rebase),
];

impl Input<'_> {
    pub(super) async fn merge(&mut self, repo: RepoName, number: u64) -> Result<Plan, Refusal> {
        let fields = &mut self.fields;
        let wish = Wish {
            method: merge::method(fields.text("mergemethod")?, &METHODS)?,
            ..Wish::take(fields, "expectedHeadOid", &["commitHeadline", "commitBody"])?
        };
        let grant = &self.granted.grant;
        let pinned = merge::pin(&GitHub, self.forge, grant, (&repo, number), wish).await?;
        if pinned.by_push().is_some() {
            return Ok(Plan::FastForward(repo, pinned.into()));
        }
        let merge = pinned.merge;
        self.sent["expectedHeadOid"] = merge.revision.to_string().into();
        let method = merge::method_name(&merge, &METHODS).map(|name| ("mergeMethod", name));
        let messages = merge.messages.iter().map(|(name, text)| (*name, &**text));
        for (name, text) in messages.chain(method) {
            self.sent[name] = text.into();
        }
        let act = Act::Merge(merge);
        Ok(Plan::Send(Effect::Act { repo, act }))
    }
}
