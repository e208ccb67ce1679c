//! The real `effectgate` binary, and the operator who drives it.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};

use parking_lot::Mutex;
use serde_json::Value;

use super::local::random;
use super::{Agent, Authority, CANARY, Shell, assert_no_secret, eventually, fields, gitea};

const ANY_PORT: &str = "127.0.0.1:0";

/// The operator's folder. Its shell has `effectgate` on PATH and the upstreams' credentials.
pub struct Site(pub Shell);

impl Site {
    /// `settings` go into `effectgate.toml`, below `state_dir` and `listen`.
    pub fn new(settings: &str) -> Self {
        let mut shell = Shell::new();
        let mut head = format!("state_dir = 'state'\nlisten = '{ANY_PORT}'\n");
        if std::env::var("TEST_STORE").is_ok_and(|store| store == "postgres") {
            head += &super::Database::new().unwrap().setting();
        }
        shell.write("effectgate.toml", head + settings);
        // The machine's own roots play no part, and curl is slow to load them.
        shell.write("roots.pem", Authority::new().unwrap().pem());
        let bin = Path::new(env!("CARGO_BIN_EXE_effectgate")).with_file_name("");
        let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
        let roots = shell.path("roots.pem").display().to_string();
        let variables = [
            ("PATH", path),
            ("SSL_CERT_FILE", roots),
            ("CANARY", CANARY.clone()),
            ("GITEA_TOKEN", gitea::token().unwrap_or_default()),
        ];
        shell.env.extend(variables.map(|(k, v)| (k.into(), v)));
        Self(shell)
    }

    /// Runs `effectgate ARGUMENTS` with these settings. It must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: &str) -> String {
        self.0.ok(&with_settings(arguments))
    }

    #[track_caller]
    pub fn cli_fails(&self, arguments: &str, words: &[&str]) {
        self.0.fails(&with_settings(arguments), words);
    }

    /// Asserts that `serve` ends with an error that has each of `words`.
    #[track_caller]
    pub fn serve_fails(&self, words: &[&str]) {
        let mut serving = Serving::spawn(self, "");
        let status = eventually("serve to give up", || {
            assert!(self.address().is_none(), "serve started:\n{}", self.log());
            serving.0.try_wait().unwrap()
        });
        let log = self.log();
        assert!(!status.success() && !log.contains("panicked"), "{log}");
        for word in words {
            assert!(log.contains(word), "no {word:?} in:\n{log}");
        }
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.0.path("state").join(name)
    }

    /// What the latest `serve` has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.0.path("serve.log")).unwrap()
    }

    fn address(&self) -> Option<String> {
        let log = self.log();
        let (rest, _) = log.split_once("listening on ")?.1.split_once('\n')?;
        let mut words = rest.split(|c: char| !(c.is_ascii_digit() || ".:".contains(c)));
        Some(words.next()?.trim_end_matches(['.', ':']).to_owned())
    }
}

/// A running `effectgate serve`.
pub struct Broker {
    serving: Mutex<Option<Serving>>,
    site: Site,
}

impl Broker {
    #[track_caller]
    pub fn start(settings: &str) -> Self {
        Self::start_at(Site::new(settings))
    }

    #[track_caller]
    pub fn start_at(site: Site) -> Self {
        let serving = Mutex::new(Some(Serving::ready(&site, "")));
        // Agents keep their proxy URL, so a restart has to come back on the same port.
        let settings = fs::read_to_string(site.0.path("effectgate.toml")).unwrap();
        let pinned = settings.replacen(ANY_PORT, &site.address().unwrap(), 1);
        site.0.write("effectgate.toml", pinned);
        Self { serving, site }
    }

    /// Issues a grant of these rules for the task `t`.
    #[track_caller]
    pub fn grant(&self, rules: &str) -> Agent {
        self.grant_to("t", rules)
    }

    #[track_caller]
    pub fn grant_to(&self, task: &str, rules: &str) -> Agent {
        let file = format!("{}.toml", random());
        self.0.write(&file, format!("task = '{task}'\n{rules}"));
        self.issue(&file)
    }

