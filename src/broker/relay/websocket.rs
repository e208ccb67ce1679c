//! Relays a WebSocket (RFC 6455). The client's frames pass as they are; the upstream's are scrubbed.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::{BufMut, Bytes};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split},
    time::timeout,
};

use super::{COPY_BYTES, Gate, RECHECK, copy};
use crate::{
    credential::{Scrubber, Scrubbing},
    upstream::{Io, Stream},
};

const FINAL: u8 = 0x80;
const EXTENDED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;
const CLOSE: u8 = 8;
const POLICY_VIOLATION: u16 = 1008;

pub async fn relay(
    client: impl Io,
    upstream: Stream,
    scrubber: Arc<Scrubber>,
    moved: &AtomicBool,
    gate: &Gate,
    ended: impl Future<Output = &'static str>,
) -> io::Result<()> {
    let ((from_client, to_client), (from_upstream, to_upstream)) = (split(client), split(upstream));
    let mut frames = Frames {
        client: to_client,
        is_mid_frame: false,
    };
    let why = tokio::select! {
        passed = frames.pass(BufReader::new(from_upstream), scrubber, moved) => match passed {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => "upstream_failed",
            _closed => return frames.client.shutdown().await,
        },
        Err(error) = copy(from_client, to_upstream, moved, Some(gate)) => return Err(error),
        why = ended => why,
    };
    if !frames.is_mid_frame {
        let reason = [
            &POLICY_VIOLATION.to_be_bytes(),
            &b"effectgate: "[..],
            why.as_bytes(),
        ];
        timeout(RECHECK, frames.send(FINAL | CLOSE, &reason.concat())).await??;
    }
    timeout(RECHECK, frames.client.shutdown()).await?
}

struct Frames<W> {
    client: W,
    is_mid_frame: bool,
}

impl<W: AsyncWrite + Unpin> Frames<W> {
    /// A long frame goes on as fragments, so that no message is ever held whole.
    async fn pass(
        &mut self,
        mut upstream: impl AsyncRead + Unpin,
        scrubber: Arc<Scrubber>,
        moved: &AtomicBool,
    ) -> io::Result<()> {
        let mut message = Scrubbing::new(scrubber.clone());
        loop {
            let (first, mut left) = head(&mut upstream).await?;
            let mut opcode = first & !FINAL;
            loop {
                let mut block = vec![0; left.min(COPY_BYTES as u64) as usize];
                left -= upstream.read_exact(&mut block).await? as u64;
                moved.store(true, Ordering::Relaxed);
                let ends = if left == 0 { first & FINAL } else { 0 };
                // A control frame may come between the fragments of a message.
                let clean: Bytes = match opcode & CONTROL {
                    0 => message.push(block.into(), ends == FINAL),
                    _ => scrubber.masked(&block).unwrap_or(block).into(),
                };
                self.send(ends | opcode, &clean).await?;
                opcode = CONTINUATION;
                if left == 0 {
                    break;
                }
            }
        }
    }

    async fn send(&mut self, first: u8, payload: &[u8]) -> io::Result<()> {
        let mut frame = Vec::with_capacity(payload.len() + 10);
        frame.put_u8(first);
        match u16::try_from(payload.len()) {
            Ok(length @ ..126) => frame.put_u8(length as u8),
            Ok(length) => {
                frame.put_u8(126);
                frame.put_u16(length);
            }
            Err(_) => {
                frame.put_u8(127);
                frame.put_u64(payload.len() as u64);
            }
        }
        frame.put_slice(payload);
        self.is_mid_frame = true;
        self.client.write_all(&frame).await?;
        self.is_mid_frame = false;
        self.client.flush().await
    }
}

/// A frame's first byte, and its length. One that is masked or compressed could hide a secret.
async fn head(upstream: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, u64)> {
    let [first, second] = upstream.read_u16().await?.to_be_bytes();
    let is_bad_control = first & CONTROL != 0 && (first & FINAL == 0 || second > 125);
    if first & EXTENDED != 0 || second & MASKED != 0 || is_bad_control {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let length = match second {
        126 => upstream.read_u16().await?.into(),
        127 => upstream.read_u64().await?,
        length => length.into(),
    };
    Ok((first, length))
}
