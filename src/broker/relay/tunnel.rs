//! Copies bytes both ways. Only a TLS handshake at the very start is looked at.

use std::{io, sync::atomic::AtomicBool};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, split};

use super::{Gate, copy};
use crate::{
    effect::{Origin, Refusal, quoted},
    upstream::{Io, Stream},
};

const HANDSHAKE: u8 = 0x16;

pub async fn relay(
    client: impl Io,
    upstream: Stream,
    origin: &Origin,
    moved: &AtomicBool,
    gate: &Gate,
) -> io::Result<()> {
    let ((mut from_client, to_client), (from_upstream, to_upstream)) =
        (split(client), split(upstream));
    // Beside the other direction, since in many protocols the server speaks first.
    let outward = async {
        let start = checked_start(&mut from_client, origin).await?;
        copy(
            start.as_slice().chain(from_client),
            to_upstream,
            moved,
            Some(gate),
        )
        .await
    };
    tokio::try_join!(outward, copy(from_upstream, to_client, moved, None)).map(drop)
}

/// Many hosts share an address, and the name in the handshake chooses among them.
async fn checked_start(
    client: &mut (impl AsyncRead + Unpin),
    origin: &Origin,
) -> io::Result<Vec<u8>> {
    let refuse = |how: &str| {
        let host = origin.host();
        let message = format!("This tunnel leads to {host}, but its TLS handshake {how}.");
        io::Error::other(Refusal::ambiguous(message))
    };
    let (mut start, mut acceptor, mut fed) = (Vec::with_capacity(2048), Acceptor::default(), 0);
    while client.read_buf(&mut start).await? > 0 {
        match is_tls(&start) {
            None => continue,
            Some(false) => return Ok(start),
            Some(true) if start[0] != HANDSHAKE => return Err(refuse("starts with no hello")),
            Some(true) => {}
        }
        while start.len() > fed {
            fed += acceptor.read_tls(&mut &start[fed..])?;
            if let Some(hello) = acceptor.accept().map_err(|_| refuse("can't be read"))? {
                return match hello.client_hello().server_name() {
                    Some(name) if name.trim_end_matches('.') != origin.host() => {
                        Err(refuse(&format!("named {}", quoted(name))))
                    }
                    _ => Ok(start),
                };
            }
        }
    }
    match fed {
        0 => Ok(start),
        _ => Err(refuse("broke off")),
    }
}

/// Whether a TLS server could start with this record, or skip it. `None` until that can be told.
///
/// Go's takes any version below 0x1000. The first two bytes alone would not do: MySQL and MongoDB
/// start with a length, which can be the same.
fn is_tls(start: &[u8]) -> Option<bool> {
    match start {
        [0x15 | HANDSHAKE, 3, ..]
        | [0x14 | 0x17, 3, 1..=4, ..]
        // A hello; then a change of cipher, or a warning.
        | [HANDSHAKE, ..0x10, _, _, _, 1, ..]
        | [0x14 | 0x15, ..0x10, _, 0, 1 | 2, 1, ..] => Some(true),
        [0x14..=0x17] | [0x14..=0x17, ..0x10, ..] if start.len() < 6 => None,
        _ => Some(false),
    }
}
