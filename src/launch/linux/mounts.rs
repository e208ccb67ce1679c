//! Builds a [`Layout`] with mounts, and makes it the root.

use std::{
    ffi::{CStr, CString, OsString},
    fs::{self, File, Permissions},
    io::{self, IsTerminal},
    os::unix::{
        ffi::OsStringExt,
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use anyhow::Context;
use bstr::ByteSlice;
use nix::sched::{CloneFlags, unshare};
use rustix::{
    fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx},
    io::Errno,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
        mount_change, mount_remount, move_mount, open_tree, unmount,
    },
    process::{chdir, pivot_root},
};

use super::layout::{Cover, Layout, Place};
use crate::launch::INSIDE;

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

struct Builder {
    /// Where the host has something mounted.
    mount_points: Vec<PathBuf>,
    serial: usize,
}

/// All that is thrown away lies in one file system in memory, of at most `memory` bytes.
pub fn build(layout: &Layout, memory: Option<u64>) -> anyhow::Result<()> {
    let terminal = (layout.shares_terminal && io::stderr().is_terminal())
        .then(|| fs::read_link("/proc/self/fd/2"));
    let mut builder = Builder {
        mount_points: mount_points()?,
        serial: 0,
    };
    enter_staging(memory).context("no file system can be mounted")?;
    system(terminal.and_then(Result::ok)).context("/dev, /proc and /sys can't be mounted")?;
    for (path, place) in &layout.places {
        let placed = builder.place(path, place);
        placed.with_context(|| format!("{} can't be mounted", path.display()))?;
    }
    chdir("/new")?;
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")?;
    for (path, content) in &layout.files {
        write(path, content).with_context(|| format!("{} can't be written", path.display()))?;
    }
    fs::create_dir_all(format!("{INSIDE}/covers"))?;
    let of_proc = kernel_files()?;
    let covers = (layout.covers.iter()).chain(of_proc.iter().map(|(path, cover)| (path, cover)));
    for (path, cover) in covers {
        let covered = builder.cover(path, cover);
        covered.with_context(|| format!("{} can't be protected", path.display()))?;
    }
    make_read_only(Path::new("/"))?;
    chdir(&layout.start).with_context(|| format!("{} is not inside", layout.start.display()))
}

/// The kernel takes a mount off a file that is removed or replaced from outside.
pub fn is_covered(path: &Path) -> bool {
    let about = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    about.is_ok_and(|about| about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Leaves the host's tree at /old, and an empty one at /new.
fn enter_staging(memory: Option<u64>) -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private)?;
    let size = memory.map_or("size=50%".into(), |bytes| format!("size={bytes}"));
    fresh("tmpfs", "/tmp", INERT, &CString::new(size)?)?;
    fs::create_dir("/tmp/old")?;
    pivot_root("/tmp", "/tmp/old")?;
    chdir("/")?;
    fresh("tmpfs", "/new", INERT, c"mode=755")
}

fn system(terminal: Option<PathBuf>) -> io::Result<()> {
    let (dev, closed) = (Path::new("/new/dev"), INERT | MountFlags::NOEXEC);
    fresh("proc", "/new/proc", closed, c"")?;
    fresh("sysfs", "/new/sys", closed | MountFlags::RDONLY, c"")?;
    fresh(
        "devpts",
        "/new/dev/pts",
        MountFlags::NOSUID,
        c"ptmxmode=666",
    )?;
    let devices = DEVICES.map(|name| (Path::new("/dev").join(name), name));
    // Programs find their terminal's name by looking for it in /dev.
    for (device, name) in devices.into_iter().chain(terminal.zip(Some("console"))) {
        File::create(dev.join(name))?;
        bind(&below("/old", &device), &dev.join(name))?;
        // A device can still be written to, but its mode and owner stay as they are.
        make_read_only(&dev.join(name))?;
    }
    (DEVICE_LINKS.iter()).try_for_each(|(name, target)| symlink(target, dev.join(name)))
}

/// Root may write to much of /proc, and read the rest, by its user id alone.
fn kernel_files() -> io::Result<Vec<(PathBuf, Cover)>> {
    let mut covers = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let (entry, is_process) = (entry?, |name| name == "1");
        let about = entry.metadata()?;
        if about.is_symlink() || is_process(entry.file_name()) {
            continue;
        }
        if about.mode() & 0o004 == 0 || entry.file_name() == "keys" {
            covers.push((entry.path(), Cover::Hidden));
        } else if about.is_dir() || about.mode() & 0o222 != 0 {
            covers.push((entry.path(), Cover::ReadOnly));
        }
    }
    Ok(covers)
}

