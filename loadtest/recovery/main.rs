//! Breaks writes on their way to a real Gitea, retries them, and counts what Gitea ends up with.
//! `docs/recovery-experiment.md` has the method.
#![cfg(test)]

mod client;
mod forge;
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
    /// One small round of each fault, through effectgate alone
    #[arg(long, conflicts_with = "strategies")]
    quick: bool,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    let (forge, plans, mut outcomes) = (Forge::find(), options.plans(), Vec::new());
    // Only small rounds overlap, since rounds that do spoil each other's times.
    let at_once = if options.quick { plans.len() } else { 1 };
    for plans in plans.chunks(at_once) {
        for &strategy in options.strategies() {
            let rounds = support::race(plans.len(), |index| {
                eprintln!("{}: {}", plans[index], name(&strategy));
                round::run(&forge, &plans[index], strategy)
            });
            outcomes.extend(rounds.into_iter().flatten());
        }
    }
    report::print(&outcomes);
    let wrong = Vec::from_iter(outcomes.iter().filter(|it| it.breaks_the_promise()));
    for outcome in &wrong {
        eprintln!("WRONG, with seed {}: {outcome:?}", options.seed);
    }
    ExitCode::from(u8::from(!wrong.is_empty()))
}

impl Options {
    fn plans(&self) -> Vec<Plan> {
        let mut plans = Vec::new();
        for &fault in or_all(&self.faults) {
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

    fn strategies(&self) -> &[Strategy] {
        if self.quick {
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
