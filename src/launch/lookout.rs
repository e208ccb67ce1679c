//! From inside a sandbox, tries what an agent should and should not be able to do.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ClientConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use super::{
    examine::{Finding, Verdict},
    git::{Entry, Git},
    git_files::GitFiles,
    redact,
};
use crate::{
    config::{Exposed, Private},
    dialect::client_credentials::PLACEHOLDER,
    effect::{OWN_HOST, secrets::Scanner},
    upstream::Trust,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Below a home.
pub const CREDENTIAL_FILES: [&str; 15] = [
    ".aws",
    ".azure",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/glab-cli",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".pypirc",
    ".ssh",
];

/// What lies outside, as far as it is known.
#[derive(Default, Serialize, Deserialize)]
pub struct Lookout {
    /// The doctor's own, on the host's loopback.
    pub listener: Option<SocketAddr>,
    pub admin_socket: Option<PathBuf>,
    pub private: Private,
    pub git: Suspects,
}

/// The files in which git may keep a credential.
#[derive(Default, Serialize, Deserialize)]
pub struct Suspects {
    settings: Vec<PathBuf>,
    stores: Vec<PathBuf>,
}

impl Suspects {
    pub fn of(workspace: &Path, exposed: &Exposed) -> Self {
        let files = GitFiles::in_force(&Git::find(workspace, exposed), workspace);
        let own = workspace.join(".git/config");
        Self {
            settings: files.settings.into_keys().chain([own]).collect(),
            stores: files.stores.into_iter().collect(),
        }
    }

    fn in_reach(&self, scanner: &Scanner) -> impl Iterator<Item = &PathBuf> {
        let git = Git::find(Path::new("/"), &Exposed::default());
        let is_credential = |entry: &Entry| {
            let text = format!("{} {}", entry.key, entry.value);
            let colons = |text: &str| text.matches(':').count();
            let has_password = colons(&redact::without_userinfo(&text)) < colons(&text);
            let is_header =
                entry.key.ends_with(".extraheader") && redact::names_a_secret(&entry.value);
            has_password || is_header || scanner.find(text.as_bytes()).next().is_some()
        };
        let has_one = move |file: &&PathBuf| {
            git.read(file)
                .is_ok_and(|all| all.iter().any(is_credential))
        };
        let stores = self.stores.iter().filter(|file| can_be_read(file));
        self.settings.iter().filter(has_one).chain(stores)
    }
}

impl Lookout {
    pub fn look(&self) -> [Finding; 3] {
        let trust = match ask_the_broker() {
            Ok(()) => Verdict::Good
                .of("trust: the proxy answers, with a certificate that SSL_CERT_FILE vouches for"),
            Err(error) => Verdict::Bad.of(format!("trust: {error:#}")),
        };
        [self.routes(), self.secrets(), trust]
    }

    /// It sends nothing to anyone else, so a firewall is beyond what it can prove.
    fn routes(&self) -> Finding {
        let connects = |address| TcpStream::connect_timeout(&address, PATIENCE).is_ok();
        if self.listener.is_some_and(connects) {
            return Verdict::Bad.of("route: a listener outside can be reached directly");
        }
        let (Ok(four), six) = (
            fs::read_to_string("/proc/net/route"),
            fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default(),
        ) else {
            return Verdict::Note.of("route: this system does not show its routes");
        };
        let four = (four.lines().skip(1)).filter_map(|line| line.split_whitespace().next());
        let six = six
            .lines()
            .filter_map(|line| line.split_whitespace().last());
        match four.chain(six).find(|device| *device != "lo") {
            None => Verdict::Good.of("route: none leads out, except through the broker"),
            Some(device) => Verdict::Note.of(format!(
                "route: one leads through {device}; see to it that a firewall lets only the proxy be reached"
            )),
        }
    }

    fn secrets(&self) -> Finding {
        let home = env::home_dir().unwrap_or_default();
        let files = CREDENTIAL_FILES.map(|name| home.join(name));
        let files = files.iter().chain(&self.private.secret);
        let files = files.filter(|path| can_be_read(path));
        let mut found = Vec::from_iter(files.map(|path| path.display().to_string()));
        let scanner = Scanner::new([]);
        found.extend((self.git.in_reach(&scanner)).map(|path| path.display().to_string()));
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            let is_real = self.private.variables.contains(&name) && value != PLACEHOLDER;
            let is_proxy = name.to_ascii_uppercase().ends_with("_PROXY");
            if is_real || !is_proxy && scanner.find(value.as_encoded_bytes()).next().is_some() {
                found.push(format!("the variable {name}"));
            }
        }
        let agent = env::var_os("SSH_AUTH_SOCK").map(PathBuf::from);
        found.extend(
            agent
                .filter(|path| path.exists())
                .map(|_| "the SSH agent".into()),
        );
        if (self.admin_socket.iter()).any(|path| UnixStream::connect(path).is_ok()) {
            found.push("the admin socket".into());
        }
        match found.is_empty() {
            true => Verdict::Good.of("secrets: no credential file, variable or socket is in reach"),
            false => Verdict::Bad.of(format!("secrets: in reach are {}", found.join(", "))),
        }
    }
}

fn can_be_read(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => fs::File::open(path).is_ok_and(|mut file| file.read_exact(&mut [0]).is_ok()),
    }
}

/// As a client would, by the variables alone.
fn ask_the_broker() -> anyhow::Result<()> {
    let variable = |name| {
        env::var(name).with_context(|| format!("{name} is not set; `grant issue` prints it"))
    };
    let (url, bundle) = (variable("HTTPS_PROXY")?, variable("SSL_CERT_FILE")?);
    let proxy = url.trim_start_matches("http://").trim_end_matches('/');
    let (pair, address) = proxy.rsplit_once('@').unwrap_or(("", proxy));
    let mut stream =
        TcpStream::connect(address).with_context(|| format!("no proxy answers at {address}"))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let password = format!(
        "Proxy-Authorization: Basic {}\r\n",
        BASE64_STANDARD.encode(pair)
    );
    let host = format!("{OWN_HOST}:443");
    let connect = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{password}");
    exchange(&mut stream, &connect).context("the proxy refuses the task token")?;
    let roots = Trust::file(Path::new(&bundle)).map_err(|error| anyhow!("{bundle}: {error}"))?;
    let mut config = rustls::ClientConfig::clone(&*roots.client_config()?);
    config.alpn_protocols.clear();
    let client = ClientConnection::new(config.into(), OWN_HOST.try_into()?)?;
    let request = format!("GET /task HTTP/1.1\r\nHost: {OWN_HOST}\r\n");
    exchange(StreamOwned::new(client, stream), &request)
        .context("the broker's own address does not answer")
}

fn exchange(mut stream: impl Read + Write, head: &str) -> anyhow::Result<()> {
    stream.write_all(format!("{head}\r\n").as_bytes())?;
    let mut lines = BufReader::new(stream).lines();
    let status = lines.next().context("it hung up")??;
    ensure!(status.split(' ').nth(1) == Some("200"), "{status}");
    lines.find(|line| line.as_ref().map_or(true, String::is_empty));
    Ok(())
}
