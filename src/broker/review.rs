//! What the review page needs of the broker: above all, the patch of a write that waits.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Broker,
    access::Access,
    inspect::Bridge,
    sequence::Exchange,
    session::{Session, Share},
};
use crate::{
    credential::Holder,
    dialect::git::read_refs,
    effect::{Act, Code, Effect, Origin, Refusal, RepoName, Revision, patch::Patch},
    evidence::{Entry, Verdict},
    ledger::{RequestId, Waiting, clock},
    pack::{self, Comparison, Spooled, Start},
};

/// How long a token that was minted for one patch is kept.
const LONGEST_LOOK: SignedDuration = SignedDuration::from_mins(2);

impl Broker {
    pub fn review_url(&self) -> Option<&Origin> {
        self.review_url.as_ref()
    }

    pub fn note_login(&self, message: &str) {
        self.audit.record(&Entry {
            time: clock::now(),
            decision: &self.audit.new_decision(),
            verdict: Verdict::Login,
            message: Some(message),
            ..Entry::default()
        });
    }

    /// `None` for a write that brings no commits.
    pub async fn patch(self: &Arc<Self>, waiting: &Waiting) -> Result<Option<Patch>, Refusal> {
        let (Some(repo), act) = (waiting.effect.repo(), waiting.effect.act()) else {
            return Ok(None);
        };
        let (base, to, merged_onto) = match (act, waiting.revision) {
            (Some(Act::Merge(merge)), _) => (&merge.base, merge.revision, merge.onto),
            (Some(Act::PullRequest { base, .. }), Some(revision)) => (base, revision, None),
            _ if brings_commits(&waiting.effect) => {
                let kept = self.ledger.patch(waiting.id.clone()).await?;
                let message =
                    "It is still being worked out, or the broker's log says why it can't be.";
                return kept
                    .map(Some)
                    .ok_or(Refusal::new(Code::NotRecorded, message));
            }
            _ => return Ok(None),
        };
        let (endpoint, now) = (
            self.setup().endpoints.named(&waiting.service)?,
            clock::now(),
        );
        let holder = Holder::passing(&endpoint.service, repo, now);
        holder.last_until(now.checked_add(LONGEST_LOOK).unwrap_or(now));
        let (access, name) = (
            Access::new(endpoint, &holder, Some(repo)),
            [base.full_ref()],
        );
        // The approval of a merge holds only while the base is where it was.
        let tip = match merged_onto {
            None => read_refs(&access, repo, &name, Some(to))
                .await?
                .tip(&name[0]),
            onto => onto,
        };
        let from = tip.map_or(Start::Nothing, Start::ForkFrom);
        let share = self.share(&waiting.task);
        let patch = self.compare(&access, repo, (from, to), None, share).await;
        holder.end();
        patch.map(Some)
    }

    async fn keep_patch(
        self: Arc<Self>,
        (id, effect): (RequestId, Arc<Effect>),
        access: Access,
        session: Arc<Session>,
        pack: Option<Arc<Spooled>>,
    ) -> Result<(), Refusal> {
        let updates = effect.updates(None);
        let (Some(repo), Some([update])) = (effect.repo(), updates.as_deref()) else {
            return Ok(());
        };
        let Some(new) = update.new else {
            return Ok(());
        };
        if self.ledger.patch(id.clone()).await?.is_some() {
            return Ok(());
        }
        let rule = session.grant.repo(&access.endpoint.service, repo)?;
        let (pack, to) = match &*effect {
            Effect::Commit { commit, .. } => {
                let (pack, id) = self.compose(&access, rule, commit, &session.share).await?;
                (Some(pack), id)
            }
            _ => (pack, new),
        };
        let from = match update.old {
            Some(old) => Start::Exactly(old),
            None => {
                let tips = session.advertised.tips_for(update, &access, rule).await?;
                tips.base.map_or(Start::Nothing, Start::ForkFrom)
            }
        };
        let patch = self.compare(&access, repo, (from, to), pack, session.share.clone());
        Ok(self.ledger.keep_patch(id, patch.await?).await?)
    }

    async fn compare(
        self: &Arc<Self>,
        access: &Access,
        repo: &RepoName,
        (from, to): (Start, Revision),
        pack: Option<Arc<Spooled>>,
        share: Arc<Share>,
    ) -> Result<Patch, Refusal> {
        let (broker, mut forge) = (self.clone(), Bridge::to(access, repo));
        let (key, scratch) = (repo.key(&access.endpoint.service.name), share.spool.clone());
        let work = move || {
            let comparison = Comparison {
                repo: &key,
                from,
                to,
                pack: pack.as_ref().and_then(|pack| pack.file()),
                scratch: &scratch,
                mask: &|text| broker.secrets.scrubbed(text),
            };
            let (cache, limits) = (&broker.objects, &broker.limits.push);
            pack::patch(&comparison, &mut forge, cache, limits)
        };
        share.inspect(work).await
    }
}

impl Exchange<'_> {
    /// A push that waits has not reached the forge, so its patch can be made only now.
    pub async fn keep_patch(&self, request: &str, effect: &Arc<Effect>, access: &Access) {
        let keeping = self.broker.clone().keep_patch(
            (request.to_owned().into(), effect.clone()),
            access.clone(),
            self.session.clone(),
            self.payload.held().map(|held| held.bytes.clone()),
        );
        // On a task of its own, so that an agent can't hide its patch by hanging up.
        let kept = tokio::spawn(async move {
            if let Err(error) = keeping.await {
                tracing::warn!(%error, "the patch of a waiting push could not be worked out");
            }
        });
        drop(kept.await);
    }
}

fn brings_commits(effect: &Effect) -> bool {
    let updates = effect.updates(None).unwrap_or_default();
    updates.iter().any(|update| update.new.is_some())
}
