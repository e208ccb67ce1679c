//! One attempt from start to end: sandbox, grant, command, revocation.

use std::{
    ffi::OsString,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use tokio::{io::AsyncReadExt, net::UnixStream};

use super::{
    Ending, Lease, Limits, Program, Sandbox, Summary, Wishes,
    git::Git,
    host::{Caller, Request},
    outline::Outline,
    signals,
    streams::Pipes,
    trust::Trust,
    variables::{self, Variables},
};
use crate::{
    admin::api::{GrantFile, IssueGrant, IssuedGrant},
    config::{Private, Settings, read_text},
    effect::Code,
    ingress::handover,
    ledger::{GrantId, Isolation, Run},
};

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub config: Option<&'a Path>,
    /// With none, nothing at all leaves the sandbox.
    pub grant: Option<GrantFile>,
    /// For the record. Its isolation is the one that is put in force.
    pub run: Run,
    pub words: Vec<OsString>,
    pub workspace: PathBuf,
    pub start: PathBuf,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Files that a later attempt will rely on, such as the grant's.
    pub trusted: Vec<PathBuf>,
    /// As `--env` gives them.
    pub variables: Vec<String>,
    pub limits: Limits,
    /// The deadline is the grant's, if that comes sooner.
    pub time: Duration,
    /// Whether to print the grant.
    pub announces: bool,
    /// It judges an agent's work, and must get nothing else that the agent could write.
    pub is_check: bool,
}

pub struct Finished {
    pub ending: Ending,
    pub summary: Option<Summary>,
}

