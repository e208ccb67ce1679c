//! `[[listeners]]`: the ways in beside `listen`.

use std::{
    fmt,
    net::SocketAddr,
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    broker::Binding,
    effect::{Origin, Service, TaskName},
    grant::{Mistake, Spanned},
    ingress::{
        Door, Listener, bind_unix, offer_protocols,
        reverse::{ExchangeDesk, Reverse},
    },
    upstream::provider,
};

pub struct ListenerSettings {
    place: Place,
    role: Role,
}

enum Place {
    Tcp(String),
    Unix { path: PathBuf, mode: u32 },
}

enum Role {
    Proxy(Option<TaskName>),
    Transparent(TaskName),
    Reverse {
        advertise: Option<Origin>,
        tls: Option<TlsFiles>,
    },
}

/// A listener that is ready to be served.
pub struct Opened {
    pub listener: Listener,
    pub address: String,
    /// A reverse listener's address, as clients reach it.
    pub gateway: Option<Origin>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListenerTable {
    /// How clients use it.
    kind: Spanned<Kind>,
    /// An address and a port, or `unix:` and a path.
    listen: Spanned<String>,
    /// Whoever can connect acts as this task, with no token.
    task: Option<TaskName>,
    /// A Unix socket's permissions, in octal. Default: "600".
    mode: Option<Spanned<String>>,
    /// A reverse listener's URL as clients reach it, such as "https://gateway.example.com".
    url: Option<Spanned<String>>,
    /// A reverse listener's own certificate, with which it serves HTTPS.
    tls: Option<TlsFiles>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TlsFiles {
    /// The certificate and its chain, as PEM.
    certificate: PathBuf,
    /// Its private key, as PEM.
    key: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Kind {
    /// As their HTTP proxy.
    Proxy,
    /// Unknowingly: their traffic is redirected to it.
    Transparent,
    /// As their base URL, with the task token as their key.
    Reverse,
}

impl ListenerTable {
    pub fn read(self, folder: &Path) -> Result<ListenerSettings, Mistake> {
        let place = self.place(folder)?;
        let wrong = |message: &str| Err(Mistake::at(self.kind.span(), message));
        let role = match (self.kind.get_ref(), self.task) {
            (Kind::Reverse, None) => Role::Reverse {
                advertise: self.url.as_ref().map(bare_origin).transpose()?,
                tls: self.tls.map(|files| TlsFiles {
                    certificate: super::resolve(folder, &files.certificate),
                    key: super::resolve(folder, &files.key),
                }),
            },
            (Kind::Reverse, Some(_)) => {
                return wrong(
                    "a reverse listener takes no `task`: each request's key says whose it is",
                );
            }
            _ if self.url.is_some() || self.tls.is_some() => {
                return wrong("only a reverse listener takes `url` and `tls`");
            }
            (Kind::Proxy, task) => Role::Proxy(task),
            (Kind::Transparent, Some(task)) => Role::Transparent(task),
            (Kind::Transparent, None) => {
                return wrong("redirected traffic carries no token, so this listener needs `task`");
            }
        };
        Ok(ListenerSettings { place, role })
    }

    pub fn is_reverse(&self) -> bool {
        matches!(self.kind.get_ref(), Kind::Reverse)
    }

    fn place(&self, folder: &Path) -> Result<Place, Mistake> {
        let listen = self.listen.get_ref();
        if let Some(path) = listen.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Place::Unix {
                path: super::resolve(folder, Path::new(path)),
                mode: self.mode.as_ref().map_or(Ok(0o600), permissions)?,
            });
        }
        if !is_address_and_port(listen) {
            let message = "expected an address and a port, such as \"127.0.0.1:8080\", or a socket, such as \"unix:agent.sock\"";
            return Err(Mistake::at(self.listen.span(), message));
        }
        match &self.mode {
            Some(mode) => Err(Mistake::at(mode.span(), "only a Unix socket has a mode")),
            None => Ok(Place::Tcp(listen.clone())),
        }
    }
}

pub(super) fn is_address_and_port(text: &str) -> bool {
    (text.rsplit_once(':'))
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
}

fn permissions(mode: &Spanned<String>) -> Result<u32, Mistake> {
    let bits = u32::from_str_radix(mode.get_ref(), 8).ok();
    bits.filter(|bits| *bits <= 0o777)
        .ok_or_else(|| Mistake::at(mode.span(), "expected permissions such as \"660\""))
}

fn bare_origin(text: &Spanned<String>) -> Result<Origin, Mistake> {
    let url = super::credential::url(text.get_ref()).filter(|(_, target)| target.path() == "/");
    let message = "expected a URL with no path, such as \"https://gateway.example.com\"";
    Ok(url.ok_or_else(|| Mistake::at(text.span(), message))?.0)
}

impl ListenerSettings {
    pub async fn open(&self) -> anyhow::Result<Opened> {
        let (listener, address) = self.place.bind().await?;
        let mut gateway = None;
        if let Role::Reverse { advertise, tls } = &self.role {
            let bound = address.parse::<SocketAddr>().ok();
            let own = match bound {
                Some(bound) if bound.ip().is_unspecified() => format!("127.0.0.1:{}", bound.port()),
                Some(bound) => bound.to_string(),
                None => "localhost".into(),
            };
            gateway = (advertise.clone()).or(Origin::parse(tls.is_some(), &own).ok());
        }
        Ok(Opened {
            listener,
            address,
            gateway,
        })
    }

