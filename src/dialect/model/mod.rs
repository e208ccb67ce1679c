//! Model APIs: the preset lists the routes, and the body says what the provider would do.

mod body;
mod error;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

pub(super) use error::reshape;

use super::{Answer, Call, Content, Dialect, Incoming, Outbound, Route, json, preset::as_json};
use crate::{
    effect::{Effect, ModelCall, Refusal, ServiceKind, Use, decoded},
    grant::{Listed, Preset},
};

const SCOPE: &str = "It may only run models, list them and count tokens.";

pub struct ModelApi;

impl Dialect for ModelApi {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let (request, preset) = (incoming.request, incoming.preset()?);
        let mut call = ModelCall {
            metered: incoming.listed(SCOPE)? == Listed::Call,
            regions: Vec::from_iter(preset.region_of(&request.origin).map(Into::into)),
            ..ModelCall::default()
        };
        read_path(incoming, &mut call)?;
        let finish = |call: ModelCall, outbound| {
            Call::new(Effect::Use(Use::ModelCall(call.into())), outbound).into()
        };
        if request.is_get() {
            let outbound = Outbound {
                headers: Some(without_account(request.headers.clone())),
                ..incoming.plain(Content::Empty)?
            };
            return Ok(finish(call, outbound));
        }
        let outbound = Outbound {
            headers: Some(without_account(as_json(&request.headers))),
            ..incoming.plain(Content::Client(Bytes::new()))?
        };
        let is_google = matches!(preset.kind(), ServiceKind::Gemini | ServiceKind::Vertex)
            && !incoming.path.ends_with("awPredict");
        Ok(Route::body(None, move |bytes| {
            let call = body::read(&json::parse(bytes)?, call, preset, is_google)?;
            Ok(finish(call, outbound))
        }))
    }
}

/// The answer to a request that the preset neither sends nor refuses.
pub fn absent(incoming: &Incoming<'_>) -> Option<(Effect, Answer)> {
    let preset = Preset::of(Some(incoming.service.kind).filter(|kind| kind.is_model())?)?;
    let method = incoming.request.method.as_str();
    let is_absent = (preset.absent.iter()).any(|route| route.matches(method, incoming.path));
    is_absent.then(|| {
        let answer = Answer::new(StatusCode::NOT_FOUND, "application/json", "{}");
        (Effect::Use(Use::ModelCall(Box::default())), answer)
    })
}

/// Google and Amazon name the model in the path, and Vertex the project and location too.
fn read_path(incoming: &Incoming<'_>, call: &mut ModelCall) -> Result<(), Refusal> {
    let segments: Vec<_> = incoming.path.split('/').skip(1).collect();
    let model = match (incoming.service.kind, &segments[..]) {
        (ServiceKind::Bedrock, [_, model, _]) => decoded(model).into_owned(),
        // Another reading of these could be another route.
        _ if incoming.path.contains(';') => return Err(incoming.unlisted(SCOPE)),
        (ServiceKind::Gemini | ServiceKind::Vertex, _) if incoming.path.contains('%') => {
            let path = decoded(incoming.path);
            if path.contains(['%', ';', '?', '#']) || path.split('/').count() != segments.len() + 1
            {
                return Err(incoming.unlisted(SCOPE));
            }
            google_model(&segments, call)
        }
        (ServiceKind::Gemini | ServiceKind::Vertex, _) => google_model(&segments, call),
        _ => return Ok(()),
    };
    body::note(&mut call.models, &model)
}

fn google_model(segments: &[&str], call: &mut ModelCall) -> String {
    let short = |text: &str| body::short(&decoded(text)).to_owned();
    if let [_, "projects", project, "locations", location, ..] = segments {
        call.project = Some(short(project));
        call.regions.push(short(location));
        call.regions.dedup();
    }
    let last = segments.last().copied().unwrap_or_default();
    decoded(last.rsplit_once(':').map_or(last, |(model, _)| model)).into_owned()
}

/// These would choose whose account is billed, and who can read the call.
fn without_account(mut headers: HeaderMap) -> HeaderMap {
    for name in [
        "anthropic-organization-id",
        "anthropic-workspace-id",
        "chatgpt-account-id",
        "openai-organization",
        "openai-project",
        "x-goog-request-params",
        "x-goog-user-project",
    ] {
        headers.remove(name);
    }
    headers
}
