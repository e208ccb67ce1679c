//! Learns from git's ref discovery where a task's branch and its base stand, so that a push finds
//! the base warm and need not ask the forge again.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{access::Access, outgoing::Outgoing, sequence::Exchange};
use crate::{
    dialect::git::{self, Refs, read_refs},
    effect::{Effect, RefUpdate, Refusal, Revision},
    grant::{Base, RepoRule, Scope},
};

/// A push that takes longer to prepare won't notice one more question.
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Tips {
    pub branch: Option<Revision>,
    /// The base branch's tip, or the pinned commit.
    pub base: Option<Revision>,
}

/// For each repository, what the forge last advertised to this session. Each is used once.
#[derive(Default)]
pub struct Advertised(Mutex<HashMap<String, (Instant, Tips)>>);

impl<'a> Exchange<'a> {
    /// A fetch may bring the agent a newer base, which its next push will build on.
    pub fn notice_fetch(&self, scope: &Scope, outgoing: &Outgoing) {
        let repo = git::discovers_for_fetch(&outgoing.target).then(|| self.pushable(scope));
        if let Some(repo) = repo.flatten() {
            let (access, name, base) = (outgoing.access.clone(), repo.name.clone(), repo.base());
            self.warm_if_idle(&outgoing.access, repo, async move {
                let Some(Base::Branch(base)) = base else {
                    return None;
                };
                let base = [base.full_ref()];
                read_refs(&access, &name, &base, None)
                    .await
                    .ok()?
                    .tip(&base[0])
            });
        }
    }

    pub fn notice_advertisement(&self, scope: &Scope, outgoing: &Outgoing, body: &[u8]) {
        if matches!(**scope.effect(), Effect::PreparePush { .. })
            && git::discovers_for_push(&outgoing.target)
            && let Some(repo) = self.pushable(scope)
            && let Some(refs) = Refs::advertised(body, &ref_names(repo))
        {
            let tips = Tips::among(&refs, repo);
            (self.session.advertised.0.lock()).insert(repo.key(), (Instant::now(), tips));
            self.warm_if_idle(&outgoing.access, repo, std::future::ready(tips.base));
        }
    }

    fn pushable(&self, scope: &Scope) -> Option<&'a RepoRule> {
        let repo = self
            .session
            .grant
            .repo(scope.service(), scope.effect().repo()?);
        repo.ok().filter(|repo| repo.push.is_some())
    }

    fn warm_if_idle(
        &self,
        access: &Access,
        repo: &RepoRule,
        base: impl Future<Output = Option<Revision>> + Send + 'static,
    ) {
        let share = &self.session.share;
        if share.warming.available_permits() > 0 {
            let revisions = async { Vec::from_iter(base.await) };
            self.broker.warm(access, repo, revisions, share);
        }
    }
}

impl Advertised {
    /// The advertised tips serve only a push that agrees with them. Should the branch have moved
    /// since, the forge rejects the push's old id.
    pub async fn tips_for(
        &self,
        update: &RefUpdate,
        access: &Access,
        repo: &RepoRule,
    ) -> Result<Tips, Refusal> {
        let advertised = self.0.lock().remove(&repo.key());
        if let Some((at, tips)) = advertised
            && at.elapsed() < FRESH_FOR
            && tips.branch == update.old
            && tips.base.and(update.new).is_some()
        {
            return Ok(tips);
        }
        let known = update.new.or(update.old);
        let refs = read_refs(access, &repo.name, &ref_names(repo), known).await?;
        Ok(Tips::among(&refs, repo))
    }
}

impl Tips {
    fn among(refs: &Refs, repo: &RepoRule) -> Self {
        let push = repo.push.as_ref();
        Self {
            branch: push.and_then(|push| refs.tip(&push.branch.full_ref())),
            base: repo.base().and_then(|base| match base {
                Base::Pinned(revision) => Some(revision),
                Base::Branch(branch) => refs.tip(&branch.full_ref()),
            }),
        }
    }
}

fn ref_names(repo: &RepoRule) -> Vec<String> {
    let mut names = Vec::from_iter(repo.push.iter().map(|push| push.branch.full_ref()));
    if let Some(Base::Branch(base)) = repo.base() {
        names.push(base.full_ref());
    }
    names
}
