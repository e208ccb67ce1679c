//! Looks for secrets in what a write to Jira would publish.

use std::io::Cursor;

use super::{classify::Classified, outgoing::syntax, payload::Bound, sequence::Exchange};
use crate::{
    dialect::{Content, Request},
    effect::{Effect, Refusal, Use},
    grant::decide,
    pack::Spooled,
};

impl Exchange<'_> {
    pub async fn scanned_for_jira(
        &mut self,
        request: &Request,
        mut classified: Classified,
    ) -> Result<Classified, Refusal> {
        let Classified {
            endpoint,
            call,
            facts,
        } = &mut classified;
        let scanner = self.broker.secrets.scanner();
        let (place, found) = match (&*call.effect, &call.outbound.content) {
            (Effect::Use(Use::JiraComment { .. }), Content::Built(body)) => {
                // An escaped line break would join a secret to the letter before it.
                let text = bstr::ByteSlice::replace(&body[..], "\\n", "\n");
                let scan = move || scanner.find_in(Cursor::new(text)).map_err(Spooled::failure);
                ("comment", self.session.share.inspect(scan).await?)
            }
            (Effect::Use(Use::JiraAttachment { .. }), _) => {
                // What the grant refuses whatever it holds is not spooled.
                if decide(&self.session.grant, &endpoint.service, &call.effect, facts).is_err() {
                    return Ok(classified);
                }
                let held = self.hold_body(Bound::Write, syntax(request, &[])?).await?;
                let scan = move || {
                    scanner
                        .find_in(held.bytes.reader())
                        .map_err(Spooled::failure)
                };
                ("attachment", self.session.share.inspect(scan).await?)
            }
            _ => return Ok(classified),
        };
        facts.secrets = found.into_iter().map(|(rule, _)| (place, rule)).collect();
        facts.secrets.dedup();
        Ok(classified)
    }
}
