//! What a handler answers with: a page, or a page that says what went wrong.

use std::fmt::Display;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;

use crate::ledger::LedgerError;

pub type Shown = Result<Response, Problem>;

pub fn show(page: &impl Template) -> Shown {
    Ok(Html(page.render().map_err(Problem::broken)?).into_response())
}

#[derive(Template)]
#[template(path = "problem.html")]
pub struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    pub fn not_found(message: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn broken(error: impl Display) -> Self {
        tracing::error!(%error, "the review page failed");
        let message = "The broker could not do this. Its log says why.";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        Self::broken(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}
