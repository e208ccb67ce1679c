//! `effectgate doctor`

use std::{
    env,
    ffi::OsString,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    time::Duration,
};

use clap::Args;

use super::quick::QuickGrant;
use crate::{
    config::{Exposed, Private, Settings},
    launch::{
        Job, Lease, Limits, Lookout, Suspects,
        examine::{Finding, Verdict},
        host::{Caller, Request},
        own_streams, workspace_of,
    },
    ledger::{Isolation, Run},
};

#[derive(Args)]
pub(super) struct Command {
    /// Try minted tokens on this repository
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Examine the sandbox that this is run in, such as a container of your own
    #[arg(long, conflicts_with = "repo")]
    inside: bool,
    /// What the doctor outside knows, as JSON.
    #[arg(long, hide = true, requires = "inside")]
    lookout: Option<String>,
}

impl Command {
    pub async fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<u8> {
        if self.inside {
            let lookout = self.lookout.as_deref().map(serde_json::from_str);
            let workspace = workspace_of(&env::current_dir()?);
            let lookout = lookout.transpose()?.unwrap_or_else(|| Lookout {
                git: Suspects::of(&workspace, &Exposed::default()),
                ..Lookout::default()
            });
            return report(&lookout.look(), out);
        }
        let settings = &Settings::load(config)?;
        let mut lease = Lease::take(settings, config)?;
        let state = settings.state.path().display();
        let broker = match lease.welcome.is_on_demand {
            true => format!("broker: starts on demand, with its state in {state}"),
            false => format!("broker: is serving from {state}"),
        };
        report(&[Verdict::Good.of(broker)], out)?;
        let inside = match look_inside(settings, config, &mut lease).await {
            Ok(status) => status,
            Err(error) => report(&[Verdict::Bad.of(format!("sandbox: {error:#}"))], out)?,
        };
        let examine = Request::Examine(Caller::new(settings, config)?, self.repo);
        let mut findings: Vec<Finding> = lease.ask(&examine)?;
        if findings.is_empty() {
            let text = "credentials: there are none; set GH_TOKEN, say, or declare a service";
            findings.push(Verdict::Note.of(text));
        }
        Ok(report(&findings, out)?.max(inside.min(1)))
    }
}

/// Runs `doctor --inside` as `run` would run an agent.
async fn look_inside(
    settings: &Settings,
    config: Option<&Path>,
    lease: &mut Lease,
) -> anyhow::Result<u8> {
    let (project, spare) = (workspace_of(&env::current_dir()?), tempfile::tempdir()?);
    let workspace =
        match project.join(".git").exists() && Some(&project) != env::home_dir().as_ref() {
            true => project,
            false => spare.path().canonicalize()?,
        };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut private: Private = lease.welcome.private.clone();
    private.add(settings.private(config)?);
    // Settings that are committed hold no secret, and stay in sight.
    let file = config.map(std::path::absolute).transpose()?;
    private.secret.retain(|path| Some(path) != file.as_ref());
    let lookout = serde_json::to_string(&Lookout {
        listener: Some(listener.local_addr()?),
        admin_socket: Some(settings.state.admin_socket()),
        private,
        git: Suspects::of(&workspace, &settings.exposed),
    })?;
    let arguments = ["doctor", "--inside", "--lookout", &lookout].map(OsString::from);
    let grant = QuickGrant::using(Vec::new(), "doctor", "1m".into())?;
    let job = Job {
        settings,
        config,
        grant: Some(grant.write(settings, &workspace)?),
        run: Run {
            isolation: Isolation::Namespaces,
            ..Run::default()
        },
        words: [env::current_exe()?.into()]
            .into_iter()
            .chain(arguments)
            .collect(),
        start: workspace.clone(),
        workspace,
        read: Vec::new(),
        write: Vec::new(),
        trusted: Vec::new(),
        variables: Vec::new(),
        limits: Limits::default(),
        time: Duration::MAX,
        announces: false,
        is_check: false,
    };
    Ok(job.carry_out(lease, own_streams()?).await?.ending.status())
}

/// Gives the exit status.
fn report(findings: &[Finding], out: &mut impl Write) -> anyhow::Result<u8> {
    (findings.iter()).try_for_each(|finding| writeln!(out, "{finding}"))?;
    let is_bad = |finding: &Finding| finding.verdict == Verdict::Bad;
    Ok(findings.iter().any(is_bad).into())
}
