//! Counts a model call in the ledger, and only then sends it as a read.

use http::Response;

use super::{outgoing::Outgoing, sequence::Exchange};
use crate::{
    effect::Refusal,
    grant::{Budget, ReadPermit},
    ledger::clock,
    upstream::Body,
};

impl Exchange<'_> {
    pub async fn send_metered(
        &mut self,
        permit: ReadPermit,
        budget: Budget,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, Refusal> {
        let (ledger, grant) = (&self.broker.ledger, self.session.id.clone());
        let metered = ledger.meter(grant, budget, clock::now()).await??;
        let answer = self.send_read(permit, outgoing).await;
        if !self.trail.sent {
            ledger.unmeter(metered).await?;
        }
        answer
    }
}
