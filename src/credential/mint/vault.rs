//! The ledger as minting uses it: secrets go in sealed, with a key from the state folder.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use parking_lot::Mutex;
use secrecy::SecretString;

use crate::{
    credential::unavailable,
    effect::Refusal,
    ledger::{Ledger, LedgerError, MintRecord, Node, Sealed},
};

pub struct Vault {
    pub(super) ledger: Arc<Ledger>,
    key: RandomizedNonceKey,
    /// Tokens of earlier runs that no service has taken on yet.
    orphans: Mutex<Vec<MintRecord>>,
    last_look: tokio::sync::Mutex<Option<Look>>,
}

/// What was found of the other nodes' tokens.
struct Look {
    at: Instant,
    peers: Vec<Node>,
    /// Nodes that have tokens, and were not among the living.
    missing: Vec<Node>,
}

/// Far longer than a living node takes to come back after the database's restart.
const MISSING_FOR: Duration = Duration::from_secs(3);
const LOOK_ANYWAY_AFTER: Duration = Duration::from_secs(300);

impl Vault {
    pub async fn open(ledger: Arc<Ledger>, key: &[u8; 32]) -> Result<Self, LedgerError> {
        let mut orphans = ledger.mints().await?;
        // On a shared store, they may be another node's.
        orphans.retain(|record| record.node.is_none() || ledger.cluster().is_none());
        Ok(Self {
            key: RandomizedNonceKey::new(&AES_256_GCM, key).map_err(LedgerError::new)?,
            orphans: orphans.into(),
            last_look: tokio::sync::Mutex::default(),
            ledger,
        })
    }

    /// For when every service has taken on its own.
    pub async fn report_orphans(&self) -> Result<(), LedgerError> {
        let orphans = std::mem::take(&mut *self.orphans.lock());
        for record in orphans {
            if record
                .expires_at
                .is_some_and(|end| end < jiff::Timestamp::now())
            {
                self.ledger.forget_mint(record.name).await?;
            } else {
                tracing::warn!(
                    token = record.name,
                    issuer = record.issuer,
                    "a minted token can't be revoked, since its issuer is no longer in the settings"
                );
            }
        }
        Ok(())
    }

    /// Makes orphans of the tokens of nodes that have been missing at two looks in a row.
    pub(super) async fn look_for_orphans(&self) -> Result<(), LedgerError> {
        let (Some(cluster), Ok(mut last)) = (self.ledger.cluster(), self.last_look.try_lock())
        else {
            return Ok(());
        };
        let peers = cluster.peers();
        let is_due = last.as_ref().is_none_or(|last| {
            let has_cause = !last.missing.is_empty() || last.peers != peers;
            last.at.elapsed()
                > if has_cause {
                    MISSING_FOR
                } else {
                    LOOK_ANYWAY_AFTER
                }
        });
        if !is_due {
            return Ok(());
        }
        let (missed_before, mut missing) = (last.take().map(|last| last.missing), Vec::new());
        for record in self.ledger.mints().await? {
            match record
                .node
                .filter(|node| *node != cluster.node() && !peers.contains(node))
            {
                Some(node) if missed_before.iter().flatten().any(|it| *it == node) => {
                    let taken = self.ledger.take_mint_over(record.name, node).await?;
                    self.orphans.lock().extend(taken);
                }
                node => missing.extend(node),
            }
        }
        *last = Some(Look {
            at: Instant::now(),
            peers,
            missing,
        });
        Ok(())
    }

    pub(super) fn adopt(&self, issuer: &str) -> Vec<MintRecord> {
        let mut orphans = self.orphans.lock();
        let own = orphans.extract_if(.., |record| record.issuer == issuer);
        own.collect()
    }

    /// It opens only with the same `context`.
    pub(super) fn seal(&self, secret: &str, context: &str) -> Result<Sealed, Refusal> {
        let mut sealed = Vec::from(secret);
        let nonce = (self.key)
            .seal_in_place_append_tag(Aad::from(context), &mut sealed)
            .map_err(|_| unavailable("a token could not be sealed"))?;
        sealed.extend(nonce.as_ref());
        Ok(Sealed(sealed))
    }

    pub(super) fn unseal(&self, sealed: &Sealed, context: &str) -> Option<SecretString> {
        let (text, nonce) = sealed.0.split_last_chunk::<NONCE_LEN>()?;
        let mut text = text.to_vec();
        let opened = (self.key).open_in_place(Nonce::from(nonce), Aad::from(context), &mut text);
        Some(str::from_utf8(opened.ok()?).ok()?.into())
    }
}
