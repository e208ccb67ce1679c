//! Sends a read and streams its answer. Nothing here waits for the disk.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::{HeaderMap, Method, Response, StatusCode, Uri, header};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::{
    endpoint::Patience,
    links::Link,
    outgoing::Outgoing,
    sequence::Exchange,
    stream::{Guarded, read_whole, unreadable},
    trail::respond,
};
use crate::{
    dialect::{Edit, Pointer, Step, media_type},
    effect::{Effect, Origin, Refusal, Target, resolve},
    grant::{ReadPermit, Scope},
    upstream::{Body, Purpose, SendError, after},
};

impl Exchange<'_> {
    pub async fn send_read(
        &mut self,
        permit: ReadPermit,
        mut outgoing: Outgoing,
    ) -> Result<Response<Body>, Refusal> {
        let limits = &self.broker.limits;
        let headers = std::mem::take(&mut outgoing.headers);
        self.trail.sending();
        let dispatch = outgoing.dispatch(Purpose::Read, Patience::Response);
        let may_wait_long = self.may_be_a_stream(&headers);
        let sending = outgoing.send(headers, self.payload, "", dispatch);
        let sent = match may_wait_long {
            true => Box::pin(self.while_granted(sending)).await,
            false => sending.await,
        };
        self.trail.sent = !matches!(sent, Err(SendError::Unsent(_)));
        let mut response = sent?;
        self.notice_fetch(permit.scope(), &outgoing);
        self.allow_redirect(
            permit.scope(),
            &outgoing,
            response.status(),
            response.headers(),
        );
        // While the status can still say so, find out whether the body can be read at all.
        if response.body().size_hint().exact().is_none()
            && let Some(Some(first)) = response.body_mut().frame().now_or_never()
        {
            let first =
                first.map_err(|error| unreadable(&outgoing.access.endpoint.service, &error))?;
            response = response.map(|rest| after(first, rest));
        }
        let response = response
            .map(|body| Guarded::wrap(body, Some(self.session), limits.idle_stream_timeout));
        let is_whole = response.status().is_success() && outgoing.method != Method::HEAD;
        let is_spared =
            |edit: &Edit| media_type(response.headers()).is_some_and(|kind| (edit.spares)(&kind));
        let Some(edit) = outgoing
            .edit
            .take()
            .filter(|edit| is_whole && !is_spared(edit))
        else {
            return Ok(response);
        };
        let mut answer = Box::pin(read_whole(
            response,
            &outgoing.access.endpoint.service,
            limits,
        ))
        .await?;
        self.notice_advertisement(permit.scope(), &outgoing, &answer.body);
        let edited = (edit.apply)(&answer.body)?;
        for pointer in edited.links {
            self.allow_link(permit.scope(), pointer, true, Link::FOR_A_LIST);
        }
        answer.body = edited.body;
        Ok(respond(answer))
    }

    /// A redirect grants its URL only from a download route, or to a rule's `redirects` host.
    pub fn allow_redirect(
        &self,
        scope: &Scope,
        outgoing: &Outgoing,
        status: StatusCode,
        headers: &HeaderMap,
    ) {
        if status.is_redirection()
            && let Some(location) = headers.get(header::LOCATION)
            && let Some(url) = redirect_url(scope, outgoing, location.as_bytes())
        {
            self.allow_link(
                scope,
                Pointer {
                    url,
                    step: Step::download(),
                },
                outgoing.download,
                Link::FOR_A_REDIRECT,
            );
        }
    }

    fn allow_link(
        &self,
        scope: &Scope,
        Pointer { url, step }: Pointer,
        to_any_host: bool,
        lasts: Duration,
    ) -> Option<()> {
        let (origin, target) = (
            Origin::of(&url).ok()?,
            Target::parse(url.path_and_query()?).ok()?,
        );
        // A declared service's own URLs are for its rules to judge, and need its credential,
        // unless a download route has signed one.
        let is_own = scope.service().declared && scope.service().locate(&origin, &target).is_some();
        let is_download = *step.effect == Effect::Download;
        if is_own && !(is_download && to_any_host && target.query().is_some()) {
            return None;
        }
        let is_beside = scope.service().kind.is_registry() && scope.service().is_at(&origin);
        let named =
            is_own || is_beside && scope.service().declared || scope.may_redirect_to(&origin);
        if named || to_any_host {
            // An upload is judged and recorded as the forge's, wherever it is sent.
            let on_behalf_of = (!is_download).then(|| scope.service());
            let endpoint = self
                .broker
                .setup()
                .endpoints
                .for_link(&origin, named, on_behalf_of)
                .ok()?;
            let link = Link {
                endpoint,
                rule: scope.http_rule().cloned(),
                conditions: scope.conditions().to_vec(),
                step,
                until: Instant::now() + lasts,
            };
            self.session.links.add(&origin, target, link);
        }
        Some(())
    }
}

/// A registry may send a client to a path beside its own, which no rule covers.
fn redirect_url(scope: &Scope, outgoing: &Outgoing, location: &[u8]) -> Option<Uri> {
    let whole = Uri::try_from(location).ok();
    if !scope.service().kind.is_registry()
        || whole.as_ref().is_some_and(|url| url.scheme().is_some())
    {
        return whole;
    }
    let asked = (outgoing.origin.clone(), outgoing.target.clone());
    let (origin, target) = resolve(&asked, str::from_utf8(location).ok()?)?;
    format!("{origin}{target}").parse().ok()
}
