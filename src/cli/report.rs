//! `effectgate report`

use std::{
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::Args;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::Serialize;

use crate::{
    admin::{
        Client,
        api::{ReportTask, Summarise},
    },
    config::{Busy, Settings, StateDir},
    effect::{TaskName, parse_duration},
    evidence::{
        Document, Summary, Window, inert_json,
        record::{self, Sealed},
    },
    ledger::Ledger,
};

/// For a broker that holds the ledger while it starts or stops, and does not answer.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Command {
    /// Print this task's record
    #[arg(long, required_unless_present = "summary")]
    task: Option<TaskName>,
    /// Print outcomes, retries, refusals and waiting time over all tasks
    #[arg(long, conflicts_with = "task")]
    summary: bool,
    /// Only tasks with an attempt since then: "7d" ago, a date (UTC) or an RFC 3339 time
    #[arg(long, value_name = "WHEN", conflicts_with = "task", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only tasks with an attempt before then
    #[arg(long, value_name = "WHEN", conflicts_with = "task", value_parser = moment)]
    until: Option<Timestamp>,
    /// Print Markdown, for a job summary or a handoff
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print JSON. A task's record is signed, and `effectgate verify` checks it
    #[arg(long)]
    json: bool,
}

/// Reporting takes no credential and no port, so with no broker running it reads the ledger itself.
enum Source {
    Broker(Client),
    Ledger(Ledger),
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let Self { since, until, .. } = self;
        let is_ordered = since.zip(until).is_none_or(|(since, until)| since < until);
        ensure!(is_ordered, "--since must be earlier than --until");
        let source = Source::open(settings).await?;
        match self.task.clone() {
            Some(task) => {
                let sealed = source.record(task, &settings.state).await?;
                self.print(&sealed, &record::document(&sealed, &sealed.entries()?), out)
            }
            None => {
                let summary = source.summary(Window { since, until }).await?;
                self.print(&summary, &summary.document(), out)
            }
        }
    }

    fn print(
        &self,
        data: &impl Serialize,
        shown: &Document,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        let text = match (self.json, self.markdown) {
            (true, _) => inert_json(&serde_json::to_string_pretty(data)?) + "\n",
            (_, true) => shown.markdown().to_string(),
            _ => shown.text().to_string(),
        };
        Ok(out.write_all(text.as_bytes())?)
    }
}

impl Source {
    async fn open(settings: &Settings) -> anyhow::Result<Self> {
        let (state, deadline) = (&settings.state, Instant::now() + PATIENCE);
        loop {
            if let Ok(broker) = Client::connect(&state.admin_socket()).await {
                return Ok(Self::Broker(broker));
            }
            settings.expect_ledger()?;
            match settings.open_store().await {
                Err(error) if error.is::<Busy>() && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                store => {
                    let ledger = Ledger::open(store?, Timestamp::now()).await;
                    return Ok(Self::Ledger(ledger.context("the ledger can't be used")?));
                }
            }
        }
    }

    async fn record(self, task: TaskName, state: &StateDir) -> anyhow::Result<Sealed> {
        match self {
            Self::Broker(broker) => broker.call(ReportTask { task }).await,
            Self::Ledger(ledger) => {
                let signed =
                    record::signed(&ledger, task.clone(), state.record_key()?, Arc::default());
                signed.await?.with_context(|| task.never_issued())
            }
        }
    }

    async fn summary(self, window: Window) -> anyhow::Result<Summary> {
        match self {
            Self::Broker(broker) => broker.call(Summarise(window)).await,
            Self::Ledger(ledger) => Ok(Summary::of(&ledger, window).await?),
        }
    }
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        Timestamp::now()
            .checked_sub(parse_duration(text).ok()?)
            .ok()
    };
    // A time with no offset would parse as its date.
    let date = text
        .parse::<Date>()
        .ok()
        .filter(|date| date.to_string() == text);
    let midnight = || Some(date?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp());
    (text.parse().ok().or_else(midnight).or_else(ago))
        .ok_or("expected a time ago such as 7d, a date such as 2027-01-31, or 2027-01-31T09:00:00Z")
}
