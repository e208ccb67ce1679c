//! Calls the running broker.

use std::path::Path;

use anyhow::{Context, ensure};
use http::{Request, header};
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::api::Operation;

pub struct Client(UnixStream);

impl Client {
    pub async fn connect(socket: &Path) -> anyhow::Result<Self> {
        UnixStream::connect(socket)
            .await
            .map(Self)
            .with_context(|| {
                format!(
                    "no broker answers at {}; start `effectgate serve` with the same --config",
                    socket.display()
                )
            })
    }

    pub async fn call<O: Operation>(self, operation: O) -> anyhow::Result<O::Reply> {
        let (mut sender, connection) = http1::handshake(TokioIo::new(self.0)).await?;
        tokio::spawn(connection);
        let request = Request::post(O::PATH)
            .header(header::HOST, "effectgate")
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_string(&operation)?)?;
        let response = sender
            .send_request(request)
            .await
            .context("the broker did not answer")?;
        let status = response.status();
        let body = response.into_body().collect().await?.to_bytes();
        ensure!(status.is_success(), "{}", String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(&body)?)
    }
}
