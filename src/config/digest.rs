//! The digest of the settings that decide, which goes on every attempt's record.

use serde_json::Value;

use super::Settings;
use crate::{effect::Digest, ledger::Policy};

/// They say where the broker lives, or name what has a digest of its own.
const NOT_DECIDING: [&str; 9] = [
    "webhook",
    "state_dir",
    "listen",
    "advertise",
    "tls",
    "monitor",
    "traces",
    "store",
    "ceiling",
];

/// The settings as the file has them.
pub type Written = serde_json::Map<String, Value>;

impl Settings {
    pub fn policy(&self) -> Policy {
        Policy {
            settings: self.digest,
            ceiling: None,
            release: env!("CARGO_PKG_VERSION").into(),
        }
    }
}

/// Comments, layout and the order of keys make no difference.
pub fn deciding_settings(written: &Written) -> Digest {
    let mut settings = written.clone();
    settings.retain(|key, _| !NOT_DECIDING.contains(&key.as_str()));
    let mut settings = Value::Object(settings);
    settings.sort_all_objects();
    Digest::sha256(settings.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_decides_changes_the_digest() {
        let of = |text| deciding_settings(&toml::from_str(text).unwrap());
        let plain = of("[limits]\nheader_count = 5\nheader_bytes = 900");
        let moved = "listen = '[::1]:1' # here\nlimits = { header_bytes = 900, header_count = 5 }";
        assert_eq!(plain, of(moved));
        assert_ne!(plain, of("[limits]\nheader_count = 6\nheader_bytes = 900"));
    }
}
