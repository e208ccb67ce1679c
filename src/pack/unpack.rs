//! Reads a pack as `git index-pack` does: one pass in order, then each family of deltas from its
//! base down. Every object is hashed and scanned while it passes, so none is held for long.

use std::{
    io::{self, BufReader, Read},
    ops::Range,
    sync::Arc,
    thread,
};

use flate2::Decompress;
use foldhash::HashMap;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::data::{self, entry::Header};
use parking_lot::Mutex;

use super::{
    SpoolSpace,
    decode::{Inflated, Patched},
    fault::{damaged, unreadable},
    intake::{Body, Intake},
    shelf::{Shelf, Span},
};
use crate::effect::Refusal;

const HEADER_BYTES: u64 = 12;
const READ_BUFFER: u64 = 128 << 10;
/// The delta bases that one thread keeps in memory. Further ones go to disk.
const BASES_IN_MEMORY: u64 = 8 << 20;
/// Below these sizes a second thread costs more than it saves.
const THREADED_BYTES: u64 = 256 << 10;
const THREADED_FAMILIES: usize = 32;

pub struct Unpacker<'a, 's> {
    pack: Span<'a>,
    intake: Intake<'a, 's>,
    scratch: &'a Arc<SpoolSpace>,
    /// The deltas that are not resolved yet.
    waiting: Mutex<HashMap<Base, Vec<Entry>>>,
    has_reference_deltas: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    Offset(u64),
    Id(ObjectId),
}

struct Entry {
    offset: u64,
    compressed: Range<u64>,
    size: u64,
}

/// An entry that is not a delta.
struct Whole {
    entry: Entry,
    kind: Kind,
    id: ObjectId,
}

/// What one thread reuses from object to object.
struct Tools<'a> {
    zlib: Decompress,
    spill: Shelf<'a>,
}

impl<'a, 's> Unpacker<'a, 's> {
    /// Takes in every object, except the deltas against objects outside the pack.
    pub fn read(
        pack: Span<'a>,
        intake: Intake<'a, 's>,
        scratch: &'a Arc<SpoolSpace>,
    ) -> Result<Self, Refusal> {
        let hash = intake.hash();
        let end = pack.size().saturating_sub(hash.len_in_bytes() as u64);
        let parts = pack.part(0, end).zip(pack.part(end, pack.size() - end));
        let (pack, trailer) = parts.ok_or_else(|| damaged("it ends early"))?;
        let mut unpacker = Self {
            pack: pack.clone(),
            intake,
            scratch,
            waiting: Mutex::default(),
            has_reference_deltas: false,
        };
        let mut bases = both(
            end > THREADED_BYTES,
            || unpacker.read_entries(),
            || verify_checksum(pack, trailer, hash),
        )?;
        let waiting = unpacker.waiting.get_mut();
        bases.retain(|whole| {
            let keys = [Base::Offset(whole.entry.offset), Base::Id(whole.id)];
            keys.iter().any(|key| waiting.contains_key(key))
        });
        let threaded = bases.len() > THREADED_FAMILIES || end > THREADED_BYTES;
        let bases = Mutex::new(bases);
        let work = || unpacker.resolve_families(&bases);
        both(threaded, work, work)?;
        Ok(unpacker)
    }

    /// The ids that unresolved deltas name as their base, in the order of the pack.
    pub fn missing_bases(&self) -> Vec<ObjectId> {
        let waiting = self.waiting.lock();
        let by_id = waiting.iter().filter_map(|(base, deltas)| match base {
            Base::Id(id) => Some((deltas.first()?.offset, *id)),
            Base::Offset(_) => None,
        });
        let mut missing: Vec<_> = by_id.collect();
        missing.sort_unstable();
        missing.into_iter().map(|(_, id)| id).collect()
    }

    pub fn awaits(&self, base: ObjectId) -> bool {
        self.waiting.lock().contains_key(&Base::Id(base))
    }

    /// Resolves the deltas against an object from outside the pack.
    pub fn supply(&self, id: ObjectId, kind: Kind, content: Span) -> Result<(), Refusal> {
        let mut tools = self.tools();
        let body = Body::read(content.size(), content, &tools.spill).map_err(unreadable)?;
        self.resolve(kind, body, self.claim(None, id), &mut tools)
    }

    pub fn finish(self) -> Result<(), Refusal> {
        if self.waiting.into_inner().is_empty() {
            return Ok(());
        }
        Err(damaged("a delta has no base, in the pack or on the forge").next("git push --no-thin"))
    }

    fn read_entries(&mut self) -> Result<Vec<Whole>, Refusal> {
        let capacity = self.pack.size().min(READ_BUFFER) as usize;
        let mut input = BufReader::with_capacity(capacity, self.pack.clone());
        let position =
            |input: &BufReader<Span>| input.get_ref().start() - input.buffer().len() as u64;
        let mut header = [0; HEADER_BYTES as usize];
        input.read_exact(&mut header).map_err(unreadable)?;
        let (_, count) = data::header::decode(&header).map_err(|_| damaged("it has no header"))?;
        self.intake.expect(count)?;

        let Tools { mut zlib, spill } = self.tools();
        let mut wholes = Vec::new();
        for _ in 0..count {
            let offset = position(&input);
            let hash_len = self.intake.hash().len_in_bytes();
            let head = data::Entry::from_read(&mut input, offset, hash_len).map_err(unreadable)?;
            let size = head.decompressed_size;
            let mut content = Inflated::new(&mut input, &mut zlib, size);
            let whole = if let Some(kind) = head.header.as_kind() {
                spill.clear();
                Some((
                    kind,
                    self.intake.take(kind, size, content, &spill, false)?.0,
                ))
            } else {
                self.intake.charge(size)?;
                io::copy(&mut content, &mut io::sink()).map_err(unreadable)?;
                None
            };
            let compressed = head.data_offset..position(&input);
            let entry = Entry {
                offset,
                compressed,
                size,
            };
            match whole {
                Some((kind, id)) => wholes.push(Whole { entry, kind, id }),
                None => self.postpone(entry, head.header)?,
            }
        }
        if position(&input) != self.pack.size() {
            return Err(damaged("bytes follow its last object"));
        }
        Ok(wholes)
    }

