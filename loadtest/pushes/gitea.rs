//! Real git pushes through the real binary, to the Gitea that `tests/with-gitea` started.

use std::collections::HashMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::repo::{Repo, source_path, timed};
use super::{Comparison, Effort};
use crate::peers::effectgate;
use crate::process::{Home, Process, output_of};

const BRANCH: &str = "agent/work";

/// A repository on Gitea.
struct Remote {
    origin: String,
    name: String,
    ca_file: String,
    token: String,
}

pub async fn peak_memory(effort: Effort) -> Result<()> {
    let (remote, bytes) = (Remote::create().await?, (1 << 30) / effort.scale);
    let local = Repo::new().await?;
    local.import(|import| import.noise(bytes)).await?;
    let (broker, agent) = remote.broker().await?;
    let idle = broker.resident_kib()? / 1024.0;
    let mut push = remote.push(&local, BRANCH);
    push.envs(&agent);
    let seconds = timed(push).await?;
    let peak = broker.peak_resident_kib()? / 1024.0;
    remote.confirm(&local).await?;
    println!("| push, MiB | seconds | idle, MiB | peak, MiB | over idle, MiB |");
    println!("{}|", "| --- ".repeat(5));
    println!(
        "| {} | {seconds:.1} | {idle:.1} | {peak:.1} | {:.1} |",
        bytes >> 20,
        peak - idle
    );
    Ok(())
}

pub async fn one_file(effort: Effort) -> Result<()> {
    let (remote, files) = (Remote::create().await?, 100_000 / effort.scale);
    // Each side makes commits of its own, so that neither finds its objects on the forge.
    let sides = [Repo::new().await?, Repo::new().await?];
    for local in &sides {
        local.import(|import| import.many_files(files)).await?;
    }
    output_of(remote.direct(remote.push(&sides[1], "main"))).await?;
    let (_broker, agent) = remote.broker().await?;

    let (mut first, mut later) = (Comparison::default(), Comparison::default());
    for round in 0..=effort.pushes {
        let times = if round == 0 { &mut first } else { &mut later };
        for side in [round % 2, (round + 1) % 2] {
            let (local, path) = (&sides[side], source_path((round * 7919 + side) % files));
            let edit = local.import(|import| {
                import.commit(true)?;
                import.file(&path, format!("Round {round} of side {side}\n").as_bytes())
            });
            edit.await?;
            if side == 0 {
                let mut push = remote.push(local, BRANCH);
                push.envs(&agent);
                times.ours.push(timed(push).await?);
            } else {
                let push = remote.direct(remote.push(local, "direct"));
                times.theirs.push(timed(push).await?);
            }
        }
    }
    remote.confirm(&sides[0]).await?;
    Comparison::print_header("through effectgate", "direct");
    first.print("the first, at once after the grant");
    later.print(&format!("the next {}, {files} files", effort.pushes));
    Ok(())
}

impl Remote {
    async fn create() -> Result<Self> {
        let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
        let short = format!("load{}", fastrand::u32(..));
        let remote = Self {
            origin: variable("TEST_GITEA_URL")?,
            name: format!("{}/{short}", variable("TEST_GITEA_USER")?),
            ca_file: variable("TEST_GITEA_CA")?,
            token: variable("TEST_GITEA_TOKEN")?,
        };
        let home = Home::new()?;
        let mut curl = home.command(None, "curl");
        curl.args([
            "-fsS",
            "--cacert",
            &remote.ca_file,
            "-H",
            &remote.authorization(),
        ]);
        curl.args([
            "-d",
            &format!("name={short}&private=true&default_branch=main"),
        ]);
        curl.arg(format!("{}/api/v1/user/repos", remote.origin));
        output_of(curl).await?;
        Ok(remote)
    }

    /// A broker for this Gitea, and the environment of an agent that may push to [`BRANCH`].
    async fn broker(&self) -> Result<(Process, HashMap<String, String>)> {
        let Self {
            origin,
            name,
            ca_file,
            token,
        } = self;
        let service = format!("kind = 'gitea'\nurl = '{origin}'\nca_file = '{ca_file}'\n");
        let service = service + effectgate::CREDENTIAL;
        let (process, _) = effectgate::serve(Home::new()?, None, "", &service, token).await?;
        let grant = format!(
            "task = 'load'\n[[repo]]\nservice = 'origin'\nname = '{name}'\n\
             [repo.push]\nbranch = '{BRANCH}'\npaths = ['src/**', 'noise/**']"
        );
        let issued = effectgate::issue(&process.home, &grant).await?;
        Ok((process, issued.env))
    }

    fn push(&self, local: &Repo, branch: &str) -> Command {
        let url = self.url();
        local.git(&format!("push -q {url} main:refs/heads/{branch}"))
    }

    /// The credential goes with the first request, as it does from the broker.
    fn direct(&self, mut git: Command) -> Command {
        git.envs([
            ("GIT_SSL_CAINFO", &*self.ca_file),
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "http.extraHeader"),
            ("GIT_CONFIG_VALUE_0", &self.authorization()),
        ]);
        git
    }

    async fn confirm(&self, local: &Repo) -> Result<()> {
        let list = local.git(&format!("ls-remote {} {BRANCH}", self.url()));
        let tip = output_of(local.git("rev-parse main")).await?;
        let listed = output_of(self.direct(list)).await?;
        ensure!(
            listed.starts_with(tip.trim_ascii()),
            "Gitea lacks the pushed commit"
        );
        Ok(())
    }

    fn url(&self) -> String {
        format!("{}/{}.git", self.origin, self.name)
    }

    fn authorization(&self) -> String {
        format!("Authorization: token {}", self.token)
    }
}
