//! Git's settings: read by git itself, and sorted into the harmless, the secret and the rest.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::redact;
use crate::config::Exposed;

/// What `init`, `clone`, `push -u`, `sparse-checkout` and `submodule` write. None names a program to run.
const INERT: [&str; 25] = [
    "branch.merge",
    "branch.remote",
    "core.autocrlf",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.worktreeconfig",
    "index.sparse",
    "lfs.repositoryformatversion",
    "remote.fetch",
    "remote.mirror",
    "remote.partialclonefilter",
    "remote.promisor",
    "remote.tagopt",
    "submodule.active",
    "user.email",
    "user.name",
];

/// How the user likes to work, which the throwaway home repeats.
const HABITS: [&str; 12] = [
    "core.autocrlf",
    "core.eol",
    "fetch.prune",
    "filter.lfs.",
    "init.defaultbranch",
    "merge.conflictstyle",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "user.email",
    "user.name",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Git {
    program: Option<PathBuf>,
    /// In the workspace, from every file that git reads there.
    #[serde(skip)]
    pub in_force: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// As `git config --list` spells it: `section.name` or `section.Subsection.name`.
    pub key: String,
    pub value: String,
}

impl Git {
    /// Never one that a command could have put there.
    pub fn find(workspace: &Path, exposed: &Exposed) -> Self {
        let mut git = Self {
            program: exposed.program("git"),
            in_force: Vec::new(),
        };
        let listed = git.output(workspace, ["config", "--list", "-z"]);
        git.in_force = listed.as_deref().map(entries).unwrap_or_default();
        git
    }

    pub fn command(&self, folder: &Path) -> anyhow::Result<Command> {
        let mut command = Command::new(self.program.as_ref().context("git is not on PATH")?);
        command.current_dir(folder).stdin(Stdio::null());
        Ok(command)
    }

    pub fn output(
        &self,
        folder: &Path,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> anyhow::Result<String> {
        output_of(self.command(folder)?.args(arguments))
    }

    /// That one file, without what it includes. Where there is no git, nothing needs its settings.
    pub fn read(&self, file: &Path) -> anyhow::Result<Vec<Entry>> {
        let Ok(mut command) = self.command(Path::new("/")) else {
            return Ok(Vec::new());
        };
        command.args(["config", "--list", "-z", "--file"]).arg(file);
        output_of(&mut command).map(|listed| entries(&listed))
    }

    /// Whether the file is in the index just as it is on disk. No hook or filter is run to tell.
    pub fn has_committed(&self, workspace: &Path, file: &Path) -> bool {
        let ask = |question: [&str; 3]| {
            let plainly = ["-c", "core.fsmonitor=", "--literal-pathspecs"].iter();
            let words = plainly.chain(&question).map(OsStr::new);
            self.output(workspace, words.chain([file.as_os_str()])).ok()
        };
        let is_staged = |id: String| {
            ask(["ls-files", "--stage", "--"]).is_some_and(|listed| listed.contains(id.trim()))
        };
        file.is_file() && ask(["hash-object", "--no-filters", "--"]).is_some_and(is_staged)
    }

    pub fn settings_for_home(&self) -> String {
        let is_habit = |entry: &&Entry| HABITS.iter().any(|key| entry.key.starts_with(key));
        // Inside, the files of other users have no owner that git could recognise.
        render(self.in_force.iter().filter(is_habit)) + "[safe]\n\tdirectory = *\n"
    }

    pub fn remotes(&self) -> impl Iterator<Item = &str> {
        let is_url = |entry: &&Entry| {
            matches!(
                entry.parts(),
                ("remote" | "submodule", _, "url" | "pushurl")
            )
        };
        (self.in_force.iter().filter(is_url)).map(|entry| entry.value.as_str())
    }
}

impl Entry {
    pub fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or((&self.key, ""));
        match rest.rsplit_once('.') {
            Some((subsection, name)) => (section, Some(subsection), name),
            None => (section, None, rest),
        }
    }

    pub fn is_inert(&self) -> bool {
        match self.parts() {
            // `helper::address` runs a helper.
            ("remote" | "submodule", _, "url") | ("branch", _, "remote") => {
                !self.value.contains("::")
            }
            ("lfs", _, "access") => true,
            (section, _, name) => INERT.contains(&format!("{section}.{name}").as_str()),
        }
    }
}

pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().context("git can't be run")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git says: {}", said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn entries(listed: &str) -> Vec<Entry> {
    let entry = |text: &str| {
        let (key, value) = text.split_once('\n').unwrap_or((text, "true"));
        let (key, value) = (key.to_owned(), value.to_owned());
        Entry { key, value }
    };
    listed.split_terminator('\0').map(entry).collect()
}

/// A repository's settings as the command gets them: with no credential, proxy or signing.
pub fn without_secrets(entries: &[Entry]) -> String {
    let is_kept = |entry: &&Entry| {
        let (section, _, name) = entry.parts();
        !matches!(section, "credential" | "http" | "include" | "includeif")
            && !matches!(name, "askpass" | "gpgsign" | "proxy" | "sshcommand")
            && !redact::names_a_secret(name)
            && redact::without_userinfo(&entry.key) == entry.key
    };
    let kept = entries.iter().filter(is_kept).map(|entry| Entry {
        key: entry.key.clone(),
        value: redact::without_userinfo(&entry.value),
    });
    render(&Vec::from_iter(kept))
}

pub fn render<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let quoted = |text: &str| {
        let text = text.replace('\\', r"\\").replace('"', "\\\"");
        format!("\"{}\"", text.replace('\n', r"\n"))
    };
    let (mut text, mut open) = (String::new(), None);
    for entry in entries {
        let (section, subsection, name) = entry.parts();
        if open.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.map(|name| format!(" {}", quoted(name)));
            text += &format!("[{section}{}]\n", subsection.unwrap_or_default());
        }
        text += &format!("\t{name} = {}\n", quoted(&entry.value));
    }
    text
}

/// The line of an ignore file that matches just this path in the workspace.
pub fn ignoring(path: &Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', r"\\");
    let special = ['*', '?', '[', ' '].into_iter();
    let escaped = special.fold(escaped, |text, sign| {
        text.replace(sign, &format!("\\{sign}"))
    });
    format!("/{escaped}\n")
}
