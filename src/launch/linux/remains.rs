//! What a command can leave to run later, besides git's settings and hooks.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags, open};
use serde::{Deserialize, Serialize};

use super::survey::{SET_ID, Survey};

/// The inode and its change time, which no program can set.
pub type Stamp = (u64, i64, i64);

type IsArmed = fn(&str) -> bool;

/// What `--continue` obeys in a git folder, each with the test of a line that has a program run.
const STEPS: [(&str, IsArmed); 4] = [
    ("rebase-merge/git-rebase-todo", |line| {
        matches!(line.split_whitespace().next(), Some("exec" | "x"))
    }),
    ("rebase-merge/strategy", |line| {
        !matches!(line, "ort" | "recursive" | "resolve" | "ours" | "subtree")
    }),
    ("rebase-apply/apply-opt", |line| !line.trim().is_empty()),
    ("sequencer/opts", |line| {
        line.to_ascii_lowercase().contains("strategy")
    }),
];

/// Those that were there before the command, and are the user's own while they stay as they are.
#[derive(Serialize, Deserialize)]
pub struct Remains(BTreeMap<String, Stamp>);

impl Remains {
    pub fn before(survey: &Survey) -> Self {
        let paths = steps(survey)
            .map(|(path, _)| path)
            .chain(survey.set_id.clone());
        Self(
            paths
                .filter_map(|path| Some((key(&path), stamp(&path)?)))
                .collect(),
        )
    }

    /// What has to go, so that continuing a rebase or a cherry-pick runs nothing.
    pub fn armed_steps(&self, survey: &Survey) -> impl Iterator<Item = PathBuf> {
        const LONGEST: u64 = 16 << 20;
        let new = steps(survey).filter(|(path, _)| self.is_new(path));
        new.filter_map(|(path, is_armed)| {
            // Behind a link, nothing is ours to move.
            if let Some(link) = path.parent().filter(|folder| folder.is_symlink()) {
                return Some(link.into());
            }
            let about = path.symlink_metadata().ok()?;
            let text = (about.is_file() && about.len() <= LONGEST).then(|| fs::read(&path).ok());
            let is_armed = |text: Vec<u8>| String::from_utf8_lossy(&text).lines().any(is_armed);
            text.flatten().is_none_or(is_armed).then_some(path)
        })
    }

    /// Says what it did, and what it could not do.
    pub fn clear_set_id(&self, survey: &Survey) -> impl Iterator<Item = String> {
        let clear = |path: &Path| -> io::Result<()> {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(open(path, flags, Mode::empty())?);
            file.set_permissions(Permissions::from_mode(file.metadata()?.mode() & !SET_ID))
        };
        let new = survey.set_id.iter().filter(|path| self.is_new(path));
        new.map(move |path| match clear(path) {
            Ok(()) => format!(
                "{} no longer runs with the rights of its owner or group",
                path.display()
            ),
            Err(error) => format!(
                "remove {}, which runs with the rights of its owner or group: {error}",
                path.display()
            ),
        })
    }

    fn is_new(&self, path: &Path) -> bool {
        stamp(path).is_some_and(|stamp| self.0.get(&key(path)) != Some(&stamp))
    }
}

pub fn stamp(path: &Path) -> Option<Stamp> {
    let about = path.symlink_metadata().ok()?;
    Some((about.ino(), about.ctime(), about.ctime_nsec()))
}

fn steps(survey: &Survey) -> impl Iterator<Item = (PathBuf, IsArmed)> {
    (survey.git_folders.iter())
        .flat_map(|folder| STEPS.map(|(name, test)| (folder.join(name), test)))
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into()
}
