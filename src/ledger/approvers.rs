//! The people who may log in to the review page. Only digests of their secrets are kept.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Ledger, Result};
use crate::effect::Digest;

/// A further login ends the oldest.
const MOST_SESSIONS: usize = 20;

/// Sessions are part of the record, so that they go with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Approver {
    pub name: String,
    pub added_at: Timestamp,
    pub last_login: Option<Timestamp>,
    key: Digest,
    sessions: Vec<Login>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub secret: Digest,
    pub expires_at: Timestamp,
}

impl Ledger {
    /// True if it replaces an earlier key, whose sessions then end.
    pub async fn add_approver(&self, name: String, key: Digest, now: Timestamp) -> Result<bool> {
        let approver = Approver {
            name,
            added_at: now,
            last_login: None,
            key,
            sessions: Vec::new(),
        };
        let adding = self.writer.apply(move |records| {
            let existed = records.get::<Approver>(&approver.name)?.is_some();
            records.put(&*approver.name, &approver).map(|()| existed)
        });
        adding.await
    }

    /// False if there is no such approver.
    pub async fn remove_approver(&self, name: String) -> Result<bool> {
        let removing = self.writer.apply(move |records| {
            let existed = records.get::<Approver>(&name)?.is_some();
            records.remove::<Approver>(&name);
            Ok(existed)
        });
        removing.await
    }

    pub async fn approvers(&self) -> Result<Vec<Approver>> {
        self.read(|records| records.scan("")).await
    }

    /// False if the name or the key is wrong.
    pub async fn log_in(
        &self,
        name: String,
        key: Digest,
        login: Login,
        now: Timestamp,
    ) -> Result<bool> {
        let logging_in = self.writer.apply(move |records| {
            let approver = records.get::<Approver>(&name)?;
            let Some(mut approver) = approver.filter(|it| is_same(&it.key, &key)) else {
                return Ok(false);
            };
            let sessions = &mut approver.sessions;
            sessions.retain(|session| now < session.expires_at);
            sessions.push(login);
            sessions.drain(..sessions.len().saturating_sub(MOST_SESSIONS));
            approver.last_login = Some(now);
            records.put(&*name, &approver).map(|()| true)
        });
        logging_in.await
    }

    pub async fn log_out(&self, name: String, secret: Digest) -> Result<()> {
        let logging_out = self.writer.apply(move |records| {
            let Some(mut approver) = records.get::<Approver>(&name)? else {
                return Ok(());
            };
            approver.sessions.retain(|it| !is_same(&it.secret, &secret));
            records.put(&*name, &approver)
        });
        logging_out.await
    }

    pub async fn is_logged_in(&self, name: String, secret: Digest, now: Timestamp) -> Result<bool> {
        let approver = self.read(move |records| records.get::<Approver>(&name));
        let mut sessions = approver.await?.into_iter().flat_map(|it| it.sessions);
        Ok(sessions.any(|it| is_same(&it.secret, &secret) && now < it.expires_at))
    }
}

fn is_same(kept: &Digest, given: &Digest) -> bool {
    kept.as_ref().ct_eq(given.as_ref()).into()
}
