//! A disk that loses power at a chosen operation, and then keeps only some unsynced writes.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

/// Each sector of an unsynced write survives or not by itself, so writes are torn too.
const SECTOR: usize = 512;

#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<Platter>>);

#[derive(Debug)]
struct Platter {
    /// What reads see.
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    operations: usize,
    fails_from: usize,
}

#[derive(Debug)]
enum Change {
    Length(usize),
    Bytes(usize, Vec<u8>),
}

impl Disk {
    /// Operations count from 0. Number `fails_from` fails, and so does each one after it.
    pub fn new(image: &[u8], fails_from: usize) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            cached: image.to_vec(),
            durable: image.to_vec(),
            unsynced: Vec::new(),
            operations: 0,
            fails_from,
        })))
    }

    pub fn operations(&self) -> usize {
        self.0.lock().operations
    }

    /// What is there when power returns.
    pub fn image(&self, mut survives: impl FnMut() -> bool) -> Vec<u8> {
        let platter = self.0.lock();
        let mut image = platter.durable.clone();
        for change in &platter.unsynced {
            change.make(&mut image, &mut survives);
        }
        image
    }

    fn operate<T>(
        &self,
        operation: impl FnOnce(&mut Platter) -> Option<T>,
    ) -> Result<T, BackendError> {
        let mut platter = self.0.lock();
        platter.operations += 1;
        if platter.operations > platter.fails_from {
            return Err(io::Error::other("the power is off").into());
        }
        Ok(operation(&mut platter).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)
    }

    fn change(&self, change: Change) -> Result<(), BackendError> {
        self.operate(|platter| {
            change.make(&mut platter.cached, || true);
            platter.unsynced.push(change);
            Some(())
        })
    }
}

impl Change {
    fn make(&self, image: &mut Vec<u8>, mut survives: impl FnMut() -> bool) {
        match self {
            Self::Length(length) if survives() => resize(image, *length),
            Self::Length(_) => {}
            Self::Bytes(offset, bytes) => {
                for (start, sector) in (*offset..).step_by(SECTOR).zip(bytes.chunks(SECTOR)) {
                    if survives() {
                        let end = start + sector.len();
                        resize(image, end.max(image.len()));
                        image[start..end].copy_from_slice(sector);
                    }
                }
            }
        }
    }
}

/// `Vec::resize` takes a step for each byte in a debug build.
fn resize(image: &mut Vec<u8>, length: usize) {
    image.truncate(length);
    image.extend_from_slice(&vec![0; length - image.len()]);
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        self.operate(|platter| Some(platter.cached.len() as u64))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.operate(|platter| {
            out.copy_from_slice(platter.cached.get(offset as usize..)?.get(..out.len())?);
            Some(())
        })
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(Change::Length(length as usize))
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(Change::Bytes(offset as usize, data.to_vec()))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.operate(|platter| {
            for change in platter.unsynced.drain(..) {
                change.make(&mut platter.durable, || true);
            }
            Some(())
        })
    }
}
