//! `effectgate store`

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use tokio::task::spawn_blocking;

use crate::{
    admin::{
        Client,
        backup::{self, BackUp},
    },
    config::Settings,
    ledger::{Store, transfer},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write the whole ledger to a new file. The broker may be running
    Backup { file: PathBuf },
    /// Fill an empty store from a backup. Its grants and approvals are voided
    Restore { file: PathBuf },
    /// Move the ledger in state_dir to the database that `store` names. Stop the broker first
    Move,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let state = &settings.state;
        match self {
            Self::Backup { file } => {
                let file = std::path::absolute(file)?;
                let count = match Client::connect(&state.admin_socket()).await {
                    Ok(broker) => broker.call(BackUp { file: file.clone() }).await?,
                    Err(_) => {
                        settings.expect_ledger()?;
                        backup::save(settings.open_store().await?, file.clone()).await?
                    }
                };
                writeln!(out, "Wrote {count} records to {}.", file.display())?;
                writeln!(out, "The keys in {} are not in it.", state.path().display())?;
            }
            Self::Restore { file } => {
                let shown = file.display();
                let backup = File::open(&file).with_context(|| format!("{shown} can't be read"))?;
                let _lock = state.lock()?;
                let store = settings.open_store().await?;
                ensure_alone(&*store).await?;
                let restored = spawn_blocking(move || transfer::restore(backup, &*store)).await?;
                let (count, taken_at) =
                    restored.with_context(|| format!("{shown} was not restored"))?;
                writeln!(
                    out,
                    "Restored {count} records, as they were at {taken_at:.0}."
                )?;
                writeln!(
                    out,
                    "Their grants and approvals are void, and later writes are not on record."
                )?;
            }
            Self::Move => {
                let database = settings.store.clone();
                let database = database.context("set `store` to the database to move to")?;
                let _lock = state.lock()?;
                let has_ledger = state.ledger().try_exists()?;
                ensure!(has_ledger, "{} has no ledger", state.path().display());
                let (from, to) = (
                    state.open_ledger()?,
                    spawn_blocking(move || database.open()).await??,
                );
                ensure_alone(&to).await?;
                let moved = spawn_blocking(move || transfer::move_all(&from, &to)).await?;
                let count = moved.context("the ledger was not moved")?;
                writeln!(
                    out,
                    "Moved {count} records. Live grants go on once the broker is started."
                )?;
            }
        }
        Ok(())
    }
}

async fn ensure_alone(store: &dyn Store) -> anyhow::Result<()> {
    if let Some(cluster) = store.cluster() {
        let others = cluster.pulse().await?.peers.len();
        ensure!(
            others == 0,
            "stop the nodes that use this database first: there are {others}"
        );
    }
    Ok(())
}
