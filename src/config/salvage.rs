//! Finds the running broker in settings that have a mistake, so that it can still be told to stop.

use std::path::Path;

use super::{Settings, read_text};
use crate::grant::likeliest;

impl Settings {
    /// Of faulty settings, gives only the state folder, and the fault.
    pub fn load_or_state(file: Option<&Path>) -> anyhow::Result<(Self, Option<anyhow::Error>)> {
        match Self::load(file) {
            Ok(settings) => Ok((settings, None)),
            Err(fault) => match file.and_then(Self::only_state) {
                Some(settings) => Ok((settings, Some(fault))),
                None => Err(fault),
            },
        }
    }

    fn only_state(file: &Path) -> Option<Self> {
        let text = read_text(file).ok()?;
        // Each line is read by itself, since a syntax error can swallow those after it.
        let is_about_it = |line: &&str| {
            let key = line
                .split('=')
                .next()
                .unwrap_or_default()
                .trim_matches(['\u{feff}', '"', '\'', ' ', '\t']);
            key.starts_with("state") || likeliest(key, ["state_dir"]).is_some()
        };
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        let lines = Vec::from_iter(lines.filter(is_about_it)).join("\n");
        // If those lines are faulty too, the default folder could be another broker's.
        Self::parse(&lines, std::path::absolute(file).ok()?.parent()?, &[]).ok()
    }
}
