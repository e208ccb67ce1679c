//! The result of a push (gitprotocol-pack, "Report Status"): read from forges, written for git.

use http::StatusCode;

use super::packet;
use crate::dialect::{Answer, Made, Proof};

const DATA_BAND: u8 = 1;
const PROGRESS_BAND: u8 = 2;

/// What a pushing client expects to be told.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) refs: Vec<String>,
    pub(super) sideband: bool,
}

impl Report {
    pub fn accepted(&self) -> Answer {
        self.answer("", |_, name| format!("ok {name}\n"))
    }

    /// git prints `text` after `remote:`, and `reason` beside each ref.
    pub fn refused(&self, reason: &str, text: &str) -> Answer {
        let reason = reason.replace('\n', " ");
        // In full for the first few only, or a list of commands would buy an answer many times its size.
        let reason = |index| {
            if index < 20 {
                &reason
            } else {
                reason.split(':').next().unwrap_or_default()
            }
        };
        self.answer(text, |index, name| format!("ng {name} {}\n", reason(index)))
    }

    fn answer(&self, text: &str, status_of: impl Fn(usize, &str) -> String) -> Answer {
        let mut report = Vec::new();
        packet::put(&mut report, "unpack ok\n");
        for (index, name) in self.refs.iter().enumerate() {
            packet::put(&mut report, status_of(index, name));
        }
        report.extend(packet::FLUSH);
        if self.sideband {
            let mut framed = Vec::new();
            for (band, data) in [(PROGRESS_BAND, text.as_bytes()), (DATA_BAND, &report)] {
                for chunk in data.chunks(packet::MOST_DATA - 1) {
                    packet::put(&mut framed, [&[band], chunk].concat());
                }
            }
            report = [&framed, packet::FLUSH].concat();
        }
        Answer::new(
            StatusCode::OK,
            "application/x-git-receive-pack-result",
            report,
        )
    }
}

/// What a forge's report says of a push of one ref.
pub fn proof(mut body: &[u8]) -> Proof {
    let Some(outer) = packet::section(&mut body) else {
        return Proof::Nothing;
    };
    let banded = outer
        .iter()
        .filter_map(|data| data.strip_prefix(&[DATA_BAND]));
    let inner = banded.collect::<Vec<_>>().concat();
    let lines = if inner.is_empty() {
        Some(outer)
    } else {
        packet::section(&mut &inner[..])
    };
    match lines.as_deref() {
        Some([_, status, ..]) if status.starts_with(b"ng ") => Proof::Rejected,
        Some([unpack, status, ..])
            if unpack.starts_with(b"unpack ok") && status.starts_with(b"ok ") =>
        {
            Proof::Applied(Made::default())
        }
        _ => Proof::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_report_proves_anything() {
        for sideband in [true, false] {
            let refs = vec!["refs/heads/a".to_owned()];
            let report = Report { refs, sideband };
            let accepted = report.accepted().body;
            assert_eq!(proof(&accepted), Proof::Applied(Made::default()));
            assert_eq!(
                proof(&report.refused("no", "ok refs/heads/a").body),
                Proof::Rejected
            );
            for end in 0..accepted.len() {
                assert_eq!(proof(&accepted[..end]), Proof::Nothing);
            }
        }
    }
}
