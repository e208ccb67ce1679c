//! Credentials that change or are minted, against issuers that check what they are sent.
//!
//! Every secret here contains the canary, so the harness searches every answer, log and state file
//! for all of them.

mod aws;
mod gitea;
mod github;
mod gitlab;
mod limits;
mod oauth;
mod sources;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).unwrap());

/// Differs from every other, so that knowing one does not mask another.
fn secret(label: impl std::fmt::Display) -> String {
    format!("{label}-{}-{label}", *CANARY)
}

/// What an issuer has given out.
#[derive(Clone, Default)]
struct Tokens(Arc<Mutex<Vec<Token>>>);

#[derive(Clone)]
struct Token {
    value: String,
    order: Value,
    expires: Instant,
}

impl Tokens {
    fn mint(&self, order: Value, seconds: u64) -> String {
        let mut tokens = self.0.lock();
        let value = secret(format!("token{}", tokens.len()));
        let expires = Instant::now() + Duration::from_secs(seconds);
        tokens.push(Token {
            value: value.clone(),
            order,
            expires,
        });
        value
    }

    /// The number and the order of the live token that a request shows.
    fn shown(&self, request: &Request<Bytes>) -> Option<(usize, Value)> {
        let (shown, tokens) = (password(request), self.0.lock());
        let number = tokens.iter().position(|token| token.value == shown)?;
        let token = &tokens[number];
        (token.expires > Instant::now()).then(|| (number, token.order.clone()))
    }

    fn revoke(&self, number: usize) {
        self.0.lock()[number].expires = Instant::now();
    }

    fn orders(&self) -> Vec<Value> {
        self.0
            .lock()
            .iter()
            .map(|token| token.order.clone())
            .collect()
    }

    fn values(&self) -> Vec<String> {
        self.0
            .lock()
            .iter()
            .map(|token| token.value.clone())
            .collect()
    }

    fn live(&self) -> Vec<usize> {
        let (tokens, now) = (self.0.lock(), Instant::now());
        (0..tokens.len())
            .filter(|&n| tokens[n].expires > now)
            .collect()
    }

    #[track_caller]
    fn await_live(&self, numbers: &[usize]) {
        let what = format!("only the tokens {numbers:?} to be live");
        eventually(&what, || (self.live() == numbers).then_some(()));
    }
}

/// A bearer token, or the password of Basic authentication.
fn password(request: &Request<Bytes>) -> String {
    match header(request, "authorization").split_once(' ') {
        Some(("Basic", encoded)) => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            pair.split_once(':').unwrap().1.into()
        }
        other => other.unwrap_or_default().1.into(),
    }
}

fn json_answer(status: u16, body: Value) -> Answer {
    answer(
        status,
        &[("content-type", "application/json")],
        body.to_string(),
    )
}

/// GitHub hands out PKCS #1, and Google PKCS #8.
fn key_pem(pkcs1: bool) -> String {
    const PKCS8_HEAD: usize = 26;
    let (kind, skipped) = if pkcs1 { ("RSA ", PKCS8_HEAD) } else { ("", 0) };
    let der = KEY.as_der().unwrap();
    let lines = der.as_ref()[skipped..].chunks(48);
    let body: String = lines
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN {kind}PRIVATE KEY-----\n{body}-----END {kind}PRIVATE KEY-----\n")
}

/// The header and claims of an RS256 JWT by [`KEY`] that is valid now, for ten minutes at most.
fn verified(jwt: &str) -> Option<(Value, Value)> {
    let (signed, signature) = jwt.rsplit_once('.')?;
    let decoded = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY.public_key());
    key.verify(signed.as_bytes(), &decoded(signature)?).ok()?;
    let json = |part| serde_json::from_slice::<Value>(&decoded(part)?).ok();
    let (head, claims) = signed.split_once('.')?;
    let (head, claims, now) = (
        json(head)?,
        json(claims)?,
        jiff::Timestamp::now().as_second(),
    );
    let (from, to) = (claims["iat"].as_i64()?, claims["exp"].as_i64()?);
    (head["alg"] == "RS256" && from <= now && now < to && to - from <= 600)
        .then_some((head, claims))
}

/// Starts a broker whose folder holds these files.
#[track_caller]
/// Moves the broker to PostgreSQL, and starts a second node with its settings and these files.
fn second_node(first: &Broker, files: &str) -> Option<Broker> {
    let store = Database::new()?.setting();
    let settings = std::fs::read_to_string(first.0.path("effectgate.toml")).unwrap();
    first.kill();
    first
        .0
        .write("effectgate.toml", format!("{store}{settings}"));
    first.cli("store move");
    first.restart();
    let own = Vec::from_iter(settings.lines().skip(2)).join("\n");
    let copy = format!(
        "(cd {} && tar c {files}) | tar x",
        first.0.path("").display()
    );
    Some(first.peer_with(&(store + &own), &copy))
}

fn broker_with(settings: &str, files: &[(&str, &str)]) -> Broker {
    let site = Site::new(settings);
    for (name, text) in files {
        site.0.write(name, text);
    }
    Broker::start_at(site)
}
