//! Messages between the stages: a length, JSON, and any open files that go with it.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    cmsg_space,
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Serialize, de::DeserializeOwned};

/// The kernel's own limit for one message.
const MOST_FILES: usize = 253;

/// It reads nothing ahead, so that one stage can leave the rest to the next.
pub struct Channel(UnixStream);

impl Channel {
    /// The second end is for a stage's standard input.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), theirs.into()))
    }

    pub fn inherited(stream: impl AsFd) -> io::Result<Self> {
        Ok(Self(stream.as_fd().try_clone_to_owned()?.into()))
    }

    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MOST_FILES))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() && !attached.push(SendAncillaryMessage::ScmRights(files)) {
            return Err(io::Error::other(format!("more than {MOST_FILES} ports")));
        }
        let length = text.len().to_ne_bytes();
        let length = [IoSlice::new(&length)];
        retry_on_intr(|| sendmsg(&self.0, &length, &mut attached, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&text)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; size_of::<usize>()];
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MOST_FILES))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let (into, flags) = (&mut [IoSliceMut::new(&mut length)], RecvFlags::CMSG_CLOEXEC);
        let received = retry_on_intr(|| recvmsg(&self.0, into, &mut attached, flags))?;
        if received.bytes != length.len() {
            return Err(io::Error::other("a process of the sandbox ended early"));
        }
        let files = attached.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(files) => files.collect(),
            _ => Vec::new(),
        });
        let files = files.collect();
        let mut text = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut text)?;
        Ok((serde_json::from_slice(&text)?, files))
    }

    pub fn hang_up(&self) {
        drop(self.0.shutdown(Shutdown::Both));
    }
}
