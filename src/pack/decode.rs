//! The two encodings of a pack entry, zlib and delta, as readers that need no more memory for a
//! large object than for a small one. The format is that of gitformat-pack(5).

use std::io::{self, BufRead, Read};

use flate2::{Decompress, FlushDecompress, Status};

use super::{fault::invalid, shelf::Span};
use crate::effect::Refusal;

/// However little a delta's instruction yields, it takes about as long as hashing this many bytes.
const LEAST_STEP: u64 = 16;
const LEAST_SHELVED_COPY: u64 = 256;

/// Counts work, in bytes, that the size of a delta's result does not show.
type Surcharge<'a> = &'a dyn Fn(u64) -> Result<(), Refusal>;

/// Yields exactly the declared bytes of one zlib stream, and leaves the input just after it.
pub struct Inflated<'a, R> {
    input: R,
    zlib: &'a mut Decompress,
    size: u64,
    ended: bool,
}

impl<'a, R: BufRead> Inflated<'a, R> {
    pub fn new(input: R, zlib: &'a mut Decompress, size: u64) -> Self {
        zlib.reset(true);
        Self {
            input,
            zlib,
            size,
            ended: false,
        }
    }
}

impl<R: BufRead> Read for Inflated<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && !buffer.is_empty() {
            let (read_before, written_before) = (self.zlib.total_in(), self.zlib.total_out());
            let status = self
                .zlib
                .decompress(self.input.fill_buf()?, buffer, FlushDecompress::None)
                .map_err(|_| invalid("an object's compressed data is corrupt"))?;
            let read = self.zlib.total_in() - read_before;
            self.input.consume(read as usize);
            self.ended = status == Status::StreamEnd;
            let total = self.zlib.total_out();
            if total > self.size || (self.ended && total < self.size) {
                return Err(invalid("an object does not have the size that it declares"));
            }
            if total > written_before {
                return Ok((total - written_before) as usize);
            }
            if read == 0 && !self.ended {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(0)
    }
}

/// Yields the object that a delta makes of its base.
pub struct Patched<'a, R> {
    delta: R,
    base: Span<'a>,
    size: u64,
    /// The bytes of the result that no instruction has covered yet.
    uncovered: u64,
    step: Step<'a>,
    surcharge: Surcharge<'a>,
}

enum Step<'a> {
    Copy(Span<'a>),
    Insert(u64),
}

impl<'a, R: BufRead> Patched<'a, R> {
    pub fn new(mut delta: R, base: Span<'a>, surcharge: Surcharge<'a>) -> io::Result<Self> {
        if read_size(&mut delta)? != base.size() {
            return Err(invalid("a delta does not fit its base"));
        }
        let size = read_size(&mut delta)?;
        Ok(Self {
            delta,
            base,
            size,
            uncovered: size,
            step: Step::Insert(0),
            surcharge,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn next_step(&mut self) -> io::Result<Step<'a>> {
        let (step, size) = match read_byte(&mut self.delta)? {
            0 => return Err(invalid("a delta has a reserved instruction")),
            size @ 1..0x80 => (Step::Insert(size.into()), size.into()),
            present => {
                let offset = self.read_sparse(present & 0xf)?;
                let size = match self.read_sparse((present >> 4) & 0x7)? {
                    0 => 0x10000,
                    size => size,
                };
                let part = self.base.part(offset, size);
                let part = part.ok_or_else(|| invalid("a delta reads outside its base"))?;
                (Step::Copy(part), size)
            }
        };
        let uncovered = self.uncovered.checked_sub(size);
        self.uncovered = uncovered.ok_or_else(|| invalid("a delta exceeds its declared size"))?;
        let least = match &step {
            Step::Copy(part) if !part.is_in_memory() => LEAST_SHELVED_COPY,
            _ => LEAST_STEP,
        };
        if size < least {
            (self.surcharge)(least - size).map_err(io::Error::other)?;
        }
        Ok(step)
    }

    /// A little-endian number of which only the bytes marked in `present` are written.
    fn read_sparse(&mut self, present: u8) -> io::Result<u64> {
        let mut places = (0..4).filter(|place| present & (1 << place) != 0);
        places.try_fold(0, |number, place| {
            Ok(number | u64::from(read_byte(&mut self.delta)?) << (8 * place))
        })
    }
}

impl<R: BufRead> Read for Patched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let rest = &mut buffer[filled..];
            match &mut self.step {
                Step::Copy(part) if part.size() > 0 => {
                    let count = part.size().min(rest.len() as u64) as usize;
                    part.read_exact(&mut rest[..count])?;
                    filled += count;
                }
                Step::Insert(left) if *left > 0 => {
                    let count = rest.len().min(*left as usize);
                    self.delta.read_exact(&mut rest[..count])?;
                    *left -= count as u64;
                    filled += count;
                }
                _ if self.uncovered > 0 => self.step = self.next_step()?,
                _ if self.delta.fill_buf()?.is_empty() => break,
                _ => return Err(invalid("a delta goes on after its last byte")),
            }
        }
        Ok(filled)
    }
}

fn read_size(input: &mut impl Read) -> io::Result<u64> {
    let mut size = 0;
    for shift in (0..63).step_by(7) {
        let byte = read_byte(input)?;
        size |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(size);
        }
    }
    Err(invalid("a delta declares an impossible size"))
}

fn read_byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte)?;
    Ok(byte[0])
}
