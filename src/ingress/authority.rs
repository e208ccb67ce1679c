//! The broker's certificate authority, and the leaves that it signs for intercepted hosts.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};
use time::{Duration, OffsetDateTime};

use crate::upstream::{BoxError, provider};

const LEAF_LASTS: Duration = Duration::days(7);
/// Sandboxes' clocks drift, so a leaf is valid this long before and after it is handed out.
const SKEW: Duration = Duration::days(1);

pub struct Authority {
    /// All that sandboxes are to trust: during a rotation, more than the one that signs.
    certificates: Vec<CertificateDer<'static>>,
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    /// One key for all leaves, made at start and never stored.
    leaf_key: KeyPair,
    signer: Arc<dyn SigningKey>,
    provider: Arc<CryptoProvider>,
    leaves: moka::sync::Cache<String, (Arc<ServerConfig>, OffsetDateTime)>,
}

impl Authority {
    /// A new authority's certificate and key, as PEM.
    pub fn generate() -> Result<(String, String), rcgen::Error> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        // Its own name, so that a client can trust two brokers at once.
        let name = format!("effectgate CA {:08x}", fastrand::u32(..));
        let mut params = params(
            Vec::new(),
            &name,
            OffsetDateTime::now_utc(),
            Duration::days(3650),
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
    }

    pub fn new(certificates_pem: &str, key_pem: &str) -> Result<Self, BoxError> {
        let provider = provider();
        let certificates = CertificateDer::pem_slice_iter(certificates_pem.as_bytes());
        let certificates: Vec<_> = certificates.collect::<Result<_, _>>()?;
        let key = KeyPair::from_pem(key_pem)?;
        let der = |key: &KeyPair| PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let is_the_keys = |certificate: &CertificateDer<'static>| {
            CertifiedKey::from_der(vec![certificate.clone()], der(&key), &provider).is_ok()
        };
        let certificate = certificates.iter().find(|it| is_the_keys(it)).cloned();
        let certificate = certificate.ok_or("no certificate is the key's")?;
        let leaf_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            signer: provider.key_provider.load_private_key(der(&leaf_key))?,
            leaves: moka::sync::Cache::new(4096),
            certificates,
            certificate,
            leaf_key,
            provider,
        })
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    pub fn signer(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    pub fn config_for(&self, host: &str) -> Result<Arc<ServerConfig>, BoxError> {
        self.config_at(host, OffsetDateTime::now_utc())
    }

    /// Goes by the wall clock, as clients do: the monotonic one stops while a machine sleeps.
    fn config_at(&self, host: &str, now: OffsetDateTime) -> Result<Arc<ServerConfig>, BoxError> {
        let is_fresh =
            |made: &OffsetDateTime| (Duration::ZERO..LEAF_LASTS - SKEW).contains(&(now - *made));
        if let Some((config, _)) = self.leaves.get(host).filter(|(_, made)| is_fresh(made)) {
            return Ok(config);
        }
        let mut params = params(vec![host.to_owned()], "effectgate", now, LEAF_LASTS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;
        let certified = CertifiedKey::new(vec![leaf.into()], self.signer.clone());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        offer_protocols(&mut config);
        // Agents' clients are short-lived processes, which never resume.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        let config = Arc::new(config);
        self.leaves.insert(host.to_owned(), (config.clone(), now));
        Ok(config)
    }
}

/// HTTP/1.1 is the cheaper, so a client that offers both gets it.
pub fn offer_protocols(config: &mut ServerConfig) {
    config.alpn_protocols = ["http/1.1", "h2", "http/1.0"].map(Vec::from).into();
    config.ignore_client_order = true;
}

fn params(
    hosts: Vec<String>,
    name: &str,
    now: OffsetDateTime,
    lasts: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (now - SKEW, now + lasts);
    // The default is derived from the key, which all leaves share.
    params.serial_number = Some(
        (fastrand::u128(..) >> 2 | 1 << 126)
            .to_be_bytes()
            .to_vec()
            .into(),
    );
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_reused_until_it_nears_its_end() {
        let (certificate, key) = Authority::generate().unwrap();
        let authority = Authority::new(&certificate, &key).unwrap();
        let now = OffsetDateTime::now_utc();
        let after = |days| {
            authority
                .config_at("example.com", now + Duration::days(days))
                .unwrap()
        };
        let first = after(0);
        assert!(Arc::ptr_eq(&first, &after(5)));
        assert!(!Arc::ptr_eq(&first, &after(6)));
    }

    #[test]
    fn another_authoritys_key_is_refused() {
        let (ours, theirs) = (
            Authority::generate().unwrap(),
            Authority::generate().unwrap(),
        );
        assert!(Authority::new(&ours.0, &theirs.1).is_err());
    }
}
