//! Connections to the database, set up so that no default of the server's weakens the ledger.

use std::{sync::Arc, time::Duration};

use deadpool_postgres::{Hook, HookError, Manager, Pool};
use rustls::ClientConfig;
use tokio_postgres::{Config, config::TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::ledger::{LedgerError, Result};

/// Either side then finds out within a minute that the other has vanished, and no router forgets
/// a connection that is idle. By default it would take both two hours.
const PROBE_AFTER: Duration = Duration::from_secs(30);

/// Short enough that the URL's next host is still tried.
const CONNECT_WITHIN: Duration = Duration::from_secs(2);

pub const EVERY_SESSION: &str = "
    set default_transaction_isolation = 'read committed';
    set tcp_keepalives_idle = 30; set tcp_keepalives_interval = 10; set tcp_keepalives_count = 3";

const SET_UP: &str = "
    set client_min_messages = 'error';
    set lock_timeout = '500ms';
    set idle_in_transaction_session_timeout = '1s';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

pub struct Database {
    pub config: Config,
    pub tls: Arc<ClientConfig>,
}

impl Database {
    pub(super) fn with_defaults(mut self) -> Self {
        let config = &mut self.config;
        config.keepalives_idle(config.get_keepalives_idle().min(PROBE_AFTER));
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_WITHIN));
        // A standby would take the connection, and show a past that may lack a revocation.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        self
    }

    pub(super) fn pool(&self, size: usize) -> Result<Pool> {
        let set_up = Hook::async_fn(|client, _| {
            Box::pin(async {
                client
                    .batch_execute(&format!("{EVERY_SESSION}; {SET_UP}"))
                    .await
                    .map_err(HookError::Backend)
            })
        });
        let pool = Pool::builder(Manager::new(self.config.clone(), self.connector()));
        (pool.max_size(size).post_create(set_up).build()).map_err(LedgerError::new)
    }

    pub(super) fn connector(&self) -> MakeRustlsConnect {
        let mut tls = ClientConfig::clone(&self.tls);
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        MakeRustlsConnect::new(tls)
    }
}