    pub fn door(&self, services: &[Arc<Service>], desk: &ExchangeDesk) -> anyhow::Result<Door> {
        Ok(match &self.role {
            Role::Proxy(task) => Door::Proxy(task.clone().map(Binding::Task)),
            Role::Transparent(task) => Door::Transparent(Binding::Task(task.clone())),
            Role::Reverse { advertise, tls } => {
                let tls = tls.as_ref().map(TlsFiles::load).transpose()?;
                let reverse = Reverse::new(services, advertise.clone(), tls, desk.clone());
                Door::Reverse(reverse.map_err(anyhow::Error::from_boxed)?.into())
            }
        })
    }
}

impl fmt::Display for ListenerSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.role {
            Role::Proxy(None) => write!(f, "proxy"),
            Role::Proxy(Some(task)) => write!(f, "proxy with no password, for {task}"),
            Role::Transparent(task) => write!(f, "transparent, for {task}"),
            Role::Reverse { .. } => write!(f, "reverse"),
        }
    }
}

impl TlsFiles {
    fn load(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let load = || {
            let chain =
                CertificateDer::pem_file_iter(&self.certificate)?.collect::<Result<_, _>>()?;
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_file(&self.key)?)?;
            offer_protocols(&mut config);
            anyhow::Ok(config.into())
        };
        let (certificate, key) = (self.certificate.display(), self.key.display());
        load().with_context(|| format!("{certificate} and {key} can't be used for a listener"))
    }
}

impl Place {
    /// The listener, and the address that it got.
    async fn bind(&self) -> anyhow::Result<(Listener, String)> {
        let failed = |place: &str| format!("can't listen on {place}, which [[listeners]] names");
        match self {
            Self::Tcp(address) => {
                let listener = TcpListener::bind(address).await;
                let listener = listener.with_context(|| failed(address))?;
                let address = listener.local_addr()?.to_string();
                Ok((Listener::Tcp(listener), address))
            }
            Self::Unix { path, mode } => {
                let address = format!("unix:{}", path.display());
                let listener = check_vacant(path).and_then(|()| Ok(bind_unix(path, *mode)?));
                let listener = listener.with_context(|| failed(&address))?;
                Ok((Listener::Unix(listener), address))
            }
        }
    }
}

/// Only a socket that nothing listens on may be replaced.
fn check_vacant(path: &Path) -> anyhow::Result<()> {
    if let Ok(found) = path.symlink_metadata() {
        ensure!(found.file_type().is_socket(), "a file is there already");
        ensure!(UnixStream::connect(path).is_err(), "the socket is in use");
    }
    Ok(())
}
