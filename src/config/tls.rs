//! A listener's own certificate, which a reload reads again.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Settings, resolve};
use crate::upstream::provider;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsFiles {
    /// The certificate and its chain, as PEM.
    certificate: PathBuf,
    /// Its private key, as PEM.
    key: PathBuf,
}

#[derive(Debug)]
pub struct Tls {
    files: TlsFiles,
    current: ArcSwapOption<CertifiedKey>,
}

impl Settings {
    /// Reads every listener's certificate. None is served until the result is called.
    pub fn read_certificates(&self) -> anyhow::Result<impl FnOnce() + '_> {
        let of_review = self.review.iter().flat_map(|review| &review.tls);
        let of_others = self.listeners.iter().flat_map(|listener| &listener.tls);
        let mut read = Vec::new();
        for tls in self.tls.iter().chain(of_review).chain(of_others) {
            read.push((tls, tls.files.load()?));
        }
        Ok(|| (read.into_iter()).for_each(|(tls, key)| tls.current.store(Some(key.into()))))
    }
}

impl TlsFiles {
    pub fn read(self, folder: &Path) -> Arc<Tls> {
        Arc::new(Tls {
            files: Self {
                certificate: resolve(folder, &self.certificate),
                key: resolve(folder, &self.key),
            },
            current: ArcSwapOption::empty(),
        })
    }

    fn load(&self) -> anyhow::Result<CertifiedKey> {
        let load = || {
            let chain =
                CertificateDer::pem_file_iter(&self.certificate)?.collect::<Result<_, _>>()?;
            let key = PrivateKeyDer::from_pem_file(&self.key)?;
            anyhow::Ok(CertifiedKey::from_der(chain, key, &provider())?)
        };
        let (certificate, key) = (self.certificate.display(), self.key.display());
        load().with_context(|| format!("{certificate} and {key} can't be used for a listener"))
    }
}

impl Tls {
    /// It offers no protocol, so clients speak HTTP/1.1.
    pub fn server(self: &Arc<Self>) -> Result<ServerConfig, rustls::Error> {
        Ok(ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone()))
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.load_full()
    }
}
