//! Logging in and out, and the proof that a request comes from an approver.

use std::{num::NonZero, sync::Arc};

use askama::Template;
use axum::{
    Form,
    extract::{FromRequest, FromRequestParts, Query, Request, State},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{StatusCode, header, request::Parts};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use subtle::ConstantTimeEq;

use super::{
    Site,
    frame::{Problem, Shown, show},
    text::in_query,
};
use crate::{
    admin::approvers::{canonical, new_secret},
    effect::Digest,
    ledger::{Login, clock},
};

const GUESSES_A_MINUTE: NonZero<u32> = NonZero::<u32>::MIN.saturating_add(9);

/// An approver with a live session.
pub(super) struct Reviewer {
    pub name: String,
    /// Goes in each of their forms.
    pub token: String,
    session: Digest,
}

/// A form that this reviewer's own page sent.
pub(super) struct Posted<T>(pub Reviewer, pub T);

/// Names share 256 allowances, so that made-up names cost no memory and look like real ones.
pub(super) struct Guesses(DefaultKeyedRateLimiter<u8>);

#[derive(Template, Default, Deserialize)]
#[template(path = "login.html")]
#[serde(default)]
pub(super) struct LoginForm {
    name: String,
    key: String,
    next: String,
    #[serde(skip)]
    complaint: Option<&'static str>,
}

pub(super) async fn form(Query(LoginForm { next, .. }): Query<LoginForm>) -> Shown {
    show(&LoginForm {
        next,
        ..LoginForm::default()
    })
}

pub(super) async fn log_in(State(site): State<Arc<Site>>, Form(form): Form<LoginForm>) -> Shown {
    let (name, key) = (canonical(&form.name), Digest::of([form.key.trim()]));
    let allowance = Digest::of([&name]).as_ref()[0];
    if site.guesses.0.check_key(&allowance).is_err() {
        let complaint = "Too many tries. Wait a minute.";
        return form.again(StatusCode::TOO_MANY_REQUESTS, complaint);
    }
    let (secret, now) = (new_secret().map_err(Problem::broken)?, clock::now());
    let login = Login {
        secret: Digest::of([&secret]),
        expires_at: now.checked_add(site.session).unwrap_or(Timestamp::MAX),
    };
    if !(site.broker.ledger().log_in(name.clone(), key, login, now)).await? {
        // Without the name, where a key may have been typed by mistake.
        site.broker.note_login("a login failed");
        return form.again(StatusCode::FORBIDDEN, "That name and key do not match.");
    }
    site.broker.note_login(&format!("{name} logged in"));
    let cookie = site.cookie(format!("{name}:{secret}"));
    let is_local = form.next.starts_with('/')
        && !form.next.starts_with("//")
        && (form.next.bytes()).all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    Ok(redirect(&cookie, if is_local { &form.next } else { "/" }))
}

#[derive(Deserialize)]
pub(super) struct Nothing {}

pub(super) async fn log_out(
    State(site): State<Arc<Site>>,
    Posted(reviewer, Nothing {}): Posted<Nothing>,
) -> Shown {
    let ledger = site.broker.ledger();
    ledger.log_out(reviewer.name, reviewer.session).await?;
    let mut cookie = site.cookie(String::new());
    cookie.make_removal();
    Ok(redirect(&cookie, "/login"))
}

impl LoginForm {
    fn again(mut self, status: StatusCode, complaint: &'static str) -> Shown {
        self.complaint = Some(complaint);
        Ok((status, show(&self)?).into_response())
    }
}

fn redirect(cookie: &Cookie, to: &str) -> Response {
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(to)).into_response()
}

impl Site {
    /// Lax, so that a link in a chat opens the page. No GET changes anything.
    fn cookie(&self, value: String) -> Cookie<'static> {
        // Cookies know no ports, and one machine may run several brokers.
        let name = match self.url.tls() {
            true => "__Host-effectgate".to_owned(),
            false => format!("effectgate-{}", self.url.port()),
        };
        let cookie = Cookie::build((name, value)).path("/").http_only(true);
        (cookie.same_site(SameSite::Lax).secure(self.url.tls())).build()
    }

    fn cookie_in<'a>(&self, request: &'a Parts) -> Option<Cookie<'a>> {
        let wanted = self.cookie(String::new());
        let headers = request.headers.get_all(header::COOKIE).iter();
        let lines = headers.map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
        cookies.find(|cookie| cookie.name() == wanted.name())
    }

    async fn reviewer(&self, request: &Parts) -> Result<Option<Reviewer>, Problem> {
        let cookie = self.cookie_in(request);
        let Some((name, secret)) = cookie.as_ref().and_then(|it| it.value().split_once(':')) else {
            return Ok(None);
        };
        let (session, ledger) = (Digest::of([secret]), self.broker.ledger());
        let is_live = ledger.is_logged_in(name.to_owned(), session, clock::now());
        Ok(is_live.await?.then(|| Reviewer {
            name: name.to_owned(),
            token: Digest::of(["form", secret]).to_string(),
            session,
        }))
    }
}

impl FromRequestParts<Arc<Site>> for Reviewer {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Response> {
        let reviewer = site.reviewer(request).await;
        reviewer.map_err(Problem::into_response)?.ok_or_else(|| {
            if !request.method.is_safe() {
                let message = "You are not logged in, so nothing was done. Log in, and try again.";
                return Problem::new(StatusCode::FORBIDDEN, message).into_response();
            }
            let next = request.uri.path_and_query().map_or("/", |it| it.as_str());
            Redirect::to(&format!("/login?next={}", in_query(next))).into_response()
        })
    }
}

impl<T: DeserializeOwned + Send> FromRequest<Arc<Site>> for Posted<T> {
    type Rejection = Response;

    async fn from_request(request: Request, site: &Arc<Site>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Signed<T> {
            #[serde(default)]
            token: String,
            #[serde(flatten)]
            fields: T,
        }
        let (reviewer, Form(Signed { token, fields })) =
            <(Reviewer, Form<Signed<T>>)>::from_request(request, site).await?;
        if token.as_bytes().ct_eq(reviewer.token.as_bytes()).into() {
            return Ok(Self(reviewer, fields));
        }
        let message = "This form is not of your session, so nothing was done. Load the page again.";
        Err(Problem::new(StatusCode::FORBIDDEN, message).into_response())
    }
}

impl Default for Guesses {
    fn default() -> Self {
        Self(RateLimiter::keyed(Quota::per_minute(GUESSES_A_MINUTE)))
    }
}
