//! What must outlive a crash for minted tokens to be revoked, and for minting to go on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ledger, Node, Result, records::Records, writer::Debt};
use crate::effect::RepoName;

/// A token that may still work. One that is revoked by name is recorded before it is asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MintRecord {
    /// Unique, and the token's name at an issuer that lets us name it.
    pub name: String,
    /// The service and its issuer's address, so that no token is ever taken to another issuer.
    pub issuer: String,
    pub repo: Option<RepoName>,
    pub asked_at: Timestamp,
    /// `None` if it never expires, or the issuer has yet to say.
    pub expires_at: Option<Timestamp>,
    /// The token, unless it is revoked by name.
    pub token: Option<Sealed>,
    /// On a shared store, the node that uses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Node>,
}

/// A secret, encrypted with a key that is not in the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] pub Vec<u8>);

impl Ledger {
    pub async fn record_mint(&self, record: MintRecord) -> Result<()> {
        self.writer
            .apply(move |records| records.put(record.name.as_str(), &record))
            .await
    }

    pub async fn forget_mint(&self, name: String) -> Result<()> {
        self.writer
            .apply(move |records| {
                records.remove::<MintRecord>(&name);
                Ok(())
            })
            .await
    }

    /// Makes a dead node's token this node's to revoke, unless another has done so.
    pub async fn take_mint_over(&self, name: String, dead: Node) -> Result<Option<MintRecord>> {
        let take = move |records: &mut Records<'_>| {
            let mut record = records
                .get::<MintRecord>(&name)?
                .filter(|it| it.node == Some(dead));
            if let Some(record) = &mut record {
                record.node = records.node();
                records.put(name.as_str(), record)?;
            }
            Ok(record)
        };
        self.writer.apply(take).await
    }

    pub async fn mints(&self) -> Result<Vec<MintRecord>> {
        self.read(|records| records.scan("")).await
    }

    /// Keeps the refresh token that an issuer gave in place of the one before.
    pub async fn rotate(&self, issuer: String, token: Sealed) -> Result<()> {
        self.writer
            .apply_owing(Debt::Itself, move |records| {
                records.put(issuer.as_str(), &token)
            })
            .await
    }

    pub async fn rotated(&self, issuer: String) -> Result<Option<Sealed>> {
        self.read(move |records| records.get(issuer.as_str())).await
    }
}
