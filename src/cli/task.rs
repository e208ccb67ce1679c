//! `effectgate task`

use std::io::{self, Write};

use clap::Subcommand;

use super::{Reason, print_json};
use crate::{
    admin::{
        Client,
        api::{RaiseBudget, ShowTask},
    },
    config::Settings,
    effect::TaskName,
    evidence::TaskView,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Say where a task stands, and what is unresolved
    Show {
        #[arg(long)]
        task: TaskName,
        #[arg(long)]
        json: bool,
    },
    /// Raise one of a task's budgets, on the record
    Raise {
        #[arg(long)]
        task: TaskName,
        /// Its name in `task show`, or the start of that, such as "attempts"
        #[arg(long, value_name = "NAME")]
        budget: String,
        /// The new limit
        #[arg(long, value_name = "N")]
        to: u32,
        #[command(flatten)]
        reason: Reason,
    },
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        match self {
            Self::Show { task, json } => match broker.call(ShowTask { task }).await? {
                view if json => print_json(&view, out)?,
                view => describe(&view, out)?,
            },
            Self::Raise {
                task,
                budget,
                to,
                reason,
            } => {
                let raise = broker
                    .call(RaiseBudget {
                        task,
                        budget,
                        to,
                        note: reason.note(),
                    })
                    .await?;
                writeln!(
                    out,
                    "Raised the {} from {} to {}.",
                    raise.budget, raise.from, raise.to
                )?;
            }
        }
        Ok(())
    }
}

fn describe(view: &TaskView, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}: {}", view.task, view.stage)?;
    let grant = &view.grant;
    let standing = if grant.revoked {
        "revoked".to_owned()
    } else {
        format!("until {:.0}", grant.expires_at)
    };
    writeln!(out, "  latest grant {}, {standing}", grant.id)?;
    view.parent
        .iter()
        .try_for_each(|parent| writeln!(out, "  draws on the budgets of {parent}"))?;
    for (label, reader) in &view.labels {
        writeln!(out, "  carries the label {label}, gained by {reader}")?;
    }
    view.doubts
        .iter()
        .try_for_each(|doubt| writeln!(out, "  {doubt}"))?;
    let budgets = view
        .budgets
        .iter()
        .map(|(name, budget)| format!("{:>5} of {:<5} {name}", budget.spent, budget.limit));
    let raises = view.raises.iter().map(|raise| {
        format!(
            "{:.0}  {} from {} to {}, {}",
            raise.at,
            raise.budget,
            raise.from,
            raise.to,
            raise.note.escape_debug()
        )
    });
    let effects = |settled| {
        view.effects
            .iter()
            .filter(move |effect| effect.settled_at.is_some() == settled)
    };
    let expired = (view.expired_effects > 0)
        .then(|| format!("{} earlier ones have expired", view.expired_effects));
    let refusals = view
        .refusals
        .iter()
        .map(|note| format!("{:.0}  {}: {}", note.time, note.code, note.message));
    section("Budgets", budgets, out)?;
    section("Raised", raises, out)?;
    let exceptions = view.exceptions.iter().map(ToString::to_string);
    section("Exceptions to the ceiling", exceptions, out)?;
    section(
        "Effects",
        expired
            .into_iter()
            .chain(effects(true).map(ToString::to_string)),
        out,
    )?;
    section("Unresolved", effects(false).map(ToString::to_string), out)?;
    section("Recent refusals", refusals, out)
}

fn section(
    title: &str,
    lines: impl Iterator<Item = String>,
    out: &mut impl Write,
) -> io::Result<()> {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            writeln!(out, "\n{title}")?;
        }
        writeln!(out, "  {line}")?;
    }
    Ok(())
}
