//! A new database in the PostgreSQL that `tests/with-postgres` started.

use std::env::var;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output_of;

pub struct Database {
    url: String,
}

impl Database {
    pub async fn create() -> Result<Self> {
        let started =
            var("TEST_POSTGRES_PORT").and_then(|port| Ok((port, var("TEST_POSTGRES_CA")?)));
        let (port, ca) = started.context("start this with loadtest/run")?;
        let named = |name: &str| Self {
            url: format!("postgres://operator@localhost:{port}/{name}?sslrootcert={ca}"),
        };
        let name = format!("load{}", fastrand::u32(..));
        let create = format!("create database {name}");
        named("postgres").query(&create).await?;
        Ok(named(&name))
    }

    /// The line for a node's settings.
    pub fn setting(&self) -> String {
        format!("store = '{}'", self.url)
    }

    /// How many writes the ledger in it has admitted.
    pub async fn writes(&self) -> Result<usize> {
        let count = "select count(*) from effectgate_records where key like 'effect/%'";
        Ok(self.query(count).await?.trim().parse()?)
    }

    async fn query(&self, sql: &str) -> Result<String> {
        let mut psql = Command::new("psql");
        psql.args(["-qXAtc", sql, &self.url]);
        Ok(String::from_utf8(output_of(psql).await?)?)
    }
}
