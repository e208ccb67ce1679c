//! Undoes content codings, since a secret can't be found in compressed bytes.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::upstream::Body;

const MOST_CODINGS: usize = 3;
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

#[derive(Debug, thiserror::Error)]
#[error("the coding {} can't be read", crate::effect::quoted(.0))]
pub struct UnknownCoding(String);

/// gzip is worth its cost on the way from the upstream. A range of it could not be decoded.
pub fn ask_for_readable_encodings(headers: &mut HeaderMap) {
    if let Some(accepted) = headers.get_mut(GRPC_ACCEPT_ENCODING) {
        *accepted = HeaderValue::from_static("identity");
    }
    let Some(accepted) = headers.get(header::ACCEPT_ENCODING) else {
        return;
    };
    let gzip = accepted.to_str().is_ok_and(|list| list.contains("gzip"))
        && !headers.contains_key(header::RANGE);
    headers.insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static(if gzip { "gzip" } else { "identity" }),
    );
}

/// The plain bytes of `body`, with `headers` changed to describe them.
pub fn decoded(headers: &mut HeaderMap, mut body: Body) -> Result<Body, UnknownCoding> {
    let listed = headers.get_all(header::CONTENT_ENCODING).iter();
    let codings: Vec<_> = listed
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|name| String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase())
        // Servers put these here by mistake, and clients take them for no coding.
        .filter(|name| {
            !matches!(
                name.as_str(),
                "" | "identity" | "none" | "utf-8" | "binary" | "aws-chunked"
            )
        })
        .collect();
    if codings.is_empty() {
        return Ok(body);
    }
    if codings.len() > MOST_CODINGS {
        return Err(UnknownCoding(codings.join(", ")));
    }
    for name in [
        header::CONTENT_ENCODING,
        header::CONTENT_LENGTH,
        header::ACCEPT_RANGES,
    ] {
        headers.remove(name);
    }
    if !body.is_end_stream() {
        body = codings.into_iter().try_rfold(body, decode)?;
    }
    Ok(body)
}

fn decode(body: Body, coding: String) -> Result<Body, UnknownCoding> {
    let has_bytes = Arc::new(AtomicBool::new(false));
    let seen = has_bytes.clone();
    // A broken stream is an error too, with bytes or without.
    let chunks = body
        .into_data_stream()
        .inspect(move |_| seen.store(true, Ordering::Relaxed));
    let coded = StreamReader::new(chunks.map_err(io::Error::other));
    let plain: Pin<Box<dyn AsyncRead + Send + Sync>> = match coding.as_str() {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(coded);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "zstd" => {
            let mut decoder = ZstdDecoder::new(coded);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        "deflate" => Box::pin(ZlibDecoder::new(coded)),
        "br" => Box::pin(BrotliDecoder::new(coded)),
        _ => return Err(UnknownCoding(coding)),
    };
    let frames = ReaderStream::with_capacity(plain, 64 * 1024)
        // Servers label an empty body compressed, though it is no valid stream.
        .filter(move |_| std::future::ready(has_bytes.load(Ordering::Relaxed)))
        .map_ok(Frame::data)
        .map_err(Into::into);
    Ok(BodyExt::boxed(StreamBody::new(frames)))
}
