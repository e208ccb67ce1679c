//! The variables that point ordinary clients at the proxy.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arc_swap::ArcSwap;

use crate::{dialect::client_credentials::PLACEHOLDER, effect::ServiceKind, grant::Grant};

const PROXY: [&str; 6] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "YARN_HTTPS_PROXY",
    "YARN_HTTP_PROXY",
];

/// Each replaces the system's roots, so each gets the bundle.
const BUNDLE: [&str; 10] = [
    "SSL_CERT_FILE",
    "GIT_SSL_CAINFO",
    "GIT_PROXY_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "npm_config_cafile",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

type Placeholders = HashMap<Arc<str>, Vec<String>>;

#[derive(Clone)]
pub struct Environment {
    /// The proxy's host and port, as sandboxes reach it.
    pub proxy: String,
    pub is_proxy_tls: bool,
    /// A reverse listener, as sandboxes reach it.
    pub gateway: Option<crate::effect::Origin>,
    pub bundle: String,
    pub ca_certificate: String,
    /// For each service, the variables in which clients look for its credential.
    pub placeholders: Arc<ArcSwap<Placeholders>>,
}

impl Environment {
    pub fn for_grant(&self, grant: &Grant, token: &str) -> BTreeMap<String, String> {
        let scheme = if self.is_proxy_tls { "https" } else { "http" };
        let url = format!("{scheme}://task:{token}@{}", self.proxy);
        // The sandbox's own test servers go direct, unless loopback is where a granted service is.
        let on_loopback = grant
            .services
            .iter()
            .map(|service| &service.origin)
            .any(|origin| {
                let host = origin.host();
                host == "localhost"
                    || host.ends_with(".localhost")
                    || origin
                        .address()
                        .is_some_and(|address| address.is_loopback())
            });
        let direct = if on_loopback {
            ""
        } else {
            "localhost,127.0.0.1,::1"
        };
        let by_service = self.placeholders.load();
        let placeholders = grant
            .services
            .iter()
            .filter_map(|service| by_service.get(&service.name));
        let variables = (placeholders
            .flatten()
            .map(|name| (name.as_str(), PLACEHOLDER)))
        .chain(PROXY.map(|name| (name, url.as_str())))
        .chain(BUNDLE.map(|name| (name, self.bundle.as_str())))
        .chain([
            ("NO_PROXY", direct),
            ("no_proxy", direct),
            ("NODE_EXTRA_CA_CERTS", &self.ca_certificate),
            ("NODE_USE_ENV_PROXY", "1"),
            // Spares git a 407 on every connection.
            ("GIT_HTTP_PROXY_AUTHMETHOD", "basic"),
        ]);
        variables
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(for_gh(grant))
            .chain(for_glab(grant))
            .chain(super::presets::variables(grant))
            .collect()
    }
}

/// gh sends nothing without a token, and takes github.com for the host unless told otherwise.
fn for_gh(grant: &Grant) -> Vec<(String, String)> {
    let services = grant
        .services
        .iter()
        .filter(|service| service.kind == ServiceKind::GitHub);
    let services: Vec<_> = services.collect();
    let token = |is_server| {
        if is_server {
            "GH_ENTERPRISE_TOKEN"
        } else {
            "GH_TOKEN"
        }
    };
    let tokens = services
        .iter()
        .map(|service| (token(service.siblings.is_empty()), PLACEHOLDER.to_owned()));
    let host = match services[..] {
        [only] if only.origin.host() != "github.com" => {
            Some(("GH_HOST", only.origin.authority().to_string()))
        }
        _ => None,
    };
    tokens
        .chain(host)
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// glab wants a token, and knows no instance but gitlab.com unless one is named. Naming one hides
/// every other, so with several that is left to the task.
fn for_glab(grant: &Grant) -> Vec<(String, String)> {
    let services = grant.services.iter();
    let services = Vec::from_iter(services.filter(|service| service.kind == ServiceKind::GitLab));
    let mut variables = Vec::new();
    let mut set = |name: &str, value: String| variables.push((name.to_owned(), value));
    if !services.is_empty() {
        set("GITLAB_TOKEN", PLACEHOLDER.into());
    }
    if let [only] = services[..] {
        set("GITLAB_HOST", only.origin.to_string());
        if let Some(folder) = only.prefix.strip_prefix('/') {
            set("GITLAB_SUBFOLDER", folder.into());
        }
    }
    variables
}
