//! Replaces the URLs that a pattern finds in a body of any size, and leaves every other byte.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::try_unfold};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use regex::bytes::{Captures, Regex};

use crate::upstream::{Body, BoxError};

/// Longer than any URL that a server takes. A longer match may be missed.
const LONGEST_MATCH: usize = 16 * 1024;

/// `edit` gives what is to stand in place of a match's group `url`, if anything.
pub fn rewritten(
    body: Body,
    pattern: &'static Regex,
    edit: impl Fn(&Captures<'_>) -> Option<Vec<u8>> + Send + Sync + 'static,
) -> Body {
    let start = Some((body.into_data_stream(), Vec::new(), edit));
    let frames = try_unfold(start, move |state| async move {
        let Some((mut chunks, mut text, edit)) = state else {
            return Ok::<_, BoxError>(None);
        };
        let mut has_ended = false;
        while !has_ended && text.len() < 4 * LONGEST_MATCH {
            let chunk = chunks.try_next().await?;
            has_ended = chunk.is_none();
            text.extend(chunk.unwrap_or_default());
        }
        let decided = text.len() - if has_ended { 0 } else { LONGEST_MATCH };
        let (edited, used) = substitute(&text, decided, pattern, &edit);
        text.drain(..used);
        let rest = (!has_ended).then_some((chunks, text, edit));
        Ok(Some((Frame::data(Bytes::from(edited)), rest)))
    });
    BodyExt::boxed(StreamBody::new(frames))
}

/// Edits the matches that start before `until`, and says how much of `text` the result stands for.
pub fn substitute(
    text: &[u8],
    until: usize,
    pattern: &Regex,
    edit: &impl Fn(&Captures<'_>) -> Option<Vec<u8>>,
) -> (Vec<u8>, usize) {
    let (mut edited, mut used) = (Vec::with_capacity(text.len()), 0);
    let matches = pattern.captures_iter(text);
    for found in matches.take_while(|found| found.get_match().start() < until) {
        if let (Some(old), Some(new)) = (found.name("url"), edit(&found)) {
            edited.extend(&text[used..old.start()]);
            edited.extend(new);
            used = old.end();
        }
    }
    let end = used.max(until);
    edited.extend(&text[used..end]);
    (edited, end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_result_does_not_depend_on_how_the_body_arrives() {
        let pattern = Box::leak(Regex::new(r"<(?<url>\w+)>").unwrap().into());
        let text = "<old>, <kept> and some text; ".repeat(9_000);
        for size in [1, 4093, 70_001, text.len()] {
            let chunks = text.as_bytes().chunks(size).map(Bytes::copy_from_slice);
            let frames = Vec::from_iter(chunks.map(|chunk| Ok(Frame::data(chunk))));
            let body = BodyExt::boxed(StreamBody::new(futures_util::stream::iter(frames)));
            let edit = |found: &Captures<'_>| (&found["url"] == b"old").then(|| "newer".into());
            let result = rewritten(body, pattern, edit).collect().await.unwrap();
            assert!(result.to_bytes() == text.replace("old", "newer"), "{size}");
        }
    }
}