    fn postpone(&mut self, delta: Entry, header: Header) -> Result<(), Refusal> {
        let base = match header {
            Header::RefDelta { base_id } => Some(Base::Id(base_id)),
            Header::OfsDelta { base_distance } => {
                Header::verified_base_pack_offset(delta.offset, base_distance).map(Base::Offset)
            }
            _ => None,
        };
        let base = base.ok_or_else(|| damaged("a delta points outside the pack"))?;
        self.has_reference_deltas |= matches!(base, Base::Id(_));
        let siblings = self.waiting.get_mut().entry(base);
        siblings
            .or_insert_with(|| Vec::with_capacity(1))
            .push(delta);
        Ok(())
    }

    fn resolve_families(&self, bases: &Mutex<Vec<Whole>>) -> Result<(), Refusal> {
        let mut tools = self.tools();
        let next = || bases.lock().pop();
        while let Some(Whole { entry, kind, id }) = next() {
            tools.spill.clear();
            let content = self.inflate(&entry, &mut tools.zlib)?;
            let body = Body::read(entry.size, content, &tools.spill).map_err(unreadable)?;
            self.resolve(kind, body, self.claim(Some(entry.offset), id), &mut tools)
                .inspect_err(|_| bases.lock().clear())?;
        }
        Ok(())
    }

    /// Depth first, and a base is dropped with its last delta, so a chain of any length holds two
    /// objects at a time.
    fn resolve(
        &self,
        kind: Kind,
        base: Body,
        deltas: Vec<Entry>,
        tools: &mut Tools,
    ) -> Result<(), Refusal> {
        let Tools { zlib, spill } = tools;
        let surcharge = |bytes| self.intake.spend(bytes);
        let mut in_memory = base.memory();
        let mut stack = vec![(base, deltas)];
        while let Some((base, mut deltas)) = stack.pop() {
            let Some(delta) = deltas.pop() else { continue };
            let capacity = delta.size.clamp(1, READ_BUFFER) as usize;
            let instructions = BufReader::with_capacity(capacity, self.inflate(&delta, zlib)?);
            let content =
                Patched::new(instructions, base.span(spill), &surcharge).map_err(unreadable)?;
            let may_be_base = self.has_reference_deltas
                || self
                    .waiting
                    .lock()
                    .contains_key(&Base::Offset(delta.offset));
            let (id, body) = self
                .intake
                .take(kind, content.size(), content, spill, may_be_base)?;
            if deltas.is_empty() {
                in_memory -= base.memory();
            } else {
                stack.push((base, deltas));
            }
            let children = self.claim(Some(delta.offset), id);
            if let Some(mut body) = body.filter(|_| !children.is_empty()) {
                if in_memory + body.memory() > BASES_IN_MEMORY {
                    body = body.shelve(spill).map_err(unreadable)?;
                }
                in_memory += body.memory();
                stack.push((body, children));
            }
        }
        Ok(())
    }

    /// Hands out each delta once, so a cycle of deltas ends.
    fn claim(&self, offset: Option<u64>, id: ObjectId) -> Vec<Entry> {
        let mut waiting = self.waiting.lock();
        let keys = offset.map(Base::Offset).into_iter().chain([Base::Id(id)]);
        keys.filter_map(|key| waiting.remove(&key))
            .flatten()
            .collect()
    }

    fn inflate<'z>(
        &self,
        entry: &Entry,
        zlib: &'z mut Decompress,
    ) -> Result<Inflated<'z, BufReader<Span<'a>>>, Refusal> {
        let Range { start, end } = entry.compressed;
        let span = self.pack.part(start, end - start);
        let span = span.ok_or_else(|| damaged("it ends early"))?;
        let input = BufReader::with_capacity(span.size().min(READ_BUFFER) as usize, span);
        Ok(Inflated::new(input, zlib, entry.size))
    }

    fn tools(&self) -> Tools<'a> {
        Tools {
            zlib: Decompress::new(true),
            spill: Shelf::new(self.scratch),
        }
    }
}

fn verify_checksum(pack: Span, trailer: Span, hash: gix_hash::Kind) -> Result<(), Refusal> {
    let mut hashing = gix_hash::io::Write::new(io::sink(), hash);
    let mut input = BufReader::with_capacity(pack.size().min(READ_BUFFER) as usize, pack);
    io::copy(&mut input, &mut hashing).map_err(unreadable)?;
    let checksum = hashing.hash.try_finalize().map_err(damaged)?;
    if checksum.as_bytes() != trailer.into_vec().map_err(unreadable)? {
        return Err(damaged("its checksum is wrong"));
    }
    Ok(())
}

/// Runs two jobs, side by side if `threaded`, and gives the result of the first.
fn both<T>(
    threaded: bool,
    first: impl FnOnce() -> Result<T, Refusal>,
    second: impl FnOnce() -> Result<(), Refusal> + Send,
) -> Result<T, Refusal> {
    if !threaded {
        return first().and_then(|result| second().map(|()| result));
    }
    thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first();
        let second = second
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        first.and_then(|result| second.map(|()| result))
    })
}
