//! The characters that a reader would not see, and that can therefore hide something from them.

use std::{fmt::Write, sync::LazyLock};

use regex::Regex;

/// `text` in pieces, each with the unseen character that follows it.
pub fn split(text: &str) -> Vec<(&str, Option<char>)> {
    // Controls, formats, private and unassigned code points, odd spaces, and letters without ink.
    static UNSEEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u{2800}\u{FFFD}--[ \t]]").ok()
    });
    let (mut pieces, mut done) = (Vec::new(), 0);
    for found in UNSEEN.iter().flat_map(|class| class.find_iter(text)) {
        pieces.push((&text[done..found.start()], found.as_str().chars().next()));
        done = found.end();
    }
    pieces.push((&text[done..], None));
    pieces
}

/// For a terminal, with an escape for whatever it would obey or hide.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for (seen, unseen) in split(text) {
        shown.push_str(seen);
        let _ = unseen.map(|unseen| write!(shown, "{}", unseen.escape_unicode()));
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_hides_code_is_spelt_out() {
        let shown = super::escaped("é \"a\"\t\u{1b}[2J\u{202e}\u{3164}\u{e0100}");
        assert_eq!(shown, "é \"a\"\t\\u{1b}[2J\\u{202e}\\u{3164}\\u{e0100}");
    }
}
