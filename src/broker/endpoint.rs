//! A service with its connections and its keyring. Every request out goes through here.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use rustls::ClientConfig;
use tokio::sync::Semaphore;

use super::lookups::Lookups;
use crate::{
    credential::{
        AskedRange, Credential, Keyring, ask_for_readable_encodings, decoded, scrub_messages,
    },
    dialect::{
        self, Audience, Dialect, drop_hop_headers,
        exchange::{TokenUrl, TokenUrls},
        grpc,
        streams::names_websocket,
    },
    effect::{Code, Limits, Origin, Refusal, Service, ServiceKind},
    upstream::{
        Body, BoxError, Destination, Network, Pooled, Purpose, SendError, Upstream, failing,
    },
};

/// A service of the operator's settings.
pub struct Declared {
    pub service: Arc<Service>,
    pub connect_to: Option<Origin>,
    pub tls: Arc<ClientConfig>,
    pub keyring: Option<Arc<Keyring>>,
    pub token_urls: Vec<TokenUrl>,
}

pub struct Endpoints {
    services: Arc<[Arc<Service>]>,
    pub(super) token_urls: TokenUrls,
    declared: HashMap<Arc<str>, Arc<Endpoint>>,
    /// The same with no credential, and held to public addresses.
    public_only: HashMap<Arc<str>, Arc<Endpoint>>,
    /// Hosts that only grants and redirects name.
    others: moka::sync::Cache<Origin, Arc<Endpoint>>,
    public_tls: Arc<ClientConfig>,
    network: Arc<dyn Network>,
    limits: Limits,
}

pub struct Endpoint {
    pub service: Arc<Service>,
    pub dialect: &'static dyn Dialect,
    /// One for each of the service's origins.
    upstreams: Vec<(Origin, Arc<Upstream>)>,
    keyring: Option<Arc<Keyring>>,
    /// Forges limit concurrent requests for each credential.
    turns: Option<Semaphore>,
    pub(super) lookups: LazyLock<Lookups>,
    pub(super) limits: Limits,
}

/// How one request is to be sent.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub origin: &'a Origin,
    pub audience: Audience,
    pub purpose: Purpose,
    pub patience: Patience,
}

/// Which limit is on the wait for an answer's head. It starts afresh while the request's body moves.
#[derive(Clone, Copy)]
pub enum Patience {
    Response,
    ForgeWrite,
}

impl Patience {
    pub fn limit(self, limits: &Limits) -> (Duration, &'static str) {
        match self {
            Self::Response => (limits.response_timeout, "limits.response_timeout"),
            Self::ForgeWrite => (limits.forge_write_timeout, "limits.forge_write_timeout"),
        }
    }
}

impl Endpoints {
    pub fn new(
        declared: Vec<Declared>,
        public_tls: Arc<ClientConfig>,
        network: Arc<dyn Network>,
        limits: Limits,
    ) -> Result<Self, BoxError> {
        let mut endpoints = Self {
            services: declared
                .iter()
                .map(|declared| declared.service.clone())
                .collect(),
            token_urls: TokenUrls::default(),
            declared: HashMap::new(),
            public_only: HashMap::new(),
            others: moka::sync::Cache::builder()
                .max_capacity(4096)
                .time_to_idle(Duration::from_secs(300))
                .build(),
            public_tls,
            network,
            limits,
        };
        for mut declared in declared {
            endpoints.token_urls.0.append(&mut declared.token_urls);
            let bare = Declared {
                service: declared.service.clone(),
                connect_to: declared.connect_to.clone(),
                tls: declared.tls.clone(),
                keyring: None,
                token_urls: Vec::new(),
            };
            let bare = endpoints.build(bare, false)?;
            endpoints
                .public_only
                .insert(bare.service.name.clone(), bare);
            let endpoint = endpoints.build(declared, true)?;
            endpoints
                .declared
                .insert(endpoint.service.name.clone(), endpoint);
        }
        Ok(endpoints)
    }

    pub fn services(&self) -> &Arc<[Arc<Service>]> {
        &self.services
    }

    pub(super) fn keyrings(&self) -> impl Iterator<Item = &Arc<Keyring>> {
        self.declared
            .values()
            .flat_map(|endpoint| &endpoint.keyring)
    }

    /// For a record that names its service.
    pub(super) fn named(&self, name: &str) -> Result<Arc<Endpoint>, Refusal> {
        let gone = || {
            Refusal::new(
                Code::UpstreamFailed,
                format!("The settings no longer declare {name}."),
            )
        };
        self.declared.get(name).cloned().ok_or_else(gone)
    }

