//! What an answer says about when its sender wants to be asked again.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use jiff::{Timestamp, fmt::rfc2822};

use crate::effect::{Code, Refusal};

const WHEN_NOT_SAID: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Timestamp,
    /// False if this answer is good, and only used up the allowance.
    pub turned_away: bool,
}

impl Pause {
    /// GitHub's window. One bad header must not silence us for longer.
    pub const LONGEST: Duration = Duration::from_secs(3600);

    /// `body` is empty if it has not been read.
    pub fn after(
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Option<Self> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let number = |name: &str| text(name)?.parse::<u64>().ok();
        let says = |words: &str| memchr::memmem::find(body, words.as_bytes()).is_some();
        let is_spent = number("x-ratelimit-remaining").or(number("ratelimit-remaining")) == Some(0);
        let turned_away = match status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => {
                is_spent || text("retry-after").is_some() || says("rate limit")
            }
            // GraphQL's errors come with status 200.
            _ => is_spent && says("\"type\":\"RATE_LIMIT"),
        };
        if !turned_away && !is_spent {
            return None;
        }
        let clock = sent_at(headers).unwrap_or(now);
        let wait_until = |time| Duration::try_from(clock.duration_until(time)).unwrap_or_default();
        let reset = number("x-ratelimit-reset").or(number("ratelimit-reset"));
        let wait = (number("retry-after").map(Duration::from_secs))
            .or_else(|| text("retry-after").and_then(http_date).map(wait_until))
            // GitHub names the hourly reset on every answer, also when another limit was hit.
            .or_else(|| {
                let applies = is_spent || number("x-ratelimit-remaining").is_none();
                let reset = Timestamp::from_second(reset.filter(|_| applies)?.try_into().ok()?);
                reset.ok().map(wait_until)
            })
            .unwrap_or(WHEN_NOT_SAID);
        let until = now.checked_add(wait.clamp(Duration::from_secs(1), Self::LONGEST));
        Some(Self {
            until: until.ok()?,
            turned_away,
        })
    }

    /// A refusal for as long as the pause lasts.
    pub fn check(&self, service: &str, now: Timestamp) -> Result<(), Refusal> {
        if now >= self.until {
            return Ok(());
        }
        let seconds = now.duration_until(self.until).as_secs_f64().ceil() as u32;
        let message = format!(
            "{service} is limiting effectgate's own requests for another {seconds} seconds, so this one was not sent."
        );
        Err(Refusal {
            retry_after: Some(seconds),
            ..Refusal::new(Code::RateLimited, message).next("Wait that long, then try again.")
        })
    }
}

/// The time by the sender's clock, which is the one that its other times go by.
pub fn sent_at(headers: &HeaderMap) -> Option<Timestamp> {
    http_date(headers.get(http::header::DATE)?.to_str().ok()?)
}

fn http_date(text: &str) -> Option<Timestamp> {
    rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forge_is_given_the_time_that_it_asks_for() {
        let now = Timestamp::from_second(1000).unwrap();
        let spent = "x-ratelimit-remaining=0;x-ratelimit-reset=1300";
        let plenty = "x-ratelimit-remaining=9;x-ratelimit-reset=1300";
        for (status, headers, body, expected) in [
            (429, "", "", Some((60, true))),
            (
                429,
                "retry-after=7;ratelimit-reset=1300",
                "",
                Some((7, true)),
            ),
            (429, "ratelimit-reset=1020", "", Some((20, true))),
            (
                429,
                "retry-after=Thu, 01 Jan 1970 00:17:00 GMT",
                "",
                Some((20, true)),
            ),
            (
                429,
                "ratelimit-reset=9;date=Thu, 01 Jan 1970 00:00:00 GMT",
                "",
                Some((9, true)),
            ),
            (429, "retry-after=99999999999", "", Some((3600, true))),
            (403, spent, "", Some((300, true))),
            (403, plenty, "a secondary rate limit", Some((60, true))),
            (403, plenty, "Resource not accessible", None),
            (200, spent, "", Some((300, false))),
            (200, spent, r#"{"type":"RATE_LIMITED"}"#, Some((300, true))),
            (200, plenty, "rate limit", None),
        ] {
            let pairs = headers.split(';').filter_map(|pair| pair.split_once('='));
            let map = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let status = StatusCode::from_u16(status).unwrap();
            let pause = Pause::after(status, &map.collect(), body.as_bytes(), now);
            let found = pause.map(|pause| (pause.until.as_second() - 1000, pause.turned_away));
            assert_eq!(found, expected, "{status} {headers} {body}");
        }
    }
}
