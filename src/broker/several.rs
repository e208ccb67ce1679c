//! One request that holds several effects, as a GraphQL mutation can.

use http::Response;

use super::{classify::Classified, sequence::Exchange, stream::read_whole, trail::respond};
use crate::{
    dialect::{Combine, Request},
    effect::Refusal,
    upstream::Body,
};

impl Exchange<'_> {
    /// All are decided before any is sent. Each then has its own record and audit line, and the
    /// first that is refused ends the request; `combine` gets the results so far.
    pub async fn several(
        &mut self,
        request: Request,
        calls: Vec<Classified>,
        combine: Combine,
    ) -> Result<Response<Body>, Refusal> {
        let mut authorised = Vec::new();
        for (index, call) in calls.into_iter().enumerate() {
            let idempotency_key = request
                .idempotency_key
                .as_ref()
                .map(|key| format!("{key}\n{index}"));
            authorised.push(
                self.authorise(
                    Request {
                        idempotency_key,
                        ..request.clone()
                    },
                    call,
                )
                .await?,
            );
        }
        let mut results = Vec::new();
        for step in authorised {
            let (service, mut trail) = (
                step.permit.scope().service().clone(),
                self.trail.part(step.permit.scope()),
            );
            std::mem::swap(self.trail, &mut trail);
            let outcome = self.perform(step).await;
            self.attendance.move_on();
            if results.is_empty() && outcome.is_err() {
                return outcome;
            }
            std::mem::swap(self.trail, &mut trail);
            let refusal = outcome.as_ref().err().cloned();
            let answer = read_whole(trail.answer(outcome), &service, &self.broker.limits).await;
            results.push(refusal.map_or(answer, Err));
            if results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        Ok(respond(combine(results)))
    }
}
