//! A new grant, with all that its clients need.

use std::collections::BTreeMap;

use super::{Environment, api::IssuedGrant};
use crate::{broker::NewGrant, effect::Origin, grant::Grant, ingress::reverse::base_url};

impl Environment {
    pub(super) fn issued(&self, new: NewGrant) -> IssuedGrant {
        let (mut env, mut base_urls) = (self.for_grant(&new.grant, &new.token), BTreeMap::new());
        if let Some(gateway) = &self.gateway {
            let services =
                (new.grant.services.iter()).filter(|it| new.grant.tunnel_to(&it.origin).is_none());
            base_urls.extend(services.map(|it| (it.name.to_string(), base_url(gateway, it))));
            go_direct(&mut env, gateway, &new.grant);
        }
        IssuedGrant {
            env,
            base_urls,
            files: super::presets::files(&new.grant),
            grant: new.id,
            task: new.grant.task.clone(),
            token: new.token,
            expires_at: new.expires_at,
            attempt: new.attempt,
            warnings: new.warnings,
        }
    }
}

/// A client may have both a proxy and a base URL. Not every client reads a port in `NO_PROXY`, so
/// a host that also has a granted service stays behind the proxy.
fn go_direct(env: &mut BTreeMap<String, String>, gateway: &Origin, grant: &Grant) {
    let host = gateway.host();
    if (grant.services.iter()).any(|service| service.origin.host() == host) {
        return;
    }
    for (_, hosts) in (env.iter_mut()).filter(|(name, _)| name.eq_ignore_ascii_case("no_proxy")) {
        let others = hosts.split_terminator(',').filter(|other| *other != host);
        *hosts = Vec::from_iter(others.chain([host])).join(",");
    }
}
