//! Whose request this is, and whether that grant still stands.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, Response, header, request::Parts};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{Binding, Broker, Presented, Provenance, session::Session, trail::Trail};
use crate::{
    effect::{Code, Origin, Refusal, quoted},
    upstream::Body,
};

/// One client connection.
pub struct Caller {
    /// Set if the listener, and no token, says whose it is.
    binding: Option<Binding>,
    tunnel: Option<Tunnel>,
    /// Its place among its task's connections.
    seat: Mutex<Option<OwnedSemaphorePermit>>,
}

/// What a CONNECT established: a task and an origin, but no authority.
pub struct Tunnel {
    pub origin: Origin,
    /// The name in the client's TLS handshake.
    pub server_name: Option<String>,
    session: Arc<Session>,
}

impl Tunnel {
    /// If so, its CONNECT is a request of its own, for [`Broker::handle`].
    pub fn is_opaque(&self) -> bool {
        self.session.grant.tunnel_to(&self.origin).is_some()
    }
}

impl Caller {
    pub fn new(binding: Option<Binding>) -> Self {
        Self {
            binding,
            tunnel: None,
            seat: Mutex::default(),
        }
    }

    /// The same connection, from now on inside `tunnel`.
    pub fn inside(self: Arc<Self>, tunnel: Tunnel) -> Self {
        Self {
            binding: self.binding.clone(),
            tunnel: Some(tunnel),
            seat: self.seat.lock().take().into(),
        }
    }

    pub fn is_seated(&self) -> bool {
        self.seat.lock().is_some()
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        self.tunnel.as_ref().map(|tunnel| &tunnel.origin)
    }
}

impl Broker {
    /// Runs for every request, so that no tunnel outlives its grant.
    pub(super) async fn identify(
        &self,
        caller: &Caller,
        head: &Parts,
        trail: &mut Trail,
    ) -> Result<Arc<Session>, Refusal> {
        self.in_touch().await?;
        let session = match &caller.tunnel {
            Some(tunnel) if caller.binding.is_none() => match self.is_current(&tunnel.session) {
                true => tunnel.session.clone(),
                false => {
                    trail.session = Some(tunnel.session.clone());
                    let session = self.session(tunnel.session.id.clone()).await?;
                    session.ok_or_else(super::session::unfit)?
                }
            },
            _ => self.authenticate(caller, head, trail).await?,
        };
        trail.session = Some(session.clone());
        session.check(trail.began)?;
        self.audit.ready()?;
        // A listener that can't tell where a request goes leaves the reason with it.
        if let Some(refusal) = head.extensions.get::<Refusal>() {
            return Err(refusal.clone());
        }
        match &caller.tunnel {
            Some(Tunnel {
                origin,
                server_name: Some(name),
                ..
            }) if name.trim_end_matches('.') != origin.host() => {
                let name = quoted(name);
                Err(Refusal::ambiguous(format!(
                    "This tunnel leads to {origin}, but its TLS handshake named {name}."
                )))
            }
            _ => Ok(session),
        }
    }

    /// Answers a CONNECT, without resolving or dialling anything.
    pub async fn open_tunnel(
        self: &Arc<Self>,
        caller: &Caller,
        head: &Parts,
    ) -> Result<Tunnel, Response<Body>> {
        let mut trail = Trail::new(self, head, None);
        match self.tunnel(caller, head, &mut trail).await {
            Ok(tunnel) => {
                // The decisions are about the requests inside it.
                trail.verdict = None;
                Ok(tunnel)
            }
            Err(refusal) => Err(trail.answer(Err(refusal))),
        }
    }

    async fn tunnel(
        &self,
        caller: &Caller,
        head: &Parts,
        trail: &mut Trail,
    ) -> Result<Tunnel, Refusal> {
        let origin = Origin::parse(
            true,
            head.uri
                .authority()
                .map_or("", http::uri::Authority::as_str),
        );
        trail.origin = origin.as_ref().ok().cloned();
        let session = self.authenticate(caller, head, trail).await?;
        let origin = origin.map_err(|error| Refusal::ambiguous(format!("{error}.")))?;
        // Some clients tunnel plain HTTP too.
        let is_granted = |origin: &Origin| {
            session.grant.reaching(origin).is_some()
                || session.grant.observes(origin)
                || session.links.lead_to(origin)
                || self
                    .setup()
                    .endpoints
                    .token_urls
                    .lead_to(&session.grant, origin)
        };
        let granted = [origin.clone(), origin.without_tls()]
            .into_iter()
            .find(is_granted);
        // Only the request inside shows whether it is for a file that a registry lists.
        let may_be_listed = granted.is_none() && session.grant.has_listings();
        if !may_be_listed
            && (self.setup().refuse_on_connect || granted.is_none() && origin.port() != 443)
        {
            session.check(trail.began)?;
            granted
                .as_ref()
                .ok_or_else(|| session.grant.host_not_granted(&origin))?;
        }
        // Clients throw away the body of a refused CONNECT, so other refusals wait for the request.
        Ok(Tunnel {
            origin: granted.unwrap_or(origin),
            server_name: None,
            session,
        })
    }

    async fn authenticate(
        &self,
        caller: &Caller,
        head: &Parts,
        trail: &mut Trail,
    ) -> Result<Arc<Session>, Refusal> {
        let session = match (&caller.binding, head.extensions.get::<Presented>()) {
            (Some(binding), _) => self.bound_session(binding).await?,
            (None, None) => self.token_session(&head.headers).await?,
            (None, Some(shown)) => {
                let session = self.presented_session(shown).await?;
                trail.provenance = Some(Provenance::of(&session));
                session
            }
        };
        trail.session = Some(session.clone());
        let (seats, mut seat) = (&session.share.connections, caller.seat.lock());
        if !seat
            .as_ref()
            .is_some_and(|seat| Arc::ptr_eq(seat.semaphore(), seats))
        {
            *seat = Some(seats.clone().try_acquire_owned().map_err(|_| {
                let limit = self.limits.connections_per_task;
                Refusal::too_large(
                    "The number of this task's connections",
                    limit,
                    "connections_per_task",
                )
            })?);
        }
        Ok(session)
    }

    async fn token_session(&self, headers: &HeaderMap) -> Result<Arc<Session>, Refusal> {
        let challenge = |message| {
            Refusal::new(Code::TokenRequired, message)
                .next("Set HTTPS_PROXY as `effectgate grant issue` prints it.")
        };
        let not_ours = || challenge("The proxy password is not a task token from this broker.");
        let token = proxy_token(headers)
            .ok_or_else(|| challenge("This proxy needs a task token as its password."))?;
        let grant = self.keys.load().tokens.verify(&token);
        self.session(grant.ok_or_else(not_ours)?)
            .await?
            .ok_or_else(not_ours)
    }
}

fn proxy_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers
        .get(header::PROXY_AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    let pair = BASE64_STANDARD
        .decode(value.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    // The password, or the user name if the URL had only that.
    pair.rsplit(|byte| *byte == b':')
        .find(|part| !part.is_empty())
        .map(Vec::from)
}
