//! What a busy broker holds besides the task that is measured.

use std::time::Duration;

use anyhow::{Result, ensure};
use effectgate::admin::{Client, api::IssueGrant};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Proxy, effectgate::grant};
use crate::load::Load;

const TASKS: usize = 10_000;
const RULES: usize = 1_000;
/// Each leaves at least four rows.
const WRITES: usize = 250_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crowd {
    None,
    Tasks,
    Rules,
    Rows,
}

impl Crowd {
    /// The rules that the load needs come last, and all are for the same service.
    pub fn pad(self, grant: &str) -> String {
        let count = if self == Self::Rules { RULES } else { 0 };
        let rule = |n| {
            let routes = format!("read = ['GET /other/{n}/**']\nwrite = ['POST /other/{n}/*']");
            format!("[[http]]\nservice = 'origin'\n{routes}\n")
        };
        let rules = String::from_iter((1..count).map(rule));
        grant.replacen("[[http]]", &(rules + "[[http]]"), 1)
    }

    pub async fn gather(self, proxy: &Proxy) -> Result<()> {
        match self {
            Self::None | Self::Rules => Ok(()),
            Self::Tasks => {
                let socket = &proxy.process.home.path().join("state/admin.sock");
                let issue = |task| async move {
                    let file =
                        json!({"name": "grant.toml", "source": {"text": grant(TASKS + task, 30)}});
                    let order: IssueGrant = serde_json::from_value(file)?;
                    Client::connect(socket).await?.call(order).await.map(drop)
                };
                let issued = stream::iter(0..TASKS).map(issue).buffer_unordered(64);
                issued.try_collect().await
            }
            Self::Rows => {
                let load = Load {
                    most_requests: WRITES,
                    ..Load::writes(250)
                };
                let written = load.run(&proxy.route, Duration::from_secs(100)).await?;
                ensure!(written.each.len() == WRITES, "the ledger filled too slowly");
                Ok(())
            }
        }
    }
}
