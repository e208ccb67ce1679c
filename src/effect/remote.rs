//! A repository's address, as git and browsers show it.

use super::{Origin, Service};

/// It keeps no user name or password.
#[derive(Debug, PartialEq, Eq)]
pub struct Remote<'a> {
    /// For an SSH address, HTTPS on its host.
    pub origin: Origin,
    pub is_ssh: bool,
    /// With no slash at either end, and no `.git`.
    pub path: &'a str,
}

impl<'a> Remote<'a> {
    /// Takes `https://host/path`, `ssh://user@host:port/path` and `user@host:path`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (scheme, (authority, path)) = match text.split_once("://") {
            Some((scheme, rest)) => (scheme.to_ascii_lowercase(), rest.split_once('/')?),
            None => ("ssh".into(), text.split_once(':')?),
        };
        let address = authority.rsplit('@').next()?;
        let origin = match scheme.as_str() {
            "https" => Origin::parse(true, address),
            "http" => Origin::parse(false, address),
            "ssh" | "git+ssh" | "git" => {
                let with_port = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
                Origin::parse(true, with_port.map_or(address, |(host, _)| host))
            }
            _ => return None,
        };
        Some(Self {
            origin: origin.ok()?,
            is_ssh: !scheme.starts_with("http"),
            path: Self::without_suffix(path.split(['?', '#']).next()?.trim_start_matches('/')),
        })
    }

    /// The repository's name, if it is on this service.
    pub fn repo_on(&self, service: &Service) -> Option<&'a str> {
        if self.is_ssh {
            // SSH has a port of its own, and knows nothing of the web's path.
            return (self.origin.host() == service.origin.host()).then_some(self.path);
        }
        let prefix = format!("{}/", service.prefix);
        let (start, name) = self.path.split_at_checked(prefix.len() - 1)?;
        (self.origin == service.origin && start.eq_ignore_ascii_case(&prefix[1..])).then_some(name)
    }

    pub fn without_suffix(name: &str) -> &str {
        let name = name.trim_end_matches('/');
        match name.split_at_checked(name.len().saturating_sub(4)) {
            Some((start, suffix)) if suffix.eq_ignore_ascii_case(".git") => start,
            _ => name,
        }
    }
}
