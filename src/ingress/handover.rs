//! Serves listening sockets that another process made, such as inside a sandbox's own network.
//!
//! The process sends one message: an [`Offer`] as JSON, with the sockets attached. The broker
//! answers one line, and serves the sockets under that grant until the process hangs up.

use std::{
    io::{self, BufRead, BufReader, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use futures_util::future::join_all;
use rustix::{
    cmsg_space,
    io::{FdFlags, fcntl_setfd},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{TcpListener, UnixListener, UnixStream},
};

use super::{Door, Listener, Proxy};
use crate::{broker::Binding, ledger::GrantId};

const MOST_SOCKETS: usize = 128;
const SERVING: &str = "serving\n";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    /// A proxy that asks for no password.
    Proxy,
    /// TLS and plain HTTP, on any port.
    Transparent,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    grant: GrantId,
    kinds: Vec<Kind>,
}

/// Has the broker at `path` serve these listening TCP sockets under `grant`.
///
/// It does so while the returned stream is open. A read from that ends when the broker does.
pub fn offer(
    path: &Path,
    grant: &GrantId,
    sockets: &[(Kind, BorrowedFd<'_>)],
) -> io::Result<std::os::unix::net::UnixStream> {
    let (kinds, files): (Vec<_>, Vec<_>) = sockets.iter().copied().unzip();
    let grant = grant.clone();
    let offer = serde_json::to_vec(&Offer { grant, kinds })?;
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MOST_SOCKETS))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !attached.push(SendAncillaryMessage::ScmRights(&files)) {
        return Err(io::Error::other(format!("more than {MOST_SOCKETS} ports")));
    }
    let stream = std::os::unix::net::UnixStream::connect(path)?;
    let offer = [IoSlice::new(&offer)];
    sendmsg(&stream, &offer, &mut attached, SendFlags::empty())?;
    let mut answer = String::new();
    BufReader::new(&stream).read_line(&mut answer)?;
    if answer != SERVING {
        return Err(io::Error::other(
            "the broker did not take the sockets; its log says why",
        ));
    }
    Ok(stream)
}

/// Takes offers for as long as it is polled. Whoever can connect can use any grant.
pub async fn serve(proxy: Arc<Proxy>, mut listener: UnixListener) {
    let mut offers = tokio::task::JoinSet::new();
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        while offers.try_join_next().is_some() {}
        let proxy = proxy.clone();
        offers.spawn(async move {
            if let Err(error) = take(proxy, stream).await {
                tracing::warn!(%error, "a sandbox's sockets could not be served");
            }
        });
    }
}

async fn take(proxy: Arc<Proxy>, mut stream: UnixStream) -> io::Result<()> {
    let received = stream.async_io(Interest::READABLE, || receive(&stream));
    let (Offer { grant, kinds }, files) = received.await?;
    if kinds.len() != files.len() {
        return Err(io::Error::other("some of them did not arrive"));
    }
    let mut serving = Vec::new();
    for (kind, file) in kinds.into_iter().zip(files) {
        fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        let listener = std::net::TcpListener::from(file);
        listener.set_nonblocking(true)?;
        let binding = Binding::Grant(grant.clone());
        let door = match kind {
            Kind::Proxy => Door::Proxy(Some(binding)),
            Kind::Transparent => Door::Transparent(binding),
        };
        let listener = Listener::Tcp(TcpListener::from_std(listener)?);
        serving.push(proxy.clone().serve(listener, door));
    }
    stream.write_all(SERVING.as_bytes()).await?;
    tokio::select! {
        _ = join_all(serving) => {}
        _hung_up = stream.read_u8() => {}
    }
    Ok(())
}

fn receive(stream: &UnixStream) -> io::Result<(Offer, Vec<OwnedFd>)> {
    let mut text = [0; 4096];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MOST_SOCKETS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(&mut text)];
    let length = recvmsg(stream, buffers, &mut attached, RecvFlags::empty())?.bytes;
    let mut files = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(sent) = message {
            files.extend(sent);
        }
    }
    Ok((serde_json::from_slice(&text[..length])?, files))
}
