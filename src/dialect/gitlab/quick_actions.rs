//! GitLab runs a line such as `/merge` in a description or a note. Here such lines become text.
//!
//! A command must start in the first column, so every line that has the shape of one is moved out
//! of it, in a way that Markdown does not show. That needs no list of commands, and does not depend
//! on agreeing with GitLab about where a code block or a quote ends.

/// The text as it is checked and sent.
pub fn defused(text: &str) -> String {
    // GitLab drops carriage returns before it looks, so `/mer\rge` is a command.
    let mut text = text.replace('\r', "");
    // At the very start a space would not last, if the text is ever trimmed.
    let trimmed = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    if is_command(trimmed) {
        text.insert(text.len() - trimmed.len(), '\\');
    }
    let (mut defused, mut rest) = (String::with_capacity(text.len()), text.as_str());
    while !rest.is_empty() {
        let block;
        (block, rest) = rest.split_at(next_block(rest));
        if block.lines().any(is_command) {
            defused.extend(block.split_inclusive('\n').flat_map(|line| [" ", line]));
        } else {
            defused.push_str(block);
        }
    }
    defused
}

/// One word after a slash. With more punctuation it is a path or a comment, which GitLab leaves.
fn is_command(line: &str) -> bool {
    let name = (line.strip_prefix('/')).and_then(|rest| rest.split(char::is_whitespace).next());
    let is_foreign = |letter: char| letter.is_ascii_punctuation() && !"_-".contains(letter);
    name.is_some_and(|name| !name.is_empty() && !name.contains(is_foreign))
}

/// The length of the first line, or of the fenced code that it opens. Markdown takes a fence's
/// indentation off the lines within, so code that is indented as a whole shows as it was written.
fn next_block(text: &str) -> usize {
    let mut lines = text.split_inclusive('\n');
    let first = lines.next().unwrap_or_default();
    let mut length = first.len();
    let Some(mark) = ['`', '~'].into_iter().find(|mark| first.starts_with(*mark)) else {
        return length;
    };
    let (fence, label) = first.split_at(length - first.trim_start_matches(mark).len());
    if fence.len() < 3 || label.contains('`') {
        return length;
    }
    for line in lines {
        length += line.len();
        if line.starts_with(fence) && line.trim_end().chars().all(|letter| letter == mark) {
            break;
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn commands_leave_the_first_column() {
        for (text, expected) in [
            ("/merge", "\\/merge"),
            (" /merge", " \\/merge"),
            ("\n \n/close\n/LABEL ~a", "\n \n\\/close\n /LABEL ~a"),
            ("Done.\r\n\r/mer\rge\t\r\n", "Done.\n /merge\t\n"),
            ("> Quoted\n/not_yet_known x", "> Quoted\n /not_yet_known x"),
            ("So:\n/cloſe", "So:\n /cloſe"),
            ("```a``` b\n/close\nc", "```a``` b\n /close\nc"),
            (
                "Add:\n```gitignore\n*.o\n/target\n```\nThanks.",
                "Add:\n ```gitignore\n *.o\n /target\n ```\nThanks.",
            ),
        ] {
            assert_eq!(defused(text), expected);
        }
    }

    #[test]
    fn other_text_stays_as_it_is() {
        let text = "/usr/bin/env fails\n/index.html\n/\n// a\n```c\n/* b */\n```\n a /close\n";
        assert_eq!(defused(text), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_command_is_left_and_no_word_is_lost(
            text in "(/close|/|```|~~~|>>>|<p>|a| |\t|\r|\n|\n){0,24}",
        ) {
            let defused = defused(&text);
            let command = regex::Regex::new(r"(?m)^/close( .*)?\s*$").unwrap();
            prop_assert!(!command.is_match(defused.trim()));
            let words = |text: &str| text.replace([' ', '\r', '\\'], "");
            prop_assert_eq!(words(&defused), words(&text));
        }
    }
}
