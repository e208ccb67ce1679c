//! The file that `ceiling` in the settings names.

use std::{path::Path, sync::Arc};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;

use super::{Settings, read_text};
use crate::{broker::ReadCeiling, effect::Service, grant::Ceiling};

impl Settings {
    pub fn read_ceiling(&self) -> anyhow::Result<Option<Ceiling>> {
        let read = |path| parse_ceiling(path, &text_of(path)?, &self.declared());
        self.ceiling.as_deref().map(read).transpose()
    }

    /// Gives the ceiling as the file has it at each call, so that an edit needs no restart.
    pub fn follow_ceiling(&self) -> anyhow::Result<Option<ReadCeiling>> {
        let Some((path, first)) = self.ceiling.clone().zip(self.read_ceiling()?) else {
            return Ok(None);
        };
        let (declared, last) = (self.declared(), Mutex::new(Arc::new(first)));
        let current = move || {
            let (text, mut last) = (text_of(&path)?, last.lock());
            if last.text() != text {
                *last = parse_ceiling(&path, &text, &declared)?.into();
            }
            anyhow::Ok(last.clone())
        };
        Ok(Some(Box::new(move || {
            current().map_err(|error| format!("{error:#}"))
        })))
    }
}

pub fn parse_ceiling(
    path: &Path,
    text: &str,
    declared: &[Arc<Service>],
) -> anyhow::Result<Ceiling> {
    let name = path.to_string_lossy();
    Ceiling::read(&name, text, declared).map_err(|mistake| anyhow!(mistake.render(&name, text)))
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    read_text(path).context("`ceiling` in the settings")
}
