//! Bytes that may not fit in memory, and reading a part of them.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use parking_lot::Mutex;

use super::{SpoolSpace, spool::Room};

const IN_MEMORY: usize = 2 << 20;

/// Append-only storage. It opens an anonymous file only once it outgrows its memory.
pub struct Shelf<'a> {
    scratch: &'a Arc<SpoolSpace>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Its room is the most that it ever held, since clearing does not shrink a file.
    file: Option<(File, Room)>,
    in_file: u64,
    tail: Vec<u8>,
}

impl<'a> Shelf<'a> {
    pub fn new(scratch: &'a Arc<SpoolSpace>) -> Self {
        let state = Mutex::default();
        Self { scratch, state }
    }

    pub fn end(&self) -> u64 {
        let state = self.state.lock();
        state.in_file + state.tail.len() as u64
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if state.tail.len() + bytes.len() <= IN_MEMORY {
            state.tail.extend_from_slice(bytes);
            return Ok(());
        }
        let (file, room) = match &mut state.file {
            Some(file) => file,
            none => none.insert((self.scratch.file()?, Room::new(self.scratch))),
        };
        let end = state.in_file + (state.tail.len() + bytes.len()) as u64;
        room.grow_to(end).map_err(io::Error::other)?;
        for part in [&state.tail, bytes] {
            file.write_all_at(part, state.in_file)?;
            state.in_file += part.len() as u64;
        }
        state.tail.clear();
        Ok(())
    }

    /// Appends all that the reader yields, and says where it lies.
    pub fn put(&self, mut reader: impl Read) -> io::Result<Range<u64>> {
        let start = self.end();
        io::copy(&mut reader, &mut &*self)?;
        Ok(start..self.end())
    }

    pub fn clear(&self) {
        let mut state = self.state.lock();
        state.in_file = 0;
        state.tail.clear();
    }
}

impl io::Write for &Shelf<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Bytes that can be read from any offset, by several readers at once.
pub trait Source: Sync {
    fn read_from(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Whether a read is sure to take no lock and no system call.
    fn is_in_memory(&self) -> bool {
        false
    }
}

impl Source for File {
    fn read_from(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }
}

impl Source for Vec<u8> {
    fn read_from(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }

    fn is_in_memory(&self) -> bool {
        true
    }
}

impl Source for Shelf<'_> {
    fn read_from(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.state.lock();
        match &state.file {
            Some((file, _)) if offset < state.in_file => {
                Span::new(file, offset..state.in_file).read(buffer)
            }
            _ => state.tail.read_from(offset - state.in_file, buffer),
        }
    }
}

/// A part of a source. Reading consumes it from the front.
#[derive(Clone)]
pub struct Span<'a> {
    source: &'a dyn Source,
    range: Range<u64>,
}

impl<'a> Span<'a> {
    pub fn new(source: &'a dyn Source, range: Range<u64>) -> Self {
        Self { source, range }
    }

    pub fn start(&self) -> u64 {
        self.range.start
    }

    pub fn size(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub fn is_in_memory(&self) -> bool {
        self.source.is_in_memory()
    }

    /// `None` if the part is not wholly inside this span.
    pub fn part(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset)?;
        let end = start.checked_add(size)?;
        (end <= self.range.end).then(|| Self::new(self.source, start..end))
    }

    pub fn into_vec(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size() as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.size().min(buffer.len() as u64) as usize;
        if room == 0 {
            return Ok(0);
        }
        let count = self
            .source
            .read_from(self.range.start, &mut buffer[..room])?;
        self.range.start += count as u64;
        Ok(count)
    }
}
