//! Where a request goes. A host has exactly one spelling.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use super::quoted;

/// The host that the proxy answers itself. `.internal` is reserved, so it can be no one else's.
pub const OWN_HOST: &str = "effectgate.internal";

/// A scheme, a canonical host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    tls: bool,
    port: u16,
    /// Lower-case ASCII with no final dot; an IPv6 address has no brackets.
    host: Arc<str>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a host name or address with an optional port", quoted(.0))]
pub struct BadHost(String);

impl Origin {
    /// Reads `host` or `host:port`.
    pub fn parse(tls: bool, authority: &str) -> Result<Self, BadHost> {
        let bad = || BadHost(authority.rsplit('@').next().unwrap_or_default().to_owned());
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.contains(']') => (host, parse_port(port).ok_or_else(bad)?),
            _ => (authority, default_port(tls)),
        };
        let host = canonical_host(host).ok_or_else(bad)?.into();
        Ok(Self { tls, port, host })
    }

    /// The origin of an `http` or `https` URL.
    pub fn of(url: &http::Uri) -> Result<Self, BadHost> {
        let authority = url.authority().map_or("", http::uri::Authority::as_str);
        match url.scheme_str() {
            Some("https") => Self::parse(true, authority),
            Some("http") => Self::parse(false, authority),
            other => Err(BadHost(format!("{}://", other.unwrap_or_default()))),
        }
    }

    pub fn tls(&self) -> bool {
        self.tls
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        &*self.host == "localhost" || self.address().is_some_and(|ip| ip.is_loopback())
    }

    #[must_use]
    pub fn without_tls(&self) -> Self {
        Self {
            tls: false,
            ..self.clone()
        }
    }

    #[must_use]
    pub fn with_port(&self, port: u16) -> Self {
        Self {
            port,
            ..self.clone()
        }
    }

    /// Whether a `Host` header's value means this origin.
    pub fn is_named_by(&self, authority: &str) -> bool {
        Self::parse(self.tls, authority).is_ok_and(|named| named == *self)
    }

    /// The value of a `Host` header.
    pub fn authority(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            if self.host.contains(':') {
                write!(f, "[{}]", self.host)?;
            } else {
                f.write_str(&self.host)?;
            }
            if self.port != default_port(self.tls) {
                write!(f, ":{}", self.port)?;
            }
            Ok(())
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

fn parse_port(digits: &str) -> Option<u16> {
    let port = digits.parse().ok()?;
    (port != 0 && !digits.starts_with('+')).then_some(port)
}

fn canonical_host(host: &str) -> Option<String> {
    if let Some(inner) = host.strip_prefix('[') {
        let address: Ipv6Addr = inner.strip_suffix(']')?.parse().ok()?;
        return Some(address.to_canonical().to_string());
    }
    let host = host.strip_suffix('.').unwrap_or(host);
    let host = if host.is_ascii() {
        host.to_ascii_lowercase()
    } else {
        idna::domain_to_ascii(host).ok()?
    };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if host.len() > 253 || !host.split('.').all(is_label) {
        return None;
    }
    // Resolvers read `127.1`, `0x7f.1` and `2130706433` as addresses; only the dotted quad passes.
    let last = host.rsplit('.').next()?;
    let numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    (!numeric || host.parse::<Ipv4Addr>().is_ok()).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(authority: &str) -> Option<String> {
        Some(Origin::parse(true, authority).ok()?.to_string())
    }

    #[test]
    fn spellings_of_one_host_agree() {
        for (spelling, expected) in [
            ("Example.COM", "https://example.com"),
            ("example.com.:443", "https://example.com"),
            ("example.com:8443", "https://example.com:8443"),
            ("bücher.example", "https://xn--bcher-kva.example"),
            ("[0:0::1]:443", "https://[::1]"),
            ("[::ffff:10.0.0.1]", "https://10.0.0.1"),
        ] {
            assert_eq!(canonical(spelling).as_deref(), Some(expected));
        }
    }

    #[test]
    fn ambiguous_hosts_are_refused() {
        for spelling in [
            "",
            "[example.com]",
            "example.com..",
            "user@example.com",
            "example.com:",
            "example.com:+443",
            "example.com:0",
            "ex%61mple.com",
            "*.example.com",
            "::1",
            "127.1",
            "0x7f.0.0.0x1",
            "0177.0.0.1",
            "2130706433",
            "[fe80::1%25eth0]",
        ] {
            assert_eq!(canonical(spelling), None, "{spelling}");
        }
    }
}
