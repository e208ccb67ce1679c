//! `effectgate init`

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::Path,
    process,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};

use crate::{
    config::Settings,
    effect::{Remote, RepoName, shell_word},
};

const GRANT_FILE: &str = "grant.toml";

#[derive(Args)]
pub struct Command {
    /// The git remote to go by. The default is origin, or the only one
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// What the remote's host runs, where its name and the repository's files do not tell
    #[arg(long, ignore_case = true)]
    kind: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Github,
    Gitlab,
    #[value(alias = "forgejo")]
    Gitea,
    /// A git server with no API
    Git,
}

/// The service that the grant names.
struct Forge {
    name: String,
    repo: RepoName,
    has_api: bool,
    /// Its table, unless the settings have it already.
    table: Option<String>,
    variable: Option<&'static str>,
}

impl Command {
    pub fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<()> {
        let name = self.remote_name()?;
        let url = git(&["remote", "get-url", "--", &name]).context("there is no such remote")?;
        // The URL can hold a token, so no message repeats it.
        let remote = Remote::parse(&url)
            .with_context(|| format!("the remote {name} is not an HTTPS or SSH address"))?;
        let file = config.unwrap_or(Path::new("effectgate.toml"));
        let forge = self.forge(&remote, &Settings::load(file.exists().then_some(file))?)?;
        let head = git(&["symbolic-ref", &format!("refs/remotes/{name}/HEAD")]).unwrap_or_default();
        let base = head.strip_prefix(&format!("refs/remotes/{name}/"));

        let has_settings = !create(file, &settings(&forge), out)?;
        let has_grant = !create(Path::new(GRANT_FILE), &grant(&forge, base), out)?;
        ensure!(
            !has_settings || !has_grant,
            "nothing was written; remove the two files to start again"
        );
        if let Some(table) = forge.table.filter(|_| has_settings) {
            writeln!(out, "\nAdd this to {}:\n{table}", file.display())?;
        }
        if !forge.has_api && self.kind.is_none() {
            writeln!(
                out,
                "\n{} is taken for a plain git server. For pull requests, start again with --kind.",
                remote.origin.host()
            )?;
        }
        let config = shell_word(&file.to_string_lossy());
        let token = (forge.variable).map_or(String::new(), |name| format!("{name}=... "));
        writeln!(
            out,
            "\nBoth files decide what an agent may do, so keep them where it can't write. Then:\n\n  \
             {token}effectgate serve --config {config}\n  \
             effectgate run --config {config} --grant {GRANT_FILE} -- YOUR-AGENT"
        )?;
        Ok(())
    }

    fn remote_name(&self) -> anyhow::Result<String> {
        let all = git(&["remote"]).context("run `init` inside a git repository")?;
        match (&self.remote, &all.lines().collect::<Vec<_>>()[..]) {
            (Some(name), _) => Ok(name.clone()),
            (None, []) => bail!("this repository has no remote; add one with `git remote add`"),
            (None, [only]) => Ok((*only).into()),
            (None, all) if all.contains(&"origin") => Ok("origin".into()),
            (None, all) => bail!("choose one of {} with --remote", all.join(", ")),
        }
    }

    fn forge(&self, remote: &Remote, settings: &Settings) -> anyhow::Result<Forge> {
        let repo = |name: &str| name.parse().ok().context("the remote names no repository");
        for service in settings.declared().iter().filter(|known| known.is_forge()) {
            if let Some(name) = remote.repo_on(service) {
                let is_named = |kind: &Kind| kind.name() == &*service.name;
                return Ok(Forge {
                    name: service.name.to_string(),
                    repo: repo(name)?,
                    has_api: service.kind != crate::effect::ServiceKind::Git,
                    table: None,
                    variable: [Kind::Github, Kind::Gitlab]
                        .into_iter()
                        .find(is_named)
                        .map(Kind::variable),
                });
            }
        }
        let kind = self
            .kind
            .unwrap_or_else(|| Kind::guess(remote.origin.host()));
        // Their repositories are OWNER/NAME, so what comes before is the forge's own path.
        let above = remote.path.rmatch_indices('/').nth(1);
        let start = above.filter(|_| matches!(kind, Kind::Github | Kind::Gitea));
        let (prefix, name) = remote.path.split_at(start.map_or(0, |(at, _)| at + 1));
        repo(remote.path)?;
        let url = format!("{}/{prefix}", remote.origin);
        Ok(Forge {
            name: "forge".into(),
            repo: repo(name)?,
            has_api: kind != Kind::Git,
            table: Some(format!(
                "\n[services.forge]\nkind = \"{}\"\nurl = {}\ncredential = {{ env = \"{}\" }}\n",
                kind.name(),
                toml::Value::from(url.trim_end_matches('/')),
                kind.variable()
            )),
            variable: Some(kind.variable()),
        })
    }
}

