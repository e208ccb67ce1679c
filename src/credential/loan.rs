//! A caller's own secret, which serves one grant in place of the broker's.

use std::{collections::BTreeMap, sync::Arc};

use secrecy::{ExposeSecret, SecretString};

use super::{Credential, known::Remembered, source::Secret, unavailable};
use crate::effect::Refusal;

/// By service. `None` if the caller has none, and may not use the broker's either.
pub type Offers = BTreeMap<String, Option<SecretString>>;

pub struct Loan(Result<(Arc<Credential>, Remembered), Refusal>);

impl Loan {
    /// `None` if `own` may change: a file or a command gives every caller the same.
    pub(super) fn new(own: &Secret<Credential>, offered: Option<&SecretString>) -> Option<Self> {
        if own.may_change() {
            return None;
        }
        let taken = (offered.ok_or("is not set"))
            .and_then(|secret| own.adopt(secret.expose_secret().trim()));
        Some(Self(taken.map_err(|why| {
            unavailable(format_args!("{} {why}", own.source()))
        })))
    }

    pub fn credential(&self) -> Result<Arc<Credential>, Refusal> {
        let taken = self.0.as_ref().map_err(Refusal::clone)?;
        Ok(taken.0.clone())
    }
}
