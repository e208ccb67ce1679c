//! Takes in one object after another: counts it against the limits, hashes, scans and stores it.

use std::{
    io::{self, Read},
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use gix_hash::{Hasher, ObjectId};
use gix_object::Kind;
use parking_lot::Mutex;

use super::{
    fault::{damaged, too_complex, unreadable},
    shelf::{Shelf, Span},
    store::{Secret, Store},
};
use crate::effect::{PushLimits, Refusal, secrets::Scanner};

/// A larger blob is streamed.
const BLOB_IN_MEMORY: u64 = 2 << 20;
/// Trees and commits are parsed in memory. This is a folder of about 300,000 files.
const LARGEST_PARSED: u64 = 16 << 20;
const MOST_SECRETS: u64 = 200_000;

/// What to do with the blobs of a pack. Trees and commits are always kept.
#[derive(Clone, Copy)]
pub enum Blobs<'a> {
    /// Record their size and their secrets. This is for a pushed pack.
    Scan(&'a Scanner),
    Keep,
    Drop,
}

pub struct Intake<'a, 's> {
    store: Mutex<&'a mut Store<'s>>,
    blobs: Blobs<'a>,
    hash: gix_hash::Kind,
    limits: &'a PushLimits,
    expanded: AtomicU64,
    secrets: AtomicU64,
}

/// An object's content, in memory or on the shelf of the thread that read it.
pub enum Body {
    Memory(Vec<u8>),
    Shelved(Range<u64>),
}

impl<'a, 's> Intake<'a, 's> {
    pub fn new(
        store: &'a mut Store<'s>,
        blobs: Blobs<'a>,
        hash: gix_hash::Kind,
        limits: &'a PushLimits,
    ) -> Self {
        Self {
            store: Mutex::new(store),
            blobs,
            hash,
            limits,
            expanded: AtomicU64::new(0),
            secrets: AtomicU64::new(0),
        }
    }

    pub fn hash(&self) -> gix_hash::Kind {
        self.hash
    }

    pub fn expect(&self, objects: u32) -> Result<(), Refusal> {
        let limit = self.limits.objects;
        if objects > limit {
            return Err(Refusal::too_large(
                "The number of objects",
                limit,
                "push.objects",
            ));
        }
        Ok(())
    }

    /// Counts a declared size, before any of it is inflated.
    pub fn charge(&self, size: u64) -> Result<(), Refusal> {
        let each = self.limits.object_bytes;
        if size > each {
            return Err(Refusal::too_large(
                "The size of an object",
                each,
                "push.object_bytes",
            ));
        }
        self.spend(size)
    }

    /// Counts bytes, or work that is worth as many, against the limit for the whole pack.
    pub fn spend(&self, size: u64) -> Result<(), Refusal> {
        let all = self.limits.expanded_bytes;
        if self
            .expanded
            .fetch_add(size, Ordering::Relaxed)
            .saturating_add(size)
            > all
        {
            return Err(Refusal::too_large(
                "The unpacked size",
                all,
                "push.expanded_bytes",
            ));
        }
        Ok(())
    }

    /// Reads `content` to its end. The body comes back at least if `keep` asks for it.
    pub fn take(
        &self,
        kind: Kind,
        size: u64,
        content: impl Read,
        spill: &Shelf,
        keep: bool,
    ) -> Result<(ObjectId, Option<Body>), Refusal> {
        self.charge(size)?;
        if kind != Kind::Blob && size > LARGEST_PARSED {
            return Err(too_complex(format!(
                "a {kind} has more than {LARGEST_PARSED} bytes"
            )));
        }
        let stored = kind != Kind::Blob || matches!(self.blobs, Blobs::Keep);
        let scanner = match self.blobs {
            Blobs::Scan(scanner) if kind == Kind::Blob => Some(scanner),
            _ => None,
        };
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(&gix_object::encode::loose_header(kind, size));
        let (body, secrets) = if size <= BLOB_IN_MEMORY {
            let bytes = read_all(size, content).map_err(unreadable)?;
            hasher.update(&bytes);
            // Most blobs hold no secret, and `find` tells that without a copy.
            let secrets = scanner
                .filter(|scanner| scanner.find(&bytes).next().is_some())
                .map_or(Ok(Vec::new()), |scanner| secrets_in(scanner, &*bytes));
            let secrets = secrets.map_err(unreadable)?;
            (Some(Body::Memory(bytes)), secrets)
        } else {
            let (start, copy) = (spill.end(), (keep || stored).then_some(spill));
            let mut passing = Passing {
                content,
                hasher: &mut hasher,
                copy,
            };
            let secrets =
                scanner.map_or(Ok(Vec::new()), |scanner| secrets_in(scanner, &mut passing));
            let secrets = secrets.map_err(unreadable)?;
            io::copy(&mut passing, &mut io::sink()).map_err(unreadable)?;
            (copy.map(|spill| Body::Shelved(start..spill.end())), secrets)
        };
        let id = hasher.try_finalize().map_err(damaged)?;
        let content = body
            .as_ref()
            .filter(|_| stored)
            .map(|body| body.span(spill));
        self.record(id, kind, size, content, secrets)?;
        Ok((id, body))
    }

    fn record(
        &self,
        id: ObjectId,
        kind: Kind,
        size: u64,
        content: Option<Span>,
        mut secrets: Vec<Secret>,
    ) -> Result<(), Refusal> {
        let mut store = self.store.lock();
        let known = store.get(&id).is_some();
        match self.blobs {
            Blobs::Scan(_) if known => return Err(damaged(format!("it holds {id} twice"))),
            Blobs::Keep | Blobs::Drop if known || content.is_none() => return Ok(()),
            _ => {}
        }
        if !secrets.is_empty() {
            secrets.sort_unstable();
            secrets.dedup();
            secrets.shrink_to_fit();
            let count = secrets.len() as u64;
            if self.secrets.fetch_add(count, Ordering::Relaxed) + count > MOST_SECRETS {
                return Err(too_complex(format!("it holds over {MOST_SECRETS} secrets")));
            }
            store.secrets.insert(id, secrets);
        }
        store.insert(id, kind, size, content).map_err(unreadable)
    }
}

/// Every version of a file goes through this, so that all are cut off at the same count.
pub fn secrets_in(scanner: &Scanner, content: impl Read) -> io::Result<Vec<Secret>> {
    let found = scanner.find_in(content)?;
    Ok(found
        .iter()
        .map(|(rule, text)| Secret::new(rule, text))
        .collect())
}

impl Body {
    pub fn read(size: u64, content: impl Read, spill: &Shelf) -> io::Result<Self> {
        if size <= BLOB_IN_MEMORY {
            read_all(size, content).map(Self::Memory)
        } else {
            spill.put(content).map(Self::Shelved)
        }
    }

    pub fn shelve(self, spill: &Shelf) -> io::Result<Self> {
        match self {
            Self::Memory(bytes) => spill.put(&*bytes).map(Self::Shelved),
            shelved => Ok(shelved),
        }
    }

    pub fn span<'a>(&'a self, spill: &'a Shelf) -> Span<'a> {
        match self {
            Self::Memory(bytes) => Span::new(bytes, 0..bytes.len() as u64),
            Self::Shelved(range) => Span::new(spill, range.clone()),
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Shelved(_) => 0,
        }
    }
}

/// Reads up to the end, since the decoders make their last checks there.
fn read_all(size: u64, mut content: impl Read) -> io::Result<Vec<u8>> {
    // zlib takes its fast path only while there is room for the longest match.
    const SLACK: usize = 320;
    let mut bytes = vec![0; size as usize + SLACK];
    let mut filled = 0;
    while let count @ 1.. = content.read(&mut bytes[filled..])? {
        filled += count;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// Hashes what is read through it, and keeps a copy if asked to.
struct Passing<'a, R> {
    content: R,
    hasher: &'a mut Hasher,
    copy: Option<&'a Shelf<'a>>,
}

impl<R: Read> Read for Passing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if let Some(shelf) = self.copy {
            shelf.append(&buffer[..count])?;
        }
        Ok(count)
    }
}
