//! effectgate with its default settings, driven through its command line.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::Proxy;
use crate::client::Route;
use crate::origin::{HOST, Origin};
use crate::process::{Home, Process, output_of};

const BINARY: &str = env!("CARGO_BIN_EXE_effectgate");
/// Enough to hold the idle connections within the default limit for each task.
const TASKS: usize = 4;

#[derive(Deserialize)]
pub struct Issued {
    token: String,
    pub env: HashMap<String, String>,
}

pub async fn start(origin: &Origin, core: usize) -> Result<Proxy> {
    let home = Home::new()?;
    home.write("origin-ca.pem", &origin.ca_pem)?;
    let port = origin.address.port();
    let service =
        format!("kind = 'http'\nurl = 'https://{HOST}:{port}'\nca_file = 'origin-ca.pem'");
    let (process, address) = serve(home, Some(core), &service, &origin.credential).await?;

    let mut identities = Vec::new();
    let mut trusted = Vec::new();
    for task in 0..TASKS {
        let Issued { token, env } = issue(&process.home, &grant(task)).await?;
        let basic = STANDARD.encode(format!("task:{token}"));
        identities.push(format!("Proxy-Authorization: Basic {basic}\r\n"));
        let bundle = env.get("SSL_CERT_FILE").context("no SSL_CERT_FILE")?;
        trusted = std::fs::read(bundle).with_context(|| bundle.clone())?;
    }
    let route = Route::new(origin.address, &trusted)?;
    Ok(Proxy {
        process,
        route: route.through(address, &identities).into(),
        keeps_ledger: true,
    })
}

/// `service` holds the keys of its one service, `origin`.
pub async fn serve(
    home: Home,
    core: Option<usize>,
    service: &str,
    credential: &str,
) -> Result<(Process, SocketAddr)> {
    let settings = format!(
        r#"
state_dir = "state"
listen = "127.0.0.1:0"

[services.origin]
credential = {{ env = "ORIGIN_TOKEN" }}
{service}
"#
    );
    home.write("settings.toml", settings)?;
    let mut serve = home.command(core, BINARY);
    serve.args(["serve", "--config", "settings.toml"]);
    let mut process = home.spawn(serve.env("ORIGIN_TOKEN", credential))?;
    let line = process.wait_for("listening on ").await?;
    let address = line.split([' ', ',', ';']).next().unwrap_or_default();
    Ok((process, address.parse().with_context(|| line.clone())?))
}

pub async fn issue(home: &Home, grant: &str) -> Result<Issued> {
    home.write("grant.toml", grant)?;
    let mut issue = home.command(None, BINARY);
    issue.args(["grant", "issue", "grant.toml", "--json"]);
    issue.args(["--config", "settings.toml"]);
    Ok(serde_json::from_slice(&output_of(issue).await?)?)
}

fn grant(task: usize) -> String {
    format!(
        r#"
task = "load-{task}"
ttl = "30m"

[[http]]
service = "origin"
read = ["GET /small", "GET /bulk"]
write = ["POST /records/*"]
max_writes = 1000000
"#
    )
}
