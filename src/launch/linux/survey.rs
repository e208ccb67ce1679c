//! Finds the git folders, sockets and pipes in what the command may change, and covers them.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::layout::{Cover, Layout};
use crate::launch::{
    Wishes,
    git::{self, Entry, Git},
};

/// What in a git folder tells git which programs to run.
pub const SETTINGS: [&str; 2] = ["config", "config.worktree"];
pub const HOOKS: &str = "hooks";
pub const POINTER: &str = "commondir";

#[derive(Default)]
pub struct Survey {
    /// Each folder that git would take settings from, whatever its name.
    pub git_folders: Vec<PathBuf>,
    /// Sockets and named pipes, which lead to processes outside.
    endpoints: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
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
                    _ => {}
                }
            }
            if matches!(signs, [true, true, ..] | [.., true, true]) || folder.ends_with(".git") {
                survey.git_folders.push(folder);
            }
        }
        survey
    }

    /// Gives the places where git would look for hooks or settings, and where nothing is yet.
    pub fn protect(&self, layout: &mut Layout, wishes: &Wishes) -> anyhow::Result<Vec<PathBuf>> {
        for path in &self.endpoints {
            layout.cover(path.clone(), Cover::Hidden);
        }
        let (workspace, mut named) = (&wishes.workspace, Vec::new());
        let own = workspace.join(".git");
        match own.is_file() {
            true => layout.guard(&own, Cover::ReadOnly),
            false => layout.guard(&own, Cover::Pinned),
        }
        for folder in (self.git_folders.iter()).filter(|folder| is_in_use(folder, wishes)) {
            layout.cover(folder.clone(), Cover::Pinned);
            for file in SETTINGS.map(|name| folder.join(name)) {
                if file.is_file() {
                    let entries = wishes.git.read(&file)?;
                    named.extend(git::places_named(
                        &entries,
                        folder,
                        &tree_of(folder, &entries),
                    ));
                    layout.guard(&file, Cover::Diverted(git::without_secrets(&entries)));
                }
            }
            layout.guard(&folder.join(POINTER), Cover::ReadOnly);
            named.push(folder.join(HOOKS));
        }
        let in_force = &wishes.git.in_force;
        named.extend(git::places_named(in_force, &own, workspace));
        for place in &named {
            layout.guard(place, Cover::ReadOnly);
            // A hook is often a link to a script of the project's.
            let hooks = fs::read_dir(place).into_iter().flatten().flatten();
            for hook in hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())) {
                layout.guard(&hook.path(), Cover::ReadOnly);
            }
        }
        named.retain(|place| !place.exists() && layout.is_writable(place));
        Ok(named)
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