    #[track_caller]
    pub fn issue(&self, arguments: &str) -> Agent {
        let issued = self.cli(&format!("grant issue {arguments} --json"));
        assert_no_secret("the output of `grant issue`", issued.as_bytes());
        Agent::new(serde_json::from_str(&issued).unwrap(), self.state("ca.pem"))
    }

    #[track_caller]
    pub fn revoke(&self, agent: &Agent) {
        self.cli(&format!("grant revoke {}", agent.issued["grant"]));
    }

    /// The effects of the task `t`, oldest first.
    #[track_caller]
    pub fn effects(&self) -> Vec<Value> {
        serde_json::from_str(&self.cli("effects list --task t --json")).unwrap()
    }

    /// The same as lines such as `push committed`.
    #[track_caller]
    pub fn outcomes(&self) -> Vec<String> {
        let line = |effect| fields(effect, &["kind", "state"]);
        self.effects().iter().map(line).collect()
    }

    /// Settles the one unknown effect by hand, with `--applied` or `--not-applied`.
    #[track_caller]
    pub fn resolve(&self, flag: &str) {
        let effects = self.effects();
        let unknown = effects.iter().find(|e| e["state"] == "unknown").unwrap();
        let id = &unknown["id"];
        self.cli(&format!("effects resolve {id} {flag} --why 'looked'"));
    }

    /// Waits for an audit line whose `field` has this value.
    #[track_caller]
    pub fn audited(&self, field: &str, value: &str) -> Value {
        eventually(&format!("an audit line with {field} {value}"), || {
            self.audit().into_iter().find(|line| line[field] == value)
        })
    }

    /// The complete lines of `audit.jsonl` so far.
    pub fn audit(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.state("audit.jsonl")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
        lines.map(|l| serde_json::from_str(l).unwrap()).collect()
    }

    /// The most memory that the process has held, in bytes. Linux only.
    pub fn peak_memory(&self) -> Option<usize> {
        let pid = self.serving.lock().as_ref()?.0.id();
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
        Some(kib.parse::<usize>().ok()? * 1024)
    }

    pub fn proxy_address(&self) -> String {
        self.site.address().unwrap()
    }

    /// Sends a signal, such as `STOP`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        let pid = self.serving.lock().as_ref().unwrap().0.id();
        self.0.ok(&format!("kill -{name} {pid}"));
    }

    /// Waits for `serve` to end by itself.
    #[track_caller]
    pub fn ended(&self) -> ExitStatus {
        eventually("serve to end", || {
            self.serving.lock().as_mut().unwrap().0.try_wait().unwrap()
        })
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.serving.lock().take();
    }

    /// `kill -9`, then `serve` again with the same state.
    #[track_caller]
    pub fn restart(&self) {
        self.restart_with("");
    }

    /// `prelude` is shell code that runs first, in the process that becomes the broker.
    #[track_caller]
    pub fn restart_with(&self, prelude: &str) {
        self.kill();
        self.assert_clean();
        *self.serving.lock() = Some(Serving::ready(&self.site, prelude));
    }

    fn assert_clean(&self) {
        let log = self.log();
        assert!(!log.contains("panicked"), "{log}");
        assert_no_secret("the broker's log", log.as_bytes());
        for entry in fs::read_dir(self.state("")).into_iter().flatten() {
            let path = entry.unwrap().path();
            if path.is_file() {
                assert_no_secret(&path.display().to_string(), &fs::read(&path).unwrap());
            }
        }
    }
}

impl Deref for Broker {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The broker said:\n{}", self.log());
        } else {
            self.assert_clean();
        }
    }
}

struct Serving(Child);

impl Serving {
    fn spawn(site: &Site, prelude: &str) -> Self {
        let log = File::create(site.0.path("serve.log")).unwrap();
        let script = format!("{prelude}\nexec {}", with_settings("serve"));
        let mut command = site.0.command(&script);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        Self(command.spawn().unwrap())
    }

    #[track_caller]
    fn ready(site: &Site, prelude: &str) -> Self {
        let mut serving = Self::spawn(site, prelude);
        eventually("serve to listen", || {
            let ended = serving.0.try_wait().unwrap();
            assert!(ended.is_none(), "serve ended:\n{}", site.log());
            site.address()
        });
        serving
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn with_settings(arguments: &str) -> String {
    format!("effectgate {arguments} --config effectgate.toml")
}
