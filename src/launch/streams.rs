//! The command's standard streams.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    thread::{self, JoinHandle},
};

pub fn own_streams() -> io::Result<[OwnedFd; 3]> {
    Ok([
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ])
}

/// Carries a command's output to the files that it is meant for.
#[derive(Default)]
pub struct Pipes(Vec<JoinHandle<io::Result<u64>>>);

impl Pipes {
    /// Puts a pipe in each file's place. By way of /proc the command could otherwise open the file
    /// again, to read or rewrite it, and change its mode.
    pub fn shield(&mut self, [input, output, errors]: [OwnedFd; 3]) -> io::Result<[OwnedFd; 3]> {
        let (mut input, output, errors) = (File::from(input), output.into(), errors.into());
        let input = if stored(&input)?.is_some() {
            let (reader, mut writer) = io::pipe()?;
            thread::spawn(move || io::copy(&mut input, &mut writer));
            reader.into()
        } else {
            input.into()
        };
        let is_shared = stored(&output)?.is_some() && stored(&output)? == stored(&errors)?;
        let output = self.lead_to(output)?;
        // One pipe keeps the lines of both in their order.
        let errors = match is_shared {
            true => output.try_clone()?,
            false => self.lead_to(errors)?,
        };
        Ok([input, output, errors])
    }

    /// Once every process that could write has ended.
    pub fn drain(self) -> io::Result<()> {
        let mut copied = self.0.into_iter().flat_map(JoinHandle::join);
        copied.try_for_each(|length| length.map(drop))
    }

    fn lead_to(&mut self, file: File) -> io::Result<OwnedFd> {
        if stored(&file)?.is_none() {
            return Ok(file.into());
        }
        let (reader, writer) = io::pipe()?;
        // As trait objects, so that no splice is tried: it would race our own lines for the offset.
        let (mut from, mut to): (Box<dyn io::Read + Send>, Box<dyn io::Write + Send>) =
            (Box::new(reader), Box::new(file));
        (self.0).push(thread::spawn(move || io::copy(&mut from, &mut to)));
        Ok(writer.into())
    }
}

/// Its device and inode, if the stream is something on a disk.
fn stored(stream: &File) -> io::Result<Option<(u64, u64)>> {
    let about = stream.metadata()?;
    let is_stored = about.is_file() || about.is_dir() || about.file_type().is_block_device();
    Ok(is_stored.then(|| (about.dev(), about.ino())))
}
