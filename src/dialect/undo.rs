//! The requests that compensate for a write.

use http::{HeaderMap, HeaderValue, Method, header};

use super::{Audience, Content, Dialect, Made, Outbound, git, lookup::USER_AGENT};
use crate::effect::{Effect, Refusal, Service, Target};

/// The request that carries out `inverse`, the undo of `done`.
pub fn undo(
    dialect: &dyn Dialect,
    service: &Service,
    done: (&Effect, &Made),
    inverse: &Effect,
) -> Result<Outbound, Refusal> {
    if let Effect::Push { repo, updates } = inverse {
        return git::own_push(service, repo, updates);
    }
    let (effect, made) = done;
    let found = || {
        let (objects, act) = (dialect.objects()?, effect.act()?);
        let path = if act.is_remark() {
            objects.comment(effect.repo()?, act, made)
        } else {
            objects.object(effect.repo()?, act, made)
        };
        Some((objects, act, path?))
    };
    let (objects, act, path) = found().ok_or_else(|| {
        Refusal::not_granted(format!(
            "The ledger does not know which object {effect} made, so undo it on the forge."
        ))
    })?;
    let (origin, root) = service.api();
    let outbound = Outbound {
        origin: origin.clone(),
        audience: Audience::Api,
        method: Method::DELETE,
        target: Target::from_text(&format!("{}{root}{path}", service.prefix))?,
        headers: Some(HeaderMap::from_iter([(
            header::USER_AGENT,
            HeaderValue::from_static(USER_AGENT),
        )])),
        content: Content::Empty,
    };
    if act.is_remark() {
        return Ok(outbound);
    }
    let (method, fields) = objects.closing();
    Outbound { method, ..outbound }.json(&fields)
}
