//! The places that a sandboxed command can write, or once could.
//!
//! Nothing there may decide where a secret goes, which program runs outside, or what a check sees.

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use nix::unistd::{User, geteuid};

use super::StateDir;
use crate::effect::Digest;

#[derive(Clone, Default)]
pub struct Exposed {
    /// Those that this process is about to hand to a command.
    pub given: Vec<PathBuf>,
    others: Vec<PathBuf>,
}

impl Exposed {
    /// With those of earlier runs, and the repository that we stand in: its commits may be an agent's.
    pub fn new(given: &[PathBuf], state: &StateDir) -> Self {
        let (here, home) = (env::current_dir().unwrap_or_default(), accounts_home());
        let is_project = |folder: &&Path| {
            folder.parent().is_some()
                && !home.as_ref().is_some_and(|home| home.starts_with(folder))
                && folder.join(".git").exists()
        };
        let projects = here.ancestors().filter(is_project).map(Into::into);
        Self {
            given: given.iter().flat_map(|path| path.canonicalize()).collect(),
            others: (notes(state).map(|(_, place)| place).chain(projects)).collect(),
        }
    }

    /// Leaves a note of each given place for later processes, for as long as the place exists.
    pub fn remember(&self, state: &StateDir) -> io::Result<()> {
        for (note, _) in notes(state).filter(|(_, place)| matches!(place.try_exists(), Ok(false))) {
            // Another run may have been quicker.
            drop(fs::remove_file(note));
        }
        fs::create_dir_all(state.exposed())?;
        for place in &self.given {
            let path = place.as_os_str().as_encoded_bytes();
            let note = state.exposed().join(Digest::sha256(path).to_string());
            if fs::read(&note).ok().as_deref() != Some(path) {
                fs::write(note, path)?;
            }
        }
        Ok(())
    }

    /// `real` has no link on the way.
    pub fn holds(&self, real: &Path) -> bool {
        (self.given.iter().chain(&self.others)).any(|place| real.starts_with(place))
    }

    /// Whether a command could have changed what `path` leads to.
    pub fn touches(&self, path: &Path) -> bool {
        let steps = steps(&std::path::absolute(path).unwrap_or_default());
        let mut folders = steps.iter().filter_map(|step| step.parent());
        folders.any(|folder| self.holds(folder)) || steps.last().is_some_and(|end| self.holds(end))
    }

    /// PATH, without the folders that a command can put a program into.
    pub fn search_path(&self) -> OsString {
        let all = env::var_os("PATH").unwrap_or_default();
        let kept = env::split_paths(&all).filter(|it| it.is_absolute() && !self.touches(it));
        // An empty one would mean the current folder.
        (env::join_paths(kept).ok().filter(|kept| !kept.is_empty())).unwrap_or("/dev/null".into())
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let folders = self.search_path();
        let mut programs = env::split_paths(&folders).map(|folder| folder.join(name));
        programs.find(|program| program.is_file() && !self.touches(program))
    }
}

/// Whatever HOME says.
pub fn accounts_home() -> Option<PathBuf> {
    let home = User::from_uid(geteuid()).ok()??.dir.canonicalize().ok();
    home.filter(|home| home.parent().is_some())
}

/// Every folder, link and file that the kernel passes on its way along `path`.
pub fn steps(path: &Path) -> Vec<PathBuf> {
    const MOST_STEPS: usize = 1000;
    let (mut steps, mut here, mut rest) = (Vec::new(), PathBuf::new(), path.to_owned());
    while let Some(next) = rest.components().next()
        && steps.len() < MOST_STEPS
    {
        let after: PathBuf = rest.components().skip(1).collect();
        match next {
            Component::ParentDir => drop(here.pop()),
            Component::CurDir => {}
            _ => {
                here.push(next);
                steps.push(here.clone());
            }
        }
        rest = match here.read_link() {
            Ok(target) if here.pop() => target.join(after),
            _ => after,
        };
    }
    steps
}

/// Each note, and the place that it names.
fn notes(state: &StateDir) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let entries = fs::read_dir(state.exposed()).into_iter().flatten();
    entries.flatten().filter_map(|entry| {
        let place = PathBuf::from(OsString::from_vec(fs::read(entry.path()).ok()?));
        place.is_absolute().then(|| (entry.path(), place))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_touched_if_any_step_of_it_lies_in_a_remembered_place() {
        let folder = tempfile::tempdir().unwrap();
        let (root, state) = (folder.path(), StateDir::at(folder.path().join("state")));
        fs::create_dir(root.join("project")).unwrap();
        symlink("../own", root.join("project/out")).unwrap();
        symlink("project/out", root.join("through")).unwrap();
        let first = Exposed::new(&[root.join("project")], &state);
        first.remember(&state).unwrap();
        let later = Exposed::new(&[], &state);
        for (path, is_touched) in [
            ("project", true),
            ("project/absent", true),
            ("through/file", true),
            ("project/../own", false),
            ("project-2", false),
        ] {
            assert_eq!(later.touches(&root.join(path)), is_touched, "{path}");
        }
        fs::remove_dir_all(root.join("project")).unwrap();
        later.remember(&state).unwrap();
        assert_eq!(notes(&state).count(), 0);
    }
}
