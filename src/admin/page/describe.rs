//! Effects and states in words.

use serde_json::Value;

use super::text::capitalised;
use crate::{
    effect::{Act, Effect},
    grant::{CheckResult, CheckState},
    ledger::{Progress, Readiness, Standing, State, Waiting, clock},
};

/// A word or two in a coloured pill. The word alone must say it all.
pub struct Badge {
    pub tone: &'static str,
    pub text: String,
}

impl Badge {
    pub fn new(tone: &'static str, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { tone, text }
    }

    pub fn of_effect(state: State) -> Self {
        match state {
            State::Dispatched => Self::new("busy", "In flight"),
            State::Committed => Self::new("good", "Committed"),
            State::Failed => Self::new("plain", "Not applied"),
            State::Unknown => Self::new("warn", "Outcome unknown"),
            State::Compensated => Self::new("plain", "Undone"),
        }
    }

    pub fn of_request(progress: &Progress) -> Self {
        let (has, needs) = (progress.approvers(), progress.waiting.needs);
        match progress.state {
            Readiness::Waiting if has == 0 => Self::new("busy", "Needs approval"),
            Readiness::Waiting => Self::new("busy", format!("{has} of {needs} approvals")),
            Readiness::AwaitsChecks => Self::new("warn", "Awaits checks"),
            Readiness::Approved => Self::new("good", "Approved"),
            Readiness::Rejected => Self::new("bad", "Rejected"),
            Readiness::Outdated => Self::new("plain", "Out of date"),
            Readiness::Passed => Self::new("good", "Sent"),
        }
    }

    pub fn of_check(result: CheckResult) -> Self {
        match result {
            CheckResult::Pass => Self::new("good", "Passed"),
            CheckResult::Fail => Self::new("bad", "Failed"),
            CheckResult::Pending => Self::new("busy", "Running"),
            CheckResult::SelfReported => Self::new("bad", "Self-reported, so void"),
            CheckResult::Missing => Self::new("warn", "No result"),
        }
    }

    pub fn of_checks(checks: &[CheckState]) -> Option<Self> {
        let count = |result| checks.iter().filter(|it| it.result == result).count();
        let (passed, all) = (count(CheckResult::Pass), checks.len());
        let tone = match count(CheckResult::Fail) {
            0 if passed == all => "good",
            0 => "warn",
            _ => "bad",
        };
        (all > 0).then(|| Self::new(tone, format!("{passed} of {all} checks")))
    }

    pub fn of_grant(standing: &Standing) -> Self {
        match (standing.revoked, clock::now() < standing.expires_at) {
            (true, _) => Self::new("bad", "Revoked"),
            (false, true) => Self::new("good", "Live"),
            (false, false) => Self::new("plain", "Expired"),
        }
    }
}

/// It has none of the agent's free text.
pub fn title(effect: &Effect) -> String {
    match (effect, effect.act()) {
        (Effect::Http { method, path }, _) => format!("{method} {path}"),
        (Effect::Push { updates, .. }, _) if let [update] = &updates[..] => {
            let branch = update.name.strip_prefix("refs/heads/");
            let verb = update.new.map_or("Delete", |_| "Push to");
            format!("{verb} {}", branch.unwrap_or(&update.name))
        }
        (_, Some(Act::PullRequest { base, .. })) => format!("Open a pull request into {base}"),
        (_, Some(Act::Merge(it))) => format!("Merge pull request {} into {}", it.number, it.base),
        (_, Some(act)) => capitalised(act.resource()),
        _ => capitalised(effect),
    }
}

pub fn place(service: &str, effect: &Effect) -> String {
    match effect.repo() {
        Some(repo) => format!("{repo} on {service}"),
        None => service.to_owned(),
    }
}

/// What a budget counts, and where.
pub fn budget(name: &str) -> (&str, &str) {
    name.split_once(" of ").unwrap_or((name, ""))
}

/// Every field of the effect as the ledger has it, so that a new field can't go unshown.
pub fn fields(effect: &Effect) -> Vec<(String, String)> {
    let mut fields = Vec::new();
    flatten("", &serde_json::json!(effect), &mut fields);
    fields
}

/// With the revision that the request is bound to, where the effect does not name it.
pub fn fields_of_request(waiting: &Waiting) -> Vec<(String, String)> {
    let mut fields = fields(&waiting.effect);
    let revision = waiting.revision.map(String::from);
    let unnamed = revision.filter(|it| fields.iter().all(|(_, value)| value != it));
    fields.extend(unnamed.map(|revision| ("Revision".to_owned(), revision)));
    fields.push(("Request".to_owned(), waiting.id.to_string()));
    fields
}

fn flatten(name: &str, value: &Value, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| flatten(name, item, fields)),
        Value::Object(members) => {
            let outer = if name == "updates" { "" } else { name };
            for (key, member) in members {
                flatten(format!("{outer} {key}").trim(), member, fields);
            }
        }
        plain => {
            let text = match plain {
                Value::String(text) => text.clone(),
                Value::Null => "none".to_owned(),
                other => other.to_string(),
            };
            fields.push((capitalised(name.replace('_', " ")), text));
        }
    }
}
