//! After the command: sets aside whatever it left that git, run outside, would obey.
//!
//! A mount can guard only what exists. So this looks at repositories that the command made, and at
//! the settings and hooks that the others lacked.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::survey::{HOOKS, POINTER, SETTINGS, Survey, is_in_use};
use crate::launch::{
    Wishes,
    git::{self, Git},
};

#[derive(Serialize, Deserialize)]
pub struct Watch {
    pub shares_terminal: bool,
    roots: Vec<PathBuf>,
    /// By device and inode, since a folder above one may be renamed.
    known: BTreeMap<String, Known>,
    /// Places that settings name, which were not there to be guarded.
    absent: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
    git: Git,
}

#[derive(Serialize, Deserialize)]
enum Known {
    /// With the names in it that mounts guard.
    Guarded(Vec<String>),
    /// With the inode and change time of its settings and hooks.
    Unguarded(Vec<(u64, i64, i64)>),
}

impl Watch {
    pub fn new(
        roots: Vec<PathBuf>,
        survey: &Survey,
        absent: Vec<PathBuf>,
        wishes: &Wishes,
    ) -> Self {
        let known = survey.git_folders.iter().filter_map(|folder| {
            let there = names().filter(|name| folder.join(name).exists());
            let known = match is_in_use(folder, wishes) {
                true => Known::Guarded(there.map(Into::into).collect()),
                false => Known::Unguarded(stamps(folder)),
            };
            Some((identity(folder)?, known))
        });
        Self {
            shares_terminal: wishes.shares_terminal,
            roots,
            known: known.collect(),
            absent,
            unreadable: survey.unreadable.clone(),
            git: wishes.git.clone(),
        }
    }

    /// Says what it did, and what it could not do.
    pub fn sweep(&self) -> Vec<String> {
        let (survey, mut notes) = (Survey::of(&self.roots), Vec::new());
        let mut note = |path: &Path, outcome: io::Result<Option<PathBuf>>| match outcome {
            Ok(None) => {}
            Ok(Some(aside)) => notes.push(format!(
                "git would have obeyed {}, which the command wrote; it is now {}",
                path.display(),
                aside.display()
            )),
            Err(error) => notes.push(format!(
                "look at {} before you run git here; it could not be made safe: {error}",
                path.display()
            )),
        };
        for folder in &survey.git_folders {
            let known = identity(folder).and_then(|identity| self.known.get(&identity));
            let guarded = match known {
                Some(Known::Unguarded(before)) if *before == stamps(folder) => continue,
                Some(Known::Guarded(names)) => Some(names),
                _ => None,
            };
            let is_open =
                |name: &&str| !guarded.is_some_and(|names| names.iter().any(|it| it == name));
            for path in names().filter(is_open).map(|name| folder.join(name)) {
                note(&path, self.disarm(folder, &path));
            }
        }
        for path in self.absent.iter().filter(|path| path.exists()) {
            note(path, self.disarm_named(path));
        }
        for folder in (survey.unreadable.iter()).filter(|folder| !self.unreadable.contains(folder))
        {
            note(folder, Err(io::Error::other("it can't be listed")));
        }
        notes
    }

    fn disarm(&self, folder: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
        let Ok(found) = path.symlink_metadata() else {
            return Ok(None);
        };
        let is_harmless = match path.file_name().and_then(|name| name.to_str()) {
            _ if found.is_symlink() => false,
            Some(HOOKS) => !found.is_dir() || !has_hooks(path)?,
            // What `git worktree add` writes. The folder that it leads to is swept in its turn.
            Some(POINTER) => {
                let is_worktree = folder
                    .parent()
                    .is_some_and(|all| all.ends_with("worktrees"));
                is_worktree && found.is_file() && found.len() == 6 && fs::read(path)? == b"../..\n"
            }
            _ if found.is_file() => return self.disarm_settings(folder, path),
            _ => found.is_dir(),
        };
        (!is_harmless).then(|| set_aside(path)).transpose()
    }

    /// Keeps what `git init` and `git clone` write, so that the repository still works.
    fn disarm_settings(&self, folder: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
        let Ok(mut entries) = self.git.read(path) else {
            return set_aside(path).map(Some);
        };
        let all = entries.len();
        entries.retain(|entry| match entry.key.as_str() {
            "core.worktree" => self.holds(&folder.join(&entry.value)),
            _ => entry.is_inert(),
        });
        if entries.len() == all {
            return Ok(None);
        }
        let aside = set_aside(path)?;
        fs::write(path, git::render(&entries)).map(|()| Some(aside))
    }

    fn disarm_named(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        // A link on the way may lead out of the workspace, where nothing is ours to move.
        let is_link =
            |step: &&Path| step.is_symlink() && step.parent().is_some_and(|it| self.holds(it));
        let planted = path.ancestors().filter(is_link).last().unwrap_or(path);
        let is_harmless = !planted.is_symlink() && planted.is_dir() && !has_hooks(planted)?;
        (!is_harmless).then(|| set_aside(planted)).transpose()
    }

    fn holds(&self, path: &Path) -> bool {
        let real = path.canonicalize();
        real.is_ok_and(|real| self.roots.iter().any(|root| real.starts_with(root)))
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    SETTINGS.into_iter().chain([HOOKS, POINTER])
}

fn has_hooks(folder: &Path) -> io::Result<bool> {
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths.any(|path| path.extension().is_none()))
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_added_extension(format!("untrusted-{:08x}", fastrand::u32(..)));
    fs::rename(path, &aside).map(|()| aside)
}

fn identity(folder: &Path) -> Option<String> {
    let about = folder.metadata().ok()?;
    Some(format!("{}:{}", about.dev(), about.ino()))
}

fn stamps(folder: &Path) -> Vec<(u64, i64, i64)> {
    let hooks = fs::read_dir(folder.join(HOOKS))
        .into_iter()
        .flatten()
        .flatten();
    let paths = (names().map(|name| folder.join(name))).chain(hooks.map(|hook| hook.path()));
    let found = paths.filter_map(|path| path.symlink_metadata().ok());
    (found.map(|about| (about.ino(), about.ctime(), about.ctime_nsec()))).collect()
}
