//! Trees and commits that earlier work has seen.
//!
//! An entry proves only that an id has this content. It does not mean that the forge has the
//! object, or that the object passed a check.

use std::sync::Arc;

use gix_hash::ObjectId;
use gix_object::Kind;
use moka::{policy::EvictionPolicy, sync};

use super::store::{Loaded, Store};
use crate::effect::Refusal;

/// About what an entry takes beside its content.
const OVERHEAD: u64 = 320;
const REPOSITORIES: u64 = 4096;

/// Shared by all tasks, bounded, and separate for each repository. Clones share their entries.
#[derive(Clone)]
pub struct Cache {
    objects: sync::Cache<Key, Loaded>,
    filters: sync::Cache<Arc<str>, bool>,
    warming: sync::Cache<Key, ()>,
    capacity: u64,
}

type Key = (Arc<str>, ObjectId);

/// One repository's part of the cache.
pub struct Scope<'a> {
    cache: &'a Cache,
    repo: Arc<str>,
}

impl Cache {
    /// `bytes` is `limits.push.cache_bytes`.
    pub fn new(bytes: u64) -> Self {
        let objects = sync::Cache::builder()
            .max_capacity(bytes)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, (_, content): &Loaded| {
                u32::try_from(content.len() as u64 + OVERHEAD).unwrap_or(u32::MAX)
            });
        Self {
            objects: objects.build(),
            filters: sync::Cache::new(REPOSITORIES),
            warming: sync::Cache::new(REPOSITORIES),
            capacity: bytes,
        }
    }

    pub(super) fn scope(&self, repo: &str) -> Scope<'_> {
        Scope {
            cache: self,
            repo: repo.into(),
        }
    }
}

impl Scope<'_> {
    pub fn get(&self, id: ObjectId) -> Option<Loaded> {
        self.cache.objects.get(&(self.repo.clone(), id))
    }

    /// Keeps the trees and commits among `ids`, until they fill half of the cache.
    pub fn remember<'i>(&self, store: &Store, ids: impl Iterator<Item = &'i ObjectId>) {
        let mut room = self.cache.capacity / 2;
        for id in ids {
            let Some((kind @ (Kind::Tree | Kind::Commit), span)) = store.content(id) else {
                continue;
            };
            let Some(left) = room.checked_sub(span.size() + OVERHEAD) else {
                return;
            };
            room = left;
            if let Ok(content) = span.into_vec() {
                let key = (self.repo.clone(), *id);
                self.cache.objects.insert(key, (kind, Arc::new(content)));
            }
        }
    }

    /// Whether the forge filters fetches. `ask` finds out, the first time.
    pub fn filters(&self, ask: impl FnOnce() -> Result<bool, Refusal>) -> Result<bool, Refusal> {
        if let Some(known) = self.cache.filters.get(&self.repo) {
            return Ok(known);
        }
        let filters = ask()?;
        self.cache.filters.insert(self.repo.clone(), filters);
        Ok(filters)
    }

    /// Makes the next fetch ask again, in case the forge's settings have changed.
    pub fn forget_filters(&self) {
        self.cache.filters.invalidate(&self.repo);
    }

    /// Runs `warm` unless another thread is at it for this commit, in which case it waits.
    pub fn warm_once(
        &self,
        id: ObjectId,
        warm: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let key = (self.repo.clone(), id);
        let outcome = self.cache.warming.try_get_with_by_ref(&key, warm);
        self.cache.warming.invalidate(&key);
        outcome.map_err(Arc::unwrap_or_clone)
    }
}
