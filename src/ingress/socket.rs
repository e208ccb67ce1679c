//! The sockets that clients connect to: TCP, or Unix.

use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

pub type Socket = Either<TcpStream, UnixStream>;
