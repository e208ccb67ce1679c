//! A fault in a grant or settings file, shown where it stands.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    message: String,
    span: Option<Range<usize>>,
    /// The line may hold a secret, so it is named but not shown.
    hidden: bool,
}

impl Mistake {
    pub fn at(span: Range<usize>, message: impl ToString) -> Self {
        Self {
            span: Some(span),
            ..Self::anywhere(message)
        }
    }

    pub fn anywhere(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            span: None,
            hidden: false,
        }
    }

    #[must_use]
    pub fn hidden(mut self) -> Self {
        self.hidden = true;
        self
    }

    /// The message, with the file's name, the line and a caret.
    pub fn render(&self, file: &str, text: &str) -> String {
        let message = &self.message;
        match self
            .span
            .clone()
            .filter(|span| text.get(span.clone()).is_some())
        {
            None => format!("{file}: {message}"),
            Some(span) if self.hidden => {
                let line = text[..span.start].matches('\n').count() + 1;
                format!("{file}:{line}: {message}")
            }
            Some(span) => {
                let caret = AnnotationKind::Primary.span(span);
                let snippet = Snippet::source(text).path(file).annotation(caret);
                let title = Level::ERROR.no_name().primary_title(message);
                Renderer::plain().render(&[title.element(snippet)])
            }
        }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self {
            span: error.span().filter(|span| span.end > 0),
            ..Self::anywhere(error.message().trim_end())
        }
    }
}