    pub(super) fn of(&self, service: &Arc<Service>) -> Result<Arc<Endpoint>, Refusal> {
        if service.declared {
            return current(&self.declared, service);
        }
        // A registry that only the grant names has its dialect, and a public host's connections.
        if service.kind.is_registry() {
            let host = self.of(&Service::undeclared(service.origin.clone()).into())?;
            return Ok(Endpoint::new(
                service.clone(),
                host.upstreams.clone(),
                None,
                self.limits,
            ));
        }
        let build = || {
            let service = Arc::new(Service::undeclared(service.origin.clone()));
            let host = Declared {
                service,
                connect_to: None,
                tls: self.public_tls.clone(),
                keyring: None,
                token_urls: Vec::new(),
            };
            self.build(host, false)
        };
        let endpoint = self.others.try_get_with_by_ref(&service.origin, build);
        endpoint.map_err(|error| {
            Refusal::ambiguous(format!("{} can't be reached: {error}.", service.origin))
        })
    }

    pub(super) fn public_only(&self, service: &Arc<Service>) -> Result<Arc<Endpoint>, Refusal> {
        match service.declared {
            true => current(&self.public_only, service),
            false => self.of(service),
        }
    }

    /// For a URL that an answer pointed to: never with a credential, and at a declared service's
    /// address only if `vouched` for or that service is open to anyone anyway.
    pub(super) fn for_link(
        &self,
        origin: &Origin,
        vouched: bool,
        on_behalf_of: Option<&Arc<Service>>,
    ) -> Result<Arc<Endpoint>, Refusal> {
        let fits = |known: &&Arc<Endpoint>| {
            let is_open = known.keyring.is_none() && known.service.kind != ServiceKind::Tcp;
            known.service.is_at(origin) && (vouched || is_open)
        };
        let host = Arc::new(Service::undeclared(origin.clone()));
        let known = self
            .declared
            .values()
            .find(fits)
            .cloned()
            .map_or_else(|| self.of(&host), Ok)?;
        let upstreams = known
            .upstreams
            .iter()
            .filter(|(own, _)| own == origin)
            .cloned()
            .collect();
        Ok(Endpoint::new(
            on_behalf_of.unwrap_or(&host).clone(),
            upstreams,
            None,
            self.limits,
        ))
    }

    pub(super) fn close_idle_connections(&self) {
        let others = self.others.iter().map(|(_, endpoint)| endpoint);
        let declared = self.declared.values().chain(self.public_only.values());
        for endpoint in declared.cloned().chain(others) {
            endpoint
                .upstreams
                .iter()
                .for_each(|(_, upstream)| upstream.close_idle_connections());
        }
        self.others.run_pending_tasks();
    }

    fn build(&self, declared: Declared, may_be_private: bool) -> Result<Arc<Endpoint>, BoxError> {
        let Declared {
            service,
            connect_to,
            tls,
            keyring,
            ..
        } = declared;
        let upstream = |origin: &Origin| {
            let destination = Destination {
                origin: origin.clone(),
                connect_to: connect_to.clone(),
                may_be_private,
                tls: tls.clone(),
            };
            let upstream = Upstream::new(destination, self.network.clone(), &self.limits);
            upstream.map(|upstream| (origin.clone(), Arc::new(upstream)))
        };
        let upstreams = service.origins().map(upstream).collect::<Result<_, _>>()?;
        Ok(Endpoint::new(service, upstreams, keyring, self.limits))
    }
}

impl Endpoint {
    fn new(
        service: Arc<Service>,
        upstreams: Vec<(Origin, Arc<Upstream>)>,
        keyring: Option<Arc<Keyring>>,
        limits: Limits,
    ) -> Arc<Self> {
        Arc::new(Self {
            dialect: dialect::of(service.kind),
            turns: service
                .is_forge()
                .then(|| Semaphore::new(limits.forge_requests)),
            service,
            lookups: LazyLock::new(Lookups::new),
            upstreams,
            keyring,
            limits,
        })
    }

    pub(super) fn upstream(&self, origin: &Origin) -> Result<&Arc<Upstream>, Refusal> {
        let found = self.upstreams.iter().find(|(own, _)| own == origin);
        let elsewhere = || Refusal::ambiguous(format!("{origin} is not {}.", self.service.name));
        found.map(|(_, upstream)| upstream).ok_or_else(elsewhere)
    }

