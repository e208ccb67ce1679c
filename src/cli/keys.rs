//! `effectgate keys`

use std::io::Write;

use clap::{Args, Subcommand};

use crate::{
    admin::{
        Client,
        upkeep::{RotateKeys, RotatedKeys},
    },
    config::{KeyKind, KeyStatus, KeyStep, Settings, StateDir},
    upstream::Trust,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Make new keys, which are trusted from now on but sign nothing yet
    Stage(Kinds),
    /// Sign with the staged keys. What the earlier ones signed stays valid
    Switch(Kinds),
    /// Stop trusting the earlier keys. Task tokens that they signed are void
    Retire(Kinds),
    /// Show which keys sign, are staged, or are still trusted
    Status,
}

#[derive(Args)]
pub(super) struct Kinds {
    /// Which keys [default: all]
    #[arg(value_name = "KEY")]
    kinds: Vec<KeyKind>,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let (step, kinds) = match self {
            Self::Stage(named) => (Some(KeyStep::Stage), named.kinds),
            Self::Switch(named) => (Some(KeyStep::Switch), named.kinds),
            Self::Retire(named) => (Some(KeyStep::Retire), named.kinds),
            Self::Status => (None, Vec::new()),
        };
        let asked = RotateKeys { step, kinds };
        let rotated = match Client::connect(&settings.state.admin_socket()).await {
            Ok(broker) => broker.call(asked).await?,
            Err(_) => without_a_broker(&settings.state, &asked)?,
        };
        for key in &rotated.keys {
            writeln!(out, "{}", describe(key))?;
        }
        let next = match step {
            Some(KeyStep::Stage) => {
                "Once every sandbox has the new ca.pem and bundle.pem, and every node the new keys, run `effectgate keys switch`."
            }
            Some(KeyStep::Switch) => {
                "Once the grants from before every node's switch have ended, run `effectgate keys retire`."
            }
            _ => return Ok(()),
        };
        writeln!(out, "{next}")?;
        if let Some(end) = rotated.last_expiry {
            writeln!(out, "The grants that are live now end by {end:.0}.")?;
        }
        Ok(())
    }
}

fn without_a_broker(state: &StateDir, asked: &RotateKeys) -> anyhow::Result<RotatedKeys> {
    anyhow::ensure!(
        state.ca_certificate().try_exists()?,
        "{} has no keys; give the --config that `effectgate serve` runs with",
        state.path().display()
    );
    let _lock = state.lock()?;
    if let Some(step) = asked.step {
        state.rotate(step, &asked.kinds)?;
        let (authority, _) = state.open_keys()?;
        state.write_bundle(&authority, &Trust::system(authority.certificates()))?;
    }
    Ok(RotatedKeys {
        keys: state.key_status()?,
        last_expiry: None,
    })
}

fn describe(key: &KeyStatus) -> String {
    let mut line = format!("{:<7}{} signs", key.kind.to_string(), key.signing);
    if let Some(staged) = &key.staged {
        line += &format!(", {staged} is staged");
    }
    if key.earlier > 0 {
        line += &format!(", {} earlier still trusted", key.earlier);
    }
    line
}
