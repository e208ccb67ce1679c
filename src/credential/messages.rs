//! Scrubs gRPC one message at a time. Bytes held back at the end of one would stall a conversation.

use std::{io::Read, sync::Arc};

use bytes::{Bytes, BytesMut};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, HeaderValue, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};

use super::{Scrubber, Scrubbing};
use crate::upstream::{Body, BoxError};

const CUT_SHORT: &str = "it ends inside a message";

/// Messages come out uncompressed. A compressed one may hold `most` bytes.
pub fn scrub_messages(
    scrubber: Arc<Scrubber>,
    headers: &mut HeaderMap,
    body: Body,
    most: u64,
) -> Body {
    if body.is_end_stream() {
        return body;
    }
    headers.remove(header::CONTENT_LENGTH);
    let messages = Messages {
        coding: headers.remove("grpc-encoding"),
        scrubbing: Scrubbing::new(scrubber.clone()),
        scrubber,
        body,
        most,
        unread: Bytes::new(),
        left: 0,
        trailers: None,
    };
    let frames = futures_util::stream::try_unfold(messages, |mut messages| async {
        Ok(messages.next().await?.map(|frame| (frame, messages)))
    });
    StreamBody::new(frames).boxed()
}

struct Messages {
    scrubber: Arc<Scrubber>,
    scrubbing: Scrubbing,
    coding: Option<HeaderValue>,
    most: u64,
    body: Body,
    unread: Bytes,
    /// Of the message that is passing through.
    left: usize,
    trailers: Option<HeaderMap>,
}

impl Messages {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        if !self.has_more().await? {
            if self.left > 0 {
                return Err(CUT_SHORT.into());
            }
            let mut trailers = self.trailers.take();
            trailers
                .iter_mut()
                .for_each(|all| self.scrubber.headers(all));
            return Ok(trailers.map(Frame::trailers));
        }
        if self.left > 0 {
            let piece = self.unread.split_to(self.left.min(self.unread.len()));
            self.left -= piece.len();
            return Ok(Some(Frame::data(
                self.scrubbing.push(piece, self.left == 0),
            )));
        }
        let prefix = self.exactly(5).await?;
        let length = u32::from_be_bytes(prefix[1..].try_into()?);
        match prefix[0] {
            0 => {
                self.left = length as usize;
                Ok(Some(Frame::data(prefix)))
            }
            1 if u64::from(length) > self.most => Err(too_large()),
            1 => {
                let packed = self.exactly(length as usize).await?;
                let (coding, most) = (self.coding.clone(), self.most);
                let unpacking = move || unpacked(&packed, coding.as_ref(), most);
                let plain = tokio::task::spawn_blocking(unpacking).await??;
                let plain = self.scrubbing.push(plain.into(), true);
                let length = u32::try_from(plain.len())?.to_be_bytes();
                Ok(Some(Frame::data(
                    [&[0], &length[..], &plain].concat().into(),
                )))
            }
            _ => Err("it is not framed as gRPC".into()),
        }
    }

    async fn has_more(&mut self) -> Result<bool, BoxError> {
        while self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else {
                self.body = Body::default();
                return Ok(false);
            };
            match frame?.into_data() {
                Ok(data) => self.unread = data,
                Err(frame) => self.trailers = frame.into_trailers().ok(),
            }
        }
        Ok(true)
    }

    async fn exactly(&mut self, length: usize) -> Result<Bytes, BoxError> {
        let mut bytes = BytesMut::new();
        while bytes.len() < length {
            if !self.has_more().await? {
                return Err(CUT_SHORT.into());
            }
            let wanted = (length - bytes.len()).min(self.unread.len());
            bytes.extend_from_slice(&self.unread.split_to(wanted));
        }
        Ok(bytes.freeze())
    }
}

fn unpacked(packed: &[u8], coding: Option<&HeaderValue>, most: u64) -> Result<Vec<u8>, BoxError> {
    let decoder: Box<dyn Read> = match coding.map(HeaderValue::as_bytes) {
        Some(b"gzip") => Box::new(MultiGzDecoder::new(packed)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(packed)),
        _ => return Err("a message is compressed with neither gzip nor deflate".into()),
    };
    let mut plain = Vec::new();
    match decoder.take(most + 1).read_to_end(&mut plain)? as u64 > most {
        true => Err(too_large()),
        false => Ok(plain),
    }
}

fn too_large() -> BoxError {
    "a compressed message is past limits.inspected_body_bytes".into()
}
