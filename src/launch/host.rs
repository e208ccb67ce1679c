//! The broker's end of a [`Lease`](super::Lease): a line of JSON each way for each request.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    os::unix::net,
    sync::Arc,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};

use super::{Summary, examine, outline::Outline};
use crate::{
    admin::{
        Admin,
        api::{GrantFile, IssueGrant},
    },
    config::{Private, Terms},
    credential::Offers,
    effect::Digest,
    ledger::GrantId,
};

pub struct Host {
    pub admin: Arc<Admin>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Welcome {
    pub release: String,
    /// A command started it, with that command's environment. Otherwise it is the operator's.
    pub is_on_demand: bool,
    pub private: Private,
}

/// Why a broker that was started on demand did not come up.
#[derive(Serialize, Deserialize)]
pub enum Unready {
    /// Another has the ledger.
    Busy(String),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Outline(GrantFile),
    /// The grant is revoked when the lease ends, however it ends.
    Issue(Box<IssueGrant>, Caller),
    Finish(GrantId),
    /// With a repository for tokens that are minted for one.
    Examine(Caller, Option<String>),
}

/// What the other end would have served with, had it started the broker itself.
#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub terms: Terms,
    /// The values of its variables, by the service whose credential they are.
    pub secrets: BTreeMap<String, String>,
}

impl Unready {
    pub fn tell(self, mut first_lease: impl Write) -> io::Result<()> {
        let line = serde_json::to_string(&Err::<Welcome, _>(self))?;
        writeln!(first_lease, "{line}")
    }
}

impl Host {
    /// Returns only if started on demand, with the last lease, whose holder waits for its end.
    pub async fn serve(
        self,
        mut listener: UnixListener,
        first: Option<&net::UnixStream>,
    ) -> io::Result<net::UnixStream> {
        let (host, mut leases) = (Arc::new(self), JoinSet::new());
        if let Some(first) = first {
            first.set_nonblocking(true)?;
            leases.spawn(
                host.clone()
                    .attend(UnixStream::from_std(first.try_clone()?)?),
            );
        }
        loop {
            tokio::select! {
                (stream, _) = axum::serve::Listener::accept(&mut listener) => {
                    leases.spawn(host.clone().attend(stream));
                }
                Some(ended) = leases.join_next() => {
                    let mut stream = ended?;
                    if host.admin.upkeep.is_on_demand && leases.is_empty() {
                        return stream.into_std();
                    }
                    drop(stream.shutdown().await);
                }
            }
        }
    }

    async fn attend(self: Arc<Self>, stream: UnixStream) -> UnixStream {
        let (mut stream, mut grants) = (BufReader::new(stream), Vec::new());
        if let Err(error) = self.converse(&mut stream, &mut grants).await {
            tracing::debug!(%error, "a lease ended early");
        }
        for grant in grants {
            if let Err(error) = self.admin.broker.revoke(grant).await {
                tracing::error!(%error, "the ledger failed");
            }
        }
        stream.into_inner()
    }

    async fn converse(
        &self,
        stream: &mut BufReader<UnixStream>,
        grants: &mut Vec<GrantId>,
    ) -> io::Result<()> {
        let welcome = Welcome {
            release: env!("CARGO_PKG_VERSION").into(),
            is_on_demand: self.admin.upkeep.is_on_demand,
            private: self.admin.upkeep.for_runs.load().0.clone(),
        };
        let mut said = serde_json::to_string(&Ok::<_, Unready>(welcome))?;
        loop {
            stream.write_all((said + "\n").as_bytes()).await?;
            let mut line = String::new();
            if stream.read_line(&mut line).await? == 0 {
                return Ok(());
            }
            // The parser's own message could quote a secret.
            let request = serde_json::from_str(&line).map_err(|_| io::ErrorKind::InvalidData)?;
            let answer = self.answer(request, grants).await;
            said = serde_json::to_string(&answer.map_err(|error| format!("{error:#}")))?;
        }
    }

    async fn answer(&self, request: Request, grants: &mut Vec<GrantId>) -> anyhow::Result<Value> {
        let broker = &self.admin.broker;
        Ok(match request {
            Request::Outline(file) => to_value(self.outline(&file)?)?,
            Request::Issue(request, caller) => {
                let offers = self.offers(&caller, &self.outline(&request.file)?.services)?;
                let issued = self.admin.issue(*request, &offers).await?;
                grants.push(issued.grant.clone());
                to_value(issued)?
            }
            Request::Finish(grant) => {
                let summary = self.finish(&grant).await?;
                grants.retain(|other| *other != grant);
                to_value(summary)?
            }
            Request::Examine(caller, repo) => {
                let mut findings = Vec::new();
                let (_, terms) = &*self.admin.upkeep.for_runs.load_full();
                for service in &*broker.services() {
                    let offers = self.offers(&caller, &[service.name.to_string()]);
                    let is_optional = terms
                        .services
                        .get(&*service.name)
                        .is_some_and(|it| it.is_optional);
                    let probe = broker.probe(service, &offers?, repo.as_deref()).await;
                    findings.extend(examine::credential(service, probe, is_optional).await);
                }
                to_value(findings)?
            }
        })
    }

    fn outline(&self, file: &GrantFile) -> anyhow::Result<Outline> {
        let grant = self.admin.read(file)?;
        Ok(Outline::of(&grant, &self.admin.broker.services()))
    }

    /// A broker that was started on demand serves each caller as one of the caller's own would.
    /// The operator's keeps its settings and credentials, and borrows only one that it lacks.
    fn offers(&self, caller: &Caller, services: &[String]) -> anyhow::Result<Offers> {
        const ADVICE: &str = "Wait for its runs to end, give this one a `state_dir` of its own, or start `effectgate serve`";
        let is_on_demand = self.admin.upkeep.is_on_demand;
        let (_, own) = &*self.admin.upkeep.for_runs.load_full();
        ensure!(
            !is_on_demand || caller.terms.settings == own.settings,
            "another run started the broker of this state folder with other settings. {ADVICE}"
        );
        let mut offers = Offers::default();
        for name in services {
            let digest =
                |terms: &Terms| -> Option<Digest> { Some(terms.services.get(name)?.digest) };
            let is_the_same = digest(&caller.terms) == digest(own);
            ensure!(
                is_the_same || !is_on_demand,
                "another run started the broker of this state folder with another address or kind of credential for {name}. {ADVICE}"
            );
            let secret = caller.secrets.get(name).filter(|_| is_the_same);
            let has_own = own.services.get(name).is_some_and(|it| it.has_secret);
            if is_on_demand || !has_own && secret.is_some() {
                offers.insert(name.clone(), secret.map(|secret| secret.as_str().into()));
            }
        }
        Ok(offers)
    }

    async fn finish(&self, grant: &GrantId) -> anyhow::Result<Summary> {
        let (broker, ledger) = (&self.admin.broker, self.admin.broker.ledger());
        let task = broker.revoke(grant.clone()).await?;
        let task = task.context("the broker does not know this grant")?;
        let record = ledger.grant(grant.clone()).await?;
        let began = record.map_or(Timestamp::MIN, |(_, record)| record.issued_at);
        let mut refusals = ledger.refusals(task.clone()).await?;
        refusals.retain(|note| note.time >= began);
        let effects = ledger.effects(task.clone()).await?.into_iter();
        let effects = effects.filter(|record| record.grant == *grant);
        Ok(Summary {
            task,
            effects: effects.map(Into::into).collect(),
            refusals,
        })
    }
}
