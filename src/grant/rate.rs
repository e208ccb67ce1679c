//! How often a rule may be used.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use super::Conditions;
use crate::effect::{Code, Refusal, parse_duration, quoted};

/// `count` at once, and then one more for each even share of `period` that passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: NonZeroU32,
    pub period: Duration,
}

impl Rate {
    /// The time after which one more is allowed.
    pub fn interval(self) -> Duration {
        self.period / self.count.get()
    }

    /// Whether `rates` together allow no larger burst than this one, and no more over time.
    pub fn covers(self, rates: &[Self]) -> bool {
        let count = |rate: &Self| u128::from(rate.count.get());
        // In billionths of a request for each of this rate's periods, rounded up.
        let flow = |rate: &Self| {
            (count(rate) * self.period.as_nanos() * 1_000_000_000).div_ceil(rate.period.as_nanos())
        };
        rates.iter().map(count).sum::<u128>() <= count(&self)
            && rates.iter().map(flow).fold(0, u128::saturating_add) <= flow(&self)
    }

    pub fn exceeded(self, rule: &Conditions, wait: Duration) -> Refusal {
        let seconds = u32::try_from(wait.as_secs() + 1).unwrap_or(u32::MAX);
        let subject = &rule.subject;
        let message =
            format!("This task is past its rate of {self} for {subject}. Nothing was sent.");
        let wait = humantime::format_duration(Duration::from_secs(seconds.into()));
        Refusal {
            retry_after: Some(seconds),
            ..Refusal::new(Code::RateLimited, message)
                .by(format!("{}.rate", rule.place))
                .next(format!("Wait {wait}, then send the same request again."))
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim();
            let one = if period.starts_with(char::is_alphabetic) {
                "1"
            } else {
                ""
            };
            let period = parse_duration(&format!("{one}{period}"));
            Some(Self {
                count: count.trim().parse().ok()?,
                period: period.ok()?,
            })
        };
        read().filter(|rate| !rate.interval().is_zero()).ok_or_else(|| {
            format!(
                "{} is not a rate: write a count above 0 and a time, such as \"60/min\" or \"5/10s\"",
                quoted(text)
            )
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period);
        write!(f, "{} in {period}", self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(text: &str) -> Rate {
        text.parse().unwrap()
    }

    #[test]
    fn a_rate_is_a_count_and_a_time() {
        for text in ["60/m", "60/min", "60 / Minute", "60/60s", "60/1m"] {
            assert_eq!(rate(text).interval(), Duration::from_secs(1), "{text}");
        }
        for text in ["60", "0/m", "-1/m", "60/", "60/0s", "/m", "60/10", "2/1ns"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_rate_covers_only_smaller_bursts_and_flows() {
        let outer = rate("60/m");
        assert!(outer.covers(&[rate("1/s")]));
        assert!(outer.covers(&[rate("20/m"), rate("40/m")]));
        assert!(!outer.covers(&[rate("2/s")]));
        assert!(!outer.covers(&[rate("61/h")]));
        assert!(!outer.covers(&[rate("1/s"), rate("1/h")]));
    }
}
