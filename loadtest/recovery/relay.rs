//! Stands before Gitea, and breaks the first attempt at each operation.

use std::sync::Arc;

use anyhow::{Context, bail};
use bstr::ByteSlice;
use bytes::Bytes;
use http::Request;

use crate::client::{Address, is_end_to_end};
use crate::plan::{Fault, Plan};
use crate::progress::{Progress, Steps};
use crate::support::local::server::{Handler, Server};
use crate::support::{Answer, Authority, Shell, answer, header};

pub struct Relay {
    pub address: Address,
    _server: Server,
    _files: Shell,
}

struct Breaker {
    gitea: Address,
    fault: Fault,
    names: Vec<String>,
    progress: Arc<Progress>,
}

impl Relay {
    pub fn start(gitea: &Address, plan: &Plan, progress: Arc<Progress>) -> Self {
        let breaker = Breaker {
            gitea: gitea.clone(),
            fault: plan.fault,
            names: plan.operations.iter().map(|it| it.name.clone()).collect(),
            progress,
        };
        Self::with(move |request| breaker.handle(request))
    }

    pub fn with(handler: impl Handler) -> Self {
        let (authority, files) = (Authority::new().unwrap(), Shell::new());
        let ca = files.path("ca.pem");
        files.write("ca.pem", authority.pem());
        let tls = authority.certify(Address::HOST).unwrap();
        let server = Server::start(Some(tls), handler).unwrap();
        Self {
            address: Address::new(server.address.to_string(), ca),
            _server: server,
            _files: files,
        }
    }
}

impl Breaker {
    fn handle(&self, request: Request<Bytes>) -> Answer {
        let Some(steps) = self.victim(&request) else {
            return forward(&self.gitea, &request);
        };
        let mut held = None;
        match self.fault {
            Fault::LoseAnswer
            | Fault::BadGateway
            | Fault::KillBeforeSettling
            | Fault::PauseBeforeSettling => held = Some(forward(&self.gitea, &request)?),
            Fault::CommitLate | Fault::KillAtForge => {
                *steps.straggler.lock() = Some(request.clone());
            }
            _ => {}
        }
        steps.struck.mark();
        if self.fault.upset().is_some() {
            self.progress.upset.wait();
        }
        match (self.fault, held) {
            (Fault::BadGateway, _) => bad_gateway(),
            (Fault::PauseBeforeSettling, Some(answer)) => Ok(answer),
            (Fault::PauseBeforeForwarding, _) => {
                self.progress.mended.wait();
                forward(&self.gitea, &request)
            }
            (Fault::RestartDatabase, _) => forward(&self.gitea, &request),
            _ => bail!("dropping the connection"),
        }
    }

    /// The operation whose fault falls on this request, if any.
    fn victim(&self, request: &Request<Bytes>) -> Option<&Steps> {
        let path = request.uri().path();
        let text = match self.fault {
            Fault::KillBeforeDelivery => return None,
            // git can't be stopped in mid-request, so a push is held at its ref discovery.
            Fault::KillBeforeAdmission if path.ends_with("/info/refs") => {
                header(request, "user-agent").as_bytes()
            }
            Fault::KillBeforeAdmission => return None,
            _ if path.ends_with("/git-upload-pack") => return None,
            _ => request.body(),
        };
        let index = self.names.iter().position(|name| text.contains_str(name))?;
        let steps = &self.progress.operations[index];
        steps.picked.mark().then_some(steps)
    }
}

pub fn forward(gitea: &Address, request: &Request<Bytes>) -> Answer {
    let reply = gitea.send(request).context("Gitea hung up")?;
    let headers = reply.headers().filter(|(name, _)| is_end_to_end(name));
    answer(reply.status, &Vec::from_iter(headers), reply.body.clone())
}

pub fn bad_gateway() -> Answer {
    answer(502, &[], "Bad Gateway\n")
}
