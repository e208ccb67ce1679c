//! A real credential, ready to go into a request.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, Method, Request, header, request::Builder};

use super::{
    Known, Source,
    aws::Signer,
    serial,
    source::{Parsed, Secret},
};
use crate::{
    dialect::Audience,
    effect::{Refusal, ServiceKind},
    grant::{Key, Preset},
    upstream::{Body, SendError},
};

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

impl Placement {
    pub fn usual(kind: ServiceKind) -> Self {
        let forge = |git_username| Self::Forge { git_username };
        match kind {
            ServiceKind::Git => Self::Basic {
                username: "git".into(),
            },
            ServiceKind::GitHub | ServiceKind::Gitea => forge("x-access-token"),
            ServiceKind::GitLab => forge("oauth2"),
            _ => (Preset::of(kind).and_then(|preset| preset.keys.first()))
                .map_or(Self::Bearer, Self::of_key),
        }
    }

    pub fn of_key(key: &Key) -> Self {
        let header = key.header.as_ref().and_then(|name| name.parse().ok());
        header.map_or(Self::Bearer, Self::Header)
    }
}

/// It has no `Debug`, and no way to show its value.
pub struct Credential {
    id: u64,
    proof: Proof,
}

enum Proof {
    Header {
        name: HeaderName,
        for_api: HeaderValue,
        for_git: HeaderValue,
    },
    Signature(Signer),
}

impl Credential {
    pub(super) fn new(secret: &str, placement: &Placement) -> Parsed<Self> {
        let mut forms = vec![secret.to_owned()];
        let mut as_basic = |username: &str| {
            let (value, form) = basic(username, secret);
            forms.push(form);
            value
        };
        let (name, for_api, for_git) = match placement {
            Placement::Bearer => (header::AUTHORIZATION, format!("Bearer {secret}"), None),
            Placement::Basic { username } => (header::AUTHORIZATION, as_basic(username), None),
            Placement::Forge { git_username } => (
                header::AUTHORIZATION,
                format!("Bearer {secret}"),
                Some(as_basic(git_username)),
            ),
            Placement::Header(name) => {
                // With `Token abc` as the whole value, an upstream may echo `abc` alone.
                let token = secret.split_once(' ').map(|(_, token)| token.trim());
                forms.extend(token.map(Into::into));
                (name.clone(), secret.to_owned(), None)
            }
        };
        let sensitive = |text: &str| -> Result<_, &'static str> {
            let mut value = HeaderValue::try_from(text)
                .map_err(|_| "has a line break or another character that no header can carry")?;
            value.set_sensitive(true);
            Ok(value)
        };
        let proof = Proof::Header {
            name,
            for_git: sensitive(for_git.as_ref().unwrap_or(&for_api))?,
            for_api: sensitive(&for_api)?,
        };
        let id = serial();
        Ok((Self { id, proof }, forms))
    }

    /// Tells it from every other, and says nothing of its value.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Replaces whatever the client put in the same header.
    pub fn apply(&self, request: &mut Request<Body>, audience: Audience) -> Result<(), Refusal> {
        let (name, value) = match (&self.proof, audience) {
            (_, Audience::Anonymous) => return Ok(()),
            (Proof::Signature(signer), _) => return signer.sign(request),
            (Proof::Header { name, for_api, .. }, Audience::Api) => (name, for_api),
            (Proof::Header { name, for_git, .. }, Audience::Git) => (name, for_git),
        };
        request.headers_mut().insert(name, value.clone());
        Ok(())
    }
}

impl From<Signer> for Credential {
    fn from(signer: Signer) -> Self {
        Self {
            id: serial(),
            proof: Proof::Signature(signer),
        }
    }
}

impl Secret<Credential> {
    pub(super) fn placed(source: Source, known: &Arc<Known>, placement: Placement) -> Self {
        Self::new(source, known, move |text| Credential::new(text, &placement))
    }

    /// The start of a request to an issuer that takes this secret.
    pub(super) async fn request(&self, method: Method, path: &str) -> Result<Builder, SendError> {
        let request = Request::builder().method(method).uri(path);
        Ok(match &self.get().await.map_err(SendError::Unsent)?.proof {
            Proof::Header { name, for_api, .. } => request.header(name, for_api),
            Proof::Signature(_) => request,
        })
    }
}

/// The value of an `Authorization` header, and the part of it that is secret.
pub(super) fn basic(username: &str, password: &str) -> (String, String) {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    (
        format!("Basic {encoded}"),
        encoded.trim_end_matches('=').into(),
    )
}
