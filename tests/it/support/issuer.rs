//! A CI system's OpenID Connect issuer, laid out as GitHub's and GitLab's are.

use std::sync::LazyLock;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use super::local::random;
use super::{Mock, answer};

pub const AUDIENCE: &str = "https://gateway.example.test";

static KEY: LazyLock<EncodingKey> = LazyLock::new(|| {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    EncodingKey::from_rsa_pem(key.serialize_pem().as_bytes()).unwrap()
});

pub struct IdentityIssuer {
    pub mock: Mock,
    pub url: String,
}

impl IdentityIssuer {
    pub fn start(host: &str) -> Self {
        let url = format!("https://{host}");
        let description = json!({"issuer": url, "jwks_uri": format!("{url}/.well-known/jwks")});
        let mut key = Jwk::from_encoding_key(&KEY, Algorithm::RS256).unwrap();
        key.common.key_id = Some("first".into());
        let mock = Mock::start(host, move |request| match request.uri().path() {
            "/.well-known/openid-configuration" => answer(200, &[], description.to_string()),
            "/.well-known/jwks" => answer(200, &[], json!({"keys": [key]}).to_string()),
            _ => answer(404, &[], ""),
        });
        Self { mock, url }
    }

    /// The start of a `[[trust]]` table. More keys can be appended.
    pub fn trust(&self) -> String {
        let (url, dialling) = (&self.url, self.mock.dialling());
        format!("[[trust]]\nissuer = '{url}'\naudience = '{AUDIENCE}'\n{dialling}")
    }

    /// The standard claims, overridden by `own`. A null takes one away.
    pub fn claims(&self, own: &Value) -> Value {
        let now = get_current_timestamp();
        let mut claims = json!({"iss": self.url, "aud": AUDIENCE, "jti": random(),
                                "iat": now, "nbf": now - 5, "exp": now + 300});
        let all = claims.as_object_mut().unwrap();
        all.extend(own.as_object().unwrap().clone());
        all.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, own: &Value) -> String {
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some("first".into());
        jsonwebtoken::encode(&header, &self.claims(own), &KEY).unwrap()
    }
}
