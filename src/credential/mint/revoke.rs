//! Revokes each token that no live grant and no request holds, and keeps trying until it is gone.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{Mint, Revocation};
use crate::{
    credential::{Credential, known::Remembered, renewed::later},
    effect::Refusal,
    ledger::{MintRecord, clock},
    upstream::SendError,
};

const AT_ONCE: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// How long a request to mint may be on its way. Until then, not finding its token proves nothing.
const STRAGGLING: Duration = Duration::from_secs(600);

/// A token stays hidden for this long after it expires, in case the issuer's clock is slow.
const GRACE: Duration = Duration::from_secs(60);

/// A token that may still work.
pub(super) struct Outstanding {
    record: MintRecord,
    in_use: Weak<Credential>,
    /// `None` if the token was never seen, so that it may not exist yet.
    known: Option<Remembered>,
    next_try: Timestamp,
    wait: Duration,
}

impl Outstanding {
    pub fn new(
        record: MintRecord,
        credential: Option<&Arc<Credential>>,
        known: Option<Remembered>,
    ) -> Self {
        Self {
            record,
            in_use: credential.map(Arc::downgrade).unwrap_or_default(),
            known,
            next_try: Timestamp::MIN,
            wait: Duration::from_secs(1),
        }
    }
}

impl Mint {
    /// With `stopping`, grants that are still live keep nothing either.
    pub(in crate::credential) async fn revoke_unused(&self, stopping: bool) {
        if let Err(error) = self.vault.look_for_orphans().await {
            tracing::debug!(%error, "dead nodes' tokens could not be looked for");
        }
        self.adopt_orphans();
        let now = Timestamp::now();
        self.slots.lock().retain(|_, slot| {
            (slot.holders).retain(|_, holder| !stopping && holder.is_live(clock::now()));
            !slot.holders.is_empty() || Arc::strong_count(&slot.token) > 1
        });
        let is_due = |token: &mut Outstanding| {
            token.in_use.strong_count() == 0 && (stopping || token.next_try <= now)
        };
        let due: Vec<_> = self.outstanding.lock().extract_if(.., is_due).collect();
        stream::iter(due)
            .for_each_concurrent(AT_ONCE, |token| self.retire(token, now))
            .await;
        self.desk.close_idle_connections();
    }

    pub(in crate::credential) fn release(&self) {
        (self.slots.lock().values_mut()).for_each(|slot| slot.holders.clear());
    }

    /// For a name that was recorded, but under which no token came back.
    pub(super) async fn abandon(&self, record: MintRecord, error: &SendError) {
        match error {
            SendError::Lost(_) => {
                (self.outstanding.lock()).push(Outstanding::new(record, None, None))
            }
            SendError::Unsent(_) => self.forget(record).await,
        }
    }

    async fn retire(&self, mut token: Outstanding, now: Timestamp) {
        let dies_at = token.record.expires_at.map(|end| later(end, GRACE));
        let is_gone = if dies_at.is_some_and(|end| end <= now) {
            true
        } else if self.issuer.revocation() == Revocation::Never {
            token.next_try = dies_at.unwrap_or(now);
            dies_at.is_none()
        } else {
            token.next_try = later(now, token.wait);
            token.wait = LONGEST_WAIT.min(token.wait * 2);
            self.revoke(&token, now).await.unwrap_or_else(|refusal| {
                let (token, error) = (&token.record.name, refusal.message);
                tracing::warn!(token, error, "a token is not revoked yet");
                false
            })
        };
        if is_gone {
            self.forget(token.record).await;
        } else {
            self.outstanding.lock().push(token);
        }
    }

    /// Whether the token is certainly gone.
    async fn revoke(&self, token: &Outstanding, now: Timestamp) -> Result<bool, Refusal> {
        let record = &token.record;
        let handle = match (self.issuer.revocation(), &record.token) {
            (Revocation::ByName, None) => Some(SecretString::from(record.name.as_str())),
            (Revocation::WithToken, Some(sealed)) => self.vault.unseal(sealed, &record.name),
            _ => None,
        };
        let Some(handle) = handle else {
            let why = "seal.key or the kind of credential has changed";
            tracing::warn!(token = record.name, why, "a token can't be revoked");
            return Ok(true);
        };
        let (handle, repo) = (handle.expose_secret(), record.repo.as_ref());
        let found = self.issuer.revoke(&self.desk, handle, repo).await?;
        Ok(found || token.known.is_some() || later(record.asked_at, STRAGGLING) <= now)
    }

    async fn forget(&self, record: MintRecord) {
        if let Err(error) = self.vault.ledger.forget_mint(record.name).await {
            tracing::error!(%error, "the ledger failed");
        }
    }
}
