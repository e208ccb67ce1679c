//! Keeps text text. Templates print nothing except through one of these escapers (`askama.toml`).

use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};
use jiff::Timestamp;

use crate::{effect::unseen, ledger::clock};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Escapes HTML, and spells out each character that would be unseen or would reorder others.
#[derive(Clone, Copy)]
pub struct Visible;

/// The same, with markup around those characters, so not for attributes.
#[derive(Clone, Copy)]
pub struct Highlighted;

impl Escaper for Visible {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        escape(out, text, ["‹", "›"])
    }
}

impl Escaper for Highlighted {
    fn write_escaped_str<W: Write>(&self, out: W, text: &str) -> fmt::Result {
        escape(out, text, ["<mark>", "</mark>"])
    }
}

fn escape(mut out: impl Write, text: &str, [open, close]: [&str; 2]) -> fmt::Result {
    for (seen, unseen) in unseen::split(text) {
        Html.write_escaped_str(&mut out, seen)?;
        if let Some(unseen) = unseen {
            write!(out, "{open}U+{:04X}{close}", u32::from(unseen))?;
        }
    }
    Ok(())
}

pub fn in_query(value: &str) -> impl fmt::Display {
    utf8_percent_encode(value, NON_ALPHANUMERIC)
}

pub fn task_link(task: impl fmt::Display) -> String {
    format!("/task?name={}", in_query(&task.to_string()))
}

pub fn exactly(time: &Timestamp) -> impl fmt::Display {
    time.strftime("%Y-%m-%d %H:%M:%S UTC")
}

/// Such as "5 min ago" or "in 2 h".
pub fn roughly(time: &Timestamp) -> String {
    let ahead = time.as_second() - clock::now().as_second();
    let span = match ahead.abs() {
        0..60 if ahead > 0 => "under a minute".to_owned(),
        0..60 => return "just now".to_owned(),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    match ahead > 0 {
        true => format!("in {span}"),
        false => format!("{span} ago"),
    }
}

pub fn capitalised(text: impl fmt::Display) -> String {
    let mut text = text.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visible(text: &str) -> String {
        let mut out = String::new();
        Visible.write_escaped_str(&mut out, text).unwrap();
        out
    }

    #[test]
    fn what_can_t_be_seen_is_spelled_out() {
        let unseen = "\0\n\r\u{1b}\u{85}\u{a0}\u{ad}\u{61c}\u{200b}\u{202e}\u{2028}\u{2066}\
            \u{3164}\u{e000}\u{fe0f}\u{feff}\u{e0041}\u{e0100}";
        for letter in unseen.chars() {
            let expected = format!("a‹U+{:04X}›b", u32::from(letter));
            assert_eq!(visible(&format!("a{letter}b")), expected);
        }
    }

    #[test]
    fn ordinary_writing_stays_and_markup_does_not() {
        let ordinary = "Grüße,\tनमस्ते, שלום, 你好 🙂";
        assert_eq!(visible(ordinary), ordinary);
        assert_eq!(visible("<a b='\"&"), "&#60;a b=&#39;&#34;&#38;");
    }
}
