//! A fault in a grant, ceiling or settings file, shown where it stands.

use std::{ops::Range, sync::Arc};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    message: String,
    span: Option<Range<usize>>,
    /// The line may hold a secret, so it is named but not shown.
    hidden: bool,
    help: Vec<String>,
    beside: Option<Box<Excerpt>>,
}

/// The rule of another file that a mistake conflicts with.
#[derive(Debug)]
pub(super) struct Excerpt {
    pub file: Arc<str>,
    pub text: Arc<str>,
    pub span: Range<usize>,
}

impl Mistake {
    pub fn at(span: Range<usize>, message: impl ToString) -> Self {
        Self::near(Some(span), message)
    }

    pub fn anywhere(message: impl ToString) -> Self {
        Self::near(None, message)
    }

    pub(super) fn near(span: Option<Range<usize>>, message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            span,
            hidden: false,
            help: Vec::new(),
            beside: None,
        }
    }

    #[must_use]
    pub fn hidden(mut self) -> Self {
        self.hidden = true;
        self
    }

    #[must_use]
    pub fn help(mut self, advice: impl ToString) -> Self {
        self.help.push(advice.to_string());
        self
    }

    /// Names the one of `known` that `written` is most likely a misspelling of, if there is one.
    #[must_use]
    pub fn suggest(self, written: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Self {
        match likeliest(written, known) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None => self,
        }
    }

    #[must_use]
    pub(super) fn beside(mut self, excerpt: Option<Excerpt>) -> Self {
        self.beside = excerpt.map(Box::new);
        self
    }

    /// The message, with the file's name, the line and a caret.
    pub fn render(&self, file: &str, text: &str) -> String {
        let message = &self.message;
        let span = self.span.clone();
        let span = span.filter(|span| text.get(span.clone()).is_some());
        let line = span.as_ref().map(|span| {
            let before = text[..span.start].matches('\n').count();
            (before + 1, text.lines().nth(before).unwrap_or_default())
        });
        let disguise = line.and_then(|(_, line)| disguise(line));
        let help = disguise.into_iter().chain(self.help.iter().map(|s| &**s));
        let (title, span) = match line {
            None => (format!("{file}: {message}"), None),
            Some((number, _)) if self.hidden => (format!("{file}:{number}: {message}"), None),
            Some(_) => (message.clone(), span),
        };
        let own = span.map(|span| (file, text, AnnotationKind::Primary.span(span)));
        let other = self.beside.as_deref().map(|Excerpt { file, text, span }| {
            (&**file, &**text, AnnotationKind::Context.span(span.clone()))
        });
        let snippets = (own.into_iter().chain(other))
            .map(|(file, text, mark)| Snippet::source(text).path(file).annotation(mark));
        let report = Group::with_title(Level::ERROR.no_name().primary_title(title))
            .elements(snippets)
            .elements(help.map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[report])
    }

    /// Puts serde's wording into that of a TOML file. `keys` amends the keys that it expected.
    pub(super) fn of_toml(error: &toml::de::Error, keys: impl FnOnce(&mut Vec<&str>)) -> Self {
        let span = error.span().filter(|span| span.end > 0);
        let message = error.message().trim_end();
        let unknown = [("field", "key"), ("variant", "value")]
            .into_iter()
            .find_map(|(serde, what)| {
                let rest = message.strip_prefix(&format!("unknown {serde} `"))?;
                Some((what, rest.rsplit_once("`, expected ")?))
            });
        let Some((what, (written, expected))) = unknown else {
            return Self::near(span, in_toml_terms(message));
        };
        let mut known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        keys(&mut known);
        let mistake = Self::near(span, format!("unknown {what} `{}`", written.escape_debug()));
        let mistake = mistake.suggest(written, &known);
        match mistake.help.is_empty() {
            true => mistake.help(format!("the {what}s here are: {}", known.join(", "))),
            false => mistake,
        }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self::of_toml(&error, |_| {})
    }
}

/// The one of `known` that `written` is, or is most likely a misspelling of.
pub fn likeliest(written: &str, known: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    let written = written.to_lowercase();
    let length = written.chars().count();
    let scored = known.into_iter().filter(|_| length <= 64).map(|name| {
        let name = name.as_ref();
        let distance = strsim::osa_distance(&written, &name.to_lowercase());
        (distance, name.to_owned())
    });
    let (distance, name) = scored.min()?;
    (distance <= (length / 3).max(1)).then_some(name)
}

fn in_toml_terms(message: &str) -> String {
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing");
    }
    let (found, expected) = message.split_once(", expected ").unwrap_or((message, ""));
    let expected = match (found, expected) {
        ("invalid boolean" | "invalid float" | "string values must be quoted", _) => {
            return "text needs quotes around it".into();
        }
        ("invalid basic string" | "invalid literal string", _) => {
            return "the closing quote is missing".into();
        }
        ("missing escaped value", _) => {
            return "a backslash starts an escape here; write `/`, or use single quotes".into();
        }
        ("carriage return must be followed by newline", _) => {
            return "lines end in a bare CR; save the file with LF or CRLF".into();
        }
        _ if !found.starts_with("invalid type") && !found.starts_with("invalid value") => {
            return message.into();
        }
        ("invalid type: map", _) => {
            return "no such table fits here: a header that can repeat takes double brackets, as \
                    [[repo]] does, and any other takes single ones, as [repo.push] does"
                .into();
        }
        (_, "a sequence") => "a list, in square brackets",
        (_, "u32" | "u64" | "usize") => "a whole number, without quotes and not negative or huge",
        (_, "a string") => "text, in quotes",
        (_, "a boolean") => "true or false, without quotes",
        (_, other) if other.starts_with("struct ") => "a table",
        (_, other) => other,
    };
    format!("expected {expected}")
}

/// Word processors and chat programs swap in characters that look like TOML's own.
fn disguise(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        return Some("this is a Markdown code fence; remove it");
    }
    let before_comment = line.split(" # ").next()?;
    before_comment.chars().find_map(|found| match found {
        '‘' | '’' | '“' | '”' | '„' => {
            Some("this line has curly quotes; TOML takes only \" and '")
        }
        '\u{a0}' | '\u{202f}' | '\u{3000}' => {
            Some("this line has a no-break or wide space; type a plain one")
        }
        '\u{200b}'..='\u{200f}' | '\u{2060}' => {
            Some("this line has an invisible character; type the line afresh")
        }
        '\u{ff01}'..='\u{ff5e}' => Some("this line has full-width characters; type plain ones"),
        _ => None,
    })
}
