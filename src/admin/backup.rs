//! Writes a backup. A broker does it for the command line, since it has redb's file to itself.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handlers::Admin;
use crate::ledger::{Store, transfer};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BackUp {
    /// On the broker's machine. It must not exist.
    pub file: PathBuf,
}

pub(super) async fn back_up(admin: Arc<Admin>, BackUp { file }: BackUp) -> anyhow::Result<u64> {
    ensure!(file.is_absolute(), "the file's path must be absolute");
    save(admin.broker.ledger().store(), file).await
}

/// The file is private, and has its name only once it is whole. Gives the number of records.
pub async fn save(store: Arc<dyn Store>, path: PathBuf) -> anyhow::Result<u64> {
    let shown = path.display().to_string();
    let write = move || {
        ensure!(!path.try_exists()?, "it exists already");
        let folder = path.parent().unwrap_or(Path::new("/"));
        let file = tempfile::NamedTempFile::new_in(folder)?;
        let count = transfer::back_up(&*store, file.as_file())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        File::open(folder)?.sync_all()?;
        Ok(count)
    };
    let written = tokio::task::spawn_blocking(write).await?;
    written.with_context(|| format!("no backup was written to {shown}"))
}
