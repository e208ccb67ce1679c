//! After the command: sets aside whatever it left that git, run outside, would obey.
//!
//! A mount can guard only what exists. So this looks at repositories that the command made, and at
//! the settings and hooks that the others lacked or that were replaced from outside.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    remains::{Remains, Stamp, stamp},
    survey::{Guarded, HOOKS, POINTER, SETTINGS, Survey, is_in_use},
};
use crate::launch::{
    Wishes,
    git::{self, Entry, Git},
};

#[derive(Serialize, Deserialize)]
pub struct Watch {
    pub shares_terminal: bool,
    pub locks: Vec<PathBuf>,
    roots: Vec<PathBuf>,
    /// By device and inode, since a folder above one may be renamed.
    known: BTreeMap<String, Known>,
    /// Places that settings name, which were not there to be guarded.
    absent: Vec<PathBuf>,
    covered: Vec<Covered>,
    remains: Remains,
    unreadable: Vec<PathBuf>,
    git: Git,
}

/// A mount guards it for as long as nobody outside puts another in its place.
#[derive(Serialize, Deserialize)]
struct Covered {
    path: PathBuf,
    birth: Option<(u64, Option<SystemTime>)>,
    settings: Option<Vec<Entry>>,
}

#[derive(Serialize, Deserialize)]
enum Known {
    /// With the names in it that mounts guard.
    Guarded(Vec<String>),
    /// With the inode and change time of its settings and hooks.
    Unguarded(Vec<Stamp>),
}

impl Watch {
    pub fn new(roots: Vec<PathBuf>, survey: &Survey, guarded: Guarded, wishes: &Wishes) -> Self {
        let known = survey.git_folders.iter().filter_map(|folder| {
            let there = names().filter(|name| folder.join(name).exists());
            let known = match is_in_use(folder, wishes) {
                true => Known::Guarded(there.map(Into::into).collect()),
                false => Known::Unguarded(stamps(folder)),
            };
            Some((identity(folder)?, known))
        });
        let covered = guarded.covered.into_iter().map(|(path, settings)| Covered {
            birth: birth(&path),
            path,
            settings,
        });
        Self {
            locks: guarded.locks,
            covered: covered.collect(),
            remains: Remains::before(survey),
            shares_terminal: wishes.shares_terminal,
            roots,
            known: known.collect(),
            absent: guarded.absent,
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
                "git would have obeyed {}, which the command could write; it is now {}",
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
        for Covered { path, settings, .. } in
            (self.covered.iter()).filter(|it| birth(&it.path) != it.birth)
        {
            match (path.symlink_metadata(), settings, path.parent()) {
                (Err(_), ..) => {}
                (Ok(found), Some(before), Some(folder)) if found.is_file() => {
                    note(path, self.disarm_settings(folder, path, before));
                }
                _ => note(path, self.disarm_named(path)),
            }
        }
        for path in self.remains.armed_steps(&survey) {
            note(&path, set_aside(&path).map(Some));
        }
        for path in self.absent.iter().filter(|path| path.exists()) {
            note(path, self.disarm_named(path));
        }
        for folder in (survey.unreadable.iter()).filter(|folder| !self.unreadable.contains(folder))
        {
            note(folder, Err(io::Error::other("it can't be listed")));
        }
        notes.extend(self.remains.clear_set_id(&survey));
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
            _ if found.is_file() => return self.disarm_settings(folder, path, &[]),
            _ => found.is_dir(),
        };
        (!is_harmless).then(|| set_aside(path)).transpose()
    }

    /// Keeps what `git init` and `git clone` write, and what was there `before`.
    fn disarm_settings(
        &self,
        folder: &Path,
        path: &Path,
        before: &[Entry],
    ) -> io::Result<Option<PathBuf>> {
        let Ok(mut entries) = self.git.read(path) else {
            return set_aside(path).map(Some);
        };
        let all = entries.len();
        entries.retain(|entry| match entry.key.as_str() {
            _ if before.contains(entry) => true,
            "core.worktree" => self.holds(&folder.join(&entry.value)),
            _ => entry.is_inert(),
        });
        if entries.len() == all {
            return Ok(None);
        }
        let aside = set_aside(path)?;
        // What was there before may be a credential.
        let mode = aside.metadata()?.mode() & 0o666;
        let mut file = fs::File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)?;
        file.write_all(git::render(&entries).as_bytes())
            .map(|()| Some(aside))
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

/// An inode's number alone is soon used again.
fn birth(path: &Path) -> Option<(u64, Option<SystemTime>)> {
    let about = path.symlink_metadata().ok()?;
    Some((about.ino(), about.created().ok()))
}

fn stamps(folder: &Path) -> Vec<Stamp> {
    let hooks = fs::read_dir(folder.join(HOOKS))
        .into_iter()
        .flatten()
        .flatten();
    let paths = (names().map(|name| folder.join(name))).chain(hooks.map(|hook| hook.path()));
    paths.filter_map(|path| stamp(&path)).collect()
}
