//! Gathers the facts that a decision needs, with reads only. Nothing is fetched for an effect
//! that the grant would refuse whatever the facts.

use tokio::time::Instant;

use super::{
    access::Access,
    inspect::Inspection,
    payload::{Bound, Syntax},
    sequence::Exchange,
};
use crate::{
    dialect::git::read_refs,
    effect::{Act, Code, Digest, Effect, RefUpdate, Refusal, secrets::Scanner},
    grant::{Base, BranchState, Facts, PushRule, RepoRule},
    ledger::{EffectRecord, RepoRecord},
    pack::Spooled,
};

/// Twice what any forge's own limit allows in ASCII. Text is scanned without leaving the async threads.
const MOST_TEXT_BYTES: usize = 2 * 1024 * 1024;

impl Exchange<'_> {
    pub async fn observe(
        &mut self,
        access: &Access,
        effect: &Effect,
        facts: &mut Facts,
    ) -> Result<(), Refusal> {
        match (effect, effect.repo()) {
            (Effect::Read { .. } | Effect::PreparePush { .. }, _) | (_, None) => Ok(()),
            (_, Some(name)) => {
                let repo = self.session.grant.repo(&access.endpoint.service, name)?;
                Box::pin(self.observe_write(access, effect, repo, facts)).await
            }
        }
    }

    async fn observe_write(
        &mut self,
        access: &Access,
        effect: &Effect,
        repo: &RepoRule,
        facts: &mut Facts,
    ) -> Result<(), Refusal> {
        facts.secrets = secrets_in(effect, &self.broker.secrets.scanner())?;
        if let Some(Act::Merge(merge)) = effect.act() {
            self.observe_merge(access, repo, merge, facts).await?;
        }
        let record = self.settled_record(effect, repo).await?;
        facts.own = record.own;
        facts.branch = (repo.push.as_ref())
            .and_then(|push| record.branches.get(&push.branch.full_ref()).copied());
        match (effect, &repo.push, facts.branch) {
            (_, Some(rule), Some(state)) if let Some(updates) = effect.updates(None) => {
                if let Ok(update) = rule.only_update(&updates) {
                    self.observe_push(access, repo, rule, state, (effect, update), facts)
                        .await?;
                }
            }
            (Effect::Act { act, .. }, ..) => {
                self.observe_proposal(access, repo, act, facts).await?
            }
            (Effect::LfsObject { oid, size, .. }, Some(rule), _)
                if *size <= rule.contents.max_bytes =>
            {
                facts.secrets = self.observe_upload(*oid, *size).await?;
            }
            _ => {}
        }
        facts.secrets.dedup();
        Ok(())
    }

    /// The task's record, once the earlier writes that bear on this one have had the chance to settle.
    async fn settled_record(
        &self,
        effect: &Effect,
        repo: &RepoRule,
    ) -> Result<RepoRecord, Refusal> {
        let (broker, task) = (self.broker, &self.session.grant.task);
        let is_merge = matches!(effect.act(), Some(Act::Merge(_)));
        let needs_branch = is_merge || matches!(effect.act(), None | Some(Act::PullRequest { .. }));
        // The forge shows a push or a merge before it answers, and that must not look like
        // someone else's.
        let acts = [needs_branch.then_some(None), is_merge.then(|| effect.act())];
        for act in acts.into_iter().flatten() {
            let holder = broker
                .ledger
                .holder(task, &repo.service.name, &repo.name, act);
            if let Some(earlier) = holder.await? {
                self.wait_for(&earlier, Instant::now() + broker.limits.forge_write_timeout)
                    .await;
            }
        }
        let matters = |earlier: &EffectRecord| {
            let resource = earlier.effect.act().map(Act::resource);
            earlier.is_in(repo)
                && (resource == effect.act().map(Act::resource)
                    || resource.is_none() && needs_branch)
        };
        Ok(broker
            .reconciled_task(task, matters)
            .await?
            .repos
            .remove(&repo.key())
            .unwrap_or_default())
    }

    async fn observe_push(
        &mut self,
        access: &Access,
        repo: &RepoRule,
        rule: &PushRule,
        state: BranchState,
        (effect, update): (&Effect, &RefUpdate),
        facts: &mut Facts,
    ) -> Result<(), Refusal> {
        let session = self.session;
        let (tips, pack) = tokio::try_join!(
            session.advertised.tips_for(update, access, repo),
            self.hold_body(Bound::Pack, Syntax::Opaque)
        )?;
        (facts.tip, facts.base) = (tips.branch, tips.base);
        let Some(new) = update
            .new
            .filter(|_| [facts.tip, update.old] == [state.expected; 2])
        else {
            return Ok(());
        };
        // With no base, any history would pass and no file would count as inherited. That is
        // right only while the repository has no other branch.
        if tips.base.is_none() {
            let branches =
                read_refs(access, &repo.name, &["refs/heads/".into()], Some(new)).await?;
            if branches.has_other_than(&rule.branch.full_ref()) {
                let message = format!(
                    "The branch that {} should start from does not exist.",
                    rule.branch
                );
                let refusal =
                    Refusal::new(Code::StaleBase, message).by(format!("{}.push.base", repo.place));
                return Err(refusal.next("Ask the operator for a grant that names the base."));
            }
        }
        let (pack, new) = match effect {
            Effect::Commit { commit, .. } => {
                let share = &self.session.share;
                self.broker.compose(access, repo, commit, share).await?
            }
            _ => (pack.bytes, new),
        };
        let inspection = Inspection {
            pack,
            state,
            new,
            base: tips.base,
            base_pinned: matches!(repo.base(), Some(Base::Pinned(_))),
        };
        let work = self.broker.inspection(access, repo, inspection);
        facts.contents = Some(self.session.share.inspect(work).await?);
        Ok(())
    }

    async fn observe_upload(
        &mut self,
        oid: Digest,
        size: u64,
    ) -> Result<Vec<(&'static str, &'static str)>, Refusal> {
        let held = self.hold_body(Bound::Write, Syntax::Opaque).await?;
        if (held.digest, held.bytes.size()) != (oid, size) {
            return Err(Refusal::ambiguous(
                "The LFS object does not have the id and size that its URL gives.",
            ));
        }
        let scanner = self.broker.secrets.scanner();
        let scan = move || {
            scanner
                .find_in(held.bytes.reader())
                .map_err(Spooled::failure)
        };
        let found = self.session.share.inspect(scan).await?;
        Ok(found
            .into_iter()
            .map(|(rule, _)| ("LFS object", rule))
            .collect())
    }
}

/// In the text that the agent wrote: each field, and the rule that found one there.
pub fn secrets_in(
    effect: &Effect,
    scanner: &Scanner,
) -> Result<Vec<(&'static str, &'static str)>, Refusal> {
    let texts = effect.texts();
    if texts.iter().map(|(_, text)| text.len()).sum::<usize>() > MOST_TEXT_BYTES {
        let message = format!("The text is past the limit of {MOST_TEXT_BYTES} bytes.");
        return Err(Refusal::new(Code::TooLarge, message));
    }
    let found = texts.into_iter().flat_map(|(field, text)| {
        let found = scanner.find(text.as_bytes()).take(20);
        found.map(move |found| (field, found.rule))
    });
    let mut found = Vec::from_iter(found);
    found.dedup();
    Ok(found)
}
