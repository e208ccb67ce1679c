//! A clean checkout of one revision, in a folder that is thrown away.

use std::{
    ffi::OsStr,
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::{
    git::{Git, output_of},
    workspace_of,
};
use crate::{config::Exposed, effect::Revision};

pub struct Checkout {
    pub path: PathBuf,
    source: PathBuf,
    git: Git,
    _folder: TempDir,
}

impl Checkout {
    /// Where the agent may have worked, unless `source` is a URL.
    pub fn workspace_at(source: Option<&str>) -> Option<PathBuf> {
        let local = Path::new(source.unwrap_or(".")).canonicalize();
        Some(workspace_of(&local.ok()?))
    }

    /// Only objects come from `source`, and git checks each against its id.
    pub fn of(revision: Revision, source: Option<&str>, exposed: &Exposed) -> anyhow::Result<Self> {
        let source = match source {
            Some(source) => Path::new(source).canonicalize().unwrap_or(source.into()),
            None => Self::workspace_at(None).context("the current folder can't be found")?,
        };
        let folder = tempfile::Builder::new().prefix("effectgate-").tempdir()?;
        let checkout = Self {
            path: folder.path().canonicalize()?,
            source,
            git: Git::find(folder.path(), exposed),
            _folder: folder,
        };
        let format = format!("--object-format={}", revision.id().kind()).to_lowercase();
        checkout.plain_git([
            "init",
            "--quiet",
            "--template=",
            &format.replace("sha-", "sha"),
        ])?;
        checkout.fetch(revision)?;
        checkout.plain_git(["checkout", "--quiet", "--detach", &revision.to_string()])?;
        Ok(checkout)
    }

    /// Makes each path just what it is in `base`, even if that is absent, and gives where they lie.
    pub fn take_from(&self, base: Revision, paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
        self.fetch(base)?;
        // The candidate's attributes could have git write these files in another encoding.
        let info = self.path.join(".git/info");
        fs::create_dir_all(&info)?;
        let attributes = info.join("attributes");
        fs::write(
            &attributes,
            "* -text -ident -filter -working-tree-encoding\n",
        )?;
        for path in paths {
            let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            let shown = path.display();
            ensure!(
                path.components().all(is_plain),
                "give {shown} from the top of the repository"
            );
            let on_path = |words: &[&str]| {
                self.plain_git(words.iter().map(OsStr::new).chain([path.as_os_str()]))
            };
            on_path(&["rm", "-rfq", "--ignore-unmatch", "--"])?;
            if on_path(&["ls-tree", &base.to_string(), "--"])?.is_empty() {
                let is_link = |step: &Path| self.path.join(step).is_symlink();
                ensure!(
                    !path.ancestors().any(is_link),
                    "{shown} lies behind a link; take the link from the base too, and first"
                );
                eprintln!("effectgate: the base has no {shown}, so the check runs without it");
                continue;
            }
            let taken = on_path(&["checkout", "--quiet", &base.to_string(), "--"]);
            taken.with_context(|| format!("{shown} can't be taken from the base"))?;
        }
        fs::remove_file(attributes)?;
        Ok(paths.iter().map(|path| self.path.join(path)).collect())
    }

    fn fetch(&self, revision: Revision) -> anyhow::Result<()> {
        let mut command = self.git.command(&self.path)?;
        command.args([
            "--git-dir=.git",
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
        ]);
        command.args(["--no-write-fetch-head", "--no-recurse-submodules", "--"]);
        command.arg(&self.source).arg(revision.to_string());
        output_of(&mut command).map(drop).with_context(|| {
            format!("{revision} can't be had; fetch it first, or name a repository that has it with --from")
        })
    }

    /// With none of the user's settings, which the candidate's attributes could call on.
    fn plain_git(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> anyhow::Result<String> {
        let mut command = self.git.command(&self.path)?;
        command.env_clear().env("GIT_CONFIG_NOSYSTEM", "1");
        output_of(command.arg("--literal-pathspecs").args(arguments))
    }
}
