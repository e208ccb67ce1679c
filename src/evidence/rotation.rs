//! The audit log's files: `audit.jsonl`, and the full ones before it, as `audit-000001.jsonl` and so on.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::effect::Limits;

pub const AUDIT_LOG: &str = "audit.jsonl";

pub struct AuditFiles {
    folder: PathBuf,
    file: File,
    /// A loss of power has left half a line, which must not spoil the next.
    is_torn: bool,
    file_bytes: u64,
    /// Beside the one that is being written.
    full_files: usize,
}

/// All that is left of the log, oldest line first.
pub struct AuditTrail {
    pub lines: Box<dyn Read>,
    pub has_lost_its_start: bool,
}

impl AuditFiles {
    pub fn open(folder: &Path, limits: &Limits) -> io::Result<Self> {
        let (file, mut last) = (open_current(folder)?, [b'\n']);
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        Ok(Self {
            file,
            is_torn: last != [b'\n'],
            folder: folder.to_owned(),
            file_bytes: limits.audit_file_bytes as u64,
            full_files: limits.audit_files - 1,
        })
    }

    /// Takes from `lines` those that it has written. No file is left with a part of one.
    pub(super) fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        if !lines.is_empty() && std::mem::take(&mut self.is_torn) {
            lines.insert(0, b'\n');
        }
        while !lines.is_empty() {
            let size = self.size()?;
            let room = self.file_bytes.saturating_sub(size) as usize;
            match whole_lines(&lines[..room.min(lines.len())]) {
                0 if size > 0 => self.rotate()?,
                0 => {
                    let first = memchr::memchr(b'\n', lines).map_or(lines.len(), |end| end + 1);
                    self.write(lines, first, size)?;
                }
                fitting => self.write(lines, fitting, size)?,
            }
        }
        Ok(())
    }

    /// Goes by the name, since an operator may have moved or removed the file, as to free the disk.
    fn size(&mut self) -> io::Result<u64> {
        let (named, open) = (self.folder.join(AUDIT_LOG), self.file.metadata()?);
        if fs::metadata(named).is_ok_and(|named| named.ino() == open.ino()) {
            return Ok(open.len());
        }
        self.file = open_current(&self.folder)?;
        Ok(self.file.metadata()?.len())
    }

    fn write(&mut self, lines: &mut Vec<u8>, length: usize, size: u64) -> io::Result<()> {
        let (result, mut kept) = (self.file.write_all(&lines[..length]), length);
        if result.is_err() {
            let written = self.file.metadata()?.len().saturating_sub(size) as usize;
            kept = whole_lines(&lines[..written.min(length)]);
            self.file.set_len(size + kept as u64)?;
        }
        lines.drain(..kept);
        result
    }

    fn rotate(&mut self) -> io::Result<()> {
        let mut numbers = full_numbers(&self.folder)?;
        let next = numbers.last().map_or(1, |last| last + 1);
        fs::rename(self.folder.join(AUDIT_LOG), full_file(&self.folder, next))?;
        numbers.push(next);
        let mut surplus = numbers.iter().rev().skip(self.full_files);
        surplus.try_for_each(|number| fs::remove_file(full_file(&self.folder, *number)))
    }
}

impl AuditTrail {
    /// The broker may be writing meanwhile.
    pub fn open(folder: &Path) -> io::Result<Self> {
        // First, so that a rotation in between shows this file twice rather than never.
        let current = File::open(folder.join(AUDIT_LOG))?;
        let (own, numbers) = (current.metadata()?.ino(), full_numbers(folder)?);
        let mut lines: Box<dyn Read> = Box::new(io::empty());
        for number in &numbers {
            let file = File::open(full_file(folder, *number))?;
            if file.metadata()?.ino() == own {
                break;
            }
            lines = Box::new(lines.chain(file));
        }
        Ok(Self {
            lines: Box::new(lines.chain(current)),
            has_lost_its_start: numbers.first().is_some_and(|first| *first > 1),
        })
    }

    pub fn of_file(path: &Path) -> io::Result<Self> {
        Ok(Self {
            lines: Box::new(File::open(path)?),
            has_lost_its_start: false,
        })
    }
}

fn open_current(folder: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    options.open(folder.join(AUDIT_LOG))
}

fn whole_lines(bytes: &[u8]) -> usize {
    memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1)
}

fn full_file(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("audit-{number:06}.jsonl"))
}

/// Oldest first.
fn full_numbers(folder: &Path) -> io::Result<Vec<u64>> {
    let number = |path: PathBuf| {
        let digits = path.file_stem()?.to_str()?.strip_prefix("audit-")?;
        let number = u64::from(digits.parse::<u32>().ok()?);
        (path == full_file(folder, number)).then_some(number)
    };
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(number(entry?.path()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(folder: &Path, lines: &str) {
        let limits = Limits {
            audit_file_bytes: 6,
            audit_files: 3,
            ..Limits::default()
        };
        let mut files = AuditFiles::open(folder, &limits).unwrap();
        files.append(&mut lines.into()).unwrap();
    }

    fn trail(folder: &Path) -> (String, bool) {
        let trail = AuditTrail::open(folder).unwrap();
        let text = io::read_to_string(trail.lines).unwrap();
        (text, trail.has_lost_its_start)
    }

    #[test]
    fn files_break_between_lines_and_the_oldest_goes() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        append(folder, "a\nb\ncc\nlonger than a file\n");
        assert_eq!(fs::read(full_file(folder, 1)).unwrap(), b"a\nb\n");
        assert_eq!(
            trail(folder),
            ("a\nb\ncc\nlonger than a file\n".into(), false)
        );
        append(folder, "d\n");
        assert_eq!(trail(folder), ("cc\nlonger than a file\nd\n".into(), true));
    }

    #[test]
    fn half_a_line_from_a_crash_stays_apart() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(AUDIT_LOG), "ha").unwrap();
        append(folder.path(), "b\n");
        assert_eq!(trail(folder.path()).0, "ha\nb\n");
    }
}
