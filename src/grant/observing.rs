//! The observing mode: reads that no rule lists pass without a credential, so that they can be learnt.

use std::sync::Arc;

use super::{Conditions, Grant};
use crate::effect::{Effect, Origin, Service, Target};

/// The rule's place in refusals and in the audit log.
pub const OBSERVE: &str = "observe";

#[derive(Debug)]
pub struct Observing {
    /// The services of the settings, whose dialects tell a read from a write.
    pub declared: Vec<Arc<Service>>,
}

impl Observing {
    /// A read of any host can carry data out in its URL.
    pub(super) fn conditions() -> Conditions {
        Conditions {
            place: OBSERVE.into(),
            subject: "all that its grant does not list".into(),
            closed_by_any_label: true,
            ..Conditions::default()
        }
    }

    /// A host that the settings do not declare is observed only as an `[[http]]` rule could name it.
    pub fn service_for<'t>(
        &self,
        origin: &Origin,
        target: &'t Target,
    ) -> Option<(Arc<Service>, &'t str)> {
        let located = (self.declared.iter())
            .filter_map(|service| Some((service.clone(), service.locate(origin, target)?)));
        let plain = || (Service::undeclared(origin.clone()).into(), target.path());
        located
            .min_by_key(|(_, below)| below.len())
            .or_else(|| (origin.tls() && origin.port() == 443).then(plain))
    }
}

impl Grant {
    /// Whether a tunnel to this origin may carry an observed read.
    pub fn observes(&self, origin: &Origin) -> bool {
        self.observing.as_ref().is_some_and(|observing| {
            origin.tls() && origin.port() == 443
                || (observing.declared.iter()).any(|service| service.is_at(origin))
        })
    }

    /// The key, if any, under which repositories that the grant does not name may be read.
    pub fn reads_public(&self, service: &Arc<Service>) -> Option<&'static str> {
        let named = self.read_public.contains(service).then_some("read_public");
        named.or(self.observing.as_ref().map(|_| OBSERVE))
    }

    /// Whether an effect that the `[[http]]` rules refuse passes as an observed read.
    pub(super) fn observes_call(&self, service: &Arc<Service>, effect: &Effect) -> bool {
        let Effect::Http { method, path } = effect else {
            return false;
        };
        let rules = self.http.iter().filter(|rule| rule.service == *service);
        let mut writes = rules.flat_map(|rule| &rule.write);
        self.observing.is_some()
            && matches!(method.as_str(), "GET" | "HEAD")
            && !writes.any(|route| route.resembles(method, path))
    }
}
