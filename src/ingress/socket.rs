//! The sockets that clients connect to: TCP, or Unix.

use std::{
    fs::{self, Permissions},
    io,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

pub type Socket = Either<TcpStream, UnixStream>;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub(super) async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                (Socket::Left(stream), Some(peer))
            }
            Self::Unix(listener) => (Socket::Right(listener.accept().await?.0), None),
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