impl Job<'_> {
    pub async fn carry_out(
        mut self,
        lease: &mut Lease,
        streams: [OwnedFd; 3],
    ) -> anyhow::Result<Finished> {
        let mut private = lease.welcome.private.clone();
        private.add(self.settings.private(self.config)?);
        private.trusted.append(&mut self.trusted);
        let asked_for = variables::asked_for(&self.variables, &private.variables)?;
        let mut outline = match &self.grant {
            Some(file) => lease.ask(&Request::Outline(file.clone()))?,
            None => Outline::default(),
        };
        let wishes = self.wishes(private, &mut outline, &streams)?;
        let is_isolated = self.run.isolation != Isolation::None;
        // First, so that a sandbox that can't be had costs no attempt.
        let sandbox = is_isolated.then(|| Sandbox::prepare(&wishes)).transpose()?;
        let Settings { exposed, state, .. } = self.settings;
        (exposed.remember(state)).context("the workspace can't be noted in the state folder")?;
        let issued = self.issue(lease, &outline)?;
        let mut pipes = Pipes::default();
        let streams = match is_isolated {
            true => pipes.shield(streams)?,
            false => streams,
        };

        let mut variables = Variables::of_caller(is_isolated);
        if self.is_check {
            variables.keep_clear_of(exposed);
        }
        variables.rewrite_ssh(&outline.forges, &wishes.git);
        variables.extend(sandbox.as_ref().map(|sandbox| ("HOME", sandbox.home())));
        let mut time = self.time;
        if let Some(issued) = &issued {
            match &sandbox {
                Some(sandbox) => variables.lead_inside(&issued.env, sandbox.proxy_port()?),
                None => variables.extend(&issued.env),
            }
            let left = issued.expires_at.duration_since(Timestamp::now());
            time = time.min(left.try_into().unwrap_or_default());
        }
        variables.extend(asked_for);
        let program = Program {
            words: std::mem::take(&mut self.words),
            variables: variables.into_list(),
            time,
        };
        let ending = match (&sandbox, &issued) {
            (None, _) => program.run_unconfined(streams).await?,
            (Some(sandbox), None) => sandbox.run(program, streams).await?,
            (Some(sandbox), Some(IssuedGrant { grant, .. })) => {
                let served = self
                    .offer(sandbox, grant)
                    .context("the broker can't serve the sandbox")?;
                let may_return = !lease.welcome.is_on_demand;
                tokio::select! {
                    ending = sandbox.run(program, streams) => ending?,
                    () = self.keep_served(served, sandbox, grant, may_return) => {
                        let log = self.settings.state.on_demand_log();
                        bail!("the broker ended, so the command was ended too; see {}", log.display())
                    }
                }
            }
        };
        drop(sandbox);
        pipes
            .drain()
            .context("the command's output can't be written")?;
        let summary = issued.map(|issued| self.finish(lease, issued.grant));
        let summary = summary.transpose()?;
        Ok(Finished { ending, summary })
    }

    fn wishes(
        &self,
        private: Private,
        outline: &mut Outline,
        streams: &[OwnedFd],
    ) -> anyhow::Result<Wishes> {
        let state = &self.settings.state;
        let trust = || {
            Trust::new(
                read_text(&state.ca_certificate())?,
                read_text(&state.bundle())?,
            )
        };
        let program = self.words.first().map(PathBuf::from);
        let program = program.filter(|path| path.components().count() > 1);
        Ok(Wishes {
            workspace: self.workspace.clone(),
            start: self.start.clone(),
            read: self.read.clone(),
            write: self.write.clone(),
            program: program.map(|path| self.start.join(path)),
            private,
            exposed: self.settings.exposed.clone(),
            is_check: self.is_check,
            origins: std::mem::take(&mut outline.origins),
            files: std::mem::take(&mut outline.files),
            trust: self.grant.is_some().then(trust).transpose()?,
            limits: self.limits,
            shares_terminal: signals::shares_terminal(streams),
            git: Git::find(&self.workspace, &self.settings.exposed),
        })
    }

    fn issue(
        &mut self,
        lease: &mut Lease,
        outline: &Outline,
    ) -> anyhow::Result<Option<IssuedGrant>> {
        let Some(file) = self.grant.take() else {
            return Ok(None);
        };
        let run = self.run.clone();
        let caller = Caller::new(self.settings, self.config)?;
        let request = Request::Issue(IssueGrant { file, run }.into(), caller);
        let issued: IssuedGrant = lease
            .ask(&request)
            .map_err(|error| with_advice(error, &outline.task))?;
        if self.announces {
            let bare = match self.run.isolation {
                Isolation::None => ", with no isolation",
                _ => "",
            };
            eprintln!(
                "effectgate: attempt {} of {}, until {:.0}{bare}",
                issued.attempt, issued.task, issued.expires_at
            );
            (outline.lines.iter()).for_each(|line| eprintln!("  {line}"));
        }
        (issued.warnings.iter()).for_each(|warning| eprintln!("warning: {warning}"));
        Ok(Some(issued))
    }

    fn offer(&self, sandbox: &Sandbox, grant: &GrantId) -> io::Result<UnixStream> {
        let socket = self.settings.state.handover_socket();
        let served = handover::offer(&socket, grant, &sandbox.doors())?;
        served.set_nonblocking(true)?;
        UnixStream::from_std(served)
    }

    /// Returns when the broker is gone for good. While the operator's restarts, connections wait.
    async fn keep_served(
        &self,
        mut served: UnixStream,
        sandbox: &Sandbox,
        grant: &GrantId,
        may_return: bool,
    ) {
        while served.read_u8().await.is_err() && may_return {
            tokio::time::sleep(Duration::from_millis(100)).await;
            if let Ok(again) = self.offer(sandbox, grant) {
                served = again;
            }
        }
    }

    fn finish(&self, lease: &mut Lease, grant: GrantId) -> anyhow::Result<Summary> {
        let request = Request::Finish(grant);
        lease.try_ask(&request).unwrap_or_else(|_restarted| {
            *lease = Lease::take(self.settings, self.config)?;
            lease.ask(&request)
        })
    }
}

/// Issuing spends nothing but an attempt.
fn with_advice(error: anyhow::Error, task: &str) -> anyhow::Error {
    match error.to_string().contains(Code::BudgetExhausted.name()) {
        true => anyhow!(
            "{error}\nThe task is {task}. Start another with --task NEW (`task` in a grant file), or allow this one more attempts with `effectgate task raise`."
        ),
        false => error,
    }
}

impl Caller {
    pub fn new(settings: &Settings, config: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            terms: settings.terms(config)?,
            secrets: settings.secrets_to_lend(),
        })
    }
}
