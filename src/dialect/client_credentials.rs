//! Finds the credentials and claims of identity that a client brings, so that they are dropped.
//!
//! With a key of its own, an agent could send data to someone else's account on a granted host.

use http::HeaderMap;

use crate::effect::{Refusal, Target};

/// What clients are given in place of a credential.
pub const PLACEHOLDER: &str = "effectgate-placeholder";

/// `keep` names headers that only look like credentials.
pub fn drop_from_headers(headers: &mut HeaderMap, keep: &[String]) {
    let names = headers.keys().filter(|name| {
        is_credential_header(name.as_str()) && !keep.iter().any(|kept| kept == name.as_str())
    });
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

pub fn drop_from_query(target: Target, keep: &[String]) -> Result<Target, Refusal> {
    let Some(query) = target.query() else {
        return Ok(target);
    };
    let (mut filter, mut kept) = (FormFilter::new(keep), Vec::new());
    filter.push(query.as_bytes(), &mut kept)?;
    filter.finish(&mut kept)?;
    if kept.len() == query.len() {
        return Ok(target);
    }
    target.with_query(&String::from_utf8_lossy(&kept))
}

/// Drops credentials from a form of any size, and leaves every other pair byte for byte as it was.
pub struct FormFilter<'a> {
    keep: &'a [String],
    /// The start of the pair being read, while it is not known whether it stays.
    start: Vec<u8>,
    stays: Option<bool>,
    separator: u8,
    any_kept: bool,
    any_dropped: bool,
}

impl<'a> FormFilter<'a> {
    /// Far more than any credential's name, however it is encoded.
    const START_BYTES: usize = 512;

    pub fn new(keep: &'a [String]) -> Self {
        Self {
            keep,
            start: Vec::new(),
            stays: None,
            separator: b'&',
            any_kept: false,
            any_dropped: false,
        }
    }

    pub fn push(&mut self, mut chunk: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
        // Older servers split at `;` too.
        while let Some(end) = memchr::memchr2(b'&', b';', chunk) {
            self.extend(&chunk[..end], out)?;
            self.finish(out)?;
            self.separator = chunk[end];
            // What follows a `;` is, to newer servers, still part of the dropped value.
            self.stays = self.stays.filter(|stays| !stays && self.separator == b';');
            chunk = &chunk[end + 1..];
        }
        self.extend(chunk, out)
    }

    pub fn has_dropped(&self) -> bool {
        self.any_dropped
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Refusal> {
        if self.stays.is_some() {
            return Ok(());
        }
        let pair = form_urlencoded::parse(&self.start)
            .next()
            .filter(|_| self.start.contains(&b'='));
        let stays = !pair.map_or(Ok(false), |(name, value)| {
            is_credential_field(&name, &value, self.keep)
        })?;
        if !stays && self.separator == b';' {
            return Err(Refusal::ambiguous(
                "A credential follows a `;` in the query or form.",
            ));
        }
        if stays {
            out.extend(self.any_kept.then_some(self.separator));
            out.extend(&self.start);
            self.any_kept = true;
        }
        self.any_dropped |= !stays;
        self.start.clear();
        self.stays = Some(stays);
        Ok(())
    }

    fn extend(&mut self, piece: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
        match self.stays {
            Some(true) => out.extend(piece),
            Some(false) => {}
            None => self.start.extend(piece),
        }
        if self.start.len() > Self::START_BYTES {
            self.finish(out)?;
        }
        Ok(())
    }
}

/// Judges a parameter or form field. A method override is refused, as dropping it would send
/// another request than the client meant.
pub fn is_credential_field(name: &str, value: &str, keep: &[String]) -> Result<bool, Refusal> {
    let name = name.trim().to_ascii_lowercase();
    if keep.contains(&name) {
        return Ok(false);
    }
    // Rails and PHP read `token[]` as `token`.
    let name = name.split('[').next().unwrap_or_default();
    if matches!(
        name,
        "_method" | ".method" | "$httpmethod" | "x-http-method-override"
    ) {
        return Err(Refusal::ambiguous(format!(
            "The parameter {name} would change the method after it was checked."
        )));
    }
    Ok(match name.replace(['_', '-', '.', ' '], "").as_str() {
        "sudo" | "token" | "accesstoken" | "privatetoken" | "jobtoken" | "authtoken"
        | "apitoken" | "oauthtoken" | "bearertoken" | "feedtoken" | "rsstoken" | "apikey"
        | "xapikey" | "subscriptionkey" | "clientsecret" | "authorization" => true,
        // Google's API key rides in `key`, which elsewhere is an ordinary name.
        "key" => value.starts_with("AIza") || value == PLACEHOLDER,
        _ => false,
    })
}

fn is_credential_header(name: &str) -> bool {
    const NOT_SECRET: [&str; 9] = [
        "page",
        "next",
        "continuation",
        "sync",
        "lock",
        "csrf",
        "xsrf",
        "idempotency",
        "request",
    ];
    if name.starts_with("accept") || name.starts_with("content-") || name == "user-agent" {
        return false;
    }
    let mut words = name.rsplit(['-', '_']);
    match (
        words.next().unwrap_or_default(),
        words.next().unwrap_or_default(),
    ) {
        ("authorization" | "cookie" | "cookie2" | "sudo" | "apikey" | "auth" | "otp", _)
        | ("secret" | "password" | "forwarded" | "jwt", _)
        | (
            "key",
            "api" | "auth" | "access" | "subscription" | "application" | "functions" | "secret",
        )
        | ("ip", "real" | "client")
        | ("user", "remote" | "webauth" | "auth") => true,
        ("token", kind) => !NOT_SECRET.contains(&kind),
        _ => name
            .split(['-', '_'])
            .any(|word| matches!(word, "forwarded" | "impersonate" | "webauth")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(form: &str, keep: &[String]) -> Option<String> {
        let [whole, split] = [form.len(), 1].map(|size| {
            let (mut filter, mut out) = (FormFilter::new(keep), Vec::new());
            form.as_bytes()
                .chunks(size)
                .try_for_each(|chunk| filter.push(chunk, &mut out))
                .ok()?;
            filter.finish(&mut out).ok()?;
            String::from_utf8(out).ok()
        });
        assert_eq!(whole, split);
        whole
    }

    #[test]
    fn only_credentials_leave_a_form() {
        let long = "x".repeat(2000);
        for (form, expected) in [
            ("a=%41+b&&c;d&key=colour&", Some("a=%41+b&&c;d&key=colour&")),
            ("token=x", Some("")),
            ("token=x;y&a=1", Some("a=1")),
            ("a=1&%73udo=root&b=2&Access_Token[]=x", Some("a=1&b=2")),
            ("key=AIzaSy&page_token=7", Some("page_token=7")),
            (
                &format!("token={long}&a={long}"),
                Some(&format!("a={long}")),
            ),
            ("a=1;token=x", None),
            ("_method=DELETE", None),
        ] {
            assert_eq!(cleaned(form, &[]).as_deref(), expected, "{form}");
        }
        assert_eq!(cleaned("token=7", &["token".into()]).unwrap(), "token=7");
    }

    #[test]
    fn credential_headers_are_told_from_ordinary_ones() {
        for name in [
            "authorization",
            "x-api-key",
            "x_api_key",
            "private-token",
            "x-forwarded-user",
            "sudo",
        ] {
            assert!(is_credential_header(name), "{name}");
        }
        for name in [
            "x-page-token",
            "anthropic-version",
            "x-partition-key",
            "if-match",
            "git-protocol",
        ] {
            assert!(!is_credential_header(name), "{name}");
        }
    }
}