impl Kind {
    /// Asks nothing of the host.
    fn guess(host: &str) -> Self {
        let by_name = [
            ("github", Self::Github),
            (".ghe.com", Self::Github),
            ("gitlab", Self::Gitlab),
            ("gitea", Self::Gitea),
            ("forgejo", Self::Gitea),
            ("codeberg.org", Self::Gitea),
        ];
        // Not .github, which Gitea reads too and which every mirror has.
        let by_file = [
            (".gitlab-ci.yml", Self::Gitlab),
            (".gitea", Self::Gitea),
            (".forgejo", Self::Gitea),
        ];
        let root = git(&["rev-parse", "--show-toplevel"]).unwrap_or_default();
        let is_there = |(file, _): &(&str, _)| Path::new(&root).join(file).exists();
        let named = by_name.into_iter().find(|(part, _)| host.contains(part));
        let found = named.or_else(|| by_file.into_iter().find(is_there));
        found.map_or(Self::Git, |(_, kind)| kind)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitlab => "gitlab",
            Self::Gitea => "gitea",
            Self::Git => "git",
        }
    }

    fn variable(self) -> &'static str {
        match self {
            Self::Github => "GH_TOKEN",
            Self::Gitlab => "GITLAB_TOKEN",
            Self::Gitea => "GITEA_TOKEN",
            Self::Git => "GIT_TOKEN",
        }
    }
}

fn settings(forge: &Forge) -> String {
    format!(
        "# The operator's settings. The services github and gitlab are built in.\n\n\
         listen = \"127.0.0.1:3128\"\n\
         # ceiling = \"ceiling.toml\"   # `effectgate template ceiling` prints one to start from\n\
         # [review]                   # turns on the page for approvals\n{}",
        forge.table.as_deref().unwrap_or_default()
    )
}

fn grant(forge: &Forge, base: Option<&str>) -> String {
    let Forge { name, repo, .. } = forge;
    // With none, the broker asks the forge for the default branch.
    let base = base.map_or(String::new(), |base| {
        format!("base = {}\n", toml::Value::from(base))
    });
    let proposals = match forge.has_api {
        true => {
            "\n[repo.pull_request]\n\n[repo.comment]   # on the task's own pull request\nmax = 5\n"
        }
        false => "",
    };
    format!(
        "# One task's authority. `effectgate template` lists grants for other kinds of task.\n\n\
         task = \"{repo}: first task\"\nttl = \"1h\"\n\
         # use = [\"anthropic\"]   # the agent's model API, and package registries\n\n\
         [[repo]]\nservice = \"{name}\"\nname = \"{repo}\"\n\n\
         [repo.push]\nbranch = \"agent/first-task\"\n{base}{proposals}"
    )
}

/// False if there is such a file already.
fn create(path: &Path, text: &str, out: &mut impl Write) -> anyhow::Result<bool> {
    let name = path.display();
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            writeln!(out, "Kept {name}, which exists already.")?;
            Ok(false)
        }
        written => {
            written.with_context(|| format!("{name} can't be written"))?;
            writeln!(out, "Wrote {name}.")?;
            Ok(true)
        }
    }
}

fn git(arguments: &[&str]) -> anyhow::Result<String> {
    let output = process::Command::new("git").args(arguments).output();
    let output = output.context("git can't be run")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
