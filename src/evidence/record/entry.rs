//! The entries of record format 1. They borrow no type from the ledger, whose own may change.
//! A later release may add a kind or an optional field here, and change nothing else.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Entry {
    Task(Task),
    Attempt(Box<Attempt>),
    Revocation {
        at: Option<Timestamp>,
        grant: String,
    },
    PolicyChange {
        at: Timestamp,
        policy: Policy,
    },
    Raise {
        at: Timestamp,
        budget: String,
        from: u64,
        to: u64,
        note: String,
    },
    Approval(Approval),
    Withdrawal {
        at: Timestamp,
        approval: String,
        by: String,
        why: Option<String>,
    },
    Check(Check),
    Write(Box<Write>),
    /// A write whose outcome was unknown is admitted again.
    Resend {
        write: String,
        admission: Admission,
    },
    /// A write that failed gives back its cost and its approvals.
    Refund {
        at: Timestamp,
        write: String,
    },
    /// A descendant spends one unit of this task's budget, or gives one back.
    Draw {
        at: Timestamp,
        by: String,
        budget: String,
        returned: bool,
    },
    Request(Request),
    Refusal {
        at: Timestamp,
        code: String,
        message: String,
    },
    Counts {
        refusals: BTreeMap<String, u64>,
        replays: u64,
        resends: u64,
    },
    Budget(Budget),
    Unresolved {
        id: String,
        why: String,
    },
    /// Something that happened, or may have, and is not in the record.
    Gap {
        what: Gap,
        why: String,
    },
}

macro_rules! strict {
    ($($item:item)*) => {
        $(
            #[serde_with::skip_serializing_none]
            #[derive(Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            $item
        )*
    };
}

strict! {
    pub struct Task {
        pub name: String,
        pub parent: Option<String>,
        pub reported_at: Timestamp,
        pub outcome: String,
        /// Each budget's limit as the task first had it.
        pub first_limits: BTreeMap<String, u64>,
        pub exceptions: Vec<Exception>,
        /// Each with the task that gained it: this one, or an ancestor.
        pub labels: BTreeMap<String, String>,
    }

    /// It let a grant go beyond the ceiling.
    pub struct Exception {
        pub at: Timestamp,
        pub grant: String,
        pub allows: String,
        pub owner: String,
        pub reason: String,
        pub expires_at: Timestamp,
    }

    pub struct Attempt {
        pub at: Timestamp,
        pub grant: String,
        pub expires_at: Timestamp,
        /// Of the file and the values together.
        pub grant_digest: String,
        pub file_digest: String,
        pub values: BTreeMap<String, String>,
        pub policy: Option<Policy>,
        pub isolation: String,
        pub model: Option<String>,
        pub harness: Option<String>,
        pub ci_job: Option<String>,
        /// Reads that no rule lists were let through.
        pub observes: Option<bool>,
        pub limits: Option<BTreeMap<String, u64>>,
        /// What the grant asks of a merge, by service and repository.
        pub merges: Option<BTreeMap<String, Needs>>,
        pub cost: Vec<Charge>,
    }

    pub struct Policy {
        pub settings_digest: String,
        pub ceiling_digest: Option<String>,
        pub release: String,
    }

    pub struct Charge {
        pub task: String,
        pub budget: String,
    }

    pub struct Write {
        pub id: String,
        pub summary: String,
        pub service: String,
        /// As `effects list` shows it.
        pub effect: Value,
        pub state: String,
        pub settled_at: Option<Timestamp>,
        pub status: Option<u16>,
        pub url: Option<String>,
        /// A commit that the forge made.
        pub made: Option<String>,
        pub moves: Option<Move>,
        pub changed: Option<Changed>,
        pub undoes: Option<String>,
        pub note: Option<String>,
        pub admission: Admission,
    }

    pub struct Admission {
        pub at: Timestamp,
        pub grant: String,
        pub cost: Vec<Charge>,
        pub backing: Option<Backing>,
    }

    pub struct Move {
        #[serde(rename = "ref")]
        pub name: String,
        pub from: Option<String>,
        pub to: Option<String>,
    }

    pub struct Changed {
        pub paths: Vec<Path>,
        pub omitted: u64,
    }

    pub struct Path {
        pub path: String,
        pub actions: Vec<String>,
    }

    pub struct Backing {
        pub request: String,
        /// When it was first refused for want of approval, if it was.
        pub asked_at: Option<Timestamp>,
        pub revision: Option<String>,
        pub needs: Needs,
        /// Those that it spent.
        pub approvals: Vec<String>,
    }

    pub struct Needs {
        pub approvals: u64,
        pub checks: Vec<String>,
        pub forge_checks: Vec<String>,
    }

    pub struct Approval {
        pub at: Timestamp,
        pub id: String,
        pub by: String,
        pub via: String,
        pub request: Option<String>,
        pub revision: Option<String>,
        pub expires_at: Timestamp,
        pub why: Option<String>,
    }

    pub struct Check {
        pub at: Timestamp,
        pub name: String,
        pub revision: String,
        pub passed: bool,
        pub by: String,
        pub via: String,
        pub run: Option<CheckRun>,
    }

    pub struct CheckRun {
        pub command: Vec<String>,
        pub status: i32,
        pub output_digest: String,
    }

    /// A write that was refused for want of approval, and has not passed since.
    pub struct Request {
        pub at: Timestamp,
        pub id: String,
        pub summary: String,
        pub revision: Option<String>,
        pub state: String,
        pub rejected_by: Option<String>,
        pub why: Option<String>,
    }

    /// How a budget of the task, or one of an ancestor's that it drew on, stands at the end.
    pub struct Budget {
        pub task: String,
        pub name: String,
        pub spent: u64,
        pub limit: u64,
        /// The most that it has ever allowed.
        pub highest: u64,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    ExpiredWrites,
    EarlyHistory,
    Order,
    Paths,
    Refusals,
}

impl Write {
    pub fn is_merge(&self) -> bool {
        self.effect["kind"] == "merge"
    }
}
