//! `effectgate effects`

use std::io::Write;

use clap::{ArgGroup, Subcommand};

use crate::{
    admin::{
        Client,
        api::{EffectView, ListEffects, ResolveEffect},
    },
    config::Settings,
    effect::TaskName,
};

#[derive(Subcommand)]
pub enum Command {
    /// List a task's writes, oldest first
    List {
        #[arg(long)]
        task: TaskName,
        #[arg(long)]
        json: bool,
    },
    /// Settle an unknown effect by hand, after looking at the upstream
    #[command(group = ArgGroup::new("outcome").required(true))]
    Resolve {
        /// The effect's id
        effect: String,
        /// It took effect: a retry is answered as a success
        #[arg(long, group = "outcome")]
        applied: bool,
        /// It did not, and no longer can: its budget comes back, and a retry is sent
        #[arg(long, group = "outcome")]
        not_applied: bool,
        /// How you know, for the record
        #[arg(long, value_name = "TEXT")]
        why: String,
        /// Who says so
        #[arg(
            long,
            value_name = "NAME",
            env = "USER",
            default_value = "the operator"
        )]
        who: String,
    },
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        match self {
            Self::List { task, json } => match broker.call(ListEffects { task }).await? {
                effects if json => writeln!(out, "{}", serde_json::to_string_pretty(&effects)?)?,
                effects if effects.is_empty() => writeln!(out, "This task has written nothing.")?,
                effects => effects.iter().try_for_each(|effect| row(effect, out))?,
            },
            Self::Resolve {
                effect,
                applied,
                why,
                who,
                ..
            } => {
                broker
                    .call(ResolveEffect {
                        effect: effect.clone().into(),
                        applied,
                        who,
                        why,
                    })
                    .await?;
                writeln!(
                    out,
                    "{effect} is now {}.",
                    if applied { "committed" } else { "failed" }
                )?;
            }
        }
        Ok(())
    }
}

fn row(view: &EffectView, out: &mut impl Write) -> std::io::Result<()> {
    let EffectView {
        id,
        created_at,
        service,
        effect,
        ..
    } = view;
    let url = view
        .made
        .url
        .as_ref()
        .map(|url| format!("  {}", url.escape_debug()))
        .unwrap_or_default();
    writeln!(
        out,
        "{id}  {created_at:.0}  {:<10}  {service}: {effect}{url}",
        view.state.to_string()
    )
}
