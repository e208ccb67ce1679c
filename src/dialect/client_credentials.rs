//! Finds the credentials and claims of identity that a client brings, so that they are dropped.
//!
//! With a key of its own, an agent could send data to someone else's account on a granted host.

use std::borrow::Cow;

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
    match drop_from_form(target.query().unwrap_or_default().as_bytes(), keep)? {
        Cow::Borrowed(_) => Ok(target),
        Cow::Owned(query) => target.with_query(&String::from_utf8_lossy(&query)),
    }
}

/// Leaves every other pair byte for byte as it was.
pub fn drop_from_form<'f>(form: &'f [u8], keep: &[String]) -> Result<Cow<'f, [u8]>, Refusal> {
    let is_dropped = |pair: &[u8]| match form_urlencoded::parse(pair).next() {
        Some((name, value)) => is_credential_field(&name, &value, keep),
        None => Ok(false),
    };
    let mut kept: Option<Vec<u8>> = None;
    let mut start = 0;
    for pair in form.split(|byte| *byte == b'&') {
        // Older servers split at `;` too, and would find a pair here that others would not.
        for hidden in pair.split(|byte| *byte == b';').skip(1) {
            if hidden.contains(&b'=') && is_dropped(hidden)? {
                return Err(Refusal::ambiguous(
                    "A credential follows a `;` in the query or form.",
                ));
            }
        }
        if is_dropped(pair)? {
            kept.get_or_insert_with(|| form[..start].to_vec());
        } else if let Some(kept) = &mut kept {
            kept.extend([pair, b"&"].concat());
        }
        start += pair.len() + 1;
    }
    Ok(kept.map_or(Cow::Borrowed(form), |mut kept| {
        kept.pop();
        Cow::Owned(kept)
    }))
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

    fn cleaned(form: &str) -> String {
        String::from_utf8(drop_from_form(form.as_bytes(), &[]).unwrap().into_owned()).unwrap()
    }

    #[test]
    fn only_credentials_leave_a_form() {
        assert_eq!(
            cleaned("a=%41+b&&c;d&key=colour"),
            "a=%41+b&&c;d&key=colour"
        );
        assert_eq!(cleaned("token=x"), "");
        assert_eq!(cleaned("a=1&%73udo=root&b=2&Access_Token[]=x"), "a=1&b=2");
        assert_eq!(cleaned("key=AIzaSy&page_token=7"), "page_token=7");
        assert!(drop_from_form(b"a=1;token=x", &[]).is_err());
        assert!(drop_from_form(b"_method=DELETE", &[]).is_err());
        assert_eq!(
            *drop_from_form(b"token=7", &["token".into()]).unwrap(),
            *b"token=7"
        );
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
