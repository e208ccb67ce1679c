//! The network of a CI job, as `exchange` finds it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};

use crate::{
    admin::api::IssuedGrant,
    effect::{Limits, Origin, decoded},
    upstream::{Authorization, Destination, Parent, SystemNetwork, Trust, Upstream},
};

/// A network that drops packets says nothing, so every job there waits this long.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn directly(origin: &Origin) -> anyhow::Result<Upstream> {
    upstream(origin, None)
}

/// Through the proxy that the job's variables name for `origin`, if they do.
pub fn as_configured(origin: &Origin) -> anyhow::Result<Upstream> {
    let either = |name: &str| variable(&name.to_lowercase()).or_else(|| variable(name));
    let name = if origin.tls() {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    let except = either("NO_PROXY").unwrap_or_default();
    let Some(url) = either(name).filter(|_| except != "*") else {
        return directly(origin);
    };
    let (proxy, login) = proxy_of(&url).with_context(|| format!("{name} is not an HTTP URL"))?;
    let authorization = login.map(|login| -> Authorization {
        Box::new(move || Box::pin(std::future::ready(Ok(login.clone()))))
    });
    let parent = Parent {
        tls: proxy.tls().then(system_tls).transpose()?,
        origin: proxy,
        authorization,
        except: Vec::from_iter(except.split(',').flat_map(|entry| entry.trim().parse())),
        resolves_names: true,
    };
    upstream(origin, Some(parent))
}

/// A token that the runner gave the job can't be taken back, but it is harmless with no way there.
pub async fn check_out_of_reach(origin: &Origin) -> anyhow::Result<()> {
    let connects = async |way: Upstream| {
        let connected = tokio::time::timeout(PROBE_PATIENCE, way.stream()).await;
        matches!(connected, Ok(Ok(_)))
    };
    let (direct, configured) = (directly(origin)?, as_configured(origin)?);
    let (direct, configured) = tokio::join!(connects(direct), connects(configured));
    ensure!(
        !direct && !configured,
        "this job can reach {origin} without the gateway, so its agent could use the runner's own token there; close that route, or accept it with EFFECTGATE_DIRECT_ROUTE=allow in the GitLab template"
    );
    Ok(())
}

/// A gateway on another machine whose proxy is on loopback has given the job a dead one.
pub fn proxy_warning(gateway: &Origin, issued: &IssuedGrant) -> Option<String> {
    unreachable_proxy(gateway, issued.env.get("HTTPS_PROXY")?)
}

fn unreachable_proxy(gateway: &Origin, url: &str) -> Option<String> {
    let (proxy, _) = proxy_of(url)?;
    (proxy.is_loopback() && !gateway.is_loopback()).then(|| {
        format!("the gateway gave {proxy} as its proxy, which is this job's own loopback; its settings need `listen` and `advertise`, or use --no-proxy")
    })
}

/// A proxy's address, and the `Proxy-Authorization` that its URL stands for.
fn proxy_of(url: &str) -> Option<(Origin, Option<HeaderValue>)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (login, address) = rest.rsplit_once('@').unzip();
    let url: Uri = format!("{scheme}://{}", address.unwrap_or(rest))
        .parse()
        .ok()?;
    let login = login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(&*decoded(login))));
    let login = login.map(HeaderValue::try_from).transpose().ok()?;
    Some((Origin::of(&url).ok()?, login))
}

fn upstream(origin: &Origin, parent: Option<Parent>) -> anyhow::Result<Upstream> {
    let destination = Destination {
        origin: origin.clone(),
        connect_to: None,
        may_be_private: true,
        tls: system_tls()?,
    };
    let network = Arc::new(SystemNetwork { parent });
    Upstream::new(destination, network, &Limits::default()).map_err(|error| anyhow!(error))
}

fn system_tls() -> anyhow::Result<Arc<rustls::ClientConfig>> {
    Ok(Trust::system(&[]).client_config()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_gateways_proxy_on_loopback_is_pointed_out() {
        for (gateway, proxy, warns) in [
            ("gateway.example.test", "127.0.0.1:3128", true),
            ("gateway.example.test", "gateway.example.test:3128", false),
            ("localhost:8080", "127.0.0.1:3128", false),
        ] {
            let gateway = Origin::parse(true, gateway).unwrap();
            let warning = unreachable_proxy(&gateway, &format!("http://task:a@{proxy}"));
            assert_eq!(warning.is_some(), warns, "{gateway} {proxy}");
        }
    }
}
