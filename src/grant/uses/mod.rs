//! The rules that `use` makes, and how each judges a request.

mod jira;
mod model;

use std::sync::Arc;

pub use jira::JiraRule;
pub use model::ModelRule;

use super::{Budget, Grant, Retry};
use crate::effect::{Refusal, Service, ServiceKind, Use};

#[derive(Debug)]
pub struct UseRule {
    /// `preset.NAME`, which is the table that sets its options.
    pub place: Arc<str>,
    pub service: Arc<Service>,
    pub options: Options,
}

#[derive(Debug)]
pub enum Options {
    Model(ModelRule),
    Registry,
    Jira(JiraRule),
}

/// What an allowed use costs.
pub enum Cost<'g> {
    Nothing,
    Metered(&'g Budget),
    Write(&'g Budget, Retry),
}

impl Grant {
    /// Whether it has a registry whose index may link to files on any host.
    pub fn has_listings(&self) -> bool {
        use ServiceKind::{Cargo, Npm, Pip};
        (self.uses.iter()).any(|rule| matches!(rule.service.kind, Pip | Npm | Cargo))
    }

    pub fn use_of(&self, service: &Service) -> Option<&UseRule> {
        self.uses.iter().find(|rule| *rule.service == *service)
    }
}

impl UseRule {
    pub(super) fn check(&self, asked: &Use) -> Result<Cost<'_>, Refusal> {
        let cost = match (&self.options, asked) {
            (Options::Model(rule), Use::ModelCall(call)) => rule.check(call, &self.place),
            (Options::Registry, Use::PackageRead) => Ok(Cost::Nothing),
            (Options::Jira(rule), _) => rule.check(asked, &self.place),
            _ => Err(Refusal::not_granted(format!("No rule covers {asked}."))),
        };
        cost.map_err(|refusal| match refusal.rule {
            Some(_) => refusal,
            None => refusal.by(&*self.place),
        })
    }

    pub fn budgets(&self) -> Vec<&Budget> {
        match &self.options {
            Options::Model(rule) => vec![&rule.calls],
            Options::Registry => Vec::new(),
            Options::Jira(rule) => rule.budgets().collect(),
        }
    }
}

/// `key` is the option that would allow it.
fn refuse(message: String, place: &str, key: &str, value: impl std::fmt::Display) -> Refusal {
    Refusal::not_granted(message)
        .by(format!("{place}.{key}"))
        .next(format!(
            "Ask the operator for {key} = {value} in [{place}]."
        ))
}
