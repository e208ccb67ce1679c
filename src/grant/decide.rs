//! The decision: an effect and the facts about it, against a grant.

use std::sync::Arc;

use super::{
    Budget, Facts, Grant, HttpRule, Needs, OBSERVE, Permit, ReadPermit, RepoRule, Retry, Scope,
    WritePermit, acts, closing::Closable, mcp, push, route::Route, rules::listed, streams,
    uses::Cost,
};
use crate::effect::{Code, Effect, Refusal, Service, Use, quoted};

/// What a rule allows, before it is bound to the effect.
struct Allowance<'g> {
    place: Arc<str>,
    http: Option<&'g Arc<HttpRule>>,
    write: Option<(&'g Budget, Retry)>,
    meter: Option<&'g Budget>,
}

/// The only source of a [`Permit`] for an agent's request.
pub fn decide(
    grant: &Grant,
    service: &Arc<Service>,
    effect: &Arc<Effect>,
    facts: &Facts,
) -> Result<Permit, Refusal> {
    let mut anonymous = grant.reads_public(service).filter(|_| match &**effect {
        Effect::Read { repo } => grant.repo(service, repo).is_err(),
        Effect::ReadForge { repos } => repos.is_empty() && grant.repos_on(service).next().is_none(),
        Effect::Use(Use::PackageRead) => grant.use_of(service).is_none(),
        _ => false,
    });
    let allowance = match (&**effect, effect.repo()) {
        _ if let Some(key) = anonymous => Allowance::read(key.into()),
        (_, Some(name)) => in_repo(grant, grant.repo(service, name)?, effect, facts)?,
        (Effect::Http { method, path }, _) => match http(grant, service, method, path) {
            Err(_) if grant.observes_call(service, effect) => {
                Allowance::read((*anonymous.insert(OBSERVE)).into())
            }
            listed => listed?,
        },
        (Effect::Mcp(message), _) => mcp::check(grant, service, message)?.into(),
        (Effect::WebSocket { path }, _) => {
            Allowance::stream(streams::websocket(grant, service, path)?)
        }
        (Effect::Tunnel, _) => Allowance::stream(streams::tunnel(grant, service)?),
        (Effect::Use(asked), _) => preset(grant, service, asked)?,
        (Effect::OwnStatus, _) => Allowance::read("task".into()),
        (Effect::Download, _) => match &facts.pointed_to {
            Some(rule) => Allowance {
                http: rule.as_ref(),
                ..Allowance::read("redirects".into())
            },
            None => return Err(grant.host_not_granted(&service.origin)),
        },
        (Effect::TokenExchange, _) if grant.services.contains(service) => {
            Allowance::read(format!("services.{}", service.name).into())
        }
        (Effect::TokenExchange, _) => {
            let message =
                "This URL gives out credentials for a service that this task may not use.";
            return Err(Refusal::not_granted(message)
                .next("Ask the operator for a rule that names the service."));
        }
        (Effect::ReadForge { repos }, _) if grant.services.contains(service) => {
            repos
                .iter()
                .try_for_each(|name| grant.repo(service, name).map(drop))?;
            Allowance::read("repo".into())
        }
        _ => return Err(grant.host_not_granted(&service.origin)),
    };
    grant.keep_off_mcp(service, effect)?;
    no_secrets(facts).map_err(|refusal| refusal.by(&*allowance.place))?;
    let scope = Scope {
        service: service.clone(),
        effect: effect.clone(),
        conditions: grant.conditions_on(&allowance.place, service, effect, facts),
        place: allowance.place,
        http: allowance.http.cloned(),
        anonymous: anonymous.is_some(),
        meter: allowance.meter.cloned(),
    };
    Ok(match allowance.write {
        None => Permit::Read(ReadPermit(scope)),
        Some((budget, retry)) => Permit::Write(WritePermit {
            scope,
            budget: Some(budget.clone()),
            retry,
            needs: Needs::of(
                effect
                    .repo()
                    .and_then(|name| grant.repo(service, name).ok()),
                budget,
                effect,
                facts,
            ),
        }),
    })
}

impl<'g> Allowance<'g> {
    fn read(place: Arc<str>) -> Self {
        Self {
            place,
            http: None,
            write: None,
            meter: None,
        }
    }

    fn stream(rule: &'g Arc<HttpRule>) -> Self {
        Self {
            write: (rule.budget.approve).then_some((&rule.budget, Retry::SentAgain)),
            ..Chosen::read(rule).into()
        }
    }

    fn write(place: Arc<str>, budget: &'g Budget, retry: Retry) -> Self {
        Self {
            write: Some((budget, retry)),
            ..Self::read(place)
        }
    }
}

/// The `[[http]]` rule that a request falls under.
#[derive(Clone, Copy)]
pub(super) struct Chosen<'g> {
    pub rule: &'g Arc<HttpRule>,
    is_write: bool,
}

impl<'g> Chosen<'g> {
    pub fn read(rule: &'g Arc<HttpRule>) -> Self {
        Self {
            rule,
            is_write: false,
        }
    }
}

impl<'g> From<Chosen<'g>> for Allowance<'g> {
    fn from(Chosen { rule, is_write }: Chosen<'g>) -> Self {
        Self {
            http: Some(rule),
            write: is_write.then_some((&rule.budget, Retry::NewUnlessAbandoned)),
            ..Self::read(rule.place.clone())
        }
    }
}

