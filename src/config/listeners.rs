//! `[[listeners]]`: the ways in beside `listen`.

use std::{
    os::unix::{fs::FileTypeExt, net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    broker::Binding,
    effect::TaskName,
    grant::{Mistake, Spanned},
    ingress::{Door, Listener, bind_unix},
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
}

/// A listener that is ready to be served.
pub struct Opened {
    pub listener: Listener,
    pub door: Door,
    /// A line for the operator: where it is, and what it serves.
    pub description: String,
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
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Kind {
    /// As their HTTP proxy.
    Proxy,
    /// Unknowingly: their traffic is redirected to it.
    Transparent,
}

impl ListenerTable {
    pub fn read(self, folder: &Path) -> Result<ListenerSettings, Mistake> {
        let place = self.place(folder)?;
        let wrong = |message: &str| Err(Mistake::at(self.kind.span(), message));
        let role = match (self.kind.get_ref(), self.task) {
            (Kind::Proxy, task) => Role::Proxy(task),
            (Kind::Transparent, Some(task)) => Role::Transparent(task),
            (Kind::Transparent, None) => {
                return wrong("redirected traffic carries no token, so this listener needs `task`");
            }
        };
        Ok(ListenerSettings { place, role })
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
            let message = "expected an address and a port, such as \"127.0.0.1:3129\", or a socket, such as \"unix:agent.sock\"";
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

impl ListenerSettings {
    pub async fn open(&self) -> anyhow::Result<Opened> {
        let (listener, address) = self.place.bind().await?;
        let bound = |task: &TaskName| Binding::Task(task.clone());
        let (door, role) = match &self.role {
            Role::Proxy(None) => (Door::Proxy(None), "proxy".to_owned()),
            Role::Proxy(Some(task)) => (
                Door::Proxy(Some(bound(task))),
                format!("proxy with no password, for {task}"),
            ),
            Role::Transparent(task) => (
                Door::Transparent(bound(task)),
                format!("transparent, for {task}"),
            ),
        };
        Ok(Opened {
            listener,
            door,
            description: format!("{address} ({role})"),
        })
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
