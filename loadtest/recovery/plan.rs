//! What a round does, fixed by the seed before any strategy meets it.

use std::time::Duration;
use std::{fmt, iter};

use clap::ValueEnum;

pub const WORKERS: [u8; 3] = [1, 2, 8];

/// The longest pause before each of a worker's retries. Each is drawn from the upper half.
const BACK_OFF_MS: [u64; 3] = [100, 400, 1600];
const LATEST_COMMIT_MS: u64 = 200;

/// What befalls the first attempt at an operation.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    LoseRequest,
    LoseAnswer,
    #[value(name = "502-after-commit")]
    BadGateway,
    CommitLate,
    KillBeforeAdmission,
    KillBeforeForwarding,
    KillAtForge,
    KillBeforeSettling,
    KillBeforeDelivery,
    /// Only with --nodes
    PauseBeforeForwarding,
    /// Only with --nodes
    PauseBeforeSettling,
    /// Only with --nodes
    RestartDatabase,
}

/// What befalls a whole broker.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Upset {
    Kill,
    Pause,
    RestartDatabase,
}

impl Fault {
    pub const ONE_OF_EACH_SORT: [Self; 4] = [
        Self::CommitLate,
        Self::KillAtForge,
        Self::PauseBeforeForwarding,
        Self::RestartDatabase,
    ];

    pub fn upset(self) -> Option<Upset> {
        match self {
            Self::LoseRequest | Self::LoseAnswer | Self::BadGateway | Self::CommitLate => None,
            Self::PauseBeforeForwarding | Self::PauseBeforeSettling => Some(Upset::Pause),
            Self::RestartDatabase => Some(Upset::RestartDatabase),
            _ => Some(Upset::Kill),
        }
    }

    pub fn needs_nodes(self) -> bool {
        self.upset().is_some_and(|upset| upset != Upset::Kill)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Strategy {
    /// Send it again, straight to Gitea
    Blind,
    /// Look for it on Gitea, and send it again if it is not there
    ReadFirst,
    /// Send it again, through effectgate
    Effectgate,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    Comment,
    Issue,
    PullRequest,
    Push,
}

/// How many operations of each kind a round has. Gitea is slow at the last two.
#[derive(Clone, Copy)]
pub struct Mix([usize; 4]);

impl Mix {
    pub const QUICK: [Self; 2] = [Self([2, 1, 1, 0]), Self([2, 1, 0, 1])];

    /// More workers make more requests, so they get fewer operations.
    pub fn full(workers: u8) -> Self {
        match workers {
            1 => Self([52, 6, 1, 1]),
            2 => Self([32, 4, 1, 1]),
            _ => Self([12, 2, 1, 1]),
        }
    }
}

/// Operations that run at once and all meet the same fault.
pub struct Plan {
    pub fault: Fault,
    pub workers: u8,
    pub operations: Vec<Operation>,
}

/// One thing that should happen once.
pub struct Operation {
    pub kind: Kind,
    /// Its place in the plan, where comments come first.
    pub index: usize,
    /// Its text, its branch and its task.
    pub name: String,
    /// For each worker, the pause before each of its retries.
    pub pauses: Vec<[Duration; BACK_OFF_MS.len()]>,
    /// How long after the first retry has ended a late request reaches Gitea.
    pub lateness: Duration,
}

impl Plan {
    pub fn new(fault: Fault, workers: u8, mix: Mix, seed: u64) -> Self {
        let round = (fault as u64) << 56 | u64::from(workers) << 48;
        let mut random = fastrand::Rng::with_seed(seed ^ round);
        let mut up_to = |most: u64| Duration::from_millis(random.u64(most / 2..=most));
        let counted = Kind::value_variants().iter().zip(mix.0);
        let kinds = counted.flat_map(|(&kind, count)| iter::repeat_n(kind, count));
        let operations = kinds.zip(0..).map(|(kind, index)| Operation {
            kind,
            index,
            name: format!("operation-{index:03}"),
            pauses: (0..workers).map(|_| BACK_OFF_MS.map(&mut up_to)).collect(),
            lateness: up_to(LATEST_COMMIT_MS),
        });
        Self {
            fault,
            workers,
            operations: operations.collect(),
        }
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(move |it| it.kind == kind)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x{}", crate::name(&self.fault), self.workers)
    }
}
