//! Decides what the command sees of the file system. What is not named here is not there.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{
    home, network,
    survey::{self, Survey},
    sweep::Watch,
};
use crate::{
    config::{Exposed, steps},
    launch::{INSIDE, Wishes, git, trust::BUNDLE},
};

const SYSTEM: [&str; 14] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/opt",
    "/run/current-system",
    "/sbin",
    "/snap",
    "/usr",
    "/var/lib/dpkg",
    "/var/lib/rpm",
];

/// Anyone may read these, and yet they often hold a password.
const SYSTEM_SECRETS: [&str; 4] = [
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/etc/environment",
    "/etc/netrc",
];

const SYSTEM_ROOTS: [&str; 3] = [
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/certs/ca-certificates.crt",
];

/// Paths are the host's, with no link on the way. In a map, a folder comes before what is in it.
#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    pub places: BTreeMap<PathBuf, Place>,
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub covers: BTreeMap<PathBuf, Cover>,
    /// The covered sockets and pipes, which come and go with the processes outside.
    pub endpoints: BTreeSet<PathBuf>,
    pub home: PathBuf,
    pub start: PathBuf,
    pub shares_terminal: bool,
    #[serde(skip)]
    exposed: Exposed,
    #[serde(skip)]
    is_check: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Place {
    Link(PathBuf),
    /// Writable, and thrown away.
    Empty,
    ReadOnly,
    /// The host's, with changes that are thrown away.
    Throwaway,
    Writable,
}

/// Goes over something in a place. None can be renamed or removed. Later ones here are stronger.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cover {
    Pinned,
    ReadOnly,
    /// By a copy that may be changed, and is thrown away.
    Diverted(String),
    Replaced(String),
    /// By this other file of the sandbox.
    Like(PathBuf),
    Hidden,
}

pub fn draw_up(wishes: &Wishes) -> anyhow::Result<(Layout, Watch)> {
    let workspace = &wishes.workspace;
    ensure!(
        !SYSTEM
            .iter()
            .any(|own| Path::new(own).starts_with(workspace)),
        "{} can't be the workspace, which the command may change; go to the project's folder",
        workspace.display()
    );
    let mut layout = Layout {
        start: wishes.start.clone(),
        shares_terminal: wishes.shares_terminal,
        ..Layout::default()
    };
    for path in SYSTEM {
        layout.show(Path::new(path), Place::ReadOnly);
    }
    (layout.exposed, layout.is_check) = (wishes.exposed.clone(), wishes.is_check);
    for path in ["/tmp", "/var/tmp", "/dev/shm", &format!("{INSIDE}/copies")] {
        layout.places.insert(path.into(), Place::Empty);
    }
    let shared = survey::shared_git_folder(workspace, &wishes.git);
    let writable = [workspace].into_iter().chain(&shared).chain(&wishes.write);
    let writable = writable.map(|path| layout.must_show(path, Place::Writable));
    let writable = writable.collect::<anyhow::Result<Vec<_>>>()?;
    for path in &wishes.read {
        layout.must_show(path, Place::ReadOnly)?;
    }
    home::furnish(&mut layout, wishes)?;
    let survey = Survey::of(&writable);
    let guarded = survey.protect(&mut layout, wishes)?;
    layout.protect_the_brokers(wishes);
    layout.protect_the_systems(wishes);
    let watch = Watch::new(writable, &survey, guarded, wishes);
    Ok((layout, watch))
}

impl Layout {
    /// Makes `path` lead where it does on the host, and gives that place. `None` if there is none.
    pub fn show(&mut self, path: &Path, place: Place) -> Option<PathBuf> {
        (!self.is_misleading(path)).then(|| self.insert(path, place))?
    }

