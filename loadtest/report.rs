//! Medians over the rounds, printed as one Markdown table for each workload.

use clap::ValueEnum;

use crate::name;
use crate::peers::Peer;
use crate::workloads::Workload;

/// One round of one workload through one peer.
#[derive(Clone)]
pub struct Sample {
    /// In the workload's unit. Less is better.
    pub cost: f64,
    pub traffic: Option<Traffic>,
}

/// Requests a second, and latencies in microseconds.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub rate: f64,
    pub p50: f64,
    pub p99: f64,
}

/// `samples` holds the rounds of each of `peers`.
pub fn print(workload: Workload, peers: &[Peer], samples: &[Vec<Sample>]) {
    heading(&workload);
    let unit = workload.unit();
    row([
        "proxy",
        unit,
        "range",
        "ratio",
        "requests/s",
        "p50 µs",
        "p99 µs",
    ]);
    row(["---"; 7]);
    let cost = |rounds: &[Sample], rank| percentile(rounds.iter().map(|it| it.cost), rank);
    for (peer, rounds) in peers.iter().zip(samples) {
        let traffic = |field: fn(Traffic) -> f64| {
            let values = rounds.iter().filter_map(|it| it.traffic).map(field);
            figure(percentile(values, 50), 0)
        };
        let [least, median, most] = [0, 50, 100].map(|rank| figure(cost(rounds, rank), 2));
        let ratio = cost(rounds, 50).zip(cost(&samples[0], 50));
        row([
            &name(peer),
            &median,
            &format!("{least} to {most}"),
            &figure(ratio.map(|(own, first)| own / first), 2),
            &traffic(|it| it.rate),
            &traffic(|it| it.p50),
            &traffic(|it| it.p99),
        ]);
    }
}

pub fn heading(workload: &impl ValueEnum) {
    let value = workload.to_possible_value().unwrap_or_default();
    let title = value.get_help().cloned().unwrap_or_default();
    println!("\n{}: {title}\n", value.get_name());
}

/// By the nearest-rank method.
pub fn percentile(values: impl Iterator<Item = f64>, rank: usize) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let position = (values.len() * rank).div_ceil(100);
    values.get(position.saturating_sub(1)).copied()
}

pub fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(String::new, |value| format!("{value:.decimals$}"))
}

fn row([proxy, cost, range, ratio, rate, p50, p99]: [&str; 7]) {
    println!(
        "| {proxy:10} | {cost:>14} | {range:>18} | {ratio:>5} | {rate:>10} | {p50:>7} | {p99:>7} |"
    );
}
