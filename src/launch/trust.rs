//! The broker's certificate, in each form that clients take.

use std::path::{Path, PathBuf};

use p12_keystore::{Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::INSIDE;

pub const BUNDLE: &str = "bundle.pem";
pub const AUTHORITY: &str = "ca.pem";
pub const JAVA_STORE: &str = "trust.p12";
/// Java's customary one. The store holds nothing secret.
pub const JAVA_PASSWORD: &str = "changeit";

pub struct Trust {
    /// The broker's certificate, and then the system's.
    bundle: String,
    authority: String,
    java_store: Vec<u8>,
}

impl Trust {
    pub fn new(authority: String, bundle: String) -> anyhow::Result<Self> {
        let mut store = KeyStore::new();
        for (index, der) in CertificateDer::pem_slice_iter(bundle.as_bytes()).enumerate() {
            // Some of the system's roots are older than the rules that the parser holds them to.
            if let Ok(certificate) = Certificate::from_der(&der?) {
                store.add_entry(&index.to_string(), KeyStoreEntry::Certificate(certificate));
            }
        }
        let writer = store.writer(JAVA_PASSWORD).mac_iterations(1);
        let writer = writer.encryption_algorithm(EncryptionAlgorithm::PbeWithHmacSha256AndAes256);
        Ok(Self {
            java_store: writer.encryption_iterations(1).write()?,
            bundle,
            authority,
        })
    }

    /// As they lie inside a sandbox.
    pub fn files(&self) -> [(PathBuf, Vec<u8>); 3] {
        [
            (BUNDLE, self.bundle.as_bytes()),
            (AUTHORITY, self.authority.as_bytes()),
            (JAVA_STORE, &self.java_store),
        ]
        .map(|(name, content)| (Path::new(INSIDE).join(name), content.to_owned()))
    }
}
