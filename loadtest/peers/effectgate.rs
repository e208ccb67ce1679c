//! effectgate with its default settings, driven through its command line.

use std::collections::HashMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::Proxy;
use crate::client::Route;
use crate::origin::{HOST, Origin};
use crate::process::{Home, output_of};

const BINARY: &str = env!("CARGO_BIN_EXE_effectgate");
/// Enough to hold the idle connections within the default limit for each task.
const TASKS: usize = 4;

#[derive(Deserialize)]
struct Issued {
    token: String,
    env: HashMap<String, String>,
}

pub async fn start(origin: &Origin, core: usize) -> Result<Proxy> {
    let home = Home::new()?;
    home.write("origin-ca.pem", &origin.ca_pem)?;
    home.write("settings.toml", settings(origin))?;
    let mut serve = home.command(core, BINARY);
    serve.args(["serve", "--config", "settings.toml"]);
    let mut process = home.spawn(serve.env("ORIGIN_TOKEN", &origin.credential))?;
    let line = process.wait_for("listening on ").await?;
    let address = line.split([' ', ',', ';']).next().unwrap_or_default();
    let address = address.parse().with_context(|| line.clone())?;

    let mut identities = Vec::new();
    let mut trusted = Vec::new();
    for task in 0..TASKS {
        let Issued { token, env } = issue(&process.home, core, task).await?;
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

async fn issue(home: &Home, core: usize, task: usize) -> Result<Issued> {
    let grant = format!(
        r#"
task = "load-{task}"
ttl = "30m"

[[http]]
service = "origin"
read = ["GET /small", "GET /bulk"]
write = ["POST /records/*"]
max_writes = 1000000
"#
    );
    home.write("grant.toml", grant)?;
    let mut issue = home.command(core, BINARY);
    issue.args(["grant", "issue", "grant.toml", "--json"]);
    issue.args(["--config", "settings.toml"]);
    Ok(serde_json::from_slice(&output_of(issue).await?)?)
}

fn settings(origin: &Origin) -> String {
    let port = origin.address.port();
    format!(
        r#"
state_dir = "state"
listen = "127.0.0.1:0"

[services.origin]
kind = "http"
url = "https://{HOST}:{port}"
ca_file = "origin-ca.pem"
credential = {{ env = "ORIGIN_TOKEN" }}
"#
    )
}
