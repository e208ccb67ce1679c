//! GitHub: github.com, `*.ghe.com` and Enterprise Server.

use super::{Dialect, Incoming, Route, forge, git};
use crate::effect::Refusal;

pub struct GitHub;

impl Dialect for GitHub {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let Incoming {
            request, service, ..
        } = *incoming;
        match &forge::segments(incoming.path)[..] {
            [owner, name, rest @ ..] if git::is_route(rest) => {
                git::classify(service, request, &[owner, name], rest)
            }
            _ => Err(forge::no_such_route(request)),
        }
    }
}
