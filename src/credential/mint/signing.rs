//! The RSA keys with which GitHub Apps and Google's service accounts prove who they are.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::Value;

use super::Desk;
use crate::{
    credential::{renewed::later, source::Parsed, unavailable},
    effect::Refusal,
};

/// GitHub takes ten minutes at most, and advises dating a minute back in case of a fast clock.
const BACKDATED: i64 = 60;
const LIFETIME: Duration = Duration::from_secs(540);

pub struct SigningKey(EncodingKey);

impl SigningKey {
    pub fn parse(pem: &str) -> Parsed<Self> {
        // In a variable, line breaks are often written as `\n`.
        let pem = pem.replace("\\n", "\n");
        let key = EncodingKey::from_rsa_pem(pem.as_bytes()).ok().map(Self);
        let key = key.filter(|key| key.sign(&Value::Null, None).is_ok());
        let key = key.ok_or("holds no unencrypted RSA private key in PEM form")?;
        let lines: Vec<_> = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let forms = ["\n", "\r\n", "\\n", ""].map(|line_break| lines.join(line_break));
        Ok((key, forms.into()))
    }

    /// A JWT of `claims` that lasts a few minutes, and is hidden for as long.
    pub fn assertion(
        &self,
        mut claims: Value,
        key_id: Option<&str>,
        desk: &Desk,
    ) -> Result<String, Refusal> {
        let now = Timestamp::now();
        let expires_at = later(now, LIFETIME);
        claims["iat"] = (now.as_second() - BACKDATED).into();
        claims["exp"] = expires_at.as_second().into();
        let jwt = self.sign(&claims, key_id);
        let jwt = jwt.map_err(|error| unavailable(format_args!("signing failed: {error}")))?;
        // Only the signature is secret. The rest starts like every other JWT in a stream.
        let signature = jwt.rsplit('.').take(1).map(Into::into).collect();
        desk.known.learn_until(signature, expires_at);
        Ok(jwt)
    }

    fn sign(&self, claims: &Value, key_id: Option<&str>) -> jsonwebtoken::errors::Result<String> {
        let mut header = Header::new(Algorithm::RS256);
        header.kid = key_id.map(Into::into);
        jsonwebtoken::encode(&header, claims, &self.0)
    }
}
