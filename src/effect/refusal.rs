//! Why a request was not carried out, and what to do next.

use http::StatusCode;
use serde::Serialize;

/// Every answer that effectgate gives in place of the upstream's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", code.name())]
pub struct Refusal {
    pub code: Code,
    /// One or two sentences. Most clients print nothing else.
    pub message: String,
    /// Further lines, such as each thing that is wrong with a push.
    pub details: Vec<String>,
    /// The place in the grant or the settings that decided, such as `repo[0].push`.
    pub rule: Option<Box<str>>,
    pub next: Vec<String>,
    /// In seconds.
    pub retry_after: Option<u32>,
    /// The id under which the write waits for approval.
    pub approval: Option<Box<str>>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            details: Vec::new(),
            rule: None,
            next: Vec::new(),
            retry_after: None,
            approval: None,
        }
    }

    pub fn ambiguous(message: impl Into<String>) -> Self {
        Self::new(Code::AmbiguousRequest, message)
    }

    pub fn not_granted(message: impl Into<String>) -> Self {
        Self::new(Code::RequestNotGranted, message)
    }

    /// `setting` is the limit's key below `[limits]`.
    pub fn too_large(what: &str, limit: impl std::fmt::Display, setting: &str) -> Self {
        let message = format!("{what} is past the limit of {limit} (limits.{setting}).");
        Self::new(Code::TooLarge, message).by(format!("limits.{setting}"))
    }

    #[must_use]
    pub fn by(mut self, rule: impl Into<Box<str>>) -> Self {
        self.rule = Some(rule.into());
        self
    }

    #[must_use]
    pub fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.push(line.into());
        self
    }

    #[must_use]
    pub fn next(mut self, step: impl Into<String>) -> Self {
        self.next.push(step.into());
        self
    }

    /// Its own steps, or if it has none, what holds for every refusal of its code.
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        let usual = self.next.is_empty().then_some(match self.code {
            Code::UpstreamFailed | Code::UpstreamTimeout => {
                "It is safe to send the request again. If this lasts, tell the operator."
            }
            Code::TooLarge => "Send less at once, or ask the operator to raise the limit.",
            Code::AmbiguousRequest => "Correct the request: as it is, it will always be refused.",
            _ => "Go on without it, or ask the operator.",
        });
        self.next.iter().map(String::as_str).chain(usual)
    }
}

macro_rules! codes {
    ($($variant:ident = $name:literal, $status:ident, $title:literal;)*) => {
        /// The stable name of a refusal. Status 403 promises that nothing was sent.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn status(self) -> StatusCode {
                match self { $(Self::$variant => StatusCode::$status,)* }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)* }
            }
        }
    };
}

codes! {
    HostNotGranted = "host_not_granted", FORBIDDEN, "Host not granted";
    RequestNotGranted = "request_not_granted", FORBIDDEN, "Request not granted";
    RepoNotGranted = "repo_not_granted", FORBIDDEN, "Repository not granted";
    RefNotGranted = "ref_not_granted", FORBIDDEN, "Branch not granted";
    PathNotGranted = "path_not_granted", FORBIDDEN, "Path not granted";
    StaleRevision = "stale_revision", FORBIDDEN, "Branch is not at the expected revision";
    StaleBase = "stale_base", FORBIDDEN, "History does not start from the base";
    SecretDetected = "secret_detected", FORBIDDEN, "Secret detected";
    BudgetExhausted = "budget_exhausted", FORBIDDEN, "Budget exhausted";
    ApprovalRequired = "approval_required", FORBIDDEN, "Approval required";
    EvidenceMissing = "evidence_missing", FORBIDDEN, "A check has not passed";
    FlowNotGranted = "flow_not_granted", FORBIDDEN, "Flow of data not granted";
    WritesStopped = "writes_stopped", FORBIDDEN, "Writes are stopped";
    GrantExpired = "grant_expired", FORBIDDEN, "Grant expired";
    GrantRevoked = "grant_revoked", FORBIDDEN, "Grant revoked";
    GrantMissing = "grant_missing", FORBIDDEN, "No grant";
    IdentityNotTrusted = "identity_not_trusted", FORBIDDEN, "Identity not trusted";
    IdentitySpent = "identity_spent", FORBIDDEN, "Identity already exchanged";
    PrivateAddress = "private_address", FORBIDDEN, "Private address";
    AmbiguousRequest = "ambiguous_request", FORBIDDEN, "Ambiguous request";
    TooLarge = "too_large", FORBIDDEN, "Too large";
    KeyRequired = "key_required", UNAUTHORIZED, "Task token required";
    TokenRequired = "token_required", PROXY_AUTHENTICATION_REQUIRED, "Task token required";
    EffectUnknown = "effect_unknown", CONFLICT, "Outcome unknown";
    EffectInFlight = "effect_in_flight", CONFLICT, "Write in flight";
    IdempotencyKeyReused = "idempotency_key_reused", UNPROCESSABLE_ENTITY, "Idempotency key reused";
    RateLimited = "rate_limited", TOO_MANY_REQUESTS, "Rate limited";
    CredentialUnavailable = "credential_unavailable", BAD_GATEWAY, "Credential unavailable";
    UpstreamFailed = "upstream_failed", BAD_GATEWAY, "Upstream failed";
    NotRecorded = "not_recorded", SERVICE_UNAVAILABLE, "Could not be recorded";
    UpstreamTimeout = "upstream_timeout", GATEWAY_TIMEOUT, "Upstream timed out";
}
