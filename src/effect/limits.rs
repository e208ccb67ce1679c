//! The bounds on work, as the `[limits]` table of the settings names them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;
const GIB: u64 = 1024 * MIB;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The size of a request's head.
    pub header_bytes: usize,
    /// The headers of one request.
    pub header_count: usize,
    /// The connections that one task has open.
    pub connections_per_task: usize,
    /// Requests at once on one HTTP/2 connection. More wait their turn.
    pub streams_per_connection: usize,
    /// Requests at once to one forge. More wait their turn.
    pub forge_requests: usize,
    /// The length of an Idempotency-Key.
    pub idempotency_key_bytes: usize,
    /// A body that is parsed, once decoded.
    pub inspected_body_bytes: u64,
    /// The body of a write, which is spooled to disk.
    pub write_body_bytes: u64,
    /// What one task has spooled at once.
    pub spooled_bytes_per_task: u64,
    /// An answer that is kept for replays.
    pub stored_answer_bytes: usize,
    /// One file of the audit log. A full one is set aside.
    pub audit_file_bytes: usize,
    /// The files of the audit log. The oldest is then deleted.
    pub audit_files: usize,
    /// Bounds on the pack of one push.
    pub push: PushLimits,
    /// How long settled records are kept after a task's last grant has ended.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub retention: Duration,
    /// How long an approval lasts, a review on the forge included.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String")]
    pub approval_ttl: Duration,
    /// Reading a request's head.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub header_timeout: Duration,
    /// Resolving a name.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub dns_timeout: Duration,
    /// Connecting, with resolving and TLS.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub connect_timeout: Duration,
    /// The wait for an answer's head.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub response_timeout: Duration,
    /// The same for a forge's API writes and look-ups.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub forge_write_timeout: Duration,
    /// Silence within a body.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub idle_stream_timeout: Duration,
    /// How long an unused connection is kept.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub idle_connection_timeout: Duration,
    /// How long a stopping broker still takes connections, so that load balancers can see it unready.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "delay")]
    pub drain_delay: Duration,
    /// How long its requests then have to finish.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "duration")]
    pub drain_timeout: Duration,
}

/// The `[limits.push]` table.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushLimits {
    /// The pack as it is sent.
    pub packed_bytes: u64,
    /// All its objects, once unpacked.
    pub expanded_bytes: u64,
    /// How many objects it holds.
    pub objects: u32,
    /// Its largest object.
    pub object_bytes: u64,
    /// The memory for trees and commits fetched from forges, shared by all tasks.
    pub cache_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_bytes: 64 * 1024,
            header_count: 100,
            connections_per_task: 4096,
            streams_per_connection: 100,
            forge_requests: 32,
            idempotency_key_bytes: 255,
            inspected_body_bytes: 64 * MIB,
            write_body_bytes: 2 * GIB,
            spooled_bytes_per_task: 8 * GIB,
            stored_answer_bytes: 1024 * 1024,
            audit_file_bytes: 64 << 20,
            audit_files: 16,
            push: PushLimits::default(),
            retention: Duration::from_secs(7 * 24 * 3600),
            approval_ttl: Duration::from_secs(24 * 3600),
            header_timeout: Duration::from_secs(10),
            dns_timeout: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(10),
            response_timeout: Duration::from_secs(600),
            forge_write_timeout: Duration::from_secs(60),
            idle_stream_timeout: Duration::from_secs(600),
            idle_connection_timeout: Duration::from_secs(120),
            drain_delay: Duration::ZERO,
            // Within the ten seconds that Docker waits before it kills.
            drain_timeout: Duration::from_secs(8),
        }
    }
}

impl Limits {
    /// Counts that size a buffer or a queue must be usable as such. An error has the key, then why.
    pub fn check(&self) -> Result<(), (String, String)> {
        for (name, value, most) in [
            ("header_bytes", self.header_bytes, 16 << 20),
            ("header_count", self.header_count, 10_000),
            ("connections_per_task", self.connections_per_task, 1 << 24),
            (
                "streams_per_connection",
                self.streams_per_connection,
                1 << 24,
            ),
            ("forge_requests", self.forge_requests, 1 << 24),
            ("audit_file_bytes", self.audit_file_bytes, u32::MAX as usize),
            ("audit_files", self.audit_files, 1000),
        ] {
            // Numbering goes on from the last full file, so there must be one.
            let least = if name == "audit_files" { 2 } else { 1 };
            if !(least..=most).contains(&value) {
                let place = format!("limits.{name}");
                let message = format!("{place} must be between {least} and {most}");
                return Err((place, message));
            }
        }
        Ok(())
    }
}

impl Default for PushLimits {
    fn default() -> Self {
        Self {
            packed_bytes: 2 * GIB,
            expanded_bytes: 8 * GIB,
            objects: 2_000_000,
            object_bytes: 256 * MIB,
            cache_bytes: 64 * MIB,
        }
    }
}

/// Reads a duration such as `"30m"`. The cap keeps clock arithmetic from overflowing.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    // To the library "30M" is thirty months, which nobody who types it means.
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if !duration.is_zero() && duration <= LONGEST => Ok(duration),
        _ => Err(format!(
            "{} is not a duration of up to a year, such as \"90s\", \"30m\" or \"2h\"",
            super::quoted(text)
        )),
    }
}

/// A duration that may be none.
fn delay<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "0s" => Ok(Duration::ZERO),
        text => parse_duration(text).map_err(serde::de::Error::custom),
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
