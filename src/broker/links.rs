//! URLs that an allowed answer pointed to, which the task may briefly use, without the service's credential.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;

use super::endpoint::Endpoint;
use crate::{
    dialect::Step,
    effect::{Origin, Target},
    grant::{Conditions, HttpRule},
};

const MOST_PER_ORIGIN: usize = 10_000;
const MOST_ORIGINS: usize = 256;

#[derive(Default)]
pub struct Links(RwLock<HashMap<Origin, HashMap<Target, Link>>>);

#[derive(Clone)]
pub struct Link {
    pub endpoint: Arc<Endpoint>,
    /// Its `redirects` say where this link may lead in turn.
    pub rule: Option<Arc<HttpRule>>,
    pub conditions: Vec<Arc<Conditions>>,
    pub step: Step,
    pub until: Instant,
}

impl Link {
    pub const FOR_A_REDIRECT: Duration = Duration::from_secs(60);
    /// git-lfs asks for a hundred objects at once, and then takes them a few at a time.
    pub const FOR_A_LIST: Duration = Duration::from_secs(3600);
}

impl Links {
    pub fn find(&self, origin: &Origin, target: &Target) -> Option<Link> {
        let links = self.0.read();
        links
            .get(origin)?
            .get(target)
            .filter(|link| link.until > Instant::now())
            .cloned()
    }

    pub fn lead_to(&self, origin: &Origin) -> bool {
        self.0.read().contains_key(origin)
    }

    pub fn forget(&self, origin: &Origin) {
        self.0.write().remove(origin);
    }

    pub fn add(&self, origin: &Origin, target: Target, link: Link) {
        let mut links = self.0.write();
        if links.len() == MOST_ORIGINS && !links.contains_key(origin) {
            links.retain(|_, targets| targets.values().any(|link| link.until > Instant::now()));
            if links.len() == MOST_ORIGINS {
                return;
            }
        }
        let targets = links.entry(origin.clone()).or_default();
        if targets.len() == MOST_PER_ORIGIN {
            let mut ends: Vec<_> = targets.values().map(|link| link.until).collect();
            let median = *ends.select_nth_unstable(MOST_PER_ORIGIN / 2).1;
            targets.retain(|_, link| link.until > median);
        }
        targets.insert(target, link);
    }
}
