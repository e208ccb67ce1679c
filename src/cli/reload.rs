//! `effectgate reload`

use std::{io::Write, path::Path};

use anyhow::Context;

use crate::{
    admin::{Client, upkeep::Reload},
    config::Settings,
};

pub async fn run(config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<()> {
    let settings = Settings::load(config).context("nothing was reloaded")?;
    let broker = Client::connect(&settings.state.admin_socket()).await?;
    let reloaded = broker.call(Reload {}).await?;
    writeln!(out, "Reloaded.")?;
    for key in reloaded.need_a_restart {
        writeln!(out, "warning: `{key}` keeps its old value until a restart")?;
    }
    Ok(())
}
