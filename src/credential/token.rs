//! Task tokens: signed JWTs that name a grant, and are worthless anywhere but at the proxy.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::Error};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::seal::Seals;
use crate::ledger::GrantId;

const ISSUER: &str = "effectgate";

/// A task token's three parts. The second starts with `{"iss":"effectgate`, and the third is 32 bytes.
pub static WHOLE_TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)eyJ[\w-]+\.eyJpc3MiOiJlZmZlY3RnYXRl[\w-]*\.[\w-]{43}").ok());

/// The secret scanner knows a task token by `iss` coming first.
#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    sub: GrantId,
    exp: i64,
}

pub struct TokenKey {
    signing: EncodingKey,
    /// The signing key's own comes first.
    verifying: Vec<DecodingKey>,
    validation: Validation,
    pub seals: Arc<Seals>,
}

impl TokenKey {
    /// `others` sign nothing, but what they signed is accepted.
    pub fn new(secret: &[u8; 32], others: &[[u8; 32]]) -> Result<Self, Error> {
        let all = std::iter::once(secret).chain(others);
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_issuer(&[ISSUER]);
        // The grant's own record decides, on every request, and gives a readable refusal.
        validation.validate_exp = false;
        Ok(Self {
            signing: EncodingKey::from_secret(secret)?,
            verifying: all
                .map(|secret| DecodingKey::from_secret(secret))
                .collect::<Result<_, _>>()?,
            validation,
            seals: Seals::new(secret, others).into(),
        })
    }

    pub fn mint(&self, grant: &GrantId, expires_at: Timestamp) -> Result<String, Error> {
        let claims = Claims {
            iss: ISSUER.into(),
            sub: grant.clone(),
            exp: expires_at.as_second(),
        };
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
    }

    pub fn verify(&self, token: &[u8]) -> Option<GrantId> {
        let decode = |key| jsonwebtoken::decode::<Claims>(token, key, &self.validation).ok();
        Some(self.verifying.iter().find_map(decode)?.claims.sub)
    }
}

/// Masks any task token that a client put into something that is about to be logged.
pub fn mask_tokens(text: &mut [u8]) {
    // `{"iss":"effectgate` in base64, the rest of the claims, and the signature.
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?-u)eyJpc3MiOiJlZmZlY3RnYXRl[\w-]*\.[\w-]*").ok());
    let found: Vec<_> = TOKEN
        .iter()
        .flat_map(|token| token.find_iter(text))
        .map(|found| found.range())
        .collect();
    for range in found {
        text[range].fill(b'*');
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::effect::secrets::Scanner;

    #[test]
    fn a_token_is_short_bound_to_its_key_and_recognised() {
        let key = TokenKey::new(&[1; 32], &[]).unwrap();
        let grant = GrantId::new(Timestamp::MAX);
        let mut token = key.mint(&grant, Timestamp::MAX).unwrap().into_bytes();
        assert!(token.len() < 255);
        assert_eq!(key.verify(&token), Some(grant));
        assert_eq!(TokenKey::new(&[2; 32], &[]).unwrap().verify(&token), None);
        assert_eq!(Scanner::new([]).find(&token).count(), 1);
        mask_tokens(&mut token);
        assert!(token.ends_with(&[b'*'; 100]));
    }
}
