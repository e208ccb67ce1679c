//! A working clone, a bare forge, and the inspection of what git would push from one to the other.

use std::{
    fs,
    io::{Cursor, Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
};

use tempfile::TempDir;

use crate::{
    effect::{Code, Contents, PushLimits, Refusal, Revision, secrets::Scanner},
    grant::{ContentRules, PathPattern},
    pack::{self, Cache, Forge, Push, SpoolSpace},
};

pub const CREDENTIAL: &str = "the-broker's-own-credential";

pub struct Fixture {
    folder: TempDir,
    pub forge: Bare,
    pub cache: Cache,
    pub limits: PushLimits,
    pub rules: ContentRules,
    pub floor: Option<Revision>,
    pub pin: Option<Revision>,
    pub scratch: Arc<SpoolSpace>,
}

pub struct Bare {
    path: PathBuf,
    pub filters: bool,
    pub fetches: usize,
}

impl Forge for Bare {
    fn capabilities(&mut self) -> Result<Box<dyn Read + '_>, Refusal> {
        Ok(self.serve("--advertise-refs", b""))
    }

    fn upload_pack(&mut self, request: Vec<u8>) -> Result<Box<dyn Read + '_>, Refusal> {
        self.fetches += 1;
        Ok(self.serve("", &request))
    }
}

impl Bare {
    fn serve(&self, option: &str, request: &[u8]) -> Box<dyn Read> {
        let script = format!(
            "GIT_PROTOCOL=version=2 git -c uploadpack.allowFilter={} upload-pack --stateless-rpc {option} .",
            self.filters
        );
        Box::new(Cursor::new(shell(&self.path, &script, request).stdout))
    }
}

impl Fixture {
    /// The forge has `main`, and the clone is on a new branch `task`. Only `src/**` is granted.
    pub fn new() -> Self {
        let fixture = Self::empty("sha1");
        fixture.sh(
            "put README.md src/lib.rs tests/old.rs .github/workflows/ci.yml; save
                    git push -q origin main; git checkout -qb task",
        );
        fixture
    }

    pub fn empty(hash: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let init = format!("git init -q --template= -b main --object-format={hash}");
        let script =
            format!("{init} --bare forge; {init} work; git -C work remote add origin ../forge");
        assert!(shell(folder.path(), &script, b"").status.success());
        let limits = PushLimits::default();
        Self {
            forge: Bare {
                path: folder.path().join("forge"),
                filters: true,
                fetches: 0,
            },
            folder,
            cache: Cache::new(limits.cache_bytes),
            limits,
            rules: ContentRules {
                paths: Some(patterns(&["src/**"])),
                ..ContentRules::default()
            },
            floor: None,
            pin: None,
            scratch: scratch(u64::MAX),
        }
    }

    /// Runs a script in the clone. `put` appends a new line to files, and `save` commits everything.
    pub fn run(&self, script: &str, input: &[u8]) -> Vec<u8> {
        let prelude = r#"
            put() { for f; do mkdir -p "$(dirname "$f")"; echo "$f $$ $((n += 1))" >> "$f"; done; }
            save() { git add -A; git commit -q --allow-empty -m "${1:-work}"; }"#;
        let output = shell(
            &self.folder.path().join("work"),
            &format!("{prelude}\n{script}"),
            input,
        );
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    pub fn sh(&self, script: &str) -> String {
        String::from_utf8(self.run(script, b""))
            .unwrap()
            .trim()
            .to_owned()
    }

    /// Runs a script on `main` and pushes the result, as someone else would.
    pub fn advance_main(&self, script: &str) {
        self.sh(&format!(
            "git checkout -q main; {script}; git push -q origin main; git checkout -q task"
        ));
    }

    pub fn id(&self, name: &str) -> Revision {
        self.sh(&format!("git rev-parse {name}")).parse().unwrap()
    }

    pub fn accept(&self) {
        self.sh("git push -qf origin HEAD:refs/heads/task");
    }

    /// What `git push` sends: all that no ref of the forge leads to.
    pub fn pack(&self, options: &str) -> Vec<u8> {
        let revisions = "{ echo HEAD; git -C ../forge for-each-ref --format='^%(objectname)'; }";
        self.run(
            &format!("{revisions} | git pack-objects -q --revs --stdout {options}"),
            b"",
        )
    }

    pub fn inspect(&mut self, pack: &[u8]) -> Result<Contents, Refusal> {
        let tips = self.sh("git rev-parse HEAD
            for b in task main; do git -C ../forge rev-parse -q --verify $b || echo none; done");
        let tips: Vec<Option<Revision>> = tips.lines().map(|line| line.parse().ok()).collect();
        self.inspect_as(pack, tips[1], tips[0].unwrap(), self.pin.or(tips[2]))
    }

    pub fn inspect_as(
        &mut self,
        pack: &[u8],
        old: Option<Revision>,
        new: Revision,
        base: Option<Revision>,
    ) -> Result<Contents, Refusal> {
        let push = Push {
            pack: &file_of(pack),
            scratch: &self.scratch,
            repo: "app",
            old,
            new,
            base,
            base_pinned: self.pin.is_some(),
            floor: self.floor,
            may_edit: &|path| self.rules.grants_editing(path),
            closes: &|_| Vec::new(),
        };
        let scanner = Scanner::new([CREDENTIAL.into()]);
        pack::inspect(&push, &mut self.forge, &self.cache, &scanner, &self.limits)
    }

    pub fn warm(&mut self, repo: &str) {
        let (main, scratch) = (self.id("main"), &self.scratch);
        pack::warm(
            repo,
            main,
            &mut self.forge,
            &self.cache,
            scratch,
            &self.limits,
        )
        .unwrap();
    }

    pub fn judge(&mut self, pack: &[u8]) -> Result<(), Refusal> {
        let contents = self.inspect(pack)?;
        self.rules.judge(&contents, "repo[0].push", |_| None)
    }

    #[track_caller]
    pub fn passes(&mut self) {
        let pack = self.pack("--thin --delta-base-offset");
        assert_eq!(self.judge(&pack), Ok(()));
    }

    #[track_caller]
    pub fn refuses(&mut self, code: Code, text: &str) -> Refusal {
        let pack = self.pack("--thin --delta-base-offset");
        refused(self.judge(&pack), code, text)
    }
}

#[track_caller]
pub fn refused(outcome: Result<(), Refusal>, code: Code, text: &str) -> Refusal {
    let refusal = outcome.unwrap_err();
    assert!(
        refusal.code == code && refusal.message.contains(text),
        "{refusal:?}"
    );
    refusal
}

pub fn patterns(texts: &[&str]) -> Vec<PathPattern> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

pub fn scratch(limit: u64) -> Arc<SpoolSpace> {
    SpoolSpace::new(&std::env::temp_dir(), limit).into()
}

pub fn file_of(bytes: &[u8]) -> fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

fn shell(folder: &Path, script: &str, input: &[u8]) -> Output {
    let mut command = Command::new("sh");
    command
        .args(["-ec", script])
        .current_dir(folder)
        .stdin(file_of(input));
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Agent");
        command.env(format!("GIT_{role}_EMAIL"), "agent@example.com");
    }
    command.output().unwrap()
}
