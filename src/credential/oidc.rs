//! Verifies a CI job's OpenID Connect token with the keys that its issuer publishes.

use std::{sync::Arc, time::Duration};

use http::Request;
use jiff::Timestamp;
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    effect::{Code, Digest, Origin, Refusal, quoted},
    grant::trust::{Claims, text},
    upstream::Upstream,
};

/// However many tokens name an unknown key, the issuer is asked no more often than this.
const BETWEEN_FETCHES: Duration = Duration::from_secs(10);
const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long keys are still believed while the issuer can't be reached.
const USABLE_FOR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(10);
const CLOCK_SKEW: Duration = Duration::from_secs(60);

pub struct IdentityIssuer {
    /// The `iss` of its tokens.
    pub name: String,
    origin: Origin,
    upstream: Upstream,
    keys: Mutex<Keys>,
}

/// A token whose signature, issuer and times were checked.
pub struct Identity {
    pub claims: Claims,
    /// Of what was signed: a signature can have several spellings.
    pub digest: Digest,
    /// After this it is refused anyway.
    pub valid_until: Timestamp,
}

#[derive(Default)]
struct Keys {
    known: Vec<(Option<String>, Arc<DecodingKey>)>,
    fetched_at: Option<Instant>,
    tried_at: Option<Instant>,
    failure: Option<String>,
}

pub fn untrusted(message: impl Into<String>) -> Refusal {
    Refusal::new(Code::IdentityNotTrusted, message).by("trust")
}

/// The issuer that a token claims, which says only whose keys to try.
pub fn claimed_issuer(token: &str) -> Result<String, Refusal> {
    let claims = jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(token).ok();
    (claims.and_then(|claims| text(&claims, "iss")))
        .ok_or_else(|| untrusted("This is not an OpenID Connect token."))
}

impl IdentityIssuer {
    pub fn new(name: String, origin: Origin, upstream: Upstream) -> Self {
        Self {
            name,
            origin,
            upstream,
            keys: Mutex::default(),
        }
    }

    /// The audience is left to the trust rules.
    pub async fn verify(&self, token: &str) -> Result<Identity, Refusal> {
        let refuse = |error: jsonwebtoken::errors::Error| {
            untrusted(match error.kind() {
                ErrorKind::ExpiredSignature => "The token has expired.".into(),
                ErrorKind::ImmatureSignature => "The token is not valid yet.".into(),
                ErrorKind::MissingRequiredClaim(name) => format!("The token has no claim {name}."),
                _ => format!("The token is not one that {} signed.", self.name),
            })
        };
        let header = jsonwebtoken::decode_header(token).map_err(refuse)?;
        let key = self.key(header.kid).await?;
        let mut validation = Validation::new_for_family(key.family());
        validation.set_issuer(&[&self.name]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        validation.leeway = CLOCK_SKEW.as_secs();
        (validation.validate_nbf, validation.validate_aud) = (true, false);
        let verified = jsonwebtoken::decode::<Claims>(token, &key, &validation);
        let claims = verified.map_err(refuse)?.claims;
        let expires = claims.get("exp").and_then(Value::as_f64);
        let expires = expires.and_then(|second| Timestamp::from_second(second.ceil() as i64).ok());
        let valid_until = expires.and_then(|time| time.checked_add(CLOCK_SKEW).ok());
        Ok(Identity {
            claims,
            digest: Digest::sha256(token.rsplit_once('.').unwrap_or_default().0),
            valid_until: valid_until.unwrap_or(Timestamp::MAX),
        })
    }

    async fn key(&self, id: Option<String>) -> Result<Arc<DecodingKey>, Refusal> {
        let mut keys = self.keys.lock().await;
        if keys.is_worth_fetching(&id, Instant::now()) {
            let fetched = self.fetch().await;
            keys.update(fetched, Instant::now());
        }
        keys.find(&id, USABLE_FOR, Instant::now())
            .ok_or_else(|| match &keys.failure {
                Some(why) => {
                    let message = format!("The keys of {} can't be had: {why}.", self.name);
                    Refusal::new(Code::UpstreamFailed, message)
                        .next("The token was not used up. Try again.")
                }
                None => untrusted(format!("{} does not publish the token's key.", self.name)),
            })
    }

    async fn fetch(&self) -> Result<Vec<Value>, String> {
        let root = self.name.trim_end_matches('/');
        let description = self
            .get(&format!("{root}/.well-known/openid-configuration"))
            .await?;
        if description["issuer"] != self.name {
            let own = quoted(description["issuer"].as_str().unwrap_or_default());
            return Err(format!("it calls itself {own}"));
        }
        let mut set = self
            .get(description["jwks_uri"].as_str().unwrap_or_default())
            .await?;
        let keys = set.get_mut("keys").and_then(Value::as_array_mut);
        keys.map(std::mem::take).ok_or("it lists none".into())
    }

    /// Only from the issuer's own origin, which is all that the operator vouched for.
    async fn get(&self, url: &str) -> Result<Value, String> {
        let elsewhere = || format!("{} is not at {}", quoted(url), self.origin);
        let url = url.parse().ok();
        let url = url.filter(|url| Origin::of(url).is_ok_and(|origin| origin == self.origin));
        let target = url.as_ref().and_then(http::Uri::path_and_query);
        let request = Request::get(target.ok_or_else(elsewhere)?.as_str());
        let (status, json) = self.upstream.ask(request, None, PATIENCE).await?;
        status
            .is_success()
            .then_some(json)
            .ok_or(format!("it answered {status}"))
    }
}

impl Keys {
    fn is_worth_fetching(&self, id: &Option<String>, now: Instant) -> bool {
        self.find(id, FRESH_FOR, now).is_none()
            && self
                .tried_at
                .is_none_or(|then| now - then >= BETWEEN_FETCHES)
    }

