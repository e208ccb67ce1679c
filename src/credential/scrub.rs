//! Masks a credential in answers, with a mask of the same length so that lengths stay true.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::upstream::{Body, BoxError};

const MASK: u8 = b'*';

pub struct Scrubber {
    forms: Vec<Finder<'static>>,
}

impl Scrubber {
    /// Each of `sent` is looked for as it is, and as JSON or a URL would quote it.
    pub fn new(sent: impl IntoIterator<Item = String>) -> Self {
        const URL: &AsciiSet = &NON_ALPHANUMERIC
            .remove(b'-')
            .remove(b'.')
            .remove(b'_')
            .remove(b'~');
        let quotings = |form: String| {
            let json = form.replace('\\', "\\\\").replace('"', "\\\"");
            let url = utf8_percent_encode(&form, URL).to_string();
            [
                json.replace('/', "\\/"),
                json.replace('+', "\\u002B"),
                json,
                url.replace("%2F", "/"),
                url,
                form,
            ]
        };
        let mut forms: Vec<_> = sent
            .into_iter()
            .filter(|form| !form.is_empty())
            .flat_map(quotings)
            .collect();
        forms.sort();
        forms.dedup();
        Self {
            forms: forms
                .iter()
                .map(|form| Finder::new(form).into_owned())
                .collect(),
        }
    }

    pub fn forms(&self) -> impl Iterator<Item = &[u8]> {
        self.forms.iter().map(Finder::needle)
    }

    /// Cookies go too: one earned with our credential is as good as the credential.
    pub fn headers(&self, headers: &mut HeaderMap) {
        let in_name = |name: &[u8]| {
            self.forms().any(|form| {
                name.windows(form.len())
                    .any(|part| part.eq_ignore_ascii_case(form))
            })
        };
        let unfit = headers.keys().filter(|name| {
            *name == header::SET_COOKIE || *name == "set-cookie2" || in_name(name.as_ref())
        });
        for name in unfit.cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            if let Some(masked) = self.masked(value.as_bytes()) {
                *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    pub fn body(
        self: &Arc<Self>,
        body: impl http_body::Body<Data = Bytes, Error = BoxError> + Send + Sync + Unpin + 'static,
    ) -> Body {
        Scrubbed {
            scrubber: self.clone(),
            body,
            held: Bytes::new(),
            held_masked: Bytes::new(),
            ended: false,
        }
        .boxed()
    }

    /// `None` if there is nothing to mask.
    pub fn masked(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for form in &self.forms {
            let mut from = 0;
            // One byte on, not past the match: occurrences may overlap.
            while let Some(start) = form.find(&text[from..]).map(|offset| from + offset) {
                masked.get_or_insert_with(|| text.to_vec())[start..start + form.needle().len()]
                    .fill(MASK);
                from = start + 1;
            }
        }
        masked
    }

    /// The length of the longest end of `text` that could be the start of a secret.
    fn undecided(&self, text: &[u8]) -> usize {
        let for_form = |form: &[u8]| {
            let tail = &text[text.len().saturating_sub(form.len() - 1)..];
            let mut starts = memchr::memchr_iter(form[0], tail);
            starts
                .find(|start| form.starts_with(&tail[*start..]))
                .map(|start| tail.len() - start)
        };
        self.forms().filter_map(for_form).max().unwrap_or(0)
    }
}

/// Holds back only bytes that could be the start of a secret, so events are not delayed.
struct Scrubbed<B> {
    scrubber: Arc<Scrubber>,
    body: B,
    held: Bytes,
    /// `held`, with whatever part of it an earlier match already covers masked.
    held_masked: Bytes,
    ended: bool,
}

impl<B: http_body::Body> Scrubbed<B> {
    fn scrub(&mut self, chunk: Bytes) -> Bytes {
        let text = if self.held.is_empty() {
            chunk
        } else {
            [&self.held[..], &chunk].concat().into()
        };
        let mut masked = self.scrubber.masked(&text);
        for (index, _) in self
            .held_masked
            .iter()
            .zip(&self.held)
            .enumerate()
            .filter(|(_, (now, was))| now != was)
        {
            masked.get_or_insert_with(|| text.to_vec())[index] = MASK;
        }
        let mut masked = masked.map_or_else(|| text.clone(), Bytes::from);
        let undecided = if self.body.is_end_stream() {
            0
        } else {
            self.scrubber.undecided(&text)
        };
        // Copies, so that a few held bytes do not keep the connection's read buffer from being reused.
        self.held = Bytes::copy_from_slice(&text[text.len() - undecided..]);
        self.held_masked = Bytes::copy_from_slice(&masked[text.len() - undecided..]);
        masked.truncate(text.len() - undecided);
        masked
    }
}

impl<B: http_body::Body<Data = Bytes, Error = BoxError> + Unpin> http_body::Body for Scrubbed<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.ended {
            let clean = match ready!(Pin::new(&mut self.body).poll_frame(cx)?) {
                // Trailers are not passed on.
                Some(frame) => frame
                    .into_data()
                    .map(|chunk| self.scrub(chunk))
                    .unwrap_or_default(),
                None => {
                    self.ended = true;
                    self.held.clear();
                    std::mem::take(&mut self.held_masked)
                }
            };
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && (self.ended || self.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |left| {
            SizeHint::with_exact(left + self.held.len() as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::StreamBody;

    use super::*;

    fn chunks_out(scrubber: &Arc<Scrubber>, chunks: Vec<Vec<u8>>) -> Vec<Bytes> {
        let frames = stream::iter(
            chunks
                .into_iter()
                .map(|chunk| Ok(Frame::data(chunk.into()))),
        );
        let mut body = scrubber.body(StreamBody::new(frames));
        std::iter::from_fn(|| body.frame().now_or_never()?)
            .map(|frame| frame.unwrap().into_data().unwrap())
            .collect()
    }

    #[test]
    fn any_split_gives_the_same_masked_text() {
        let scrubber = Arc::new(Scrubber::new(["abab".to_owned(), "bba".to_owned()]));
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let text: Vec<u8> = (0..random.usize(..24))
                .map(|_| b"abc"[random.usize(..3)])
                .collect();
            let mut expected = text.clone();
            for start in 0..text.len() {
                for secret in ["abab", "bba"]
                    .iter()
                    .filter(|secret| text[start..].starts_with(secret.as_bytes()))
                {
                    expected[start..start + secret.len()].fill(MASK);
                }
            }
            let chunks = text
                .chunk_by(|_, _| random.bool())
                .map(<[u8]>::to_vec)
                .collect();
            assert_eq!(
                chunks_out(&scrubber, chunks).concat(),
                expected,
                "{}",
                text.escape_ascii()
            );
        }
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let scrubber = Arc::new(Scrubber::new(["s3/cret".to_owned()]));
        let chunks = ["data: 1\n\n", "data: s3", "x s3\\/cret s3%2Fcret"]
            .map(|chunk| chunk.into())
            .into();
        assert_eq!(
            chunks_out(&scrubber, chunks),
            ["data: 1\n\n", "data: ", "s3x ******** *********"]
        );
    }
}
