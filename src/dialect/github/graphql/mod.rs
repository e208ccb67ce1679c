//! GitHub's GraphQL API. What is sent is printed from the operation that was checked.

mod answer;
mod confine;
mod document;
mod inputs;
mod mutation;
mod nodes;
mod query;
mod recall;
mod selection;
mod spelling;
mod table;
mod voice;

use std::sync::Arc;

use apollo_compiler::ast::OperationType;
use http::{HeaderName, Method};
use serde_json::Value;

use crate::{
    dialect::{Incoming, Route, forge},
    effect::{Code, Refusal, RepoName, Service, Target, quoted},
    grant::{Grant, RepoRule},
};

pub use inputs::find_commit;

/// Asks for parts of the schema that are in preview.
const FEATURES: HeaderName = HeaderName::from_static("graphql-features");

pub fn classify(incoming: &Incoming<'_>) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    if request.method != Method::POST {
        return Err(forge::no_such_route(request));
    }
    let mut outbound = super::to_api(incoming, "/", &[])?;
    outbound.target = Target::from_text(&service.graphql_path())?;
    let headers = outbound.headers.get_or_insert_default();
    headers.extend((request.headers.get(FEATURES)).map(|value| (FEATURES, value.clone())));
    let granted = Granted {
        grant: incoming.grant.clone(),
        service: service.clone(),
        asked: Vec::new(),
    };
    Ok(Route::body(None, move |body| {
        match document::parse(body)? {
            (OperationType::Query, operation) => query::classify(operation, outbound, granted),
            (OperationType::Mutation, operation) => {
                mutation::classify(operation, outbound, granted)
            }
            (OperationType::Subscription, _) => Err(Refusal::not_granted(
                "No grant allows a GraphQL subscription.",
            )),
        }
    }))
}

/// The repositories that a task may read on one forge.
#[derive(Clone)]
struct Granted {
    grant: Arc<Grant>,
    service: Arc<Service>,
    /// Those that the request is about, once that is known.
    asked: Vec<RepoName>,
}

impl Granted {
    /// For a name that the client gave, which a refusal may repeat.
    fn require(&self, name: &str) -> Result<RepoName, Refusal> {
        let name = forge::repo(&self.service, &[name])?;
        self.grant.repo(&self.service, &name).map(|_| name)
    }

    /// For a name in an answer.
    fn named(&self, name: &Value) -> Option<RepoName> {
        self.require(name.as_str()?).ok()
    }

    /// Whether an answer may show what is in this repository.
    fn shows(&self, name: &Value) -> bool {
        let mut in_sight = self.grant.in_sight(&self.service, &self.asked);
        self.named(name)
            .is_some_and(|name| in_sight.any(|shown| *shown == name))
    }

    /// Only a look-up tells which repository a mutation is for, so one that none allows ends here.
    fn require_writer(&self, is_push: bool) -> Result<(), Refusal> {
        let rules = || self.grant.repos_on(&self.service);
        match rules().next() {
            None => {
                let message = format!(
                    "This task may write to no repository on {}.",
                    self.service.name
                );
                Err(Refusal::new(Code::RepoNotGranted, message).by("repo"))
            }
            Some(_) if is_push || rules().any(RepoRule::writes_through_api) => Ok(()),
            Some(rule) => Err(rule.no_api_writes()),
        }
    }

    fn require_owner(&self, login: &str) -> Result<(), Refusal> {
        let mut rules = self.grant.repos_on(&self.service);
        if rules.any(|rule| rule.name.owner().eq_ignore_ascii_case(login)) {
            return Ok(());
        }
        let message = format!("This task may use no repository of {}.", quoted(login));
        Err(Refusal::new(Code::RepoNotGranted, message).by("repo"))
    }
}