    fn find(&self, id: &Option<String>, age: Duration, now: Instant) -> Option<Arc<DecodingKey>> {
        self.fetched_at.filter(|then| now - *then < age)?;
        let found = self.known.iter().find(|(known, _)| known == id);
        found.map(|(_, key)| key.clone())
    }

    fn update(&mut self, fetched: Result<Vec<Value>, String>, now: Instant) {
        // Anyone could sign with a shared secret that is published.
        let usable = |key: &Value| {
            let jwk = Jwk::deserialize(key).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = (jwk.common.public_key_use).is_none_or(|it| it == PublicKeyUse::Signature);
            (signs && key.family() != AlgorithmFamily::Hmac)
                .then(|| (jwk.common.key_id, key.into()))
        };
        self.tried_at = Some(now);
        self.failure = fetched.as_ref().err().cloned();
        if let Ok(keys) = fetched {
            (self.known, self.fetched_at) = (keys.iter().filter_map(usable).collect(), Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_fetched_seldom_and_believed_for_a_bounded_time() {
        let rsa = |id| json!({"kty": "RSA", "kid": id, "n": "AQAB", "e": "AQAB"});
        let shared = json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"});
        let [old, new, published] = ["old", "new", "shared"].map(|id| Some(id.to_owned()));
        let (mut keys, start) = (Keys::default(), Instant::now());
        keys.update(Ok(vec![json!({"kty": 7}), rsa("old"), shared]), start);
        assert!(keys.find(&published, USABLE_FOR, start).is_none());

        assert!(!keys.is_worth_fetching(&new, start + BETWEEN_FETCHES / 2));
        assert!(keys.is_worth_fetching(&new, start + BETWEEN_FETCHES));
        assert!(!keys.is_worth_fetching(&old, start + FRESH_FOR / 2));
        let later = start + FRESH_FOR;
        assert!(keys.is_worth_fetching(&old, later));

        keys.update(Err("it is down".into()), later);
        assert!(!keys.is_worth_fetching(&old, later));
        assert!(keys.find(&old, USABLE_FOR, later).is_some());
        assert!(keys.find(&old, USABLE_FOR, start + USABLE_FOR).is_none());

        keys.update(Ok(vec![rsa("new")]), later);
        assert!(keys.find(&old, USABLE_FOR, later).is_none());
        assert!(keys.find(&new, USABLE_FOR, later).is_some());
    }
}
