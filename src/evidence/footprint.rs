//! What a write needed of its grant that its effect does not say. `learn` drafts from it.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    effect::{ChangedPaths, Contents, RepoName, Update, closing},
    grant::Scope,
};

/// A longer text is refused wherever the forge would act on its closing keywords.
const LONGEST_TEXT: usize = 1 << 20;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Arc<ChangedPaths>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rewrote: bool,
    /// The issues that its closing keywords name.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub closes: BTreeSet<(RepoName, u64)>,
}

impl Footprint {
    /// `None` if there is nothing to say.
    pub fn of(
        scope: &Scope,
        contents: Option<&Contents>,
        changed: Option<Arc<ChangedPaths>>,
    ) -> Option<Box<Self>> {
        let repo = scope.effect().repo()?;
        let texts = scope.effect().texts().into_iter();
        let in_texts = texts
            .filter(|(_, text)| text.len() <= LONGEST_TEXT)
            .flat_map(|(_, text)| closing::find(scope.service(), repo, text.as_bytes()));
        let commits = contents.iter().flat_map(|contents| &contents.commits);
        let closes = in_texts.chain(commits.flat_map(|commit| commit.closes.clone()));
        let footprint = Self {
            changed,
            rewrote: contents.is_some_and(|contents| contents.update != Update::FastForward),
            closes: closes.map(|issue| (issue.repo, issue.number)).collect(),
        };
        (footprint != Self::default()).then(|| footprint.into())
    }
}
