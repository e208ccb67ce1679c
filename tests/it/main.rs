//! Black-box tests: the real binary and real clients, judged by what the upstream received or holds.
//!
//! `tests/run` provides Gitea and the optional clients. Without them, the tests that need them say
//! `SKIPPED`. `support` is the harness; every other module is a topic.

#![cfg(test)]

mod support;

mod approvals;
mod authority;
mod backups;
mod budgets;
mod ceiling;
mod closing;
mod credentials;
mod diagnostics;
mod disguises;
mod explain;
mod flows;
mod forge_reads;
mod forge_retries;
mod forge_writes;
mod framing;
mod github_gh;
mod github_reads;
mod github_writes;
mod gitlab;
mod graphql_commits;
mod graphql_mutations;
mod graphql_queries;
mod graphql_table;
mod hosts;
mod http_retries;
mod http_rules;
mod identity;
mod issuers;
mod learn;
mod lfs;
mod limits;
mod listeners;
mod manual;
mod merges;
mod nodes;
mod observing;
mod openapi;
mod operations;
mod ordinary;
mod overlap;
mod page;
mod pipelines;
mod policy;
mod presets;
mod protocols;
mod push;
mod push_files;
mod push_history;
mod push_packs;
mod rates;
mod reconciliation;
mod record;
mod refusals;
mod reverse;
mod run;
mod setup;
mod streaming;
mod switch;
mod tasks;
mod tls;
mod undo;
mod verdicts;
