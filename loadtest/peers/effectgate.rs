//! effectgate with its default settings, driven through its command line.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::{Passage, Proxy, crowd::Crowd};
use crate::client::Route;
use crate::origin::{HOST, Origin};
use crate::process::{Home, Process, output_of};

/// How a service names the `credential` of [`serve`].
pub const CREDENTIAL: &str = "credential = { env = 'ORIGIN_TOKEN' }";

static CHOSEN: OnceLock<String> = OnceLock::new();

/// Enough to hold the idle connections within the default limit for each task.
const TASKS: usize = 4;

#[derive(Deserialize)]
pub struct Issued {
    pub grant: String,
    token: String,
    pub env: HashMap<String, String>,
}

/// Runs this binary from now on, in place of the one that was built with the driver.
pub fn choose(binary: &Path) -> Result<()> {
    let whole = (binary.canonicalize()).with_context(|| binary.display().to_string())?;
    CHOSEN.get_or_init(|| whole.display().to_string());
    Ok(())
}

pub async fn start(origin: &Origin, core: usize, passage: Passage, crowd: Crowd) -> Result<Proxy> {
    let (process, address) = serve_as(passage, Home::new()?, Some(core), "", origin).await?;
    let mut tasks = Vec::new();
    for task in 0..TASKS {
        let head = format!("task = 'load-{task}'\nttl = '30m'\n");
        let grant = match passage {
            Passage::Plain => crowd.pad(&grant(task, 30)),
            Passage::Forge => head + "[[repo]]\nservice = 'origin'\nname = 'acme/parser'",
            Passage::Opaque => head + "[[http]]\nservice = 'origin'\ntunnel = true",
        };
        tasks.push(issue(&process.home, &grant).await?);
    }
    let route = match passage {
        Passage::Opaque => (origin.end_to_end()?.through(address, &identities(&tasks))).into(),
        _ => route(origin, address, &tasks)?,
    };
    Ok(Proxy {
        process,
        route,
        keeps_ledger: true,
    })
}

/// Through the broker at `address`, as each of `tasks` in turn.
pub fn route(origin: &Origin, address: SocketAddr, tasks: &[Issued]) -> Result<Arc<Route>> {
    let bundle = tasks.first().and_then(|task| task.env.get("SSL_CERT_FILE"));
    let bundle = bundle.context("no SSL_CERT_FILE")?;
    let trusted = std::fs::read(bundle).with_context(|| bundle.clone())?;
    let route = Route::new(origin.address, &trusted)?;
    Ok(route.through(address, &identities(tasks)).into())
}

fn identities(tasks: &[Issued]) -> Vec<String> {
    let identity = |task: &Issued| {
        let basic = STANDARD.encode(format!("task:{}", task.token));
        format!("Proxy-Authorization: Basic {basic}\r\n")
    };
    tasks.iter().map(identity).collect()
}

/// `store` is that setting's line, or empty for redb.
pub async fn serve_origin(
    home: Home,
    core: Option<usize>,
    store: &str,
    origin: &Origin,
) -> Result<(Process, SocketAddr)> {
    serve_as(Passage::Plain, home, core, store, origin).await
}

async fn serve_as(
    passage: Passage,
    home: Home,
    core: Option<usize>,
    store: &str,
    origin: &Origin,
) -> Result<(Process, SocketAddr)> {
    home.write("origin-ca.pem", &origin.ca_pem)?;
    let at = format!("{HOST}:{}", origin.address.port());
    let inspected = format!("url = 'https://{at}'\nca_file = 'origin-ca.pem'\n{CREDENTIAL}");
    let service = match passage {
        Passage::Plain => format!("kind = 'http'\n{inspected}"),
        Passage::Forge => format!("kind = 'gitea'\n{inspected}"),
        Passage::Opaque => format!("kind = 'tcp'\nurl = 'tcp://{at}'"),
    };
    serve(home, core, store, &service, &origin.credential).await
}

/// `service` holds the keys of its one service, `origin`.
pub async fn serve(
    home: Home,
    core: Option<usize>,
    store: &str,
    service: &str,
    credential: &str,
) -> Result<(Process, SocketAddr)> {
    let settings = format!(
        r#"
state_dir = "state"
listen = "127.0.0.1:0"
{store}

[services.origin]
{service}
"#
    );
    home.write("settings.toml", settings)?;
    let mut serve = command(&home, core, &["serve"]);
    let mut process = home.spawn(serve.env("ORIGIN_TOKEN", credential))?;
    let line = process.wait_for("listening on ").await?;
    let address = line.split([' ', ',', ';']).next().unwrap_or_default();
    Ok((process, address.parse().with_context(|| line.clone())?))
}

pub async fn issue(home: &Home, grant: &str) -> Result<Issued> {
    home.write("grant.toml", grant)?;
    let issue = command(home, None, &["grant", "issue", "grant.toml", "--json"]);
    Ok(serde_json::from_slice(&output_of(issue).await?)?)
}

pub async fn revoke(home: &Home, issued: &Issued) -> Result<()> {
    let revoke = command(home, None, &["grant", "revoke", &issued.grant]);
    output_of(revoke).await.map(drop)
}

fn command(home: &Home, core: Option<usize>, arguments: &[&str]) -> Command {
    let binary = CHOSEN.get_or_init(|| env!("CARGO_BIN_EXE_effectgate").into());
    let mut command = home.command(core, binary);
    command.args(arguments).args(["--config", "settings.toml"]);
    command
}

pub fn grant(task: usize, minutes: u32) -> String {
    format!(
        r#"
task = "load-{task}"
ttl = "{minutes}m"

[[http]]
service = "origin"
read = ["GET /small", "GET /bulk", "GET /stream"]
write = ["POST /records/*"]
max_writes = 10000000
"#
    )
}
