//! Git LFS: the batch API, and the object URLs that it hands out.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    dialect::{
        Call, Content, Edited, Outbound, Pointer, Request, Route, Step, drop_hop_headers, forge,
        json, lookup::USER_AGENT,
    },
    effect::{Code, Digest, Effect, Refusal, RepoName},
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// Sent on as these fields alone, which leaves the basic transfer and SHA-256, the defaults.
#[derive(Deserialize, Serialize)]
struct Batch {
    operation: Operation,
    objects: Vec<Object>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
}

#[derive(Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Download,
    Upload,
}

#[derive(Deserialize, Serialize)]
struct Object {
    oid: Digest,
    size: u64,
}

#[derive(Deserialize, Serialize)]
struct Reference {
    name: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct LockQuery {
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
}

/// `rest` follows `info/lfs`.
pub fn classify(
    request: &Request,
    repo: RepoName,
    outbound: Outbound,
    rest: &[&str],
) -> Result<Route, Refusal> {
    let prepares = |repo| Effect::PreparePush { repo };
    match (&request.method, rest) {
        (&Method::POST, ["objects", "batch"]) => Ok(Route::body(Some(repo.clone()), move |body| {
            let (batch, outbound) = rebuilt::<Batch>(body, outbound)?;
            let downloads = batch.operation == Operation::Download;
            let uploads_to = (!downloads).then(|| repo.clone());
            let effect = if downloads {
                Effect::Read { repo }
            } else {
                prepares(repo)
            };
            Ok(Call::new(effect, outbound)
                .edited(move |body| without_credentials(body, uploads_to))
                .into())
        })),
        (&Method::POST, ["verify"]) => Ok(Route::body(Some(repo.clone()), move |body| {
            Ok(Call::new(prepares(repo), rebuilt::<Object>(body, outbound)?.1).into())
        })),
        (&Method::POST, ["locks", "verify"]) => Ok(Route::body(Some(repo.clone()), move |body| {
            Ok(Call::new(prepares(repo), rebuilt::<LockQuery>(body, outbound)?.1).into())
        })),
        (&Method::GET | &Method::HEAD, ["locks"] | ["objects", _] | ["objects", _, _]) => {
            let call = forge::read(repo, outbound);
            Ok(Route::Call(Call {
                download: true,
                ..call
            }))
        }
        (&Method::PUT, ["objects", oid, size]) => {
            let oid = Digest::from_hex(oid)
                .ok_or_else(|| Refusal::ambiguous("An LFS object's id is its SHA-256."))?;
            let effect = Effect::LfsObject {
                repo,
                oid,
                size: forge::number(size)?,
            };
            let outbound =
                outbound.carrying("application/octet-stream", Content::Client(Bytes::new()))?;
            Ok(Route::Call(Call::new(effect, outbound)))
        }
        _ => Err(forge::no_such_route(request)),
    }
}

fn rebuilt<T: Serialize + for<'de> Deserialize<'de>>(
    body: &[u8],
    outbound: Outbound,
) -> Result<(T, Outbound), Refusal> {
    let malformed = |_| Refusal::ambiguous("The body is not what Git LFS sends to this route.");
    let parsed: T = serde_json::from_value(json::parse(body)?).map_err(malformed)?;
    let content = Content::Built(serde_json::to_vec(&parsed).map_err(malformed)?.into());
    Ok((parsed, outbound.carrying(MEDIA_TYPE, content)?))
}

/// Forges put a credential, ours or one made from it, beside each object's URL. The broker keeps it.
fn without_credentials(body: &[u8], uploads_to: Option<RepoName>) -> Result<Edited, Refusal> {
    let mut batch: Value = serde_json::from_slice(body)
        .map_err(|_| Refusal::new(Code::UpstreamFailed, "The forge's LFS answer is not JSON."))?;
    let mut links = Vec::new();
    for entry in batch
        .get_mut("objects")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let object = Object::deserialize(&*entry).ok();
        for (name, action) in entry
            .get_mut("actions")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            links.extend(
                object
                    .as_ref()
                    .and_then(|object| pointer(name, action, object, uploads_to.clone())),
            );
            if let Some(headers) = action.get_mut("header").and_then(Value::as_object_mut) {
                headers.retain(|name, _| {
                    matches!(&*name.to_ascii_lowercase(), "accept" | "transfer-encoding")
                });
            }
        }
    }
    Ok(Edited {
        body: batch.to_string().into(),
        links,
    })
}

fn pointer(
    name: &str,
    action: &Value,
    object: &Object,
    uploads_to: Option<RepoName>,
) -> Option<Pointer> {
    let given = action["header"].as_object().into_iter().flatten();
    let given =
        given.filter_map(|(name, value)| Some((name.parse().ok()?, value.as_str()?.parse().ok()?)));
    let mut headers: HeaderMap = given.collect();
    drop_hop_headers(&mut headers, |name| {
        matches!(name, "host" | "content-length")
    });
    let Object { oid, size } = *object;
    let (method, effect, media_type) = match (name, uploads_to) {
        ("download", None) => (Method::GET, Effect::Download, None),
        ("upload", Some(repo)) => (
            Method::PUT,
            Effect::LfsObject { repo, oid, size },
            Some("application/octet-stream"),
        ),
        ("verify", Some(repo)) => (Method::POST, Effect::PreparePush { repo }, Some(MEDIA_TYPE)),
        _ => return None,
    };
    if let Some(media_type) = media_type {
        headers
            .entry(header::CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(media_type));
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(USER_AGENT));
    }
    let step = Step {
        method,
        effect: effect.into(),
        headers,
        body: serde_json::to_vec(object).ok()?.into(),
    };
    Some(Pointer {
        url: action["href"].as_str()?.parse().ok()?,
        step,
    })
}
