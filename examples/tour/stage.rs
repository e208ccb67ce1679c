//! What the tour plays on: two upstreams, the broker, and shells for the operator and the agent.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use crate::local::server::{Handler, Server, answer, header};
use crate::local::tls::Authority;
use crate::local::{git, isolated, random};

pub const BRANCH: &str = "agent/fix-1234";

const GRANT: &str = include_str!("grant.toml");
const REPOSITORY: &str = "acme/parser.git";

/// Lets the operator's commands read as they would with the installed binary.
const EFFECTGATE: &str = r#"effectgate() { "$TOUR" "$@" --config effectgate.toml; }"#;

pub struct Stage {
    /// The credential of both upstreams.
    pub secret: String,
    invoices: Arc<AtomicUsize>,
    agent_env: BTreeMap<String, String>,
    broker: Option<Child>,
    servers: Vec<Server>,
    dir: TempDir,
}

impl Stage {
    pub fn set() -> Result<Self> {
        let mut stage = Self {
            secret: random(),
            invoices: Arc::default(),
            agent_env: BTreeMap::new(),
            broker: None,
            servers: Vec::new(),
            dir: tempfile::tempdir()?,
        };
        fs::create_dir(stage.dir.path().join("sandbox"))?;
        fs::write(stage.dir.path().join("grant.toml"), GRANT)?;
        stage.quietly(&format!(
            "git init -q -b main seed && cd seed && echo 'accept words' > parser.txt && git add . &&
             git commit -qm 'Start the parser' && git clone -q --bare . ../{REPOSITORY}"
        ))?;
        stage.start_upstreams()?;
        stage.start_broker()?;
        Ok(stage)
    }

    pub fn issue_grant(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Issued {
            env: BTreeMap<String, String>,
        }
        let json = self.quietly("effectgate grant issue grant.toml --json 2>/dev/null")?;
        self.agent_env = serde_json::from_str::<Issued>(&json)?.env;
        Ok(())
    }

    pub fn operator(&self, script: &str) -> Result<String> {
        println!("  operator$ {script}");
        self.quietly(script).inspect(|said| show(said))
    }

    pub fn agent(&self, script: &str) -> Result<String> {
        let (succeeded, said) = self.try_as_agent(script)?;
        ensure!(succeeded, "`{script}` failed");
        Ok(said)
    }

    pub fn agent_is_refused(&self, script: &str, code: &str) -> Result<()> {
        let (succeeded, said) = self.try_as_agent(script)?;
        ensure!(!succeeded, "`{script}` was not refused");
        ensure!(said.contains(code), "`{script}` did not say {code}");
        Ok(())
    }

    /// The subject of a branch's last commit, read from the git server's disk.
    pub fn subject_at(&self, branch: &str) -> Result<String> {
        let log = self.quietly(&format!("git -C {REPOSITORY} log -1 --format=%s {branch}"))?;
        Ok(log.trim().to_owned())
    }

    pub fn commit_on_server(&self, branch: &str, subject: &str) -> Result<()> {
        self.quietly(&format!(
            "cd {REPOSITORY} &&
             git branch -f {branch} $(git commit-tree -p {branch} -m '{subject}' '{branch}^{{tree}}')"
        ))?;
        Ok(())
    }

    pub fn invoices(&self) -> usize {
        self.invoices.load(Ordering::SeqCst)
    }

    fn start_upstreams(&mut self) -> Result<()> {
        let dir = self.dir.path();
        let authority = Authority::new()?;
        let git = Server::start(
            Some(authority.certify("git.example.test")?),
            git::backend(dir.to_owned(), self.secret.clone()),
        )?;
        let billing = Server::start(
            Some(authority.certify("billing.example.test")?),
            billing_api(self.secret.clone(), self.invoices.clone()),
        )?;
        let settings = format!(
            include_str!("effectgate.toml.in"),
            git = git.address,
            billing = billing.address
        );
        fs::write(dir.join("effectgate.toml"), settings)?;
        fs::write(dir.join("upstream-ca.pem"), authority.pem())?;
        self.servers = vec![git, billing];
        Ok(())
    }

    fn start_broker(&mut self) -> Result<()> {
        let broker = isolated(std::env::current_exe()?, self.dir.path())
            .args(["serve", "--config", "effectgate.toml"])
            .env("UPSTREAM_SECRET", &self.secret)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let log = self.broker.insert(broker).stderr.take();
        let mut log = BufReader::new(log.context("the broker has no standard error")?);
        let mut said = String::new();
        while !said.contains("listening on") {
            if log.read_line(&mut said)? == 0 {
                bail!("the broker did not start: {said}");
            }
        }
        std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
        Ok(())
    }

    fn try_as_agent(&self, script: &str) -> Result<(bool, String)> {
        println!("  agent$ {script}");
        let mut shell = shell(&self.dir.path().join("sandbox"), script);
        run(shell.envs(&self.agent_env)).inspect(|(_, said)| show(said))
    }

    fn quietly(&self, script: &str) -> Result<String> {
        let mut shell = shell(self.dir.path(), &format!("{EFFECTGATE}\n{script}"));
        let (succeeded, said) = run(shell.env("TOUR", std::env::current_exe()?))?;
        ensure!(succeeded, "`{script}` failed: {said}");
        Ok(said)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(broker) = &mut self.broker {
            let _ = broker.kill().and_then(|()| broker.wait());
        }
    }
}

fn billing_api(secret: String, invoices: Arc<AtomicUsize>) -> impl Handler {
    move |request| {
        let key = header(&request, "authorization");
        let (status, body) = match (request.method().as_str(), request.uri().path()) {
            _ if key != format!("Bearer {secret}") => (401, r#"{"error": "wrong key"}"#.into()),
            ("GET", "/v1/whoami") => (200, format!(r#"{{"called_with": "{key}"}}"#)),
            ("POST", "/v1/invoices") => {
                let number = invoices.fetch_add(1, Ordering::SeqCst) + 1;
                (201, format!(r#"{{"invoice": {number}}}"#))
            }
            _ => (404, r#"{"error": "no such route"}"#.into()),
        };
        answer(status, &[("content-type", "application/json")], body)
    }
}

fn shell(dir: &Path, script: &str) -> Command {
    let mut shell = isolated("sh", dir);
    shell.args(["-c", &format!("exec 2>&1\n{script}")]);
    shell
}

fn run(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output()?;
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    Ok((output.status.success(), said))
}

fn show(output: &str) {
    for line in output.lines() {
        println!("{}", format!("  | {line}").trim_end());
    }
}
