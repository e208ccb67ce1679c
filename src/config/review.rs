//! `[review]`: the listener of the review page.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tls::{Tls, TlsFiles};
use crate::{
    effect::{Origin, parse_duration},
    grant::{Mistake, Spanned},
};

#[derive(Clone)]
pub struct ReviewSettings {
    pub listen: SocketAddr,
    /// Where browsers reach the page, if that is not `listen`.
    pub url: Option<Origin>,
    pub session: Duration,
    pub tls: Option<Arc<Tls>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewTable {
    /// The page's IP address and port (default: "127.0.0.1:3129"). Beyond loopback it needs `url`.
    listen: Option<Spanned<String>>,
    /// Where browsers reach the page, such as "https://review.example.com".
    url: Option<Spanned<String>>,
    /// How long a login lasts (default: "12h").
    session: Option<Spanned<String>>,
    /// The page's own certificate, with which it serves HTTPS.
    tls: Option<TlsFiles>,
}

impl ReviewTable {
    pub fn read(self, folder: &Path) -> Result<ReviewSettings, Mistake> {
        let or =
            |text: Option<_>, default: &str| text.unwrap_or(Spanned::new(0..0, default.into()));
        let (text, session): (Spanned<String>, _) =
            (or(self.listen, "127.0.0.1:3129"), or(self.session, "12h"));
        let listen: SocketAddr = text.get_ref().parse().map_err(|_| {
            let message = "expected an IP address and a port, such as \"127.0.0.1:3129\"";
            Mistake::at(text.span(), message)
        })?;
        if self.url.is_none() && !listen.ip().is_loopback() {
            let message = "beyond loopback the page needs `url`, the address that browsers use, \
                such as \"https://review.example.com\"";
            return Err(Mistake::at(text.span(), message));
        }
        Ok(ReviewSettings {
            listen,
            tls: self.tls.map(|files| files.read(folder)),
            url: self.url.as_ref().map(url).transpose()?,
            session: parse_duration(session.get_ref())
                .map_err(|why| Mistake::at(session.span(), why))?,
        })
    }
}

fn url(text: &Spanned<String>) -> Result<Origin, Mistake> {
    let url = text.get_ref().parse::<Uri>().ok();
    let url = url.filter(|url| url.path() == "/" && url.query().is_none());
    let message = match url.and_then(|url| Origin::of(&url).ok()) {
        Some(origin) if origin.tls() || origin.is_loopback() => return Ok(origin),
        Some(_) => {
            "login keys would cross the network in the clear; set `tls` or put TLS in front, and use https://"
        }
        None => "expected a URL with no path, such as \"https://review.example.com\"",
    };
    Err(Mistake::at(text.span(), message))
}
