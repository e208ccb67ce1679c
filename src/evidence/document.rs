//! Titled tables, written for a terminal or as Markdown, in which others' text stays text.

use std::fmt::{self, Display, Write};

/// A job summary on GitHub holds a mebibyte.
const MOST_MARKDOWN_ROWS: usize = 100;
const WIDEST_COLUMN: usize = 120;

pub struct Document {
    pub title: Vec<Cell>,
    pub tables: Vec<Table>,
}

/// One with no rows is left out. With no `columns`, each row is a name and its value.
pub struct Table {
    pub title: String,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

pub enum Cell {
    /// Our own words, with numbers and times.
    Own(String),
    /// Anything that came from elsewhere.
    Text(String),
    /// An address from the forge or the operator.
    Link(String),
}

impl Cell {
    pub fn own(words: impl Display) -> Self {
        Self::Own(words.to_string())
    }

    pub fn text(text: impl Display) -> Self {
        Self::Text(text.to_string())
    }

    fn plain(&self) -> String {
        match self {
            Self::Own(words) => words.clone(),
            Self::Text(text) | Self::Link(text) => inert(text),
        }
    }

    fn markdown(&self) -> String {
        match self {
            Self::Own(words) => words.clone(),
            Self::Link(url) if is_plain_url(url) => format!("<{url}>"),
            Self::Text(text) | Self::Link(text) if text.trim().is_empty() => String::new(),
            // Nothing in a code span is a link, a mention or markup. These three could end the
            // span or the cell, or start HTML in a renderer that looks for that first.
            Self::Text(text) | Self::Link(text) => {
                let escape =
                    |text: String, c: char| text.replace(c, &c.escape_unicode().to_string());
                format!(
                    "`{}`",
                    ['`', '|', '<'].into_iter().fold(inert(text), escape)
                )
            }
        }
    }
}

impl Document {
    pub fn text(&self) -> impl Display {
        fmt::from_fn(|f| {
            writeln!(f, "{}", joined(&self.title, Cell::plain, " "))?;
            self.filled().try_for_each(|table| table.write_text(f))
        })
    }

    pub fn markdown(&self) -> impl Display {
        fmt::from_fn(|f| {
            writeln!(f, "## {}", joined(&self.title, Cell::markdown, " "))?;
            self.filled().try_for_each(|table| table.write_markdown(f))
        })
    }

