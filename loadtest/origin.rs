//! The upstream: nginx over TLS 1.3, which answers only those who hold its credential.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, StatusCode};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::client::{Exchange, Route};
use crate::process::{Home, Process, free_address};

pub const HOST: &str = "localhost";
const ISSUE: &str = "/api/v1/repos/acme/parser/issues/1";
pub const BULK_BYTES: usize = 32 << 20;

pub struct Origin {
    pub address: SocketAddr,
    pub ca_pem: String,
    /// What a proxy must add as `Authorization: Bearer`.
    pub credential: String,
    /// With no proxy between, and the credential sent by the client.
    pub direct: Arc<Route>,
    pub small: Exchange,
    /// As small, but JSON on a route of Gitea's API.
    pub issue: Exchange,
    pub bulk: Exchange,
    /// Chunked, over about two seconds.
    pub stream: Exchange,
    _process: Process,
}

impl Origin {
    pub async fn start(core: Option<usize>) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |length| String::from_iter((0..length).map(|_| random.alphanumeric()));
        let (credential, small) = (text(40), text(1024));
        let stream = text(64 << 10);
        let issue = format!(r#"{{"number":1,"body":"{}"}}"#, text(1002));
        let mut bulk = vec![0; BULK_BYTES];
        random.fill(&mut bulk);

        let address = free_address()?;
        let ca = authority("origin CA")?;
        let home = Home::new()?;
        home.write("origin.pem", leaf(&ca)?)?;
        home.write("small", &small)?;
        home.write("bulk", &bulk)?;
        home.write("stream", &stream)?;
        home.write("issue", &issue)?;
        let process = start_nginx(home, core, &settings(address, &credential)).await?;

        let stranger = Route::new(address, ca.pem().as_bytes())?;
        let refusal = Exchange {
            status: StatusCode::UNAUTHORIZED,
            ..read("/small", "no".into())
        };
        let refused = stranger.connect(0).await?.check(&refusal).await;
        refused.context("the origin must refuse a request without its credential")?;
        Ok(Self {
            address,
            ca_pem: ca.pem(),
            direct: Arc::new(stranger.with_credential(&credential)),
            credential,
            small: read("/small", small.into()),
            issue: read(ISSUE, issue.into()),
            bulk: read("/bulk", bulk.into()),
            stream: read("/stream", stream.into()),
            _process: process,
        })
    }

    /// For a client that trusts the origin itself, and holds its credential.
    pub fn end_to_end(&self) -> Result<Route> {
        let route = Route::new(self.address, self.ca_pem.as_bytes())?;
        Ok(route.with_credential(&self.credential))
    }
}

pub async fn start_nginx(home: Home, core: Option<usize>, settings: &str) -> Result<Process> {
    home.write("nginx.conf", settings)?;
    let mut nginx = home.command(core, "nginx");
    nginx.arg("-p").arg(home.path());
    let mut process = home.spawn(nginx.args(["-e", "stderr", "-c", "nginx.conf"]))?;
    // Printed once its socket is listening.
    process.wait_for("getrlimit").await?;
    Ok(process)
}

/// A write unlike any other. The origin answers with its path, so a replay cannot pass for it.
pub fn write(number: u64) -> Exchange {
    let path = format!("/records/{number}");
    Exchange {
        method: Method::POST,
        body: format!(r#"{{"number":{number},"note":"{:.<200}"}}"#, "").into(),
        status: StatusCode::CREATED,
        answer: path.clone().into(),
        path,
    }
}

fn read(path: &str, answer: Bytes) -> Exchange {
    Exchange {
        method: Method::GET,
        path: path.to_owned(),
        body: Bytes::new(),
        status: StatusCode::OK,
        answer,
    }
}

/// A throwaway certificate authority.
pub fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, p256()?)?)
}

/// A certificate for [`HOST`], followed by its key.
pub fn leaf(ca: &CertifiedIssuer<'_, KeyPair>) -> Result<String> {
    let key = p256()?;
    let leaf = CertificateParams::new([HOST.to_owned()])?.signed_by(&key, ca)?;
    Ok(leaf.pem() + &key.serialize_pem())
}

fn p256() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Ends inside the `http` block.
pub const NGINX_BASICS: &str = "
daemon off;
master_process off;
pid nginx.pid;
error_log stderr notice;
events { worker_connections 16384; }
http {
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    keepalive_requests 100000000;
    keepalive_timeout 300s;";

fn settings(address: SocketAddr, credential: &str) -> String {
    format!(
        r#"{NGINX_BASICS}
    access_log off;
    open_file_cache max=8;
    server {{
        listen {address} ssl backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_certificate origin.pem;
        ssl_certificate_key origin.pem;
        root .;
        if ($http_authorization != "Bearer {credential}") {{ return 401 no; }}
        location = /small {{ default_type text/plain; }}
        location = {ISSUE} {{ default_type application/json; try_files /issue =404; }}
        location = /bulk {{ default_type application/octet-stream; }}
        # With ssi on, nginx does not know the length.
        location = /stream {{ default_type text/html; ssi on; limit_rate 24k; }}
        location /records/ {{ return 201 $uri; }}
        location / {{ return 404; }}
    }}
}}
"#
    )
}
