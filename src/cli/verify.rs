//! `effectgate verify`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::Args;

use crate::{
    config::{Settings, read_text},
    evidence::{
        inert,
        record::{Checked, PublicKey, Sealed, check_trace, entry::Entry},
    },
};

const FAULTS_SHOWN: usize = 20;

#[derive(Args)]
pub struct Command {
    /// What `effectgate report --task T --json` printed
    file: PathBuf,
    /// The broker's public key [default: record.pub in the settings' state_dir]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Command {
    pub fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<()> {
        let (text, file) = (read_text(&self.file)?, self.file.display());
        let (sealed, entries) = Sealed::open(&text, &self.trusted_key(config)?)
            .map_err(|unsound| anyhow!("{file} fails: {}", inert(&unsound.to_string())))?;
        let Checked {
            writes,
            merges,
            approvals,
            budgets,
            faults,
        } = check_trace(&entries);
        if !faults.is_empty() {
            let shown = faults.iter().take(FAULTS_SHOWN);
            let lines: String = shown.map(|fault| format!("\n  {}", inert(fault))).collect();
            bail!(
                "{file} is signed and unchanged, but its trace does not hold (faults: {}){lines}",
                faults.len()
            );
        }
        for entry in &entries {
            match entry {
                Entry::Task(task) => writeln!(
                    out,
                    "Verified the record of {} as of {:.0}.\n  key:       {}\n  head:      {}\n  \
                     rechecked: writes {writes}, merges {merges}, approvals {approvals}, budgets {budgets}",
                    inert(&task.name),
                    task.reported_at,
                    sealed.key(),
                    sealed.head(),
                )?,
                Entry::Unresolved { id, why } => {
                    writeln!(out, "  open:      {}: {}", inert(id), inert(why))?;
                }
                Entry::Gap { why, .. } => writeln!(out, "  gap:       {}", inert(why))?,
                _ => {}
            }
        }
        Ok(())
    }

    fn trusted_key(&self, config: Option<&Path>) -> anyhow::Result<PublicKey> {
        let path = match &self.key {
            Some(path) => path.clone(),
            None => Settings::load(config)?.state.record_public_key(),
        };
        let advice =
            "give --key the record.pub of the broker that made the record, or give its --config";
        let text = read_text(&path).map_err(|error| anyhow!("{error:#}; {advice}"))?;
        PublicKey::from_pem(&text).with_context(|| {
            format!(
                "{} is not an Ed25519 public key in PEM; {advice}",
                path.display()
            )
        })
    }
}
