//! The objects that came out of packs, by id.

use std::{io, ops::Range, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use gix_hash::ObjectId;
use gix_object::Kind;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::{
    SpoolSpace,
    shelf::{Shelf, Span},
};

/// A tree or commit in memory.
pub type Loaded = (Kind, Arc<Vec<u8>>);

pub struct Store<'a> {
    objects: IndexMap<ObjectId, Object, RandomState>,
    shelf: Shelf<'a>,
    /// Only blobs that hold a secret have an entry.
    pub secrets: HashMap<ObjectId, Vec<Secret>>,
}

#[derive(Clone, Copy)]
pub struct Object {
    pub kind: Kind,
    pub size: u64,
    shelved_at: Option<u64>,
}

/// A secret in a form that can be compared, but not shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Secret {
    pub rule: &'static str,
    digest: [u8; 32],
}

impl Secret {
    pub fn new(rule: &'static str, text: &[u8]) -> Self {
        let digest = Sha256::digest(text).into();
        Self { rule, digest }
    }
}

impl<'a> Store<'a> {
    pub fn new(scratch: &'a Arc<SpoolSpace>) -> Self {
        Self {
            objects: IndexMap::default(),
            shelf: Shelf::new(scratch),
            secrets: HashMap::default(),
        }
    }

    /// Records an object, and its content if that is given.
    pub fn insert(
        &mut self,
        id: ObjectId,
        kind: Kind,
        size: u64,
        content: Option<Span>,
    ) -> io::Result<()> {
        let shelved: Option<Range<u64>> = content.map(|span| self.shelf.put(span)).transpose()?;
        let shelved_at = shelved.map(|range| range.start);
        self.objects.insert(
            id,
            Object {
                kind,
                size,
                shelved_at,
            },
        );
        Ok(())
    }

    pub fn get(&self, id: &ObjectId) -> Option<Object> {
        self.objects.get(id).copied()
    }

    pub fn content(&self, id: &ObjectId) -> Option<(Kind, Span<'_>)> {
        let object = self.get(id)?;
        let start = object.shelved_at?;
        Some((
            object.kind,
            Span::new(&self.shelf, start..start + object.size),
        ))
    }

    /// The content of a tree or commit. A blob may be too large for memory, so it comes empty.
    pub fn load(&self, id: &ObjectId) -> io::Result<Option<Loaded>> {
        let Some(Object { kind, .. }) = self.get(id) else {
            return Ok(None);
        };
        let content = match self.content(id) {
            Some((_, span)) if kind != Kind::Blob => span.into_vec()?,
            _ => Vec::new(),
        };
        Ok(Some((kind, Arc::new(content))))
    }

    pub fn bytes(&self) -> u64 {
        self.shelf.end()
    }

    /// In the order of arrival.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = &ObjectId> {
        self.objects.keys()
    }

    /// The object's place among `ids`.
    pub fn position(&self, id: &ObjectId) -> Option<usize> {
        self.objects.get_index_of(id)
    }
}
