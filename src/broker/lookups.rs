//! The broker's own reads: cached where they are stable, and paused when a forge asks for that.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use jiff::Timestamp;
use moka::sync::Cache;
use serde_json::Value;

use super::{
    access::{Access, Pass},
    endpoint::{Dispatch, Patience},
    stream::{Guarded, read_whole},
};
use crate::{
    dialect::{Answer, Asked, Audience, Lookup, Pause, Query},
    effect::{Digest, Origin, Refusal, Service},
    grant::RepoRule,
    upstream::{Body, Purpose, full},
};

const CACHE_BYTES: u64 = 8 << 20;

/// How long a transferred repository or issue may be taken for what it was.
const CACHED_FOR: Duration = Duration::from_secs(300);

/// One service's. Both are by credential, so that no task is shown what only another could read.
pub struct Lookups {
    answers: Cache<(Option<u64>, Digest), Answer>,
    pauses: Cache<(Option<u64>, Lane), Pause>,
}

/// Forges count each against a limit of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Git,
    Rest,
    GraphQl,
}

/// A query, in a form that can be sent more than once.
struct Question {
    origin: Origin,
    audience: Audience,
    lane: Lane,
    /// `None` unless its answer may be cached.
    key: Option<Digest>,
    request: Request<Bytes>,
}

impl Lookups {
    pub fn new() -> Self {
        let weight = |_: &_, answer: &Answer| {
            let head = answer.headers.values().map(|value| value.len() + 100);
            u32::try_from(answer.body.len() + head.sum::<usize>() + 200).unwrap_or(u32::MAX)
        };
        let answers = Cache::builder().max_capacity(CACHE_BYTES).weigher(weight);
        Self {
            answers: answers.time_to_live(CACHED_FOR).build(),
            pauses: Cache::builder().time_to_live(Pause::LONGEST).build(),
        }
    }
}

impl Lookup for Access {
    fn service(&self) -> &Service {
        &self.endpoint.service
    }

    /// Where tokens are narrowed, only the one for its repository can tell what an id stands for.
    fn read(&self, query: Query) -> Asked<'_, Answer> {
        Box::pin(async {
            let question = Question::new(query)?;
            let alternatives = self.alternatives(question.request.uri().path());
            let Some((first, others)) = alternatives.split_first() else {
                return self.answer(&question).await;
            };
            let mut answer = first.answer(&question).await;
            for other in others {
                if answer
                    .as_ref()
                    .is_ok_and(|answer| question.is_found(answer))
                {
                    break;
                }
                match other.answer(&question).await {
                    Ok(missing) if !question.is_found(&missing) => {}
                    // After a failure, nothing shows that it is missing.
                    found_or_failed => answer = found_or_failed,
                }
            }
            answer
        })
    }
}

/// For classifying a write where the rule allows none through the API, and so none that is worth a
/// look-up there. One that needs no look-up gets the refusal that names the rule that it lacks.
pub struct GitOnly<'g> {
    pub forge: &'g dyn Lookup,
    pub rule: &'g RepoRule,
}

impl Lookup for GitOnly<'_> {
    fn service(&self) -> &Service {
        self.forge.service()
    }

    fn read(&self, query: Query) -> Asked<'_, Answer> {
        match query.audience {
            // A branch is deleted by a push.
            Audience::Git => self.forge.read(query),
            _ => Box::pin(async { Err(self.rule.no_api_writes()) }),
        }
    }
}

impl Access {
    /// A look-up whose answer's body is still to come.
    pub async fn stream(&self, query: Query) -> Result<Response<Body>, Refusal> {
        let question = Question::new(query)?;
        let pass = self.reading(question.audience).await?;
        let response = self.ask(&pass, &question).await?;
        self.heed(&pass, &question, response.status(), response.headers(), &[])?;
        Ok(response)
    }

    async fn answer(&self, question: &Question) -> Result<Answer, Refusal> {
        let (endpoint, pass) = (&self.endpoint, self.reading(question.audience).await?);
        let key = question.key.map(|key| (pass.identity(), key));
        if let Some(answer) = key.and_then(|key| endpoint.lookups.answers.get(&key)) {
            return Ok(answer);
        }
        let response = self.ask(&pass, question).await?;
        let answer = read_whole(response, &endpoint.service, &endpoint.limits).await?;
        self.heed(
            &pass,
            question,
            answer.status,
            &answer.headers,
            &answer.body,
        )?;
        // What is missing may be about to appear.
        if let Some(key) = key.filter(|_| question.is_found(&answer)) {
            endpoint.lookups.answers.insert(key, answer.clone());
        }
        Ok(answer)
    }

    async fn ask(&self, pass: &Pass, question: &Question) -> Result<Response<Body>, Refusal> {
        let endpoint = &self.endpoint;
        if let Some(pause) = endpoint
            .lookups
            .pauses
            .get(&(pass.identity(), question.lane))
        {
            pause.check(&endpoint.service.name, Timestamp::now())?;
        }
        let dispatch = Dispatch {
            origin: &question.origin,
            audience: question.audience,
            purpose: Purpose::Read,
            patience: Patience::ForgeWrite,
        };
        let request = || question.request.clone().map(full);
        let requests = (request(), self.may_resend(pass).then(|| request().into()));
        let response = Box::pin(self.send(pass, requests, dispatch)).await?;
        Ok(response.map(|body| Guarded::wrap(body, None, endpoint.limits.forge_write_timeout)))
    }

    fn heed(
        &self,
        pass: &Pass,
        question: &Question,
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(), Refusal> {
        let (endpoint, now) = (&self.endpoint, Timestamp::now());
        let Some(pause) = Pause::after(status, headers, body, now) else {
            return Ok(());
        };
        (endpoint.lookups.pauses).insert((pass.identity(), question.lane), pause);
        match pause.turned_away {
            true => pause.check(&endpoint.service.name, now),
            false => Ok(()),
        }
    }
}

impl Question {
    fn new(query: Query) -> Result<Self, Refusal> {
        let (origin, audience, is_stable) = (query.origin.clone(), query.audience, query.is_stable);
        let request = query.into_request()?;
        let url = format!("{origin}{}", request.uri());
        let lane = match audience {
            Audience::Git => Lane::Git,
            _ if request.method().is_safe() => Lane::Rest,
            _ => Lane::GraphQl,
        };
        Ok(Self {
            key: is_stable.then(|| Digest::of([url.as_bytes(), request.body()])),
            origin,
            audience,
            lane,
            request,
        })
    }

    fn is_found(&self, answer: &Answer) -> bool {
        let is_clean = |json: Value| json["errors"][0].is_null();
        answer.status == StatusCode::OK
            && (self.lane != Lane::GraphQl
                || serde_json::from_slice(&answer.body).is_ok_and(is_clean))
    }
}
