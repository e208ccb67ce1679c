//! Holds git's own lock on the settings that mounts cover.
//!
//! Git changes such a file by renaming another onto it, and that would take the cover off.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags, open};

const NOTICE: &str = "`effectgate run` keeps git from replacing this file's namesake while a command runs. If none does, remove this file.\n";

/// Runs share it. The last to end removes it, even if a run that was cut off had made it.
pub struct Lock(PathBuf, File);

impl Lock {
    /// `None` if it is git's own, or can't be made. A cover that then comes off ends the command.
    pub fn take(path: &Path) -> Option<Self> {
        loop {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut file = match open(path, flags, Mode::empty()).map_err(io::Error::from) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => match make(path) {
                    Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return None,
                    _ => continue,
                },
                file => File::from(file.ok()?),
            };
            let mut start = [0; NOTICE.len()];
            file.read_exact(&mut start).ok()?;
            (start == NOTICE.as_bytes()).then_some(())?;
            file.lock_shared().ok()?;
            if is_linked(&file) {
                return Some(Self(path.into(), file));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let Self(path, file) = self;
        if file.unlock().is_ok() && file.try_lock().is_ok() && is_linked(file) {
            drop(fs::remove_file(path));
        }
    }
}

fn make(path: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(NOTICE.as_bytes())?;
    Ok(file.persist_noclobber(path).map(drop)?)
}

fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|about| about.nlink() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_holder_removes_it_and_gits_own_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.lock");
        fs::write(&path, "[core]").unwrap();
        assert!(Lock::take(&path).is_none() && path.exists());
        fs::write(&path, NOTICE).unwrap();
        let (first, second) = (Lock::take(&path).unwrap(), Lock::take(&path).unwrap());
        drop(first);
        assert!(path.exists());
        drop(second);
        assert!(!path.exists());
    }
}
