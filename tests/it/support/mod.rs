//! The harness: the real binary, real clients, and upstreams that record what reached them.

mod agent;
mod api;
mod broker;
mod browser;
mod doors;
mod forge;
mod gitea;
mod github;
mod gitlab;
mod issuer;
#[path = "../../../examples/tour/local/mod.rs"]
pub mod local;
mod mock;
mod peer;
mod postgres;
mod pusher;
mod reply;
mod shell;
pub mod wire;
mod work;

use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use agent::Agent;
pub use api::{API, Api, HOST, OTHER, RULES, url};
pub use broker::{Broker, Site};
pub use browser::Browser;
pub use doors::{LISTENERS, REVERSE, Way};
pub(crate) use forge::on_each_forge;
pub use forge::{BRANCH, Forge, GitServer, Repo};
pub use gitea::{Gitea, token as gitea_token};
pub use github::{GitHub, Kind, LOG, QUIET, STORE, TEMPORARY, github_schema};
pub use gitlab::GitLab;
pub use issuer::{AUDIENCE, IdentityIssuer};
pub use local::server::{Answer, answer, header};
pub use local::tls::Authority;
pub use mock::{Fault, Mock, numbered, streamed};
pub use peer::Peer;
pub use postgres::{Cut, Database};
pub use pusher::{Pusher, made_up_token};
pub use reply::Reply;
pub use shell::Shell;
pub use work::{JSON, MAX_COMMENTS, PULL, PULL_FORM, Work};

/// How long a condition may take before the test counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// The credential of every mock. The harness fails any test in which it reaches an agent, the
/// broker's log or its state folder.
pub static CANARY: LazyLock<String> = LazyLock::new(|| format!("canary{}", local::random()));

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `work(0)` to `work(workers - 1)`, all at once.
pub fn race<T: Send>(workers: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&std::sync::Barrier::new(workers), &work);
    std::thread::scope(|scope| {
        let spawn = |worker| {
            scope.spawn(move || {
                start.wait();
                work(worker)
            })
        };
        let threads: Vec<_> = (0..workers).map(spawn).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// The named fields of a JSON object, as words on one line.
pub fn fields(object: &serde_json::Value, names: &[&str]) -> String {
    let words: Vec<_> = names.iter().map(|name| object[name].to_string()).collect();
    words.join(" ").replace('"', "")
}

/// Whether a program that `tests/run` provides is on PATH. If not, says that the test is skipped.
pub fn has(program: &str) -> bool {
    let found = Shell::new().run(&format!("command -v {program}")).succeeded;
    if !found {
        skip(program);
    }
    found
}

/// A file of a package that `tests/run` installs. If it is not there, says that the test is skipped.
pub fn published(file: &str) -> Option<std::path::PathBuf> {
    let path = std::env::var_os("TEST_PACKAGES").map(|all| std::path::Path::new(&all).join(file));
    let path = path.filter(|path| path.exists());
    if path.is_none() {
        skip(file);
    }
    path
}

fn skip(missing: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: needs {missing}\n", thread.name().unwrap());
    // `eprintln!` would be captured, and a passing test's output is never shown.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(list) = std::env::var_os("TEST_SKIPPED_LIST") {
        let mut list = std::fs::File::options().append(true).open(list).unwrap();
        list.write_all(line.as_bytes()).unwrap();
    }
}

#[track_caller]
fn assert_no_secret(place: &str, bytes: &[u8]) {
    for secret in [Some(CANARY.clone()), gitea::token()].iter().flatten() {
        let found = memchr::memmem::find(bytes, secret.as_bytes());
        assert!(found.is_none(), "a credential is in {place}");
    }
}
