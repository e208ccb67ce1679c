//! One call whose answer is a little JSON, for the broker's and the command line's own needs.

use std::time::Duration;

use http::{StatusCode, header, request::Builder};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use super::{Body, BoxError, Purpose, Upstream, full};
use crate::{dialect::USER_AGENT, effect::Refusal};

const MOST_BYTES: usize = 1 << 20;

impl Upstream {
    /// An answer that is not JSON reads as null. The error says why there is none.
    pub async fn ask(
        &self,
        request: Builder,
        body: Option<Value>,
        patience: Duration,
    ) -> Result<(StatusCode, Value), String> {
        let asking = async {
            let request = request.header(header::USER_AGENT, USER_AGENT);
            let request = match body {
                Some(body) => (request.header(header::CONTENT_TYPE, "application/json"))
                    .body(full(body.to_string())),
                None => request.body(Body::default()),
            };
            let sent = self.send(request?, Purpose::Write).await;
            let (head, body) = sent
                .map_err(|error| Refusal::from(error).message)?
                .into_parts();
            let body = Limited::new(body, MOST_BYTES).boxed().collect().await?;
            let json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
            Ok::<_, BoxError>((head.status, json))
        };
        let asked = tokio::time::timeout(patience, asking).await;
        let asked = asked.map_err(|_| format!("no answer came in {patience:?}"))?;
        asked.map_err(|error| error.to_string().trim_end_matches('.').to_owned())
    }
}
