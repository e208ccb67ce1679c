//! The time by which grants and approvals end. With a shared store it is the database's, so that
//! nodes agree whatever their own clocks say.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{SignedDuration, Timestamp};

/// In microseconds, over this machine's clock.
static LEAD: AtomicI64 = AtomicI64::new(0);

pub fn now() -> Timestamp {
    let (own, lead) = (Timestamp::now(), LEAD.load(Ordering::Relaxed));
    own.checked_add(SignedDuration::from_micros(lead))
        .unwrap_or(own)
}

/// `microseconds` is what the database's clock has just said.
pub(super) fn set(microseconds: i64) {
    let lead = microseconds.saturating_sub(Timestamp::now().as_microsecond());
    LEAD.store(lead, Ordering::Relaxed);
}
