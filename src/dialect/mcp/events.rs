//! Finds the response in an answer, which is that one message or a stream of events.

use std::collections::BTreeMap;

use http::HeaderMap;
use serde_json::value::RawValue;

use crate::dialect::media_type;

/// A message's members, each as it was written.
pub type Members = BTreeMap<String, Box<RawValue>>;

pub enum Found {
    Response(Members),
    /// A message past the cap. Little but a result is that large.
    TooLarge,
}

pub struct Finder {
    is_stream: bool,
    most: usize,
    line: Vec<u8>,
    after_return: bool,
    data: Vec<u8>,
    found: Option<Found>,
}

impl Finder {
    pub fn new(headers: &HeaderMap, most: usize) -> Self {
        Self {
            is_stream: media_type(headers).is_some_and(|kind| kind == "text/event-stream"),
            most,
            line: Vec::new(),
            after_return: false,
            data: Vec::new(),
            found: None,
        }
    }

    /// True once the response is found.
    pub fn read(&mut self, chunk: &[u8]) -> bool {
        if !self.is_stream {
            append(&mut self.data, chunk, self.most);
            return false;
        }
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            let follows_return = std::mem::replace(&mut self.after_return, piece.ends_with(b"\r"));
            match piece {
                _ if self.found.is_some() => break,
                b"\n" if follows_return => {}
                [text @ .., b'\r' | b'\n'] => {
                    append(&mut self.line, text, self.most);
                    self.end_line();
                }
                text => append(&mut self.line, text, self.most),
            }
        }
        self.found.is_some()
    }

    /// `is_whole` is false if the body broke off.
    pub fn finish(mut self, is_whole: bool) -> Option<Found> {
        if !self.is_stream && is_whole {
            self.end_message();
        }
        self.found
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            self.end_message();
        } else if let Some(data) = line.strip_prefix(b"data:") {
            // A line that was cut must still count as past the cap, so its name is made up for.
            append(&mut self.data, b"\n    ", self.most);
            append(&mut self.data, data, self.most);
        }
    }

    fn end_message(&mut self) {
        let data = std::mem::take(&mut self.data);
        let is_response = |members: &Members| {
            !members.contains_key("method")
                && (members.contains_key("result") || members.contains_key("error"))
        };
        self.found = match data.len() > self.most {
            true => Some(Found::TooLarge),
            false => (serde_json::from_slice(&data).ok().filter(is_response)).map(Found::Response),
        };
    }
}

/// Keeps one byte more than `most`, to show that there was more.
fn append(to: &mut Vec<u8>, bytes: &[u8], most: usize) {
    let room = most.saturating_add(1) - to.len();
    to.extend(&bytes[..bytes.len().min(room)]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Answer;

    fn found(stream: &str, size: usize, most: usize) -> Option<Found> {
        let head = Answer::new(http::StatusCode::OK, "text/event-stream", "");
        let mut finder = Finder::new(&head.headers, most);
        for chunk in stream.as_bytes().chunks(size) {
            finder.read(chunk);
        }
        finder.finish(true)
    }

    #[test]
    fn the_response_is_found_under_any_split_and_line_ending() {
        let stream = ": hello\n\nid: 1\ndata:\n\ndata: {\"id\":1,\"method\":\"ping\"}\n\n\
            event: message\ndata: {\"id\":7,\ndata:\"result\":{\"n\":1e999}}\n\ndata: {}\n\n";
        for ending in ["\n", "\r", "\r\n"] {
            for size in 1..20 {
                let Some(Found::Response(members)) = found(&stream.replace('\n', ending), size, 99)
                else {
                    panic!("nothing in pieces of {size}");
                };
                assert_eq!(members["result"].get(), "{\"n\":1e999}");
            }
        }
        assert!(found(&stream[..stream.len() - 11], 5, 99).is_none());
        assert!(matches!(found(stream, 5, 20), Some(Found::TooLarge)));
    }
}
