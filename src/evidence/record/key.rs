//! The Ed25519 key that signs records, and nothing else.

use std::sync::Arc;

use aws_lc_rs::{
    encoding::AsDer,
    error::Unspecified,
    signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};

use crate::effect::Digest;

#[derive(Clone)]
pub struct RecordKey {
    pair: Arc<Ed25519KeyPair>,
    public: PublicKey,
}

/// In DER, as a `SubjectPublicKeyInfo`.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl RecordKey {
    pub fn new(seed: &[u8; 32]) -> Result<Self, Unspecified> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed)?;
        Ok(Self {
            public: PublicKey(pair.public_key().as_der()?.as_ref().to_vec()),
            pair: pair.into(),
        })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    pub(super) fn sign(&self, message: &str) -> String {
        hex::encode(self.pair.sign(message.as_bytes()))
    }
}

impl PublicKey {
    pub fn from_pem(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let der = SubjectPublicKeyInfoDer::from_pem_slice(text.as_bytes()).ok()?;
        let key = ParsedPublicKey::new(&ED25519, der).ok()?;
        Some(Self(key.as_der().ok()?.as_ref().to_vec()))
    }

    /// Its 44 bytes fit on one line.
    pub fn pem(&self) -> String {
        let line = BASE64_STANDARD.encode(&self.0);
        format!("-----BEGIN PUBLIC KEY-----\n{line}\n-----END PUBLIC KEY-----\n")
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::sha256(&self.0)
    }

    /// Only the lower-case spelling of a signature counts.
    pub(super) fn has_signed(&self, message: &str, signature: &str) -> bool {
        let (Ok(key), Ok(bytes)) = (
            ParsedPublicKey::new(&ED25519, &self.0),
            hex::decode(signature),
        ) else {
            return false;
        };
        hex::encode(&bytes) == signature && key.verify_sig(message.as_bytes(), &bytes).is_ok()
    }
}