fn http<'g>(
    grant: &'g Grant,
    service: &Arc<Service>,
    method: &str,
    path: &str,
) -> Result<Allowance<'g>, Refusal> {
    let rules = || grant.http.iter().filter(|rule| rule.service == *service);
    let chosen = choose(
        rules(),
        (|rule| &rule.read, |rule| &rule.write),
        method,
        path,
    );
    chosen.map(Into::into).ok_or_else(|| {
        if let Some(rule) = rules().find(|rule| rule.tunnel) {
            let message = format!("This task may reach {} only by a tunnel.", service.name);
            return Refusal::not_granted(message)
                .by(&*rule.place)
                .next("Send a proxy listener a CONNECT to its host and port.");
        }
        let routes = rules().flat_map(|rule| rule.read.iter().chain(&rule.write));
        let servers = rules().flat_map(|rule| &rule.mcp);
        let servers = servers.map(|mcp| format!("use MCP at {}", mcp.endpoint.path()));
        let sockets = rules().flat_map(|rule| &rule.websocket);
        let sockets = sockets.map(|route| format!("open a WebSocket at {}", route.path()));
        let granted = listed(routes.map(Route::to_string).chain(servers).chain(sockets));
        let (path, name) = (quoted(path), &service.name);
        let place = rules().next().map_or("http", |rule| &rule.place);
        Refusal::not_granted(format!(
            "This task may not {method} {path} on {name}. It may: {granted}."
        ))
        .by(place)
        .next("Ask the operator to add the route to the rule's `read` or `write`.")
    })
}

/// One of a rule's lists.
pub(super) type Routes = fn(&HttpRule) -> &[Route];

/// The rule with the narrowest route that fits, among their reads and their writes.
pub(super) fn choose<'g>(
    rules: impl Iterator<Item = &'g Arc<HttpRule>> + Clone,
    (reads, writes): (Routes, Routes),
    method: &str,
    path: &str,
) -> Option<Chosen<'g>> {
    let narrowest = |routes: Routes, fits: fn(&Route, &str, &str) -> bool| {
        let routes =
            (rules.clone()).flat_map(|rule| routes(rule).iter().map(move |route| (rule, route)));
        let fitting = routes.filter(|(_, route)| fits(route, method, path));
        fitting.min_by_key(|(_, route)| std::cmp::Reverse(route.narrowness()))
    };
    let read = narrowest(reads, Route::matches);
    // Under a broad read, `/v1/Invoices/` must still count as the write `/v1/invoices`.
    let write = narrowest(
        writes,
        if read.is_some() {
            Route::resembles
        } else {
            Route::matches
        },
    );
    // Where neither is narrower, counting the request is the safe reading.
    match (read, write) {
        (Some((rule, read)), write)
            if write.is_none_or(|(_, write)| read.narrowness() > write.narrowness()) =>
        {
            Some(Chosen::read(rule))
        }
        (_, write) => write.map(|(rule, _)| Chosen {
            rule,
            is_write: true,
        }),
    }
}

fn preset<'g>(grant: &'g Grant, service: &Service, asked: &Use) -> Result<Allowance<'g>, Refusal> {
    let rule = grant.use_of(service);
    let rule = rule.ok_or_else(|| grant.host_not_granted(&service.origin))?;
    let place = rule.place.clone();
    Ok(match rule.check(asked)? {
        Cost::Nothing => Allowance::read(place),
        Cost::Metered(budget) => Allowance {
            meter: Some(budget),
            ..Allowance::read(place)
        },
        Cost::Write(budget, retry) => Allowance::write(place, budget, retry),
    })
}

fn in_repo<'g>(
    grant: &Grant,
    repo: &'g RepoRule,
    effect: &Effect,
    facts: &Facts,
) -> Result<Allowance<'g>, Refusal> {
    let place = |table: &str| -> Arc<str> { format!("{}.{table}", repo.place).into() };
    let closable = Closable { grant, repo, facts };
    let (place, allowed) = match effect {
        Effect::Read { .. } => (repo.place.clone(), Ok(None)),
        Effect::PreparePush { .. } => (place("push"), push::rule(repo).map(|_| None)),
        Effect::Push { updates, .. } => (
            place("push"),
            push::check(repo, updates, facts, &closable).map(Some),
        ),
        Effect::Commit { commit, .. } => (
            place("push"),
            push::check_commit(repo, commit, facts, &closable).map(Some),
        ),
        Effect::LfsObject { size, .. } => {
            (place("push"), push::check_upload(repo, *size).map(Some))
        }
        Effect::Act { act, .. } => {
            let allowed = acts::check(repo, act, facts);
            let allowed = allowed.and_then(|allowed| closable.check(act).map(|()| Some(allowed)));
            (place(acts::table(act)), allowed)
        }
        Effect::Http { .. }
        | Effect::Mcp(_)
        | Effect::WebSocket { .. }
        | Effect::Tunnel
        | Effect::Use(_)
        | Effect::Download
        | Effect::OwnStatus
        | Effect::Undo { .. }
        | Effect::TokenExchange
        | Effect::ReadForge { .. } => {
            return Err(Refusal::not_granted(format!("No rule covers {effect}.")));
        }
    };
    match allowed {
        Ok(None) => Ok(Allowance::read(place)),
        Ok(Some((budget, retry))) => Ok(Allowance::write(place, budget, retry)),
        Err(refusal) if refusal.rule.is_some() => Err(refusal),
        Err(refusal) => Err(refusal.by(&*place)),
    }
}

fn no_secrets(facts: &Facts) -> Result<(), Refusal> {
    if facts.secrets.is_empty() {
        return Ok(());
    }
    let found = facts
        .secrets
        .iter()
        .map(|(place, rule)| format!("{rule} in the {place}"));
    let message = format!("This would publish a secret: {}.", listed(found));
    Err(Refusal::new(Code::SecretDetected, message).next("Take the secret out and send it again."))
}
