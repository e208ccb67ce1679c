//! The admin socket, and its routes.

use std::{io, path::Path, sync::Arc};

use anyhow::anyhow;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::{get, post},
};
use tokio::net::UnixListener;

use super::{
    api::{self, Operation},
    handlers::Admin,
};

/// The caller holds the state folder's lock, so a socket that is already there is a dead broker's.
pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    crate::ingress::bind_unix(path, 0o600).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => anyhow!(
            "{} is too long for a socket; choose a shorter state_dir",
            path.display()
        ),
        _ => anyhow!("{} can't be made: {error}", path.display()),
    })
}

pub async fn serve(listener: UnixListener, admin: Arc<Admin>) -> io::Result<()> {
    let routes = api::routes().route("/v1/openapi.json", get(async || Json(api::description())));
    axum::serve(
        listener,
        routes
            .layer(DefaultBodyLimit::max(16 * 1024 * 1024))
            .with_state(admin),
    )
    .await
}

pub(super) fn route<O: Operation, F>(handle: fn(Arc<Admin>, O) -> F) -> Router<Arc<Admin>>
where
    F: Future<Output = anyhow::Result<O::Reply>> + Send + 'static,
{
    let handler = move |State(admin), Json(operation)| async move {
        handle(admin, operation)
            .await
            .map(Json)
            .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))
    };
    Router::new().route(O::PATH, post(handler))
}
