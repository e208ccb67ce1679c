//! A CI job trades its identity token for a grant, under a trust rule.

use std::{collections::BTreeMap, sync::Arc};

use http::{Response, request::Parts};

use super::{Broker, GrantError, NewGrant, trail::Trail};
use crate::{
    credential::oidc::{Identity, IdentityIssuer, claimed_issuer, untrusted},
    effect::{Code, Digest, Refusal, quoted},
    evidence::Verdict,
    grant::{
        GrantSource,
        trust::{Claims, TrustRule, text},
    },
    ledger::{Run, Spending, Spent},
    upstream::Body,
};

/// An issuer that the settings trust, with its rules in their order.
pub struct Trusted {
    pub issuer: IdentityIssuer,
    pub rules: Vec<TrustRule>,
}

pub struct Application {
    pub token: String,
    pub inputs: BTreeMap<String, String>,
}

impl Broker {
    /// Leaves an audit line, as any request does. The error is the refusal, ready to send.
    pub async fn exchange_identity(
        self: &Arc<Self>,
        head: &Parts,
        application: Result<Application, Refusal>,
    ) -> Result<NewGrant, Response<Body>> {
        let mut trail = Trail::new(self, head, None);
        match async { self.admit_job(application?, &mut trail).await }.await {
            Ok(new) => {
                trail.verdict = Some(Verdict::Allowed);
                trail.session = self.session(new.id.clone()).await.ok().flatten();
                trail.answer(Ok(Response::default()));
                Ok(new)
            }
            Err(refusal) => Err(trail.answer(Err(refusal))),
        }
    }

    async fn admit_job(
        self: &Arc<Self>,
        Application { token, inputs }: Application,
        trail: &mut Trail,
    ) -> Result<NewGrant, Refusal> {
        let name = claimed_issuer(&token)?;
        let setup = self.setup.load_full();
        let trusted = (setup.trusted.iter()).find(|trusted| trusted.issuer.name == name);
        let trusted = trusted.ok_or_else(|| {
            untrusted(format!("No trust rule names the issuer {}.", quoted(&name)))
        })?;
        let identity = trusted.issuer.verify(&token).await?;
        let (rule, source) = first_fitting(&trusted.rules, &identity.claims, &inputs)?;
        trail.rule = Some(rule.place.clone());
        self.spend(&identity, rule, &inputs).await?;
        let run = Run {
            ci_job: job_url(&identity.claims),
            ..Run::default()
        };
        let refusal = match self.issue(source, run).await {
            Ok(new) => return Ok(new),
            // The grant may have been recorded all the same, so the token stays spent.
            Err(GrantError::Ledger(error)) => return Err(error.into()),
            Err(GrantError::Refused(refusal)) => refusal,
            Err(GrantError::Ceiling(why)) => {
                tracing::error!("no grant is issued while the ceiling can't be read: {why}");
                Refusal::not_granted("No grant is issued while the ceiling can't be read.")
                    .by("ceiling")
            }
            Err(error) => {
                Refusal::not_granted(format!("This job's grant can't be issued: {error}"))
                    .by(&*rule.place)
            }
        };
        self.ledger.forget_identities(vec![identity.digest]).await?;
        Err(refusal)
    }

    async fn spend(
        &self,
        identity: &Identity,
        rule: &TrustRule,
        inputs: &BTreeMap<String, String>,
    ) -> Result<(), Refusal> {
        let spending = Spending {
            token: identity.digest,
            job: job_key(&identity.claims, rule),
            inputs: Digest::of(inputs.iter().flat_map(|(name, value)| [name, value])),
            valid_until: identity.valid_until,
        };
        let (message, next) = match self.ledger.spend_identity(spending).await? {
            Spent::Now => return Ok(()),
            Spent::Before => (
                "This token has been exchanged already.",
                "Keep the task token that it gave, or run the job again.",
            ),
            Spent::OnOtherInputs => (
                "This job has asked for other values.",
                "Give each task a job of its own.",
            ),
        };
        Err(Refusal::new(Code::IdentitySpent, message).next(next))
    }
}

fn first_fitting<'r>(
    rules: &'r [TrustRule],
    claims: &Claims,
    inputs: &BTreeMap<String, String>,
) -> Result<(&'r TrustRule, GrantSource), Refusal> {
    let subject = text(claims, "sub").unwrap_or_default();
    let mut refusal = untrusted(format!("No trust rule fits the job {}.", quoted(&subject)));
    for rule in rules {
        match rule.grant_for(claims, inputs) {
            Ok(source) => return Ok((rule, source)),
            Err(why) => refusal = refusal.detail(format!("{}: {why}", rule.place)),
        }
    }
    Err(refusal.next("Ask the operator for a [[trust]] rule that fits it."))
}

/// An agent inside a GitHub job can ask for more tokens. With other inputs they would buy other
/// tasks, each with fresh budgets.
fn job_key(claims: &Claims, rule: &TrustRule) -> Option<Digest> {
    const IDS: [&str; 4] = ["run_id", "run_attempt", "check_run_id", "job_id"];
    let ids = IDS.map(|name| text(claims, name));
    ids.iter().flatten().next()?;
    let scope = [text(claims, "iss"), Some(rule.template.clone())];
    Some(Digest::of(
        scope.into_iter().chain(ids).map(Option::unwrap_or_default),
    ))
}

/// For the task's record.
fn job_url(claims: &Claims) -> Option<String> {
    let claim = |name| text(claims, name);
    let issuer = claim("iss")?;
    let github = || {
        let server = match issuer.strip_prefix("https://token.actions.") {
            Some(rest) => match rest.split('/').next()? {
                "githubusercontent.com" => "https://github.com".to_owned(),
                own => format!("https://{own}"),
            },
            None => issuer.trim_end_matches("/_services/token").to_owned(),
        };
        let (repo, run) = (claim("repository")?, claim("run_id")?);
        Some(format!("{server}/{repo}/actions/runs/{run}"))
    };
    let gitlab = || {
        let project = claim("job_project_path").or_else(|| claim("project_path"))?;
        Some(format!("{issuer}/{project}/-/jobs/{}", claim("job_id")?))
    };
    github().or_else(gitlab).or_else(|| claim("sub"))
}
