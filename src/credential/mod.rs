//! Secrets: the task's token, the services' credentials, and keeping those out of answers.

mod decode;
mod scrub;
mod source;
mod token;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use secrecy::{ExposeSecret, SecretString};

pub use decode::decoded;
pub use scrub::Scrubber;
pub use source::Source;
pub use token::{TokenKey, mask_tokens};

use crate::dialect::Audience;

/// How a secret is put into a request.
#[derive(Clone, Debug)]
pub enum Placement {
    Bearer,
    Basic {
        username: String,
    },
    Header(HeaderName),
    /// Bearer for a forge's API, and Basic for git, which takes nothing else there.
    Forge {
        git_username: &'static str,
    },
}

/// A real credential, ready to send. It has no `Debug`, and no way to show its value.
pub struct Credential {
    name: HeaderName,
    for_api: HeaderValue,
    for_git: HeaderValue,
    scrubber: Arc<Scrubber>,
}

#[derive(Debug, thiserror::Error)]
#[error("it has a line break or another character that no header can carry")]
pub struct Unsendable;

impl Credential {
    pub fn new(secret: &SecretString, placement: &Placement) -> Result<Self, Unsendable> {
        let secret = secret.expose_secret();
        let mut forms = vec![secret.to_owned()];
        let mut basic = |username: &str| {
            let encoded = BASE64_STANDARD.encode(format!("{username}:{secret}"));
            forms.push(encoded.trim_end_matches('=').to_owned());
            format!("Basic {encoded}")
        };
        let (name, for_api, for_git) = match placement {
            Placement::Bearer => (header::AUTHORIZATION, format!("Bearer {secret}"), None),
            Placement::Basic { username } => (header::AUTHORIZATION, basic(username), None),
            Placement::Forge { git_username } => (
                header::AUTHORIZATION,
                format!("Bearer {secret}"),
                Some(basic(git_username)),
            ),
            Placement::Header(name) => {
                // With `Token abc` as the whole value, an upstream may echo `abc` alone.
                forms.extend(
                    secret
                        .split_once(' ')
                        .map(|(_, token)| token.trim().to_owned()),
                );
                (name.clone(), secret.to_owned(), None)
            }
        };
        let sensitive = |text: &str| {
            let mut value = HeaderValue::try_from(text).map_err(|_| Unsendable)?;
            value.set_sensitive(true);
            Ok(value)
        };
        Ok(Self {
            name,
            for_git: sensitive(for_git.as_ref().unwrap_or(&for_api))?,
            for_api: sensitive(&for_api)?,
            scrubber: Arc::new(Scrubber::new(forms)),
        })
    }

    /// Replaces whatever the client put in this header, and asks for an answer that can be scrubbed.
    pub fn inject(&self, headers: &mut HeaderMap, audience: Audience) {
        match audience {
            Audience::Api => headers.insert(&self.name, self.for_api.clone()),
            Audience::Git => headers.insert(&self.name, self.for_git.clone()),
            Audience::Anonymous => headers.remove(&self.name),
        };
        decode::ask_for_readable_encodings(headers);
    }

    pub fn scrubber(&self) -> &Arc<Scrubber> {
        &self.scrubber
    }
}
