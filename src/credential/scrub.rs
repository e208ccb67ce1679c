//! Masks a credential in answers, with a mask of the same length so that lengths stay true.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_automata::{MatchKind, util::prefilter::Prefilter};

use crate::upstream::{Body, BoxError};

const MASK: u8 = b'*';

/// How much of a form is searched for. More would only make the searcher larger.
const SOUGHT_BYTES: usize = 16;

/// All but the unreserved characters of RFC 3986.
pub(super) const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// One search finds every form, so an answer costs little more for a thousand tokens than for one.
pub struct Scrubber {
    /// Sorted.
    forms: Vec<Box<[u8]>>,
    /// Finds where a form may start. Without it, every place is tried.
    starts: Option<Prefilter>,
    shortest: usize,
    longest: usize,
    first_bytes: [bool; 256],
}

impl Scrubber {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
        let forms = secrets.flat_map(|secret| Self::quotings(&secret));
        let forms = BTreeSet::from_iter(forms.map(|form| form.into_bytes().into_boxed_slice()));
        let mut first_bytes = [false; 256];
        for form in &forms {
            first_bytes[usize::from(form[0])] = true;
        }
        let starts = BTreeSet::from_iter(
            forms
                .iter()
                .map(|form| &form[..form.len().min(SOUGHT_BYTES)]),
        );
        let lengths = || forms.iter().map(|form| form.len());
        Self {
            starts: Prefilter::new(MatchKind::LeftmostFirst, &Vec::from_iter(starts)),
            shortest: lengths().min().unwrap_or(usize::MAX),
            longest: lengths().max().unwrap_or(0),
            first_bytes,
            forms: forms.into_iter().collect(),
        }
    }

    /// A secret as it is, and as JSON or a URL would quote it.
    pub(super) fn quotings(secret: &str) -> BTreeSet<String> {
        let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
        let url = utf8_percent_encode(secret, URL_ESCAPED).to_string();
        // Encoders agree on letters and digits but not on punctuation, so the long pieces between
        // the usual suspects are masked as well. Short ones could be ordinary words.
        let is_telling = |piece: &&str| {
            piece.len() >= 16 || piece.len() >= 8 && piece.contains(|c: char| c.is_ascii_digit())
        };
        let pieces = secret
            .split(['+', '/', '=', '&', '<', '>', '\'', '"', '\\'])
            .filter(is_telling);
        let whole = [
            json.replace('/', "\\/"),
            json.replace('+', "\\u002B"),
            json,
            url.replace("%2F", "/"),
            url,
            secret.to_owned(),
        ];
        pieces.map(str::to_owned).chain(whole).collect()
    }

    /// Cookies go too: one earned with our credential is as good as the credential.
    pub fn headers(&self, headers: &mut HeaderMap) {
        let in_name = |name: &[u8]| {
            name.len() >= self.shortest
                && self.forms.iter().any(|form| {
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
        for (name, value) in headers.iter_mut() {
            let in_binary = || {
                let is_binary = name.as_str().ends_with("-bin");
                is_binary.then(|| self.masked_binary(value.as_bytes()))?
            };
            if let Some(masked) = self.masked(value.as_bytes()).or_else(in_binary) {
                *value = HeaderValue::try_from(masked).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// gRPC's binary metadata, its error details among them, is a list in base64.
    fn masked_binary(&self, list: &[u8]) -> Option<Vec<u8>> {
        let mut is_changed = false;
        let mask = |entry: &[u8]| {
            let encoded = entry.trim_ascii().split(|byte| *byte == b'=').next();
            let plain = BASE64_STANDARD_NO_PAD.decode(encoded.unwrap_or_default());
            let masked = plain.ok().and_then(|plain| self.masked(&plain));
            is_changed |= masked.is_some();
            masked.map_or_else(
                || entry.to_vec(),
                |masked| BASE64_STANDARD_NO_PAD.encode(masked).into(),
            )
        };
        let entries = Vec::from_iter(list.split(|byte| *byte == b',').map(mask));
        is_changed.then(|| entries.join(&b','))
    }

    pub fn body(
        self: Arc<Self>,
        body: impl http_body::Body<Data = Bytes, Error = BoxError> + Send + Sync + Unpin + 'static,
    ) -> Body {
        Scrubbed {
            scrubbing: Scrubbing::new(self),
            body,
            trailers: None,
            ended: false,
        }
        .boxed()
    }

    /// `None` if there is nothing to mask.
    pub fn masked(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut masked, mut from) = (None, 0);
        while text.len() - from >= self.shortest {
            if let Some(starts) = &self.starts {
                let Some(found) = starts.find(text, (from..text.len()).into()) else {
                    break;
                };
                from = found.start;
            }
            if let Some(length) = self.longest_form_at(&text[from..]) {
                masked.get_or_insert_with(|| text.to_vec())[from..from + length].fill(MASK);
            }
            // One byte on, not past the match: occurrences may overlap.
            from += 1;
        }
        masked
    }

    /// A form that starts `text` also starts every form that sorts between the two.
    fn longest_form_at(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            let form = self.forms[..self.forms.partition_point(|form| **form <= *text)].last()?;
            let shared = form.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared == form.len() {
                return Some(shared);
            }
            text = &text[..shared];
        }
    }

    /// The length of the longest end of `text` that could be the start of a secret.
    fn undecided(&self, text: &[u8]) -> usize {
        let is_start = |end: &&[u8]| {
            self.first_bytes[usize::from(end[0])] && {
                let next = self.forms.partition_point(|form| **form <= **end);
                self.forms
                    .get(next)
                    .is_some_and(|form| form.starts_with(end))
            }
        };
        let mut ends = (text.len().saturating_sub(self.longest)..text.len()).map(|at| &text[at..]);
        ends.find(is_start).map_or(0, <[u8]>::len)
    }
}

/// Holds back only bytes that could be the start of a secret, so events are not delayed.
pub struct Scrubbing {
    scrubber: Arc<Scrubber>,
    held: Bytes,
    /// `held`, with whatever part of it an earlier match already covers masked.
    held_masked: Bytes,
}

impl Scrubbing {
    pub fn new(scrubber: Arc<Scrubber>) -> Self {
        Self {
            scrubber,
            held: Bytes::new(),
            held_masked: Bytes::new(),
        }
    }

    /// What can be let go of so far. With `is_last` that is all, and the next chunk starts afresh.
    pub fn push(&mut self, chunk: Bytes, is_last: bool) -> Bytes {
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
        let undecided = if is_last {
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

struct Scrubbed<B> {
    scrubbing: Scrubbing,
    body: B,
    /// They wait behind the bytes that were held back.
    trailers: Option<Box<HeaderMap>>,
    ended: bool,
}

impl<B: http_body::Body<Data = Bytes, Error = BoxError> + Unpin> http_body::Body for Scrubbed<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)?);
            let clean = match frame.map(Frame::into_data) {
                Some(Ok(chunk)) => {
                    let is_last = self.body.is_end_stream();
                    self.scrubbing.push(chunk, is_last)
                }
                end => {
                    self.ended = true;
                    let trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    self.trailers = trailers.map(|mut trailers| {
                        self.scrubbing.scrubber.headers(&mut trailers);
                        trailers.into()
                    });
                    self.scrubbing.push(Bytes::new(), true)
                }
            };
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
        Poll::Ready(self.trailers.take().map(|all| Ok(Frame::trailers(*all))))
    }

    fn is_end_stream(&self) -> bool {
        self.scrubbing.held.is_empty()
            && self.trailers.is_none()
            && (self.ended || self.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |left| {
            SizeHint::with_exact(left + self.scrubbing.held.len() as u64)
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
        let mut body = scrubber.clone().body(StreamBody::new(frames));
        std::iter::from_fn(|| body.frame().now_or_never()?)
            .map(|frame| frame.unwrap().into_data().unwrap())
            .collect()
    }

    #[test]
    fn any_split_gives_the_same_masked_text() {
        const SECRETS: [&str; 4] = ["abab", "ababca", "bba", "bbaab"];
        let scrubber = Arc::new(Scrubber::new(SECRETS.map(String::from)));
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let text: Vec<u8> = (0..random.usize(..24))
                .map(|_| b"abc"[random.usize(..3)])
                .collect();
            let mut expected = text.clone();
            for start in 0..text.len() {
                for secret in SECRETS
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
