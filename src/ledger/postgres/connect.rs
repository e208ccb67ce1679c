//! Connections to the database, set up so that no default of the server's weakens the ledger.

use std::sync::Arc;

use deadpool_postgres::{Hook, HookError, Manager, Pool};
use rustls::ClientConfig;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::ledger::{LedgerError, Result};

const SET_UP: &str = "
    set default_transaction_isolation = 'read committed';
    set client_min_messages = 'warning';
    set lock_timeout = '500ms';
    set idle_in_transaction_session_timeout = '1s';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

pub struct Database {
    pub config: Config,
    pub tls: Arc<ClientConfig>,
}

impl Database {
    pub(super) fn pool(&self, size: usize) -> Result<Pool> {
        let set_up = Hook::async_fn(|client, _| {
            Box::pin(async {
                client
                    .batch_execute(SET_UP)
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
