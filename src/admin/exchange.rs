//! The one operation that is open to CI jobs, at a reverse listener: an identity for a task token.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, Serialize};

use super::{Environment, api::IssuedGrant};
use crate::{
    broker::{Application, respond},
    dialect::Answer,
    effect::{Origin, Refusal},
    ingress::{Proxy, reverse::ExchangeDesk},
    upstream::{Body, pem_of},
};

const MOST_BYTES: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExchangeIdentity {
    pub token: String,
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// Where the job will keep `ca.pem` and `bundle.pem`. Without it, `env` is empty.
    pub folder: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Exchanged {
    #[serde(flatten)]
    pub issued: IssuedGrant,
    /// The broker's authority, as PEM.
    pub ca: String,
}

pub struct Desk {
    pub proxy: Arc<Proxy>,
    pub environment: Environment,
    /// Set if the proxy is on every address and the settings advertise none.
    pub proxy_port: Option<u16>,
}

impl Desk {
    pub fn open(self) -> ExchangeDesk {
        let desk = Arc::new(self);
        Arc::new(move |request, gateway| {
            // A task of its own, so that a client that leaves can't stop it half-way.
            let answering = tokio::spawn(desk.clone().answer(request, gateway));
            let failed = || {
                respond(Answer::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "text/plain",
                    "",
                ))
            };
            Box::pin(async move { answering.await.unwrap_or_else(|_| failed()) })
        })
    }

    async fn answer(self: Arc<Self>, request: Request<Body>, gateway: Origin) -> Response<Body> {
        let ((head, body), mut folder) = (request.into_parts(), None);
        let asked = read(body).await.filter(|_| head.method == Method::POST);
        let application = asked.map(|asked| {
            folder = asked.folder;
            Application {
                token: asked.token,
                inputs: asked.set,
            }
        });
        let application = application.ok_or_else(|| {
            Refusal::ambiguous(r#"An exchange is a POST of {"token": "..."}, up to 64 KiB."#)
                .next("Run `effectgate exchange`.")
        });
        let new = match self
            .proxy
            .broker
            .exchange_identity(&head, application)
            .await
        {
            Ok(new) => new,
            Err(refusal) => return refusal,
        };
        let mut issued = (self.for_job(gateway, folder.as_deref().unwrap_or("."))).issued(new);
        issued.env.retain(|_, _| folder.is_some());
        let ca = pem_of(self.proxy.authority.load().certificates());
        let mut answer = Answer::json(StatusCode::OK, &serde_json::json!(Exchanged { issued, ca }));
        (answer.headers).insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        respond(answer)
    }

    fn for_job(&self, gateway: Origin, folder: &str) -> Environment {
        let beside = |port| {
            gateway
                .with_port(port)
                .without_tls()
                .authority()
                .to_string()
        };
        Environment {
            proxy: self
                .proxy_port
                .map_or(self.environment.proxy.clone(), beside),
            bundle: format!("{folder}/bundle.pem"),
            ca_certificate: format!("{folder}/ca.pem"),
            gateway: Some(gateway),
            ..self.environment.clone()
        }
    }
}

async fn read(body: Body) -> Option<ExchangeIdentity> {
    let reading = Limited::new(body, MOST_BYTES).boxed().collect();
    let body = tokio::time::timeout(PATIENCE, reading).await.ok()?.ok()?;
    serde_json::from_slice(&body.to_bytes()).ok()
}