    fn filled(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| !table.rows.is_empty())
    }
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &'static [&'static str]) -> Self {
        Self {
            title: title.into(),
            columns,
            rows: Vec::new(),
        }
    }

    pub fn add<const N: usize>(&mut self, row: [Cell; N]) {
        self.rows.push(row.into());
    }

    fn write_text(&self, out: &mut impl Write) -> fmt::Result {
        let head: Vec<_> = self
            .columns
            .iter()
            .map(|name| name.to_uppercase())
            .collect();
        let rows = (self.rows.iter()).map(|row| row.iter().map(Cell::plain).collect());
        let rows: Vec<Vec<_>> = std::iter::once(head).chain(rows).collect();
        let width = |column: usize| {
            let widths = (rows.iter()).filter_map(|row| Some(row.get(column)?.chars().count()));
            widths.filter(|width| *width <= WIDEST_COLUMN).max()
        };
        let widths: Vec<_> = (0..self.columns.len().max(2)).map(width).collect();
        writeln!(out, "\n{}", self.title)?;
        for row in rows.iter().filter(|row| !row.is_empty()) {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                write!(line, "  {cell:width$}", width = width.unwrap_or(0))?;
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    fn write_markdown(&self, out: &mut impl Write) -> fmt::Result {
        writeln!(out, "\n### {}\n", self.title)?;
        if self.columns.is_empty() {
            let item = |row| writeln!(out, "- {}", joined(row, Cell::markdown, ": "));
            return self.rows.iter().map(Vec::as_slice).try_for_each(item);
        }
        writeln!(out, "| {} |", self.columns.join(" | "))?;
        writeln!(out, "|{}", "---|".repeat(self.columns.len()))?;
        let omitted = self.rows.len().saturating_sub(MOST_MARKDOWN_ROWS);
        for row in &self.rows[omitted..] {
            writeln!(out, "| {} |", joined(row, Cell::markdown, " | "))?;
        }
        if omitted > 0 {
            writeln!(
                out,
                "\nThe {omitted} rows before these are in the text and JSON forms."
            )?;
        }
        Ok(())
    }
}

/// One line that neither a terminal nor a CI runner acts on. Runners take `::name::` at the start
/// of a line for a command, and `##[name]` or `##vso[name]` anywhere in it.
pub fn inert(text: &str) -> String {
    let mut shown = String::new();
    for piece in text.split_inclusive(['"', '\'', '\\']) {
        let start = piece.trim_end_matches(['"', '\'', '\\']);
        shown.extend(start.escape_debug().chain(piece[start.len()..].chars()));
    }
    if shown.trim_start().starts_with("::") {
        shown = shown.replacen(':', r"\u{3a}", 1);
    }
    shown.replace("##", r"#\u{23}")
}

/// The same for indented JSON, where these can occur only inside strings. It means the same after.
pub fn inert_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && c.escape_debug().len() > 1 || c == '#' && shown.ends_with('#') {
            let units = c.encode_utf16(&mut [0; 2]).to_vec();
            shown.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

fn is_plain_url(url: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:/?#&=%+".contains(&byte);
    (url.starts_with("https://") || url.starts_with("http://"))
        && url.bytes().all(is_plain)
        && !url.contains("##")
}

fn joined(cells: &[Cell], show: fn(&Cell) -> String, between: &str) -> String {
    cells.iter().map(show).collect::<Vec<_>>().join(between)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_left_for_a_terminal_or_a_runner() {
        for (text, shown) in [
            (
                r#"naïve "quotes" and a \ stay"#,
                r#"naïve "quotes" and a \ stay"#,
            ),
            ("a\n::error::b\r", r"a\n::error::b\r"),
            (" ::add-mask::b", r" \u{3a}:add-mask::b"),
            ("\x1b[2J\u{9b}\u{202e}", r"\u{1b}[2J\u{9b}\u{202e}"),
            ("a ###[error] ##vso[b]", r"a #\u{23}#[error] #\u{23}vso[b]"),
        ] {
            assert_eq!(inert(text), shown);
            let json = inert_json(&serde_json::json!(text).to_string());
            assert!(!json.contains("##") && !json.contains(['\u{9b}', '\u{202e}']));
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }

    #[test]
    fn markdown_keeps_text_in_one_code_span_and_links_only_plain_addresses() {
        let hostile = Cell::text("` | <img> ![a](https://example.test) @all\n/close");
        let shown = r"`\u{60} \u{7c} \u{3c}img> ![a](https://example.test) @all\n/close`";
        assert_eq!(hostile.markdown(), shown);
        for (url, shown) in [
            ("https://example.test/a#b", "<https://example.test/a#b>"),
            ("https://example.test/>@all", "`https://example.test/>@all`"),
            ("javascript:alert", "`javascript:alert`"),
        ] {
            assert_eq!(Cell::Link(url.into()).markdown(), shown);
        }
    }

    #[test]
    fn a_long_table_in_markdown_says_what_it_leaves_out() {
        let mut table = Table::new("Numbers", &["Number"]);
        (1..=103).for_each(|number| table.add([Cell::own(number)]));
        let (title, tables) = (Vec::new(), vec![table]);
        let document = Document { title, tables };
        let markdown = document.markdown().to_string();
        assert!(markdown.contains("|---|\n| 4 |") && markdown.contains("The 3 rows before"));
        assert_eq!(document.text().to_string().lines().count(), 4 + 103);
    }
}
