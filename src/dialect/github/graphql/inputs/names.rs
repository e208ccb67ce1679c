//! Labels and reviewers: a mutation gives ids where a grant gives names.

use serde_json::Value;

use super::Input;
use crate::{
    dialect::{
        fields::Fields,
        github::graphql::{
            nodes::{self, Located},
            spelling::Verb,
        },
    },
    effect::{Names, Refusal, quoted},
};

/// A grant names a team as `OWNER/TEAM`.
const REVIEWER: &str = "... on User{login} ... on Bot{login} ... on Team{combinedSlug}";

impl Input<'_> {
    /// Not cached: a label can be renamed.
    pub(super) async fn labels(
        &mut self,
        subject: &Located,
    ) -> Result<Option<Vec<String>>, Refusal> {
        let Some(ids) = self.take("labelIds", Fields::texts)? else {
            return Ok(None);
        };
        let selection = "... on Label{name repository{nameWithOwner}}";
        let labels = nodes::current(self.forge, &ids, selection).await?;
        let names = ids.iter().zip(labels).map(|(id, label)| {
            let home = self.granted.named(&label["repository"]["nameWithOwner"]);
            let name = label["name"]
                .as_str()
                .filter(|_| home.as_ref() == Some(&subject.repo));
            name.map(str::to_owned).ok_or_else(|| nodes::elsewhere(id))
        });
        names.collect::<Result<_, _>>().map(Some)
    }

    pub(super) async fn labels_now(&self, pull: &Located) -> Result<Vec<String>, Refusal> {
        let selection = "... on PullRequest{labels(first: 100){totalCount nodes{name}}}";
        let pull = self.now(pull, selection).await?;
        self.whole_list(&pull["labels"], |label| label["name"].as_str())
    }

    /// Unless `union` is set, the mutation withdraws every request that it does not repeat.
    pub(super) async fn reviewers(&mut self, verb: Verb, pull: &Located) -> Result<Names, Refusal> {
        let wanted = match verb {
            Verb::RequestReviewsByLogin => self.lists(["userLogins", "botLogins", "teamSlugs"])?,
            _ => self.reviewers_by_id().await?,
        };
        if self.flag("union")? == Some(true) {
            return Ok(Names::adding(wanted));
        }
        let selection = format!(
            "... on PullRequest{{reviewRequests(first: 100){{totalCount nodes{{requestedReviewer{{{REVIEWER}}}}}}}}}"
        );
        let requests = &self.now(pull, &selection).await?["reviewRequests"];
        let now = self.whole_list(requests, |request| name(&request["requestedReviewer"]))?;
        Ok(Names::between(&now, &wanted))
    }

    async fn reviewers_by_id(&mut self) -> Result<Vec<String>, Refusal> {
        let ids = self.lists(["userIds", "botIds", "teamIds"])?;
        let found = nodes::current(self.forge, &ids, REVIEWER).await?;
        let names = ids.iter().zip(&found).map(|(id, reviewer)| {
            name(reviewer).map(str::to_owned).ok_or_else(|| {
                Refusal::not_granted(format!("The id {} names no reviewer.", quoted(id))).by("repo")
            })
        });
        names.collect()
    }

    fn lists(&mut self, names: [&str; 3]) -> Result<Vec<String>, Refusal> {
        let mut all = Vec::new();
        for name in names {
            all.extend(self.take(name, Fields::texts)?.unwrap_or_default());
        }
        Ok(all)
    }

    /// What can't be seen could be replaced unnoticed.
    fn whole_list(
        &self,
        connection: &Value,
        name: impl Fn(&Value) -> Option<&str>,
    ) -> Result<Vec<String>, Refusal> {
        let entries = connection["nodes"].as_array().into_iter().flatten();
        let names = Vec::from_iter(entries.filter_map(name).map(str::to_owned));
        if connection["totalCount"] != names.len() {
            return Err(self
                .forge
                .unusable("the list to replace", "with only part of it"));
        }
        Ok(names)
    }
}

fn name(reviewer: &Value) -> Option<&str> {
    reviewer["login"]
        .as_str()
        .or(reviewer["combinedSlug"].as_str())
}
