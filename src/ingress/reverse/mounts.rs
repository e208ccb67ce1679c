//! Which path of the listener stands for which URL upstream.
//!
//! `/SERVICE/PATH` is `PATH` at that service's origin. The whole path is kept, so that relative
//! links need no help. `/-/https/HOST/PATH` is any other origin. The grant judges both alike.

use std::sync::Arc;

use crate::{
    effect::{OWN_HOST, Origin, Service, ServiceKind},
    upstream::BoxError,
};

const ANY: &str = "/-";

pub struct Mounts(Vec<Mount>);

struct Mount {
    service: Option<Arc<str>>,
    here: String,
    origin: Origin,
    there: &'static str,
}

/// What a request to the listener is for.
pub struct Address<'a> {
    pub origin: Origin,
    /// The path and the query.
    pub target: String,
    pub service: Option<Arc<str>>,
    pub seal: Option<&'a str>,
}

/// What a client is given in place of the service's own URL.
pub fn base_url(gateway: &Origin, service: &Service) -> String {
    format!("{gateway}{}{}", root(service), service.prefix)
}

impl Mounts {
    pub fn new(services: &[Arc<Service>]) -> Result<Self, BoxError> {
        let mut mounts = vec![Mount {
            service: None,
            here: format!("{ANY}/task"),
            origin: Origin::parse(true, OWN_HOST)?,
            there: "/task",
        }];
        for service in services {
            let mut mount = |below: &str, origin: &Origin, there| {
                mounts.push(Mount {
                    service: Some(service.name.clone()),
                    here: root(service) + below,
                    origin: origin.clone(),
                    there,
                });
            };
            // Laid out as Enterprise Server is, which is the one host that GitHub's SDKs can take.
            if let (ServiceKind::GitHub, Some(api)) = (service.kind, service.siblings.first()) {
                mount("/api/graphql", api, "/graphql");
                mount("/api/v3", api, "");
            }
            mount("", &service.origin, "");
        }
        Ok(Self(mounts))
    }

    pub fn locate<'a>(&self, asked: &'a str) -> Option<Address<'a>> {
        let mut mounts = self.0.iter();
        if let Some((mount, rest)) =
            mounts.find_map(|mount| Some((mount, below(asked, &mount.here)?)))
        {
            return Some(Address {
                origin: mount.origin.clone(),
                target: rooted(&format!("{}{rest}", mount.there)),
                service: mount.service.clone(),
                seal: None,
            });
        }
        let rest = asked.strip_prefix(ANY)?.strip_prefix('/')?;
        let (seal, rest) = match rest.split_once('/')? {
            ("http" | "https", _) => (None, rest),
            (seal, rest) => (Some(seal), rest),
        };
        let (scheme, rest) = rest.split_once('/')?;
        let (origin, target) = split_url(scheme, rest)?;
        Some(Address {
            origin,
            target,
            service: None,
            seal,
        })
    }

    /// The listener's path for a URL. Services can share an origin, so `preferred` comes first.
    pub fn path_to(&self, origin: &Origin, target: &str, preferred: Option<&str>) -> String {
        let fitting = (self.0.iter().filter(|mount| mount.origin == *origin))
            .filter_map(|mount| Some((mount, below(target, mount.there)?)));
        match fitting.min_by_key(|(mount, _)| mount.service.as_deref() != preferred) {
            Some((mount, rest)) => format!("{}{rest}", mount.here),
            None => format!("{ANY}{}{target}", spelled(origin)),
        }
    }

    pub fn sealed_path_to(origin: &Origin, target: &str, seal: &str) -> String {
        format!("{ANY}/{seal}{}{target}", spelled(origin))
    }
}

/// Reads what follows `SCHEME://`. The target is left as it is, since it may be a template.
pub fn split_url(scheme: &str, rest: &str) -> Option<(Origin, String)> {
    let tls = scheme.eq_ignore_ascii_case("https");
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let origin = Origin::parse(tls, authority).ok()?;
    (tls || scheme.eq_ignore_ascii_case("http")).then(|| (origin, rooted(target)))
}

fn root(service: &Service) -> String {
    let is_a_segment = service.declared && !matches!(&*service.name, "-" | "." | "..");
    match is_a_segment {
        true => format!("/{}", service.name),
        false => format!("{ANY}{}", spelled(&service.origin)),
    }
}

fn spelled(origin: &Origin) -> String {
    let scheme = if origin.tls() { "https" } else { "http" };
    format!("/{scheme}/{}", origin.authority())
}

/// The rest of `target`, if it starts with the whole segments of `prefix`.
pub fn below<'t>(target: &'t str, prefix: &str) -> Option<&'t str> {
    let rest = target.strip_prefix(prefix)?;
    (rest.is_empty() || rest.starts_with(['/', '?', '#'])).then_some(rest)
}

fn rooted(target: &str) -> String {
    format!("/{}", target.strip_prefix('/').unwrap_or(target))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounts() -> Mounts {
        let services = [
            ("github", ServiceKind::GitHub, "github.com", ""),
            ("a", ServiceKind::Http, "shared.test", "/a"),
            ("ab", ServiceKind::Http, "shared.test", "/b"),
        ];
        let declare = |(name, kind, host, prefix): (_, _, _, &str)| {
            let origin = Origin::parse(true, host).unwrap();
            Service::declared(name, kind, origin, prefix.into()).into()
        };
        Mounts::new(&services.map(declare)).unwrap()
    }

    #[test]
    fn a_path_and_its_url_lead_to_each_other() {
        for (path, url) in [
            (
                "/github/o/r.git/info/refs?a=b",
                "https://github.com/o/r.git/info/refs?a=b",
            ),
            (
                "/github/api/v3/repos/o/r{/n}",
                "https://api.github.com/repos/o/r{/n}",
            ),
            ("/github/api/graphql", "https://api.github.com/graphql"),
            ("/ab/b/g%2Fp//x", "https://shared.test/b/g%2Fp//x"),
            ("/-/http/[::1]:8080/x?y", "http://[::1]:8080/x?y"),
            ("/-/task", "https://effectgate.internal/task"),
        ] {
            let found = mounts().locate(path).unwrap();
            assert_eq!(format!("{}{}", found.origin, found.target), url);
            let back = mounts().path_to(&found.origin, &found.target, found.service.as_deref());
            assert_eq!(back, path);
        }
    }

    #[test]
    fn no_path_changes_the_host_of_a_mount() {
        for path in [
            "/",
            "/github.evil.test/x",
            "/github@evil.test/x",
            "/-/https/user@evil.test/x",
            "/-/https//x",
            "/-/seal/ftp/evil.test/x",
            "*",
        ] {
            assert!(mounts().locate(path).is_none(), "{path}");
        }
        assert_eq!(
            mounts().locate("/a?@evil.test").unwrap().target,
            "/?@evil.test"
        );
    }
}
