//! What it costs to check the contents of a push. Nothing here is pinned to a core.

mod gitea;
mod inspection;
mod repo;

use anyhow::Result;
use clap::ValueEnum;

use crate::report::{figure, percentile};

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// The inspection of a pack, against `git index-pack --strict`
    Inspection,
    /// The broker's peak memory during one large push to Gitea
    Memory,
    /// A push of one file to a large repository on Gitea, against the same with no proxy
    OneFile,
}

#[derive(Clone, Copy)]
pub struct Effort {
    /// Divides every size.
    scale: usize,
    inspections: usize,
    pushes: usize,
}

impl Effort {
    pub const FULL: Self = Self {
        scale: 1,
        inspections: 5,
        pushes: 31,
    };
    pub const QUICK: Self = Self {
        scale: 16,
        inspections: 1,
        pushes: 3,
    };
}

impl Workload {
    pub async fn run(self, effort: Effort) -> Result<()> {
        crate::report::heading(&self);
        match self {
            Self::Inspection => inspection::measure(effort).await,
            Self::Memory => gitea::peak_memory(effort).await,
            Self::OneFile => gitea::one_file(effort).await,
        }
    }
}

/// The seconds that each round took, with effectgate and without.
#[derive(Default)]
struct Comparison {
    ours: Vec<f64>,
    theirs: Vec<f64>,
}

impl Comparison {
    fn print_header(ours: &str, theirs: &str) {
        println!("| | {ours}, ms | range | {theirs}, ms | range | ratio |");
        println!("{}|", "| --- ".repeat(6));
    }

    fn print(&self, label: &str) {
        let rank = |times: &[f64], rank| percentile(times.iter().map(|time| time * 1e3), rank);
        let [ours, theirs] = [&self.ours, &self.theirs].map(|times| {
            let [least, median, most] = [0, 50, 100].map(|at| figure(rank(times, at), 0));
            format!("{median} | {least} to {most}")
        });
        let medians = rank(&self.ours, 50).zip(rank(&self.theirs, 50));
        let ratio = figure(medians.map(|(ours, theirs)| ours / theirs), 2);
        println!("| {label} | {ours} | {theirs} | {ratio} |");
    }
}