    fn insert(&mut self, path: &Path, place: Place) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        for step in steps(path) {
            if let Ok(target) = step.read_link() {
                self.places.entry(step).or_insert(Place::Link(target));
            }
        }
        let is_there = match (&place, self.place_of(&real)) {
            (Place::Throwaway, Some(holder)) => *holder != Place::Empty,
            (Place::Empty, _) => self.places.get(&real) == Some(&Place::Writable),
            _ => false,
        };
        if !is_there {
            self.places.insert(real.clone(), place);
        }
        Some(real)
    }

    fn must_show(&mut self, path: &Path, place: Place) -> anyhow::Result<PathBuf> {
        let path = &std::path::absolute(path)?;
        ensure!(
            !self.passes_a_planted_link(path),
            "{} passes a link that a command may have made; give the real path",
            path.display()
        );
        let shown = self.insert(path, place);
        shown.with_context(|| format!("{} can't be found", path.display()))
    }

    /// Whether what `path` leads to was perhaps chosen by an earlier command, and must not be shown.
    pub fn is_misleading(&self, path: &Path) -> bool {
        self.passes_a_planted_link(path) || self.is_check && self.exposed.touches(path)
    }

    /// A command may have left a link wherever it could write, to whatever it wanted to see.
    fn passes_a_planted_link(&self, path: &Path) -> bool {
        (steps(path).iter())
            .any(|step| step.is_symlink() && (self.is_writable(step) || self.exposed.holds(step)))
    }

    /// The covers that must stay on, because the command could read or change what is under them.
    pub fn vital_covers(&self) -> impl Iterator<Item = &PathBuf> {
        let is_vital = |path: &&PathBuf| {
            self.covers[*path] != Cover::Pinned
                && self.is_writable(path)
                && !self.endpoints.contains(*path)
        };
        self.covers.keys().filter(is_vital)
    }

    pub fn place_of(&self, real: &Path) -> Option<&Place> {
        real.ancestors().find_map(|folder| self.places.get(folder))
    }

    pub fn is_writable(&self, real: &Path) -> bool {
        self.place_of(real) == Some(&Place::Writable)
    }

    /// Covers what `path` leads to, and sees to it that it will still lead there afterwards.
    pub fn guard(&mut self, path: &Path, cover: Cover) {
        for step in steps(path) {
            if self.is_writable(&step) && !self.places.contains_key(&step) {
                self.cover(step, Cover::Pinned);
            }
        }
        if let Ok(real) = path.canonicalize() {
            let is_needed = match self.place_of(&real) {
                None | Some(Place::Empty) => false,
                Some(Place::Writable) => true,
                Some(_) => cover > Cover::ReadOnly,
            };
            if is_needed {
                self.cover(real, cover);
            }
        }
    }

    pub fn cover(&mut self, real: PathBuf, cover: Cover) {
        if self.covers.get(&real).is_none_or(|other| *other < cover) {
            self.covers.insert(real, cover);
        }
    }

    fn protect_the_brokers(&mut self, wishes: &Wishes) {
        let mut ignored = String::new();
        for path in &wishes.private.secret {
            let real = path.canonicalize().unwrap_or_default();
            let in_workspace = real.strip_prefix(&wishes.workspace).ok();
            // Git has a committed file anyway, and would take a hidden one for emptied.
            if in_workspace.is_some() && wishes.git.has_committed(&wishes.workspace, &real) {
                self.guard(path, Cover::ReadOnly);
                continue;
            }
            ignored.extend(in_workspace.map(git::ignoring));
            self.guard(path, Cover::Hidden);
        }
        let ignore_file = self.home.join(".config/git/ignore");
        let users_own = fs::read_to_string(&ignore_file).unwrap_or_default();
        let ignored = format!("{users_own}\n{ignored}");
        self.files.push((ignore_file, ignored.into()));
        let program = std::env::current_exe().ok();
        for path in wishes.private.trusted.iter().chain(&program) {
            self.guard(path, Cover::ReadOnly);
        }
    }

    fn protect_the_systems(&mut self, wishes: &Wishes) {
        let secrets = SYSTEM_SECRETS.map(PathBuf::from).into_iter();
        for path in secrets
            .chain(closed_to_others("/etc".as_ref()))
            .chain(bound_sockets())
        {
            self.guard(&path, Cover::Hidden);
        }
        let mut replace = |path: &str, text: &str| {
            self.cover(path.into(), Cover::Replaced(text.into()));
        };
        replace("/etc/hosts", &network::hosts(&wishes.origins));
        replace("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        replace("/etc/gitconfig", "");
        if let Some(trust) = &wishes.trust {
            for path in SYSTEM_ROOTS {
                self.cover(path.into(), Cover::Like(Path::new(INSIDE).join(BUNDLE)));
            }
            self.files.extend(trust.files());
        }
    }
}

/// What the caller can read only for being who they are, such as /etc/shadow for root.
fn closed_to_others(root: &Path) -> Vec<PathBuf> {
    let (mut closed, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            match entry.metadata() {
                Ok(about) if about.mode() & 0o004 == 0 => closed.push(entry.path()),
                Ok(about) if about.is_dir() => folders.push(entry.path()),
                _ => {}
            }
        }
    }
    closed
}

/// A read-only mount does not stop anyone from connecting to a socket in it.
fn bound_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = (table.lines()).filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..])));
    let is_socket = |path: &&Path| (path.metadata()).is_ok_and(|it| it.file_type().is_socket());
    let paths = BTreeSet::from_iter(paths).into_iter();
    paths.filter(is_socket).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn what_others_cannot_read_is_found() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("ssh")).unwrap();
        for (name, mode) in [("ssh/key", 0o640), ("ssh/key.pub", 0o644), ("ssh", 0o755)] {
            let path = root.path().join(name);
            drop(fs::write(&path, ""));
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        assert_eq!(closed_to_others(root.path()), [root.path().join("ssh/key")]);
    }

    #[test]
    fn a_guarded_file_is_pinned_along_every_link_that_leads_to_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/keys")).unwrap();
        fs::write(root.join("real/keys/key"), "").unwrap();
        std::os::unix::fs::symlink("real/../real/keys", root.join("link")).unwrap();
        let mut layout = Layout::default();
        layout.show(&root, Place::Writable);
        layout.guard(&root.join("link/key"), Cover::Hidden);
        let covered = layout.covers.iter().map(|(path, cover)| {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            (name, *cover == Cover::Hidden)
        });
        let pinned = ["link", "real", "real/keys"].map(|name| (name, false));
        assert!(covered.eq(pinned.into_iter().chain([("real/keys/key", true)])));
    }
}
