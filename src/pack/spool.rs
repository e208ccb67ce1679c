//! Holds a request's body, in memory if it is small, so that what was checked is what is sent.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::task::spawn_blocking;

use super::shelf::Span;
use crate::effect::{Code, Refusal};

const MOST_IN_MEMORY: usize = 64 * 1024;
const BLOCK: usize = 256 * 1024;

/// The room that one task's uploads and their inspections share.
pub struct SpoolSpace {
    folder: PathBuf,
    limit: u64,
    used: AtomicU64,
}

pub struct Spool {
    room: Room,
    unwritten: Vec<u8>,
    file: Option<File>,
}

pub struct Spooled {
    room: Room,
    place: Place,
}

enum Place {
    Memory(Bytes),
    /// It has no name, so it goes when it is closed, after a crash too.
    Disk(File),
}

/// A part of the space, given back when it is dropped.
pub struct Room {
    space: Arc<SpoolSpace>,
    bytes: u64,
}

impl SpoolSpace {
    pub fn new(folder: &Path, limit: u64) -> Self {
        Self {
            folder: folder.into(),
            limit,
            used: AtomicU64::new(0),
        }
    }

    pub(super) fn file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.folder)
    }
}

impl Spool {
    pub fn new(space: &Arc<SpoolSpace>) -> Self {
        Self {
            room: Room::new(space),
            unwritten: Vec::new(),
            file: None,
        }
    }

    pub fn size(&self) -> u64 {
        self.room.bytes
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.room.grow_to(self.size() + bytes.len() as u64)?;
        self.unwritten.extend(bytes);
        if self.unwritten.len()
            > if self.file.is_some() {
                BLOCK
            } else {
                MOST_IN_MEMORY
            }
        {
            self.file = Some(self.flush().await?);
        }
        Ok(())
    }

    pub async fn finish(mut self, must_be_file: bool) -> Result<Spooled, Refusal> {
        let place = if must_be_file || self.file.is_some() {
            Place::Disk(self.flush().await?)
        } else {
            Place::Memory(self.unwritten.into())
        };
        Ok(Spooled {
            room: self.room,
            place,
        })
    }

    async fn flush(&mut self) -> Result<File, Refusal> {
        let (file, space) = (self.file.take(), self.room.space.clone());
        let block = std::mem::take(&mut self.unwritten);
        let writing = spawn_blocking(move || {
            let mut file = file.map_or_else(|| space.file(), Ok)?;
            file.write_all(&block).map(|()| file)
        });
        writing
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(Spooled::failure)
    }
}

impl Spooled {
    pub fn size(&self) -> u64 {
        self.room.bytes
    }

    pub fn space(&self) -> &Arc<SpoolSpace> {
        &self.room.space
    }

    pub fn in_memory(&self) -> Option<&Bytes> {
        match &self.place {
            Place::Memory(bytes) => Some(bytes),
            Place::Disk(_) => None,
        }
    }

    pub fn file(&self) -> Option<&File> {
        match &self.place {
            Place::Memory(_) => None,
            Place::Disk(file) => Some(file),
        }
    }

    /// Blocks on the disk.
    pub fn reader(&self) -> Box<dyn Read + '_> {
        match &self.place {
            Place::Memory(bytes) => Box::new(&bytes[..]),
            Place::Disk(file) => Box::new(Span::new(file, 0..self.size())),
        }
    }

    pub fn blocks(self: Arc<Self>) -> impl Stream<Item = io::Result<Bytes>> + Send + Sync {
        stream::try_unfold((self, 0), |(spooled, offset)| async move {
            if offset == spooled.size() {
                return Ok(None);
            }
            let source = spooled.clone();
            let block = spawn_blocking(move || source.block_at(offset)).await??;
            let next = offset + block.len() as u64;
            Ok(Some((block, (spooled, next))))
        })
    }

    fn block_at(&self, offset: u64) -> io::Result<Bytes> {
        match &self.place {
            Place::Memory(bytes) => Ok(bytes.clone()),
            Place::Disk(file) => {
                let mut block = vec![0; (self.size() - offset).min(BLOCK as u64) as usize];
                file.read_exact_at(&mut block, offset)
                    .map(|()| block.into())
            }
        }
    }

    pub fn failure(error: io::Error) -> Refusal {
        tracing::error!(%error, "a request could not be spooled");
        let message =
            format!("The request could not be held on disk ({error}), so nothing was sent.");
        Refusal::new(Code::NotRecorded, message).next("Tell the operator, then try again.")
    }
}

impl Room {
    pub fn new(space: &Arc<SpoolSpace>) -> Self {
        let space = space.clone();
        Self { space, bytes: 0 }
    }

    pub fn grow_to(&mut self, bytes: u64) -> Result<(), Refusal> {
        let (added, space) = (bytes.saturating_sub(self.bytes), &self.space);
        self.bytes += added;
        if space.used.fetch_add(added, Ordering::Relaxed) + added > space.limit {
            let what = "The disk space for this task's uploads and their inspection";
            let limit = format!("{} bytes", space.limit);
            return Err(Refusal::too_large(what, limit, "spooled_bytes_per_task"));
        }
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.space.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
