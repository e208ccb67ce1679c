//! Running a broker: watching it, changing it and stopping it.

mod audit;
mod drain;
#[cfg(target_os = "linux")]
mod full_disk;
mod keys;
mod monitor;
mod reload;
mod tls;
mod traces;

use crate::support::*;

const MONITOR: &str = "\n[monitor]\nlisten = '127.0.0.1:0'\n";
const READ: &str = "https://api.example.test/v1/items";

/// The URL that follows `words` in the broker's log.
fn logged_url(broker: &Broker, words: &str) -> String {
    let log = broker.log();
    let rest = log.split_once(words).unwrap().1;
    rest.split(['\n', ';']).next().unwrap().to_owned()
}

fn monitor_url(broker: &Broker) -> String {
    logged_url(broker, "metrics are at ")
}

#[track_caller]
fn monitor(broker: &Broker, path: &str) -> Reply {
    broker.0.curl(&(monitor_url(broker) + path))
}

#[track_caller]
fn await_readiness(broker: &Broker, words: &str) -> Reply {
    eventually(&format!("/readyz to say {words:?}"), || {
        Some(monitor(broker, "/readyz")).filter(|reply| reply.text().contains(words))
    })
}

#[track_caller]
fn await_metric(broker: &Broker, sample: &str) {
    let sample = format!("\neffectgate_{sample}\n");
    eventually(&sample, || {
        let all = monitor(broker, "/metrics").is(200).text();
        all.contains(&sample).then_some(())
    });
}

#[track_caller]
fn await_log(broker: &Broker, words: &str) {
    eventually(words, || broker.log().contains(words).then_some(()));
}

#[track_caller]
fn edit(broker: &Broker, old: &str, new: &str) {
    let text = std::fs::read_to_string(broker.0.path("effectgate.toml")).unwrap();
    assert!(text.contains(old), "no {old:?} in:\n{text}");
    broker
        .0
        .write("effectgate.toml", text.replacen(old, new, 1));
}

fn append(broker: &Broker, settings: &str) {
    let text = std::fs::read_to_string(broker.0.path("effectgate.toml")).unwrap();
    broker
        .0
        .write("effectgate.toml", format!("{text}\n{settings}"));
}
