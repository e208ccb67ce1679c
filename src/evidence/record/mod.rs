//! A task's signed record, and its offline check. `docs/record.md` specifies both.

pub mod entry;
mod gather;
mod key;
mod seal;
#[cfg(test)]
mod tests;
mod trace;
mod view;

use std::sync::Arc;

use serde_json::Value;

pub use key::{PublicKey, RecordKey};
pub use seal::{Sealed, Unsound};
pub use trace::{Checked, check_trace};
pub use view::document;

use crate::{
    credential::Known,
    effect::TaskName,
    ledger::{Ledger, LedgerError, clock},
};

/// `None` if no grant was ever issued for the task.
pub async fn signed(
    ledger: &Ledger,
    task: TaskName,
    key: RecordKey,
    secrets: Arc<Known>,
) -> Result<Option<Sealed>, LedgerError> {
    let now = clock::now();
    let Some((history, detail)) = ledger.history(task, now).await? else {
        return Ok(None);
    };
    let signing = tokio::task::spawn_blocking(move || {
        let entries = gather::entries(&history, &detail, now);
        let masked = entries.iter().map(|entry| {
            let mut entry = serde_json::json!(entry);
            mask(&mut entry, &secrets);
            entry
        });
        Sealed::sign(masked, &key)
    });
    signing.await.map(Some).map_err(LedgerError::new)
}

/// Records get passed around, and a path, a note or a `--set` value can hold anything.
fn mask(value: &mut Value, secrets: &Known) {
    match value {
        Value::String(text) => *text = secrets.publishable(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secrets)),
        Value::Object(fields) => {
            let masked = std::mem::take(fields).into_iter().map(|(name, mut field)| {
                mask(&mut field, secrets);
                (secrets.publishable(&name), field)
            });
            *fields = masked.collect();
        }
        _ => {}
    }
}
