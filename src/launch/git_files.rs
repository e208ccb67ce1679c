//! The files and folders that git's settings name, through any depth of includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
};

use super::git::{Entry, Git};
use crate::config::steps;

/// Whether they exist or not.
#[derive(Default)]
pub struct GitFiles {
    /// With what each says, if git can read it.
    pub settings: BTreeMap<PathBuf, Option<Vec<Entry>>>,
    pub hooks: BTreeSet<PathBuf>,
    /// They hold nothing but credentials.
    pub stores: BTreeSet<PathBuf>,
}

impl GitFiles {
    /// Those of the user, and those that the settings in force in `workspace` name.
    pub fn in_force(git: &Git, workspace: &Path) -> Self {
        let below = |variable, name| Some(Path::new(&env::var_os(variable)?).join(name));
        let global = [
            below("HOME", ".gitconfig"),
            below("HOME", ".config/git/config"),
            below("XDG_CONFIG_HOME", "git/config"),
            env::var_os("GIT_CONFIG_GLOBAL").map(Into::into),
            env::var_os("GIT_CONFIG_SYSTEM").map(Into::into),
        ];
        let mut files = Self::default();
        let global = global.into_iter().flatten().flat_map(std::path::absolute);
        for file in global.filter(|file| !file.starts_with("/dev")) {
            files.include(git, file, workspace);
        }
        files.follow(git, &git.in_force, &workspace.join(".git"), workspace);
        files
    }

    /// `entries` are of a file in `folder`, and the repository's hooks run in `tree`.
    pub fn follow(&mut self, git: &Git, entries: &[Entry], folder: &Path, tree: &Path) {
        for entry in entries.iter().filter(|entry| !entry.value.is_empty()) {
            let value = entry.value.as_str();
            match entry.parts() {
                ("core", None, "hookspath") => self.hooks.extend(place(value, tree)),
                ("http", _, "cookiefile" | "sslkey") => self.stores.extend(place(value, tree)),
                ("credential", _, "helper") => {
                    (self.stores).extend(store_of(value).and_then(|file| place(&file, tree)));
                }
                ("include" | "includeif", _, "path") => {
                    (place(value, folder).into_iter()).for_each(|it| self.include(git, it, tree));
                }
                _ => {}
            }
        }
    }

    fn include(&mut self, git: &Git, file: PathBuf, tree: &Path) {
        if self.settings.contains_key(&file) {
            return;
        }
        // With one spelling of each folder, files that include each other come to an end.
        let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
        let entries = file.is_file().then(|| git.read(&file).ok()).flatten();
        self.settings.insert(file, entries.clone());
        if let Some((entries, folder)) = entries.zip(folder) {
            self.follow(git, &entries, &folder, tree);
        }
    }
}

/// Where `path` is, or would be if it were made.
pub fn leads_to(path: &Path) -> PathBuf {
    (path.canonicalize().ok().or_else(|| steps(path).pop())).unwrap_or_default()
}

fn place(text: &str, base: &Path) -> Option<PathBuf> {
    let below = |starts: &[&str]| starts.iter().find_map(|start| text.strip_prefix(start));
    match below(&["~/", "$HOME/", "${HOME}/"]) {
        Some(below) => Some(env::home_dir()?.join(below)),
        None => Some(base.join(below(&["$PWD/", "${PWD}/"]).unwrap_or(text))),
    }
}

/// The file of `store --file FILE`, which git hands to a shell.
fn store_of(helper: &str) -> Option<String> {
    let words = shlex::split(helper)?.into_iter();
    let mut options = words.skip_while(|word| !word.ends_with("store"));
    let option = options.find(|word| word.starts_with("--f"))?;
    match option.split_once('=') {
        Some((_, file)) => Some(file.into()),
        None => options.next(),
    }
}
