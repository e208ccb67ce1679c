//! `effectgate approver`

use std::io::Write;

use clap::Subcommand;

use super::print_json;
use crate::{
    admin::{
        Client,
        approvers::{AddApprover, ListApprovers, NewApprover, RemoveApprover},
    },
    config::Settings,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print a new login key for someone. Any earlier key of theirs stops working
    Add {
        /// Their approvals go on the record under this name
        name: String,
        #[arg(long)]
        json: bool,
    },
    /// Void someone's key, and end their sessions
    Remove { name: String },
    /// Say who has a key
    List {
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        match self {
            Self::Add { name, json } => match broker.call(AddApprover { name }).await? {
                new if json => print_json(&new, out)?,
                new => welcome(&new, out)?,
            },
            Self::Remove { name } => {
                broker.call(RemoveApprover { name }).await?;
                writeln!(out, "Removed. The approvals that they gave still stand.")?;
            }
            Self::List { json: true } => print_json(&broker.call(ListApprovers {}).await?, out)?,
            Self::List { json: false } => {
                for approver in broker.call(ListApprovers {}).await? {
                    let seen = match approver.last_login {
                        Some(at) => format!("last logged in {at:.0}"),
                        None => "never logged in".to_owned(),
                    };
                    let (name, added) = (approver.name, approver.added_at);
                    writeln!(out, "{name:<24} key from {added:.0}, {seen}")?;
                }
            }
        }
        Ok(())
    }
}

fn welcome(new: &NewApprover, out: &mut impl Write) -> std::io::Result<()> {
    let off = "off; add the line [review] to the settings, and restart `effectgate serve`";
    let (page, NewApprover { name, key, .. }) = (new.url.as_deref().unwrap_or(off), new);
    writeln!(out, "page: {page}\nname: {name}\nkey:  {key}\n")?;
    if new.replaced {
        writeln!(out, "Their earlier key and sessions have ended.")?;
    }
    writeln!(out, "The key is shown only now.")
}
