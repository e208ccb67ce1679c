//! `[[listeners]]`: the ways in beside `listen`.

use std::{
    fmt,
    net::SocketAddr,
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;

use super::tls::{Tls, TlsFiles};
use crate::{
    broker::Binding,
    effect::{Origin, TaskName},
    grant::{Mistake, Spanned},
    ingress::{
        Door, Listener, bind_unix, offer_protocols,
        reverse::{ExchangeDesk, Reverse},
    },
};

pub struct ListenerSettings {
    place: Place,
    role: Role,
    pub(super) tls: Option<Arc<Tls>>,
}

enum Place {
    Tcp(String),
    Unix { path: PathBuf, mode: u32 },
}

enum Role {
    Proxy(Option<TaskName>),
    Transparent(TaskName),
    Reverse { advertise: Option<Origin> },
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
    /// A proxy or reverse listener's own certificate, with which it serves HTTPS.
    tls: Option<TlsFiles>,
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
            },
            (Kind::Reverse, Some(_)) => {
                return wrong(
                    "a reverse listener takes no `task`: each request's key says whose it is",
                );
            }
            _ if self.url.is_some() => return wrong("only a reverse listener takes `url`"),
            (Kind::Transparent, _) if self.tls.is_some() => {
                return wrong(
                    "a transparent listener takes no `tls`: the broker's CA certifies each host",
                );
            }
            (Kind::Proxy, task) => Role::Proxy(task),
            (Kind::Transparent, Some(task)) => Role::Transparent(task),
            (Kind::Transparent, None) => {
                return wrong("redirected traffic carries no token, so this listener needs `task`");
            }
        };
        let tls = self.tls.map(|files| files.read(folder));
        Ok(ListenerSettings { place, role, tls })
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
    /// Whether it is a reverse listener that other machines use.
    pub(super) fn is_remote_gateway(&self) -> bool {
        match (&self.role, &self.place) {
            (
                Role::Reverse {
                    advertise: Some(url),
                    ..
                },
                _,
            ) => !url.is_loopback(),
            (Role::Reverse { .. }, Place::Tcp(address)) => !super::lint::is_on_loopback(address),
            _ => false,
        }
    }

    pub async fn open(&self) -> anyhow::Result<Opened> {
        let (listener, address) = self.place.bind().await?;
        let mut gateway = None;
        if let Role::Reverse { advertise } = &self.role {
            let bound = address.parse::<SocketAddr>().ok();
            let own = match bound {
                Some(bound) if bound.ip().is_unspecified() => format!("127.0.0.1:{}", bound.port()),
                Some(bound) => bound.to_string(),
                None => "localhost".into(),
            };
            gateway = (advertise.clone()).or(Origin::parse(self.tls.is_some(), &own).ok());
        }
        Ok(Opened {
            listener,
            address,
            gateway,
        })
    }

    pub fn door(&self, desk: &ExchangeDesk) -> anyhow::Result<Door> {
        let mut tls = self.tls.as_ref().map(Tls::server).transpose()?;
        Ok(match &self.role {
            Role::Proxy(task) => Door::proxy(task.clone().map(Binding::Task), tls),
            Role::Transparent(task) => Door::Transparent(Binding::Task(task.clone())),
            Role::Reverse { advertise } => {
                tls.iter_mut().for_each(offer_protocols);
                let reverse = Reverse::new(advertise.clone(), tls.map(Arc::new), desk.clone());
                Door::Reverse(reverse.into())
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
