//! The state folder: keys, the ledger, the audit log and the admin socket.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};

use crate::{
    effect::Limits,
    evidence::{AUDIT_LOG, AuditFiles},
    ledger::RedbStore,
};

pub(super) const PRIVATE: u32 = 0o600;
pub(super) const PUBLIC: u32 = 0o644;

#[derive(Clone)]
pub struct StateDir(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("another effectgate is already serving from {}", .0.display())]
pub struct Busy(PathBuf);

impl StateDir {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.0.join("admin.sock")
    }

    /// Where `run` hands the broker the sockets of its sandbox.
    pub fn handover_socket(&self) -> PathBuf {
        self.0.join("doors.sock")
    }

    pub fn lease_socket(&self) -> PathBuf {
        self.0.join("runs.sock")
    }

    /// Of a broker that a command has started.
    pub fn on_demand_log(&self) -> PathBuf {
        self.0.join("broker.log")
    }

    /// A note of each place that a command was given to write.
    pub fn exposed(&self) -> PathBuf {
        self.0.join("workspaces")
    }

    pub fn ca_certificate(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn bundle(&self) -> PathBuf {
        self.0.join("bundle.pem")
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("ledger.redb")
    }

    pub fn record_public_key(&self) -> PathBuf {
        self.0.join("record.pub")
    }

    pub fn make(&self) -> anyhow::Result<()> {
        let shown = self.0.display();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .with_context(|| format!("{shown} can't be made"))?;
        // A folder that holds other things is the operator's to keep as it is.
        if fs::read_dir(&self.0)?.next().is_none() {
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))
                .with_context(|| format!("{shown} can't be made private"))?;
        }
        ensure!(
            fs::metadata(&self.0)?.mode() & 0o002 == 0,
            "anyone can write to {shown}; give state_dir a folder of its own"
        );
        Ok(())
    }

    /// Only the process that holds this may touch the folder's keys and sockets.
    pub fn lock(&self) -> anyhow::Result<File> {
        self.make()?;
        let file = open_private(&self.0.join("serve.lock"), OpenOptions::new().write(true))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Busy(self.0.clone()).into()),
            locked => Ok(locked.map(|()| file)?),
        }
    }

    pub fn open_ledger(&self) -> anyhow::Result<RedbStore> {
        self.make()?;
        let path = self.ledger();
        if !path.try_exists()? {
            self.create_ledger(&path)
                .with_context(|| format!("{} can't be made", path.display()))?;
        }
        let file = open_private(&path, OpenOptions::new().read(true).write(true))?;
        let store = RedbStore::in_file(file).map_err(|error| match error {
            redb::Error::DatabaseAlreadyOpen => Busy(self.0.clone()).into(),
            error => anyhow!("{} can't be opened: {error}", path.display()),
        })?;
        File::open(&self.0)?.sync_all()?;
        Ok(store)
    }

    pub fn audit_log(&self) -> PathBuf {
        self.0.join(AUDIT_LOG)
    }

    pub fn open_audit_log(&self, limits: &Limits) -> anyhow::Result<AuditFiles> {
        AuditFiles::open(&self.0, limits)
            .with_context(|| format!("{} can't be opened", self.audit_log().display()))
    }

    /// It starts afresh once it has grown large, since nobody is there to rotate it.
    pub fn open_on_demand_log(&self) -> anyhow::Result<File> {
        let log = open_private(&self.on_demand_log(), OpenOptions::new().append(true))?;
        if log.metadata()?.len() > 1 << 20 {
            log.set_len(0)?;
        }
        Ok(log)
    }

    /// Under another name at first, since redb never opens a file that it was stopped in making.
    fn create_ledger(&self, path: &Path) -> anyhow::Result<()> {
        let file = tempfile::NamedTempFile::new_in(&self.0)?;
        drop(RedbStore::in_file(file.reopen()?)?);
        match file.persist_noclobber(path) {
            // If another broker got there first, the file's lock decides between the two.
            Err(failed) if !path.try_exists()? => Err(failed.error.into()),
            _ => Ok(()),
        }
    }

    /// All or nothing, so that a crash leaves no half-written key.
    pub(super) fn save(&self, path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
        // So that a full disk keeps a broker neither from starting nor from reloading.
        if fs::read(path).is_ok_and(|saved| saved == content) {
            return Ok(());
        }
        let write = || {
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(&self.0)?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("{} can't be written", path.display()))
    }
}

fn open_private(path: &Path, options: &mut OpenOptions) -> anyhow::Result<File> {
    options
        .create(true)
        .mode(PRIVATE)
        .open(path)
        .with_context(|| format!("{} can't be opened", path.display()))
}
