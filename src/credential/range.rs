//! Ranges could fetch a credential in pieces too small to be recognised. So more is fetched than
//! was asked for, scrubbed, and then cut to size.

use futures_util::{TryStreamExt, future::ready};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::upstream::Body;

/// Far longer than any credential that fits in a header.
const MARGIN: u64 = 32 * 1024;

/// The one range of bytes that a client asked for.
#[derive(Clone, Copy)]
pub enum AskedRange {
    From(u64, Option<u64>),
    Last(u64),
}

impl AskedRange {
    /// Widens the request's range. Any other kind is dropped, as a server may do (RFC 9110, 14.2).
    pub fn widen(headers: &mut HeaderMap) -> Option<Self> {
        let value = headers.remove(header::RANGE)?;
        let (first, last) = value
            .to_str()
            .ok()?
            .strip_prefix("bytes=")?
            .trim()
            .split_once('-')?;
        let (asked, wider) = match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(first), Ok(last)) if first <= last => {
                let (from, to) = (
                    first.saturating_sub(MARGIN),
                    last.saturating_add(MARGIN).min(i64::MAX as u64),
                );
                (Self::From(first, Some(last)), format!("{from}-{to}"))
            }
            (Ok(first), _) if last.is_empty() => (
                Self::From(first, None),
                format!("{}-", first.saturating_sub(MARGIN)),
            ),
            (_, Ok(count)) if first.is_empty() => (
                Self::Last(count),
                format!("-{}", count.saturating_add(MARGIN)),
            ),
            _ => return None,
        };
        headers.insert(header::RANGE, format!("bytes={wider}").try_into().ok()?);
        Some(asked)
    }

    /// Cuts a scrubbed answer down to what was asked for.
    pub fn narrow(self, mut response: Response<Body>) -> Response<Body> {
        let Some((start, end, size)) = content_range(&response) else {
            return response;
        };
        let (first, last) = match self {
            Self::From(first, last) => (first.max(start), last.unwrap_or(end).min(end)),
            Self::Last(count) => ((end + 1).saturating_sub(count).max(start), end),
        };
        let length = (last + 1).saturating_sub(first);
        let range = if length == 0 {
            format!("bytes */{size}")
        } else {
            format!("bytes {first}-{last}/{size}")
        };
        if length == 0 {
            *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
        }
        let headers = response.headers_mut();
        if let Ok(range) = HeaderValue::try_from(range) {
            headers.insert(header::CONTENT_RANGE, range);
        }
        headers.insert(header::CONTENT_LENGTH, length.into());
        // These describe the wider range.
        headers.remove("content-md5");
        headers.remove("content-digest");
        response.map(|body| {
            if length == 0 {
                Body::default()
            } else {
                cut(body, first - start, length)
            }
        })
    }
}

fn content_range(response: &Response<Body>) -> Option<(u64, u64, String)> {
    let value = response
        .headers()
        .get(header::CONTENT_RANGE)
        .filter(|_| response.status() == StatusCode::PARTIAL_CONTENT);
    let (range, size) = value?
        .to_str()
        .ok()?
        .strip_prefix("bytes ")?
        .split_once('/')?;
    let (start, end) = range.split_once('-')?;
    Some((
        start.parse().ok()?,
        end.parse().ok().filter(|end| *end < u64::MAX)?,
        size.to_owned(),
    ))
}

/// The last piece waits for the margin behind it, so that the connection is read to its end and
/// can be used again.
fn cut(body: Body, mut skip: u64, mut left: u64) -> Body {
    let mut last = None;
    let pieces = body.into_data_stream().map_ok(Some);
    let pieces = futures_util::StreamExt::chain(pieces, futures_util::stream::iter([Ok(None)]));
    let frames = pieces.try_filter_map(move |chunk| {
        let piece = match chunk {
            None => last.take(),
            Some(_) if left == 0 => None,
            Some(chunk) => {
                let start = skip.min(chunk.len() as u64);
                let taken = left.min(chunk.len() as u64 - start);
                (skip, left) = (skip - start, left - taken);
                last = Some(chunk.slice(start as usize..(start + taken) as usize));
                last.take_if(|_| left > 0)
            }
        };
        ready(Ok(piece.filter(|piece| !piece.is_empty()).map(Frame::data)))
    });
    BodyExt::boxed(StreamBody::new(frames))
}
