//! Whose certificates are believed upstream.

use std::{path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{
        CryptoProvider,
        aws_lc_rs::{self, cipher_suite, kx_group},
    },
    pki_types::{CertificateDer, pem::PemObject},
};

use super::BoxError;

#[derive(Clone)]
pub struct Trust {
    roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// The system's roots, less `own`: a shell that has taken a grant's exports trusts our CA,
    /// and a broker started from it must not.
    pub fn system(own: &[CertificateDer<'static>]) -> Self {
        let found = rustls_native_certs::load_native_certs();
        for error in found.errors {
            tracing::warn!(%error, "some of the system's root certificates could not be read");
        }
        Self {
            roots: found
                .certs
                .into_iter()
                .filter(|root| !own.contains(root))
                .collect(),
        }
    }

    /// Only the authorities in a PEM file.
    pub fn file(path: &Path) -> Result<Self, BoxError> {
        let roots: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        if roots.is_empty() {
            return Err("it holds no PEM certificate".into());
        }
        Ok(Self { roots })
    }

    pub fn roots(&self) -> &[CertificateDer<'static>] {
        &self.roots
    }

    /// `own`, then these roots, as PEM.
    pub fn bundle_with(&self, own: &[CertificateDer<'static>]) -> String {
        pem_of(own.iter().chain(&self.roots))
    }

    pub fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().cloned());
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

pub fn pem_of<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> String {
    let block = |certificate: &CertificateDer<'_>| {
        let lines = certificate.chunks(48);
        let lines = String::from_iter(lines.map(|line| BASE64_STANDARD.encode(line) + "\n"));
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    certificates.into_iter().map(block).collect()
}

/// The library's algorithms, with the cheaper of equally safe ones first.
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups = vec![
        kx_group::X25519MLKEM768,
        kx_group::X25519,
        kx_group::SECP256R1,
        kx_group::SECP384R1,
    ];
    provider
        .cipher_suites
        .sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}
