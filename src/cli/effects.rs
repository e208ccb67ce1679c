//! `effectgate effects`

use std::io::Write;

use anyhow::bail;
use clap::{ArgGroup, Subcommand};

use super::{Reason, print_json};
use crate::{
    admin::{
        Client,
        api::{ListEffects, Reconcile, ResolveEffect, ShowEffect, UndoEffect},
    },
    config::Settings,
    effect::TaskName,
    evidence::EffectView,
    ledger::{EffectId, State},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List a task's writes, oldest first
    List {
        #[arg(long)]
        task: TaskName,
        #[arg(long)]
        json: bool,
    },
    /// Show one write
    Show {
        effect: EffectId,
        #[arg(long)]
        json: bool,
    },
    /// Look unknown effects up on their forges now
    Reconcile {
        /// Only this one
        #[arg(conflicts_with = "task")]
        effect: Option<EffectId>,
        /// Only this task's
        #[arg(long)]
        task: Option<TaskName>,
        #[arg(long)]
        json: bool,
    },
    /// Settle an unknown effect by hand, after looking at the upstream
    #[command(group = ArgGroup::new("outcome").required(true))]
    Resolve {
        effect: EffectId,
        /// It took effect: a retry is answered as a success
        #[arg(long, group = "outcome")]
        applied: bool,
        /// It did not, and no longer can: its budget comes back, and a retry is sent
        #[arg(long, group = "outcome")]
        not_applied: bool,
        #[command(flatten)]
        reason: Reason,
    },
    /// Compensate for an effect: take the push back, close the pull request or issue, delete the comment
    Undo {
        effect: EffectId,
        #[command(flatten)]
        reason: Reason,
    },
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        match self {
            Self::List { task, json } => {
                list(
                    &broker.call(ListEffects { task }).await?,
                    json,
                    "This task has written nothing.",
                    out,
                )?;
            }
            Self::Show { effect, json } => match broker.call(ShowEffect { effect }).await? {
                view if json => print_json(&view, out)?,
                view => describe(&view, out)?,
            },
            Self::Reconcile { effect, task, json } => {
                let looked = broker.call(Reconcile { effect, task }).await?;
                list(&looked.effects, json, "Nothing is unknown.", out)?;
                if !looked.failures.is_empty() {
                    bail!("some look-ups failed:\n{}", looked.failures.join("\n"));
                }
            }
            Self::Resolve {
                effect,
                applied,
                reason,
                ..
            } => {
                describe(
                    &broker
                        .call(ResolveEffect {
                            effect,
                            applied,
                            note: reason.note(),
                        })
                        .await?,
                    out,
                )?;
            }
            Self::Undo { effect, reason } => {
                let undo = broker
                    .call(UndoEffect {
                        effect,
                        note: reason.note(),
                    })
                    .await?;
                writeln!(out, "{undo}")?;
                match (undo.state, undo.status) {
                    (State::Committed, _) => {}
                    (State::Failed, Some(status)) => {
                        bail!("the forge did not apply the undo; it answered {status}")
                    }
                    (state, _) => bail!("the undo is {state}; running this again is safe"),
                }
                writeln!(
                    out,
                    "Notifications that were sent and jobs that ran can't be undone."
                )?;
            }
        }
        Ok(())
    }
}

fn list(
    effects: &[EffectView],
    json: bool,
    if_none: &str,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    match effects {
        _ if json => print_json(&effects, out)?,
        [] => writeln!(out, "{if_none}")?,
        _ => effects
            .iter()
            .try_for_each(|effect| writeln!(out, "{effect}"))?,
    }
    Ok(())
}

fn describe(view: &EffectView, out: &mut impl Write) -> std::io::Result<()> {
    let shown = |text: &String| text.escape_debug().to_string();
    let lines = [
        ("id", Some(view.id.to_string())),
        ("effect", Some(format!("{}: {}", view.service, view.effect))),
        ("state", Some(view.state.to_string())),
        ("task", Some(view.task.to_string())),
        ("grant", Some(view.grant.to_string())),
        ("admitted", Some(view.created_at.to_string())),
        ("settled", view.settled_at.map(|time| time.to_string())),
        ("answered", view.status.map(|status| status.to_string())),
        ("url", view.made.url.as_ref().map(shown)),
        ("undoes", view.undoes.as_ref().map(ToString::to_string)),
        ("note", view.note.as_ref().map(shown)),
    ];
    lines.into_iter().try_for_each(|(name, value)| {
        value.map_or(Ok(()), |value| writeln!(out, "{name:<9} {value}"))
    })
}
