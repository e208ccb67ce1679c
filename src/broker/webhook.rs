//! Tells people that a write waits for them. The ledger keeps what is still to be told, so neither
//! a restart nor a receiver that is down loses it.

use std::time::Duration;

use futures_util::future::OptionFuture;
use http::{Request, header};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Broker;
use crate::{
    dialect::USER_AGENT,
    effect::Target,
    ledger::{Progress, Readiness, clock},
    upstream::{BoxError, Purpose, Upstream, full},
};

const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Webhook {
    pub upstream: Upstream,
    pub target: Target,
    /// The review page's address, with no final slash.
    pub page: Option<String>,
}

impl Broker {
    /// Runs for as long as it is polled.
    pub(super) async fn announce(&self) {
        loop {
            let setup = self.setup.load_full();
            let announcing = setup.webhook.as_ref().map(|it| self.announce_to(it));
            tokio::select! {
                Some(()) = OptionFuture::from(announcing) => {}
                () = self.reloaded.notified() => {}
            }
        }
    }

    async fn announce_to(&self, webhook: &Webhook) {
        let mut pause = FIRST_PAUSE;
        loop {
            self.leading().await;
            match self.announce_all(webhook).await {
                Ok(()) => {
                    pause = FIRST_PAUSE;
                    self.new_waiting.notified().await;
                }
                Err(error) => {
                    tracing::warn!(%error, ?pause, "the webhook failed, and will be tried again");
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    /// One that the receiver turns down does not keep the others back.
    async fn announce_all(&self, webhook: &Webhook) -> Result<(), BoxError> {
        let mut outcome = Ok(());
        for progress in self.ledger.unannounced(clock::now()).await? {
            if progress.state == Readiness::Waiting {
                let status = timeout(PATIENCE, webhook.post(&progress)).await??;
                if !status.is_success() {
                    outcome = Err(format!("it answered {status}").into());
                    continue;
                }
            }
            self.ledger.note_announced(progress.waiting.id).await?;
        }
        outcome
    }
}

impl Webhook {
    async fn post(&self, progress: &Progress) -> Result<http::StatusCode, BoxError> {
        let request = Request::post(self.target.uri())
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, USER_AGENT)
            .body(full(self.message(progress).to_string()))?;
        let sent = self.upstream.send(request, Purpose::Write).await;
        Ok(sent.map_err(crate::effect::Refusal::from)?.status())
    }

    /// Chats render `text`, so nothing that the agent chose is in it, not even a path.
    fn message(&self, progress: &Progress) -> Value {
        let waiting = &progress.waiting;
        let (id, kind) = (&waiting.id, json!(waiting.effect)["kind"].take());
        let url = (self.page.as_ref()).map(|page| format!("{page}/requests/{id}"));
        let place = waiting
            .effect
            .repo()
            .map_or(&*waiting.service, |repo| repo.as_str());
        let text = format!(
            "The task {} waits for approval: {} in {place}. {}",
            waiting.task,
            kind.as_str().unwrap_or_default().replace('_', " "),
            (url.clone()).unwrap_or_else(|| format!("See `effectgate approvals show {id}`."))
        );
        json!({
            "event": "approval_required",
            "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
            "id": id,
            "task": waiting.task,
            "service": waiting.service,
            "repo": waiting.effect.repo(),
            "kind": kind,
            "revision": waiting.revision,
            "needs": waiting.needs,
            "asked_at": waiting.asked_at,
            "url": url,
        })
    }
}
