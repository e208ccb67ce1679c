//! Judges each operation, and sums the operations up in Markdown tables.

use std::time::Duration;

use clap::ValueEnum;

use crate::name;
use crate::plan::{Fault, Kind, Strategy, Upset};

/// What became of one operation.
#[derive(Debug)]
pub struct Outcome {
    pub strategy: Strategy,
    pub fault: Fault,
    pub workers: u8,
    pub kind: Kind,
    /// How many times Gitea holds it.
    pub copies: usize,
    /// From the fault until a worker was told that it is done, if one was.
    pub settled_after: Option<Duration>,
    /// The states that `effects list` gives for its task.
    pub ledger: Vec<String>,
}

impl Outcome {
    pub fn breaks_the_promise(&self) -> bool {
        let ledger_agrees = self.is_unknown() || self.recorded("committed") == self.copies;
        self.strategy == Strategy::Effectgate
            && (self.copies > 1 || self.is_silently_omitted() || !ledger_agrees)
    }

    fn is_silently_omitted(&self) -> bool {
        let was_called_done = self.settled_after.is_some() || self.recorded("committed") > 0;
        self.copies == 0 && (was_called_done || !self.is_unknown())
    }

    fn is_unknown(&self) -> bool {
        self.recorded("unknown") > 0
    }

    fn recorded(&self, state: &str) -> usize {
        self.ledger.iter().filter(|it| *it == state).count()
    }
}

/// What Gitea holds after one wave of the contest.
#[derive(Debug)]
pub struct Wave {
    pub upset: Upset,
    /// Distinct comments that workers tried to make.
    pub tried: usize,
    pub held: usize,
    pub extra_copies: usize,
    pub budget: usize,
    /// Comments that Gitea holds of the task with the budget.
    pub spent: usize,
    /// Comments that were first sent after `grant revoke` had returned.
    pub late: usize,
    pub late_held: usize,
}

impl Wave {
    /// A broker that admits nothing does not pass.
    pub fn breaks_the_promise(&self) -> bool {
        let is_kept = self.extra_copies == 0 && self.spent <= self.budget && self.late_held == 0;
        !(is_kept && self.spent > 0 && self.held > self.spent)
    }
}

pub fn print_waves(waves: &[Wave]) {
    if !waves.is_empty() {
        println!(
            "\n| upset | waves | comments tried | held | extra copies | budgets | held against them \
             | overspent | sent after revocation | held |\n{}|",
            "| --- ".repeat(10)
        );
    }
    for alike in waves.chunk_by(|a, b| a.upset == b.upset) {
        let columns: [fn(&Wave) -> usize; 9] = [
            |_| 1,
            |it| it.tried,
            |it| it.held,
            |it| it.extra_copies,
            |it| it.budget,
            |it| it.spent,
            |it| it.spent.saturating_sub(it.budget),
            |it| it.late,
            |it| it.late_held,
        ];
        let sums = columns.map(|of| alike.iter().map(of).sum::<usize>().to_string());
        println!("| {} | {} |", name(&alike[0].upset), sums.join(" | "));
    }
}

pub fn print(outcomes: &[Outcome]) {
    table("workers", outcomes, |it| it.workers.to_string());
    table("fault", outcomes, |it| name(&it.fault));
    table("effect", outcomes, |it| name(&it.kind));
    table("all", outcomes, |_| "all".to_owned());
}

/// A row for each group and strategy, in the order of the run.
fn table(heading: &str, outcomes: &[Outcome], group: impl Fn(&Outcome) -> String) {
    println!(
        "\n| {heading} | strategy | faults | duplicated | extra copies | omitted | omitted silently \
         | unknown | settle p50, ms | p95, ms |\n{}|",
        "| --- ".repeat(10)
    );
    for label in indexmap::IndexSet::<_>::from_iter(outcomes.iter().map(&group)) {
        for strategy in Strategy::value_variants() {
            let belongs = |it: &&Outcome| it.strategy == *strategy && group(it) == label;
            let members = Vec::from_iter(outcomes.iter().filter(belongs));
            if !members.is_empty() {
                println!("| {label} | {} | {} |", name(strategy), figures(&members));
            }
        }
    }
}

fn figures(outcomes: &[&Outcome]) -> String {
    let sum = |of: fn(&Outcome) -> usize| outcomes.iter().map(|it| of(it)).sum::<usize>();
    let counts = [
        outcomes.len(),
        sum(|it| (it.copies > 1).into()),
        sum(|it| it.copies.saturating_sub(1)),
        sum(|it| (it.copies == 0).into()),
        sum(|it| it.is_silently_omitted().into()),
        sum(|it| it.is_unknown().into()),
    ];
    let mut times = Vec::from_iter(outcomes.iter().filter_map(|it| it.settled_after));
    times.sort();
    let percentiles = [50, 95].map(|rank| {
        let time = times.get((times.len() * rank).div_ceil(100).saturating_sub(1));
        time.map_or_else(String::new, |time| time.as_millis().to_string())
    });
    let counts = counts.map(|count| count.to_string());
    [&counts[..], &percentiles].concat().join(" | ")
}
