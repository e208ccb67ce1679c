//! The operator says who may log in to the review page.

use std::sync::Arc;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handlers::Admin;
use crate::{
    effect::{Digest, Rfc3339, quoted},
    ledger::clock,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AddApprover {
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewApprover {
    pub name: String,
    /// It is not kept, and can't be shown again.
    pub key: String,
    /// The approver had a key before, which no longer works.
    pub replaced: bool,
    /// Of the review page, if that is on.
    pub url: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RemoveApprover {
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListApprovers {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApproverView {
    pub name: String,
    #[schemars(with = "Rfc3339")]
    pub added_at: Timestamp,
    #[schemars(with = "Option<Rfc3339>")]
    pub last_login: Option<Timestamp>,
}

pub(super) async fn add(admin: Arc<Admin>, request: AddApprover) -> anyhow::Result<NewApprover> {
    let name = canonical(&request.name);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_@+".contains(&byte);
    ensure!(
        (1..=100).contains(&name.len()) && name.bytes().all(is_plain),
        "{} is not a name for an approver; use up to 100 letters, digits and .-_@+",
        quoted(&request.name)
    );
    let (key, ledger) = (new_secret()?, admin.broker.ledger());
    let adding = ledger.add_approver(name.clone(), Digest::of([&key]), clock::now());
    let replaced = adding.await?;
    admin.broker.note_login(&format!("{name} was given a key"));
    Ok(NewApprover {
        name,
        key,
        replaced,
        url: admin.broker.review_url().map(ToString::to_string),
    })
}

pub(super) async fn remove(admin: Arc<Admin>, request: RemoveApprover) -> anyhow::Result<()> {
    let name = canonical(&request.name);
    ensure!(
        admin.broker.ledger().remove_approver(name.clone()).await?,
        "there is no approver {}; `approver list` shows their names",
        quoted(&name)
    );
    admin.broker.note_login(&format!("{name} was removed"));
    Ok(())
}

pub(super) async fn list(admin: Arc<Admin>, _: ListApprovers) -> anyhow::Result<Vec<ApproverView>> {
    let approvers = admin.broker.ledger().approvers().await?.into_iter();
    let views = approvers.map(|approver| ApproverView {
        name: approver.name,
        added_at: approver.added_at,
        last_login: approver.last_login,
    });
    Ok(views.collect())
}

/// One spelling for each person, since approvals are counted by name.
pub(super) fn canonical(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// With 256 random bits there is no dictionary to try, so a plain digest keeps it safe.
pub(super) fn new_secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
