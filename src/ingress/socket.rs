//! The sockets that clients connect to: TCP, or Unix.

use std::{
    fs::{self, Permissions},
    io,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

pub type Plain = Either<TcpStream, UnixStream>;

pub type Socket = Either<Plain, Box<TlsStream<Plain>>>;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub(super) async fn accept(&self) -> io::Result<(Plain, Option<SocketAddr>)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                (Plain::Left(stream), Some(peer))
            }
            Self::Unix(listener) => (Plain::Right(listener.accept().await?.0), None),
        })
    }
}

/// Replaces whatever is at `path`. A path too long for a socket is `InvalidInput`.
pub fn bind_unix(path: &Path, mode: u32) -> io::Result<UnixListener> {
    std::os::unix::net::SocketAddr::from_pathname(path)?;
    // Bound inside a private folder and then moved, so that it is never open to others.
    let folder = tempfile::Builder::new()
        .prefix("")
        .rand_bytes(6)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(path.parent().unwrap_or(path))?;
    let hidden = folder.path().join("s");
    let listener = UnixListener::bind(&hidden)?;
    fs::set_permissions(&hidden, Permissions::from_mode(mode))?;
    fs::rename(&hidden, path).map(|()| listener)
}