    pub(super) fn keyring(&self) -> Option<&Keyring> {
        self.keyring.as_deref()
    }

    /// Sends with the credential, and gives back an answer that is safe to show.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        credential: Option<&Credential>,
        dispatch: Dispatch<'_>,
    ) -> Result<Response<Body>, SendError> {
        let Dispatch {
            origin,
            audience,
            purpose,
            patience,
        } = dispatch;
        let (patience, setting) = patience.limit(&self.limits);
        let upstream = self.upstream(origin).map_err(SendError::Unsent)?;
        let mut range = None;
        if self.keyring.is_some() {
            // On other methods a range says what to write or delete.
            if request.method().is_safe() {
                range = AskedRange::widen(request.headers_mut());
            }
            ask_for_readable_encodings(request.headers_mut());
        }
        if let Some(credential) = credential {
            credential
                .apply(&mut request, audience)
                .map_err(SendError::Unsent)?;
        }
        let _turn = match &self.turns {
            Some(turns) => Some(turns.acquire().await),
            None => None,
        };
        let moved = (!request.body().is_end_stream()).then(|| watch_progress(request.body_mut()));
        let mut sending = std::pin::pin!(upstream.send(request, purpose));
        loop {
            match tokio::time::timeout(patience, &mut sending).await {
                Ok(response) => {
                    let response = self.cleaned(response?);
                    return Ok(match range {
                        Some(range) => range.narrow(response),
                        None => response,
                    });
                }
                Err(_)
                    if moved
                        .as_ref()
                        .is_some_and(|moved| moved.swap(false, Ordering::Relaxed)) => {}
                Err(_) => {
                    let waited = humantime::format_duration(patience);
                    let message = format!(
                        "{} gave no answer within {waited} ({setting}).",
                        self.service.name
                    );
                    return Err(SendError::Lost(
                        Refusal::new(Code::UpstreamTimeout, message).by(setting),
                    ));
                }
            }
        }
    }

    /// An answer that can't be scrubbed keeps its status, which may prove a write, but not its body.
    fn cleaned(&self, response: Response<Pooled>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        let (status, mut headers) = (head.status, head.headers);
        let upgrade = (head.extensions.remove::<OnUpgrade>()).filter(|_| names_websocket(&headers));
        let framing = headers.get_all(header::TRANSFER_ENCODING).iter();
        let is_plain = framing
            .map(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
            .reduce(|_, _| false);
        drop_hop_headers(&mut headers, |name| {
            name == "alt-svc"
                || name.starts_with("effectgate-")
                || name == "content-length" && is_plain.is_some()
        });
        let mut body = body.boxed();
        if let Some(scrubber) = self.keyring().map(Keyring::scrubber) {
            scrubber.headers(&mut headers);
            body = decoded(&mut headers, body).map_or_else(failing, |body| {
                match status == StatusCode::OK && grpc::is_in(&headers) {
                    true => scrub_messages(
                        scrubber,
                        &mut headers,
                        body,
                        self.limits.inspected_body_bytes,
                    ),
                    false => scrubber.body(body),
                }
            });
        }
        if is_plain == Some(false) || status == StatusCode::SWITCHING_PROTOCOLS {
            body = failing("it is not framed as plain HTTP");
        }
        // A new response: the upstream's reason phrase, which rides in the extensions, stays behind.
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        if let Some(upgrade) = upgrade {
            response.extensions_mut().insert(upgrade);
        }
        response
    }
}

/// A request that was judged before a reload must not reach what the name has come to mean.
fn current(
    endpoints: &HashMap<Arc<str>, Arc<Endpoint>>,
    service: &Arc<Service>,
) -> Result<Arc<Endpoint>, Refusal> {
    let found = endpoints.get(&service.name);
    let found = found.filter(|endpoint| endpoint.service == *service);
    found.cloned().ok_or_else(super::session::superseded)
}

fn watch_progress(body: &mut Body) -> Arc<AtomicBool> {
    let moved = Arc::<AtomicBool>::default();
    // A body that is sent in one piece has nothing left to wait for.
    if body.size_hint().upper().is_none_or(|size| size > 64 * 1024) {
        let flag = moved.clone();
        *body = std::mem::take(body)
            .inspect_frame(move |_| flag.store(true, Ordering::Relaxed))
            .boxed();
    }
    moved
}

#[cfg(test)]
mod tests;
