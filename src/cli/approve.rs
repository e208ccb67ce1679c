//! `effectgate approve` and `effectgate approvals`

use std::io::{self, Write};

use anyhow::bail;
use clap::{Args, Subcommand};

use super::{patch, print_json};
use crate::{
    admin::{
        Client,
        approvals::{Approve, ListWaiting, Reject, ShowPatch, ShowWaiting, Speaker, Withdraw},
    },
    config::Settings,
    effect::{Revision, TaskName, patch::Patch, unseen::escaped},
    ledger::{Approval, Progress, Subject},
};

#[derive(Args)]
pub(super) struct ApproveCommand {
    #[command(flatten)]
    subject: Which,
    /// How long it lasts, such as "2h" [default: limits.approval_ttl, which is also the most]
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<String>,
    #[command(flatten)]
    person: Person,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the writes that wait for approval
    List {
        #[arg(long)]
        task: Option<TaskName>,
        #[arg(long)]
        json: bool,
    },
    /// Show one in full, with what the agent wrote
    Show {
        request: String,
        #[arg(long)]
        json: bool,
    },
    /// Turn a waiting write down. The agent is told why
    Reject {
        request: String,
        #[command(flatten)]
        person: Person,
    },
    /// Take back the approvals of a request or a revision
    Withdraw {
        #[command(flatten)]
        subject: Which,
        /// Only this person's
        #[arg(long, value_name = "NAME")]
        approver: Option<String>,
        #[command(flatten)]
        person: Person,
    },
}

#[derive(Args)]
pub(super) struct Which {
    /// The id in an approval_required refusal, which starts with w-
    #[arg(required_unless_present = "revision", conflicts_with = "revision")]
    request: Option<String>,
    #[arg(long, requires = "revision")]
    task: Option<TaskName>,
    /// A full commit id, for the task's merge or push of exactly that commit
    #[arg(long, value_name = "SHA", requires = "task")]
    revision: Option<Revision>,
}

/// Goes on the record.
#[derive(Args)]
pub(super) struct Person {
    /// Who says so. Approvers are told apart by this name
    #[arg(
        long,
        value_name = "NAME",
        env = "USER",
        default_value = "the operator"
    )]
    who: String,
    /// Why
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
}

impl ApproveCommand {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        let approve = Approve {
            subject: self.subject.read()?,
            speaker: self.person.into(),
            lasts: self.lasts,
        };
        let approved = broker.call(approve).await?;
        let approval = &approved.approval;
        if approved.is_unfamiliar {
            eprintln!(
                "warning: {} has not pushed that revision, or has moved on from it",
                approval.task
            );
        }
        let (what, until) = (described(approval), approval.expires_at);
        Ok(writeln!(out, "Approved {what}, until {until:.0}.")?)
    }
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        match self {
            Self::List { task, json } => match broker.call(ListWaiting { task }).await? {
                all if json => print_json(&all, out)?,
                all if all.is_empty() => writeln!(out, "Nothing waits for approval.")?,
                all => all.iter().try_for_each(|one| headline(one, out))?,
            },
            Self::Show { request, json } => {
                let request = request.into();
                match broker.call(ShowWaiting { request }).await? {
                    progress if json => print_json(&progress, out)?,
                    progress => {
                        let (broker, request) = (
                            Client::connect(&settings.state.admin_socket()).await?,
                            progress.waiting.id.clone(),
                        );
                        in_full(&progress, broker.call(ShowPatch { request }).await, out)?;
                    }
                }
            }
            Self::Reject { request, person } => {
                let (request, speaker) = (request.into(), person.into());
                let waiting = broker.call(Reject { request, speaker }).await?;
                writeln!(out, "Rejected {} ({}).", waiting.effect, waiting.id)?;
            }
            Self::Withdraw {
                subject,
                approver,
                person,
            } => {
                let withdraw = Withdraw {
                    subject: subject.read()?,
                    approver,
                    speaker: person.into(),
                };
                let withdrawn = broker.call(withdraw).await?;
                if withdrawn.is_empty() {
                    writeln!(
                        out,
                        "No approval was on record. Reviews on the forge so far will not count."
                    )?;
                }
                for approval in withdrawn {
                    writeln!(out, "Withdrew the approval of {}.", described(&approval))?;
                    if let Some(effect) = approval.spent_by {
                        writeln!(
                            out,
                            "  It was spent already, on {effect}. That is not undone."
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Which {
    fn read(self) -> anyhow::Result<Subject> {
        Ok(match (self.request, self.task, self.revision) {
            (Some(id), ..) => Subject::Request { request: id.into() },
            (_, Some(task), Some(revision)) => Subject::Revision { task, revision },
            _ => bail!("give a request's id, or --task and --revision"),
        })
    }
}

impl From<Person> for Speaker {
    fn from(Person { who, why }: Person) -> Self {
        Self { by: who, why }
    }
}

fn described(approval: &Approval) -> String {
    let (subject, task) = (approval.subject(), &approval.task);
    format!(
        "{subject} for {task}, by {}",
        approval.given.by.escape_debug()
    )
}

fn headline(progress: &Progress, out: &mut impl Write) -> io::Result<()> {
    let (waiting, state, has) = (&progress.waiting, progress.state, progress.approvers());
    let at = waiting.revision.map(|revision| format!(" at {revision}"));
    writeln!(
        out,
        "{}  {state:<13}  {has} of {}  {}  {}: {}{}",
        waiting.id,
        waiting.needs,
        waiting.task,
        waiting.service,
        waiting.effect,
        at.unwrap_or_default()
    )
}

fn in_full(
    progress: &Progress,
    changes: anyhow::Result<Option<Patch>>,
    out: &mut impl Write,
) -> io::Result<()> {
    let waiting = &progress.waiting;
    headline(progress, out)?;
    writeln!(
        out,
        "  asked at {:.0}, under {}",
        waiting.asked_at, waiting.rule
    )?;
    writeln!(
        out,
        "  {}",
        escaped(&serde_json::json!(waiting.effect).to_string())
    )?;
    for check in &waiting.checks {
        writeln!(out, "  {check}")?;
    }
    for Approval { given, .. } in &progress.approvals {
        writeln!(
            out,
            "  approved by {} at {:.0}",
            given.by.escape_debug(),
            given.at
        )?;
    }
    match changes {
        Ok(changes) => changes.iter().try_for_each(|it| patch::print(it, out))?,
        Err(error) => writeln!(out, "\nThe diff can't be shown: {error}")?,
    }
    for (field, text) in &waiting.words {
        patch::quote(field, text, out)?;
    }
    if waiting.is_incomplete {
        writeln!(
            out,
            "\n! Not all that would be sent is shown: it is long, compressed, binary or masked."
        )?;
    }
    Ok(())
}
