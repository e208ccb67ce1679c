//! A throwaway certificate authority whose key never leaves memory.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("Throwaway CA {}", super::random());
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate()?;
        Ok(Self(CertifiedIssuer::self_signed(params, key)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The TLS settings of a server that this authority vouches for as `hosts`, which spaces separate.
    pub fn certify(&self, hosts: &str) -> Result<Arc<ServerConfig>> {
        let key = KeyPair::generate()?;
        let names: Vec<_> = hosts.split(' ').map(String::from).collect();
        let leaf = CertificateParams::new(names)?.signed_by(&key, &self.0)?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key.into())?;
        Ok(Arc::new(config))
    }
}
