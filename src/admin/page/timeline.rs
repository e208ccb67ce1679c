//! All that happened to a task, newest first. A page is so many effects, and what fell among them.

use std::{cmp::Reverse, collections::HashMap};

use http::StatusCode;
use jiff::Timestamp;

use super::describe::{self, Badge};
use crate::{
    effect::{Code, TaskName},
    ledger::{
        EffectId, EffectRecord, Ledger, LedgerError, RequestId, Said, State, TaskSummary, clock,
    },
};

const EFFECTS_A_PAGE: usize = 50;
const MOST_ATTEMPTS: usize = 100;
/// The ledger lists a task's unknown forge effects. Others are sought among this many.
const SEARCHED_EFFECTS: usize = 1000;

pub struct Timeline {
    pub unknown: Vec<Moment>,
    pub moments: Vec<Moment>,
    pub next: Option<String>,
}

pub struct Moment {
    pub at: Timestamp,
    pub badge: Badge,
    pub title: String,
    pub note: String,
    /// Only ever the forge's, never the agent's.
    pub url: Option<String>,
    pub request: Option<RequestId>,
    pub fields: Vec<(String, String)>,
}

impl Timeline {
    pub async fn of(
        ledger: &Ledger,
        summary: &TaskSummary,
        before: Option<EffectId>,
    ) -> Result<Self, LedgerError> {
        let until = match before.clone() {
            Some(id) => ledger.effect(id).await?.map(|effect| effect.created_at),
            None => None,
        };
        let page = ledger.recent_effects(&summary.standing.task, before, EFFECTS_A_PAGE);
        let page = page.await?;
        let oldest = page.next.as_ref().and(page.items.last());
        let since = oldest.map_or(Timestamp::MIN, |effect| effect.created_at);
        let mut moments = beside_effects(ledger, summary).await?;
        moments.extend(decisions(ledger, &summary.standing.task).await?);
        moments.retain(|it| (since..until.unwrap_or(Timestamp::MAX)).contains(&it.at));
        moments.extend(page.items.into_iter().map(Moment::from));
        moments.sort_by_key(|moment| Reverse(moment.at));
        Ok(Self {
            unknown: unknown(ledger, summary).await?,
            moments,
            next: page.next,
        })
    }
}

async fn unknown(ledger: &Ledger, summary: &TaskSummary) -> Result<Vec<Moment>, LedgerError> {
    let recent = ledger.recent_effects(&summary.standing.task, None, SEARCHED_EFFECTS);
    let mut effects = recent.await?.items;
    effects.retain(|effect| !summary.task.unresolved.contains(&effect.id));
    for id in &summary.task.unresolved {
        effects.extend(ledger.effect(id.clone()).await?);
    }
    effects.retain(|effect| effect.state == State::Unknown);
    effects.sort_by_key(|effect| Reverse(effect.created_at));
    Ok(effects.into_iter().map(Moment::from).collect())
}

async fn beside_effects(
    ledger: &Ledger,
    summary: &TaskSummary,
) -> Result<Vec<Moment>, LedgerError> {
    let (task, mut moments) = (&summary.standing.task, Vec::new());
    for (standing, grant) in ledger.recent_grants(task, MOST_ATTEMPTS).await? {
        let until = format!("Valid until {}", super::text::exactly(&standing.expires_at));
        let issued = Badge::new("plain", "Attempt");
        moments.push(Moment::new(
            grant.issued_at,
            issued,
            "A grant was issued",
            until,
        ));
        moments.extend(standing.revoked_at.map(|at| {
            let revoked = Badge::new("bad", "Revoked");
            Moment::new(at, revoked, "A grant was revoked", "")
        }));
    }
    for raise in &summary.task.raises {
        let title = format!(
            "The {} went from {} to {}",
            raise.budget, raise.from, raise.to
        );
        let raised = Badge::new("busy", "Budget raised");
        moments.push(Moment::new(raise.at, raised, title, &raise.note));
    }
    for refusal in ledger.refusals(task.clone()).await? {
        let code = Code::ALL.iter().find(|code| code.name() == refusal.code);
        // Only a 403 promises that nothing was sent.
        let badge = match code.map(|code| code.status()) {
            Some(StatusCode::FORBIDDEN) => Badge::new("bad", "Refused"),
            _ => Badge::new("warn", "Error"),
        };
        let title = code.map_or("Refusal", |code| code.title());
        let note = format!("{}: {}", refusal.code, refusal.message);
        moments.push(Moment::new(refusal.time, badge, title, note));
    }
    Ok(moments)
}

async fn decisions(ledger: &Ledger, task: &TaskName) -> Result<Vec<Moment>, LedgerError> {
    let mut moments = Vec::new();
    let said = |said: &Said, tone, word: &str, what: &str| {
        let why = said.why.as_ref().map(|why| format!(": {why}"));
        let note = format!("By {}{}", said.by, why.unwrap_or_default());
        Moment::new(said.at, Badge::new(tone, word), what, note)
    };
    let mut titles = HashMap::new();
    for progress in ledger.requests(task.clone(), clock::now()).await? {
        let (waiting, title) = (&progress.waiting, describe::title(&progress.waiting.effect));
        let place = describe::place(&waiting.service, &waiting.effect);
        moments.push(Moment {
            request: Some(waiting.id.clone()),
            ..Moment::new(waiting.asked_at, Badge::new("busy", "Asked"), &title, place)
        });
        let rejection = waiting.rejected.iter();
        moments.extend(rejection.map(|it| said(it, "bad", "Rejected", &title)));
        titles.insert(waiting.id.clone(), title);
    }
    for approval in ledger.approvals(task.clone()).await? {
        let title = approval.request.as_ref().and_then(|id| titles.get(id));
        let title = title.cloned().unwrap_or_else(|| approval.subject());
        moments.push(said(&approval.given, "good", "Approved", &title));
        let withdrawal = approval.withdrawn.iter();
        moments.extend(withdrawal.map(|it| said(it, "plain", "Approval withdrawn", &title)));
    }
    for check in ledger.checks(task.clone()).await? {
        let title = format!("Check {} of {}", check.name, check.revision.short());
        let Badge { tone, text } = Badge::of_check(check.result());
        moments.push(said(&check.recorded, tone, &text, &title));
    }
    Ok(moments)
}

impl Moment {
    fn new(at: Timestamp, badge: Badge, title: impl Into<String>, note: impl Into<String>) -> Self {
        Self {
            at,
            badge,
            title: title.into(),
            note: note.into(),
            url: None,
            request: None,
            fields: Vec::new(),
        }
    }
}

impl From<EffectRecord> for Moment {
    fn from(record: EffectRecord) -> Self {
        let mut fields = describe::fields(&record.effect);
        let more = [
            ("Id", Some(record.id.to_string())),
            ("Status", record.status.map(|status| status.to_string())),
            ("Note", record.note),
        ];
        let more = more.into_iter();
        fields.extend(more.filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let is_web = |url: &String| url.starts_with("https://") || url.starts_with("http://");
        Self {
            at: record.created_at,
            badge: Badge::of_effect(record.state),
            title: describe::title(&record.effect),
            note: describe::place(&record.service, &record.effect),
            url: record.made.url.filter(is_web),
            request: record.backing.map(|backing| backing.request),
            fields,
        }
    }
}
