//! The audit log. Requests add to a buffer and never wait for the disk; one thread writes it out.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use super::{AuditFiles, Footprint};
use crate::{
    credential::{Known, mask_tokens},
    effect::{Code, Effect, Refusal, TaskName},
    ledger::{EffectId, GrantId},
};

/// How long lines gather between two writes when there are many.
const PAUSE: Duration = Duration::from_millis(5);
const MOST_WAITING_BYTES: usize = 32 * 1024 * 1024;

/// No query, header or body: those may hold secrets.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Entry<'a> {
    pub time: Timestamp,
    pub decision: &'a str,
    pub verdict: Verdict,
    pub task: Option<&'a TaskName>,
    pub grant: Option<&'a GrantId>,
    pub method: Option<&'a str>,
    pub host: Option<&'a str>,
    pub port: Option<u16>,
    pub path: Option<&'a str>,
    pub status: Option<u16>,
    pub code: Option<Code>,
    pub message: Option<&'a str>,
    pub rule: Option<&'a str>,
    pub effect: Option<&'a Effect>,
    pub effect_id: Option<&'a EffectId>,
    pub footprint: Option<&'a Footprint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allowed,
    #[default]
    Refused,
    Replayed,
    /// The client left before there was a decision.
    Abandoned,
    Issued,
    Revoked,
    Resolved,
    Raised,
    /// Of an approver to the review page, or a change to who may log in.
    Login,
    /// A grant needed an exception to the ceiling.
    Excepted,
    Approved,
    Withdrawn,
    Rejected,
    Attested,
    /// The task gained the label in `message`.
    Labelled,
    /// The switch on all writes.
    Stopped,
    Resumed,
    /// The settings.
    Reloaded,
    /// The keys, by the step in `message`.
    Rotated,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Makes a span of each request's line.
pub trait Tracer: Send + Sync {
    /// It never waits. `parent` is the client's `traceparent`.
    fn record(&self, entry: &Entry<'_>, parent: Option<&http::HeaderValue>);

    /// Blocks briefly, for a last export.
    fn flush(&self);
}

pub struct Audit {
    shared: Arc<Shared>,
    /// Random at start, so that ids differ between runs.
    next_decision: AtomicU64,
}

struct Shared {
    waiting: Mutex<Vec<u8>>,
    arrived: Condvar,
    failing: AtomicBool,
    output: Mutex<Output>,
}

struct Output {
    files: AuditFiles,
    secrets: Arc<Known>,
    unwritten: Vec<u8>,
}

impl Audit {
    /// `secrets` are masked wherever a client may have put them.
    pub fn start(files: AuditFiles, secrets: Arc<Known>) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            waiting: Mutex::default(),
            arrived: Condvar::new(),
            failing: AtomicBool::new(false),
            output: Mutex::new(Output {
                files,
                secrets,
                unwritten: Vec::new(),
            }),
        });
        let writer = shared.clone();
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(move || {
                loop {
                    let is_idle = |waiting: &mut Vec<u8>| {
                        waiting.is_empty() && !writer.failing.load(Ordering::Relaxed)
                    };
                    writer
                        .arrived
                        .wait_while(&mut writer.waiting.lock(), is_idle);
                    writer.write_out();
                    std::thread::sleep(PAUSE);
                }
            })?;
        Ok(Self {
            shared,
            next_decision: fastrand::u64(..).into(),
        })
    }

    pub fn new_decision(&self) -> String {
        format!(
            "d-{:016x}",
            self.next_decision.fetch_add(1, Ordering::Relaxed)
        )
    }

    /// What can't be recorded is refused.
    pub fn ready(&self) -> Result<(), Refusal> {
        if self.shared.failing.load(Ordering::Relaxed) {
            let refusal = Refusal::new(
                Code::NotRecorded,
                "The audit log can't be written, so nothing was sent.",
            );
            return Err(refusal.next("Tell the operator, then try again."));
        }
        Ok(())
    }

    pub fn record(&self, entry: &Entry<'_>) {
        let mut waiting = self.shared.waiting.lock();
        if waiting.len() > MOST_WAITING_BYTES {
            self.shared.failing.store(true, Ordering::Relaxed);
            // Everything is being refused by now, and those refusals must not fill the memory.
            if entry.verdict == Verdict::Refused {
                return;
            }
        }
        // Writing these types to memory can't fail.
        let _ = serde_json::to_writer(&mut *waiting, entry);
        waiting.push(b'\n');
        drop(waiting);
        self.shared.arrived.notify_one();
    }

    /// Blocks until what was recorded is with the operating system.
    pub fn flush(&self) {
        self.shared.write_out();
    }
}

impl Shared {
    fn write_out(&self) {
        let output = &mut *self.output.lock();
        // Lines that an earlier write left over go first.
        let mut result = output.files.append(&mut output.unwritten);
        if result.is_ok() {
            std::mem::swap(&mut output.unwritten, &mut *self.waiting.lock());
            mask_tokens(&mut output.unwritten);
            if let Some(masked) = output.secrets.scrubber().masked(&output.unwritten) {
                output.unwritten = masked;
            }
            result = output.files.append(&mut output.unwritten);
        }
        let was_failing = self.failing.swap(result.is_err(), Ordering::Relaxed);
        if let Err(error) = result
            && !was_failing
        {
            tracing::error!(%error, "the audit log can't be written; requests are refused until it can");
        }
    }
}