impl Builder {
    fn place(&mut self, path: &Path, place: &Place) -> io::Result<()> {
        let (host, inside) = (below("/old", path), below("/new", path));
        fs::create_dir_all(inside.parent().unwrap_or(&inside))?;
        match place {
            _ if inside.symlink_metadata().is_ok() => {}
            Place::Link(target) => symlink(target, &inside)?,
            _ if *place == Place::Empty || host.is_dir() => fs::create_dir(&inside)?,
            _ => drop(File::create(&inside)?),
        }
        match place {
            Place::Link(_) => Ok(()),
            Place::Empty => {
                let empty = self.unused("/");
                fs::create_dir(&empty)?;
                if path.ends_with("tmp") || path.ends_with("shm") {
                    fs::set_permissions(&empty, Permissions::from_mode(0o1777))?;
                }
                bind(&empty, &inside)
            }
            Place::Writable => bind(&host, &inside),
            // The kernel lays nothing over a file, or over a folder with mounts below it.
            Place::Throwaway if self.overlay(&host, &inside).is_ok() => Ok(()),
            Place::Throwaway | Place::ReadOnly => {
                bind(&host, &inside)?;
                self.make_all_read_only("/new", path)
            }
        }
    }

    fn overlay(&mut self, host: &Path, inside: &Path) -> io::Result<()> {
        let layers = self.unused("/");
        fs::create_dir_all(layers.join("upper"))?;
        fs::create_dir(layers.join("work"))?;
        // A link, so that no comma or colon in the path is read as syntax.
        symlink(host, layers.join("lower"))?;
        let at = layers.display();
        let options =
            format!("lowerdir={at}/lower,upperdir={at}/upper,workdir={at}/work,userxattr");
        fresh("overlay", inside, INERT, &CString::new(options)?)
    }

    fn cover(&mut self, path: &Path, cover: &Cover) -> io::Result<()> {
        // This process may see all that the command may, so what it can't find needs no cover.
        let Ok(found) = path.symlink_metadata() else {
            return Ok(());
        };
        let stand_in = self.unused(format!("{INSIDE}/covers"));
        match cover {
            Cover::Pinned => return bind(path, path),
            Cover::ReadOnly => {
                bind(path, path)?;
                return match found.is_symlink() {
                    true => Ok(()),
                    false => self.make_all_read_only("/", path),
                };
            }
            Cover::Like(other) => {
                return bind(other, path).and_then(|()| Ok(make_read_only(path)?));
            }
            Cover::Hidden if found.is_dir() => fs::create_dir_all(&stand_in)?,
            Cover::Hidden => write(&stand_in, b"")?,
            Cover::Replaced(content) => write(&stand_in, content.as_bytes())?,
            // Git follows a link when it replaces a file, so it writes beside the copy.
            Cover::Diverted(content) => {
                let copy = self.unused(format!("{INSIDE}/copies"));
                write(&copy, content.as_bytes())?;
                symlink(copy, &stand_in)?;
                return bind(&stand_in, path);
            }
        }
        if matches!(cover, Cover::Hidden) {
            fs::set_permissions(&stand_in, Permissions::from_mode(0o000))?;
        }
        bind(&stand_in, path)?;
        Ok(make_read_only(path)?)
    }

    fn make_all_read_only(&self, root: &str, path: &Path) -> io::Result<()> {
        make_read_only(&below(root, path))?;
        for point in (self.mount_points.iter()).filter(|point| point.starts_with(path)) {
            match make_read_only(&below(root, point)) {
                // Closed to this user, or buried under a later mount.
                Err(Errno::ACCESS | Errno::NOENT | Errno::INVAL) => {}
                done => done?,
            }
        }
        Ok(())
    }

    fn unused(&mut self, folder: impl AsRef<Path>) -> PathBuf {
        self.serial += 1;
        folder.as_ref().join(self.serial.to_string())
    }
}

fn fresh(kind: &str, at: impl AsRef<Path>, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(&at)?;
    Ok(mount(kind, at.as_ref(), kind, flags, options)?)
}

/// Follows no final link on either side, so that links can be pinned and covered too.
fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let (tree, whole) = (
        open_tree(CWD, source, flags)?,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    );
    Ok(move_mount(tree, "", CWD, target, whole)?)
}

/// The kernel refuses to lift a restriction that the host's mount has, so each is repeated.
fn make_read_only(path: &Path) -> rustix::io::Result<()> {
    let (had, mut flags) = (statvfs(path)?.f_flag, MountFlags::BIND | MountFlags::RDONLY);
    flags.set(MountFlags::NODEV, had.contains(StatVfsMountFlags::NODEV));
    flags.set(MountFlags::NOEXEC, had.contains(StatVfsMountFlags::NOEXEC));
    mount_remount(path, flags | MountFlags::NOSUID, "")
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, content)
}

fn below(root: &str, path: &Path) -> PathBuf {
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points = (table.lines()).filter_map(|line| line.split_str(" ").nth(4));
    let unescaped = |point: &[u8]| {
        let point = point.replace(r"\040", " ").replace(r"\011", "\t");
        OsString::from_vec(point.replace(r"\012", "\n").replace(r"\134", "\\")).into()
    };
    Ok(points.map(unescaped).collect())
}
