//! Breaks writes on their way to a real Gitea, retries them, and counts what Gitea ends up with.
//! `docs/recovery-experiment.md` has the method.
#![cfg(test)]

mod client;
mod contest;
mod forge;
mod nodes;
mod plan;
mod progress;
mod relay;
mod report;
mod round;
#[allow(dead_code, unused, reason = "the integration tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use forge::Forge;
use nodes::NODES;
use plan::{Fault, Mix, Plan, Strategy, WORKERS};

/// Counts duplicated and lost writes under faults. Fails if effectgate has any to answer for.
#[derive(Parser)]
#[command(bin_name = "loadtest/recovery/run")]
struct Options {
    /// The faults to inject [default: all]
    faults: Vec<Fault>,
    /// The ways to retry, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    strategies: Vec<Strategy>,
    /// The numbers of workers for each operation, separated by commas
    #[arg(long, value_delimiter = ',', default_values_t = WORKERS)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=16))]
    workers: Vec<u8>,
    /// Decides every delay, and under --quick the workers and effects that each fault gets
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// One small round of each fault (with --nodes, of four), through effectgate alone
    #[arg(long, conflicts_with = "strategies")]
    quick: bool,
    /// Three nodes on one PostgreSQL; with no fault named, contests for budgets and revocations too
    #[arg(long, conflicts_with = "strategies")]
    nodes: bool,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    if !options.nodes && options.faults.iter().any(|fault| fault.needs_nodes()) {
        eprintln!("A pause or a restart of the database needs --nodes.");
        return ExitCode::from(2);
    }
    let (forge, plans, mut outcomes) = (Forge::find(), options.plans(), Vec::new());
    // Only small rounds overlap, since rounds that do spoil each other's times. All share the database.
    let overlap =
        |a: &Plan, b: &Plan| options.quick && ![a.fault, b.fault].contains(&Fault::RestartDatabase);
    let nodes = if options.nodes { NODES } else { 1 };
    for plans in plans.chunk_by(overlap) {
        for &strategy in options.strategies() {
            let rounds = support::race(plans.len(), |index| {
                eprintln!("{}: {}", plans[index], name(&strategy));
                round::run(&forge, &plans[index], strategy, nodes)
            });
            outcomes.extend(rounds.into_iter().flatten());
        }
    }
    let waves = contest::run(&forge, options.contests());
    report::print(&outcomes);
    report::print_waves(&waves);
    let broken = outcomes.iter().filter(|it| it.breaks_the_promise());
    let lost = waves.iter().filter(|it| it.breaks_the_promise());
    let wrong = (broken.map(|it| format!("{it:?}"))).chain(lost.map(|it| format!("{it:?}")));
    let told = wrong.inspect(|what| eprintln!("WRONG, with seed {}: {what}", options.seed));
    ExitCode::from(u8::from(told.count() > 0))
}

impl Options {
    fn plans(&self) -> Vec<Plan> {
        let mut plans = Vec::new();
        let is_possible = |fault: &&Fault| self.nodes || !fault.needs_nodes();
        let faults = match self.faults[..] {
            [] if self.quick && self.nodes => &Fault::ONE_OF_EACH_SORT,
            _ => or_all(&self.faults),
        };
        for &fault in faults.iter().filter(is_possible) {
            let plan = |mix, workers| Plan::new(fault, workers, mix, self.seed);
            if self.quick {
                let turn = self.seed.wrapping_add(fault as u64) as usize;
                let workers = self.workers[turn % self.workers.len()];
                plans.push(plan(Mix::QUICK[turn % Mix::QUICK.len()], workers));
            } else {
                plans.extend(self.workers.iter().map(|&it| plan(Mix::full(it), it)));
            }
        }
        plans
    }

    /// How many times the contest meets each upset.
    fn contests(&self) -> usize {
        match (self.nodes && self.faults.is_empty(), self.quick) {
            (false, _) => 0,
            (true, true) => 1,
            (true, false) => 2 * NODES,
        }
    }

    fn strategies(&self) -> &[Strategy] {
        if self.quick || self.nodes {
            &[Strategy::Effectgate]
        } else {
            or_all(&self.strategies)
        }
    }
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    match chosen {
        [] => T::value_variants(),
        _ => chosen,
    }
}

/// What the command line calls a fault or a strategy.
fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().to_owned()
}
