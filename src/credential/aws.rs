//! AWS Signature Version 4: the client's own signature comes off, and ours goes on.

use std::{sync::Arc, time::SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4,
};
use http::{HeaderMap, Request};
use percent_encoding::{percent_decode_str, percent_encode};
use secrecy::{ExposeSecret, SecretString};

use super::{Known, Source, scrub::URL_ESCAPED, source::Secret, unavailable};
use crate::{
    effect::{Digest, Origin, Refusal, ServiceKind, Target},
    grant::Preset,
    upstream::{Body, BoxError},
};

const PAYLOAD_HASH: &str = "x-amz-content-sha256";

/// An `aws-chunked` body whose chunks carry no signature, so that it can pass as it is.
const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

/// The headers and parameters of a signature, in a presigned URL of either version too.
const SIGNATURE: [&str; 10] = [
    "x-amz-algorithm",
    "x-amz-credential",
    "x-amz-date",
    "x-amz-expires",
    "x-amz-region-set",
    "x-amz-s3session-token",
    "x-amz-security-token",
    "x-amz-signature",
    "x-amz-signedheaders",
    "awsaccesskeyid",
];

#[derive(Clone)]
pub struct AwsSettings {
    pub region: String,
    /// The name that the service is signed under, such as `s3` or `bedrock`.
    pub service: String,
    pub access_key_id: Source,
    pub secret_access_key: Source,
    pub session_token: Option<Source>,
}

pub struct Aws {
    place: Arc<Place>,
    access_key_id: Secret<String>,
    secret_access_key: Secret<SecretString>,
    session_token: Option<Secret<SecretString>>,
}

struct Place {
    origin: Origin,
    region: String,
    service: String,
}

/// The keys of the moment, and what they sign for.
pub struct Signer {
    place: Arc<Place>,
    keys: Credentials,
}

/// The SHA-256 of a request's body. It rides in the request's extensions.
#[derive(Clone, Copy)]
pub struct BodyHash(pub Digest);

impl Aws {
    pub fn new(settings: AwsSettings, origin: Origin, known: &Arc<Known>) -> Self {
        let public = |id: &str| Ok((id.to_owned(), Vec::new()));
        Self {
            place: Arc::new(Place {
                origin,
                region: settings.region,
                service: settings.service,
            }),
            access_key_id: Secret::new(settings.access_key_id, known, public),
            secret_access_key: Secret::text(settings.secret_access_key, known),
            session_token: settings
                .session_token
                .map(|source| Secret::text(source, known)),
        }
    }

    pub(super) async fn signer(&self) -> Result<Signer, Refusal> {
        let id = self.access_key_id.get().await?;
        let secret = self.secret_access_key.get().await?;
        let session = match &self.session_token {
            Some(token) => Some(token.get().await?.expose_secret().to_owned()),
            None => None,
        };
        Ok(Signer {
            place: self.place.clone(),
            keys: Credentials::new(&*id, secret.expose_secret(), session, None, "settings"),
        })
    }

    /// Takes the client's signature off a request, and refuses one that ours could not cover.
    pub fn unsign(&self, target: &Target, headers: &mut HeaderMap) -> Result<Target, Refusal> {
        let hash = headers.get(PAYLOAD_HASH).map(http::HeaderValue::as_bytes);
        if hash.is_some_and(|hash| hash.starts_with(b"STREAMING-AWS4")) {
            let message = "The body's chunks are signed with the client's own key.";
            return Err(Refusal::ambiguous(message)
                .next("Turn off payload signing or chunked encoding in the AWS client."));
        }
        let media_type = headers.get(http::header::CONTENT_TYPE);
        let media_type = media_type.map(|value| value.as_bytes().to_ascii_lowercase());
        if self.place.is_s3() && media_type.is_some_and(|it| it.starts_with(b"multipart/form-data"))
        {
            let message = "A form upload to S3 carries a signature of its own.";
            return Err(Refusal::ambiguous(message).next("Upload it with PUT."));
        }
        for name in SIGNATURE {
            headers.remove(name);
        }
        let is_old_style = target
            .parameters()
            .any(|(name, _)| name == "AWSAccessKeyId");
        let pairs = target.query().unwrap_or_default().split('&');
        let kept = pairs.filter(|pair| {
            let name = form_urlencoded::parse(pair.as_bytes()).next();
            let name = name.unwrap_or_default().0.to_ascii_lowercase();
            let is_old_part = is_old_style && matches!(&*name, "signature" | "expires");
            !SIGNATURE.contains(&&*name) && !is_old_part
        });
        let query = kept.collect::<Vec<_>>().join("&");
        if !self.place.is_s3() {
            return target.with_query(&query);
        }
        // S3 checks the signature against its own encoding of the key, so that is the one sent.
        let segments = target.path().split('/').map(|segment| {
            let bytes: Vec<_> = percent_decode_str(segment).collect();
            percent_encode(&bytes, URL_ESCAPED).to_string()
        });
        Target::from_text(&segments.collect::<Vec<_>>().join("/"))?.with_query(&query)
    }
}

impl Place {
    fn is_s3(&self) -> bool {
        self.service == "s3" || self.service.starts_with("s3-")
    }
}

impl Signer {
    pub(super) fn sign(&self, request: &mut Request<Body>) -> Result<(), Refusal> {
        let signed = self.try_sign(request);
        signed.map_err(|error| unavailable(format_args!("the request can't be signed: {error}")))
    }

    fn try_sign(&self, request: &mut Request<Body>) -> Result<(), BoxError> {
        let (place, claimed) = (&self.place, request.headers_mut().remove(PAYLOAD_HASH));
        let body = match request.extensions().get() {
            _ if claimed.as_ref().is_some_and(|hash| hash == UNSIGNED_CHUNKS) => {
                SignableBody::StreamingUnsignedPayloadTrailer
            }
            Some(BodyHash(digest)) => SignableBody::Precomputed(digest.to_string()),
            None => SignableBody::Bytes(&[]),
        };
        let mut settings = SigningSettings::default();
        if place.is_s3() || claimed.is_some() {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        if place.is_s3() {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        // Bedrock's one service has a host in each region.
        let origin = request.extensions().get().unwrap_or(&place.origin);
        let bedrock = Preset::of(ServiceKind::Bedrock);
        let region = bedrock.and_then(|preset| preset.region_of(origin));
        let identity = self.keys.clone().into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(region.unwrap_or(&place.region))
            .name(&place.service)
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        // Those that AWS demands. Any other may be changed on the way.
        let headers = request.headers().iter().filter(|(name, _)| {
            name.as_str().starts_with("x-amz") || *name == "content-type" || *name == "content-md5"
        });
        let headers = headers.map(|(name, value)| {
            str::from_utf8(value.as_bytes()).map(|value| (name.as_str(), value))
        });
        let headers = headers.collect::<Result<Vec<_>, _>>()?.into_iter();
        let url = format!("{origin}{}", request.uri());
        let signable = SignableRequest::new(request.method().as_str(), url, headers, body)?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        for header in instructions.into_parts().0 {
            let mut value = http::HeaderValue::try_from(header.value())?;
            value.set_sensitive(true);
            request.headers_mut().insert(header.name(), value);
        }
        Ok(())
    }
}
