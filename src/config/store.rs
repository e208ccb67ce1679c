//! The `store` setting: PostgreSQL, where there is one, and otherwise redb in the state folder.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

use super::{Settings, resolve};
use crate::{
    grant::{Mistake, Spanned},
    ledger::{Database, PostgresStore, Store, transfer},
    upstream::Trust,
};

#[derive(Clone)]
pub struct StoreSettings {
    config: Config,
    roots: Option<PathBuf>,
}

impl StoreSettings {
    /// The URL may hold a password, so no mistake shows it.
    pub fn read(url: &Spanned<String>, folder: &Path) -> Result<Self, Mistake> {
        Self::parse(url.get_ref().trim(), folder)
            .map_err(|why| Mistake::at(url.span(), why).hidden())
    }

    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        if !["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| url.starts_with(scheme))
        {
            return Err(
                "expected a URL, such as \"postgres://effectgate@db.example.com/effectgate\""
                    .into(),
            );
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => mode = Some(SslMode::Disable),
                Some(("sslmode", "require" | "verify-ca" | "verify-full")) => {
                    mode = Some(SslMode::Require)
                }
                Some(("sslmode", _)) => {
                    return Err(
                        "`sslmode` must be verify-full, which is the default, or disable".into(),
                    );
                }
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => {
                    roots = Some(resolve(folder, Path::new(&*crate::effect::decoded(path))));
                }
                _ => others.push(pair),
            }
        }
        let parsed = format!("{address}?{}", others.join("&")).parse();
        let mut config: Config = parsed
            .map_err(|error: tokio_postgres::Error| crate::upstream::cause(&error).to_string())?;
        let is_local = config
            .get_hosts()
            .iter()
            .all(|host| matches!(host, Host::Unix(_)));
        let usual = if is_local {
            SslMode::Disable
        } else {
            SslMode::Require
        };
        config.ssl_mode(mode.unwrap_or(usual));
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("effectgate");
        }
        Ok(Self { config, roots })
    }

    /// It blocks.
    pub fn open(&self) -> anyhow::Result<PostgresStore> {
        let trust = match &self.roots {
            Some(path) => {
                Trust::file(path).map_err(|error| anyhow!("{}: {error}", path.display()))?
            }
            None => Trust::system(&[]),
        };
        let database = Database {
            config: self.config.clone(),
            tls: trust.client_config()?,
        };
        PostgresStore::open(database).map_err(|error| {
            let cause = error.to_string();
            let advice = if cause.contains("certificate") {
                "; add ?sslrootcert=FILE to trust its authority"
            } else if cause.contains("TLS") {
                "; turn TLS on there, or add ?sslmode=disable on a network that you trust"
            } else {
                ""
            };
            anyhow!("the database in `store` can't be used: {cause}{advice}")
        })
    }
}

impl Settings {
    /// Makes the state folder too. With redb, it fails while another process has the ledger open.
    pub async fn open_store(&self) -> anyhow::Result<Arc<dyn Store>> {
        let Some(store) = self.store.clone() else {
            return Ok(Arc::new(self.state.open_ledger()?));
        };
        self.state.make()?;
        let has_own = self.state.ledger().try_exists()?;
        let open = move || {
            let store = store.open()?;
            // Starting afresh would refill every budget, and let every retry repeat its write.
            ensure!(
                !has_own || transfer::is_used(&store)?,
                "the database in `store` is empty, but state_dir has a ledger; run `effectgate store move`, \
                 or move ledger.redb aside to start afresh"
            );
            Ok(store)
        };
        Ok(Arc::new(tokio::task::spawn_blocking(open).await??))
    }

    /// For a command that reads the ledger, and should not make an empty one.
    pub fn expect_ledger(&self) -> anyhow::Result<()> {
        let shown = self.state.path().display();
        let exists = self.state.ledger().try_exists();
        ensure!(
            self.store.is_some() || exists.with_context(|| format!("{shown} can't be read"))?,
            "{shown} has no ledger; give the --config that the tasks ran with"
        );
        Ok(())
    }
}
