//! Finds the git folders, sockets and pipes in what the command may change, and covers them.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::layout::{Cover, Layout};
use crate::launch::{
    Wishes,
    git::{self, Entry, Git},
    git_files::{GitFiles, leads_to},
};

/// What in a git folder tells git which programs to run.
pub const SETTINGS: [&str; 2] = ["config", "config.worktree"];
pub const HOOKS: &str = "hooks";
pub const POINTER: &str = "commondir";
pub const SET_ID: u32 = 0o6000;

#[derive(Default)]
pub struct Survey {
    /// Each folder that git would take settings from, whatever its name.
    pub git_folders: Vec<PathBuf>,
    /// Sockets and named pipes, which lead to processes outside.
    endpoints: Vec<PathBuf>,
    /// Files that run with their owner's or their group's rights.
    pub set_id: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
}

/// What git obeys, in places that the command may change.
#[derive(Default)]
pub struct Guarded {
    /// Each that is there, and so has a cover. Settings come with what they say.
    pub covered: Vec<(PathBuf, Option<Vec<Entry>>)>,
    pub absent: Vec<PathBuf>,
    /// The files by which git is kept from replacing them.
    pub locks: Vec<PathBuf>,
}

impl Survey {
    pub fn of(roots: &[PathBuf]) -> Self {
        let (mut survey, mut folders) = (Self::default(), roots.to_vec());
        folders.retain(|root| root.is_dir());
        while let Some(folder) = folders.pop() {
            let Ok(entries) = fs::read_dir(&folder) else {
                survey.unreadable.push(folder);
                continue;
            };
            let mut signs = [false; 4];
            for entry in entries.flatten() {
                let name = entry.file_name();
                for (seen, sign) in signs.iter_mut().zip(["objects", "refs", "HEAD", POINTER]) {
                    *seen |= name.eq_ignore_ascii_case(sign);
                }
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                    Ok(kind) if kind.is_socket() || kind.is_fifo() => {
                        survey.endpoints.push(entry.path());
                    }
                    Ok(kind) if kind.is_file() => {
                        let is_set = entry.metadata().is_ok_and(|it| it.mode() & SET_ID != 0);
                        survey.set_id.extend(is_set.then(|| entry.path()));
                    }
                    _ => {}
                }
            }
            if matches!(signs, [true, true, ..] | [.., true, true]) || folder.ends_with(".git") {
                survey.git_folders.push(folder);
            }
        }
        survey
    }

    pub fn protect(&self, layout: &mut Layout, wishes: &Wishes) -> anyhow::Result<Guarded> {
        for path in &self.endpoints {
            layout.cover(path.clone(), Cover::Hidden);
            layout.endpoints.insert(path.clone());
        }
        let (git, workspace) = (&wishes.git, &wishes.workspace);
        let (mut files, mut guarded) = (GitFiles::in_force(git, workspace), Guarded::default());
        let own = workspace.join(".git");
        layout.guard(&own, Cover::Pinned);
        let mut pointers = vec![own];
        let in_use = self.git_folders.iter().filter(|it| is_in_use(it, wishes));
        for folder in in_use.clone() {
            layout.cover(folder.clone(), Cover::Pinned);
            for file in SETTINGS.map(|name| folder.join(name)) {
                if file.is_file() {
                    let entries = git.read(&file)?;
                    files.follow(git, &entries, folder, &tree_of(folder, &entries));
                    let cover = Cover::Diverted(git::without_secrets(&entries));
                    guarded.add(layout, &file, cover, Some(entries));
                    guarded.lock(layout, &file);
                }
            }
            pointers.push(folder.join(POINTER));
            files.hooks.insert(folder.join(HOOKS));
        }
        for pointer in pointers.iter().filter(|pointer| pointer.is_file()) {
            guarded.add(layout, pointer, Cover::ReadOnly, None);
        }
        // Elsewhere a lock would lie in the way of `git add`.
        for file in files.settings.keys().chain(&files.stores) {
            let real = leads_to(file);
            if real.is_file() && in_use.clone().any(|folder| real.starts_with(folder)) {
                guarded.lock(layout, &real);
            }
        }
        guarded.add_named(layout, files, git);
        Ok(guarded)
    }
}

impl Guarded {
    fn add_named(&mut self, layout: &mut Layout, files: GitFiles, git: &Git) {
        for (file, entries) in files.settings {
            let real = leads_to(&file);
            // Git has a committed file anyway, and would take a copy for a change.
            let is_committed =
                |folder| layout.is_writable(&real) && git.has_committed(folder, &real);
            let cover = match &entries {
                _ if real.is_dir() || real.parent().is_some_and(is_committed) => Cover::ReadOnly,
                Some(entries) => Cover::Replaced(git::without_secrets(entries)),
                None => Cover::Hidden,
            };
            self.add(layout, &file, cover, entries);
        }
        for store in files.stores.iter().filter(|store| store.is_file()) {
            layout.guard(store, Cover::Hidden);
        }
        for place in &files.hooks {
            self.add(layout, place, Cover::ReadOnly, None);
            // A hook is often a link to a script of the project's.
            let hooks = fs::read_dir(place).into_iter().flatten().flatten();
            for hook in hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())) {
                layout.guard(&hook.path(), Cover::ReadOnly);
            }
        }
    }

    fn add(&mut self, layout: &mut Layout, path: &Path, cover: Cover, says: Option<Vec<Entry>>) {
        layout.guard(path, cover);
        match leads_to(path) {
            real if !layout.is_writable(&real) => {}
            real if real.exists() => self.covered.push((real, says)),
            real => self.absent.push(real),
        }
    }

    fn lock(&mut self, layout: &mut Layout, file: &Path) {
        let lock = leads_to(file).with_added_extension("lock");
        if layout.is_writable(&lock) {
            layout.cover(lock.clone(), Cover::ReadOnly);
            self.locks.push(lock);
        }
    }
}

/// Where the hooks of this git folder run.
fn tree_of(folder: &Path, entries: &[Entry]) -> PathBuf {
    let named = entries.iter().rfind(|entry| entry.key == "core.worktree");
    let named = named.and_then(|entry| folder.join(&entry.value).canonicalize().ok());
    let around = folder.parent().filter(|_| folder.ends_with(".git"));
    named.unwrap_or_else(|| around.unwrap_or(folder).into())
}

/// Others may be a project's own test data, which git must find as it was committed.
pub fn is_in_use(folder: &Path, wishes: &Wishes) -> bool {
    let below = folder.strip_prefix(&wishes.workspace).unwrap_or(folder);
    below == folder || below.as_os_str().is_empty() || below.iter().any(|name| name == ".git")
}

/// The repository of a linked worktree or a submodule, which lies outside it.
///
/// It must name the workspace in turn: an earlier command may have written the `.git` file.
pub fn shared_git_folder(workspace: &Path, git: &Git) -> Option<PathBuf> {
    let follow = |folder: &Path, name: &str| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        let path = text.strip_prefix("gitdir: ").unwrap_or(&text).trim_end();
        folder.join(path).canonicalize().ok()
    };
    let own = follow(workspace, ".git").filter(|own| !own.starts_with(workspace))?;
    if follow(&own, "gitdir") == Some(workspace.join(".git")) {
        return follow(&own, POINTER).filter(|shared| own.starts_with(shared));
    }
    let entries = git.read(&own.join("config")).ok()?;
    let tree = entries.iter().find(|entry| entry.key == "core.worktree")?;
    (own.join(&tree.value).canonicalize().ok()? == workspace).then_some(own)
}
