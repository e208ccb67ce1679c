//! The review page: rendered here, with no script, on a listener that no task can reach.
//!
//! A request passes `guard`, which keeps other sites out. A handler that shows or changes anything
//! takes a `Reviewer`, which only a live session makes, and a form only as `Posted`.

mod describe;
mod diff;
mod frame;
mod guard;
mod listener;
mod login;
mod requests;
mod tasks;
mod text;
mod timeline;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::header::CONTENT_TYPE,
    middleware,
    routing::{get, post},
};

pub use listener::ReviewListener;

use crate::{broker::Broker, effect::Origin};

const LARGEST_FORM: usize = 32 * 1024;

struct Site {
    broker: Arc<Broker>,
    url: Origin,
    session: Duration,
    guesses: login::Guesses,
}

fn routes(site: Arc<Site>) -> Router {
    let asset = |kind, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(requests::list))
        .route("/requests/{id}", get(requests::show).post(requests::decide))
        .route("/tasks", get(tasks::list))
        .route("/task", get(tasks::show))
        .route("/login", get(login::form).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/style.css", asset("text/css", include_str!("style.css")))
        .route(
            "/icon.svg",
            asset("image/svg+xml", include_str!("icon.svg")),
        )
        .fallback(async || frame::Problem::not_found("There is no such page."))
        .layer(DefaultBodyLimit::max(LARGEST_FORM))
        .layer(middleware::from_fn_with_state(site.clone(), guard::guard))
        .with_state(site)
}
