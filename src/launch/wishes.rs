//! What a sandbox is asked to be, in terms that fit any system.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{git::Git, outline::Address, trust::Trust};
use crate::config::{Exposed, Private};

pub struct Wishes {
    /// The folder that the command may change. It and `start` have no link in their paths.
    pub workspace: PathBuf,
    pub start: PathBuf,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The command's own file, if it was given as a path.
    pub program: Option<PathBuf>,
    pub private: Private,
    /// No link there is followed.
    pub exposed: Exposed,
    /// The command judges an agent's work, so it gets no toolchain or setting from those places.
    pub is_check: bool,
    /// Where a connection leads to the broker.
    pub origins: Vec<Address>,
    /// For package managers, by their place below the home folder.
    pub files: BTreeMap<String, String>,
    pub trust: Option<Trust>,
    pub limits: Limits,
    pub shares_terminal: bool,
    pub git: Git,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
}

/// The repository that `start` is in, or else `start`. A repository of the whole home is no project.
pub fn workspace_of(start: &Path) -> PathBuf {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let is_narrow = |folder: &&Path| {
        folder.parent().is_some() && !home.as_ref().is_some_and(|home| home.starts_with(folder))
    };
    let mut folders = start.ancestors().take_while(is_narrow);
    let repository = folders.find(|folder| folder.join(".git").exists());
    repository.unwrap_or(start).to_owned()
}
