//! A record as people read it. It shows nothing that is not in the signed entries.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Sealed, check_trace,
    entry::{Approval, Attempt, Budget, Changed, Check, Entry, Policy, Request, Task, Write},
};
use crate::evidence::document::{Cell, Document, Table};

pub fn document(sealed: &Sealed, entries: &[Entry]) -> Document {
    let mut view = View::new();
    entries.iter().for_each(|entry| view.add(entry));
    let checked = check_trace(entries);
    let trace = match checked.faults.len() {
        0 => "holds".into(),
        faults => format!("DOES NOT HOLD: {faults} faults"),
    };
    view.overview.add([Cell::own("Trace"), Cell::Own(trace)]);
    (view.overview).add([Cell::own("Record head"), Cell::text(sealed.head())]);
    (view.overview).add([Cell::own("Signing key"), Cell::text(sealed.key())]);
    let mut faults = Table::new("Faults in the trace", &["Fault"]);
    (checked.faults.iter()).for_each(|fault| faults.add([Cell::text(fault)]));
    view.finish(faults)
}

struct View<'a> {
    title: Vec<Cell>,
    overview: Table,
    unresolved: Table,
    gaps: Table,
    exceptions: Table,
    revisions: Table,
    paths: BTreeMap<(&'a str, &'a str), BTreeSet<&'a str>>,
    writes: Table,
    approvals: Table,
    checks: Table,
    requests: Table,
    refusals: Table,
    latest_refusals: Table,
    budgets: Table,
    acts: Table,
    attempts: Vec<Table>,
}

impl<'a> View<'a> {
    fn new() -> Self {
        Self {
            title: Vec::new(),
            overview: Table::new("Overview", &[]),
            unresolved: Table::new("Unresolved", &["Id", "What"]),
            gaps: Table::new("Not in this record", &["Gap"]),
            exceptions: Table::new(
                "Exceptions to the ceiling",
                &["Time", "Allows", "Owner", "Expires", "Reason"],
            ),
            revisions: Table::new("Revisions", &["Time", "Repository", "Ref", "From", "To"]),
            paths: BTreeMap::new(),
            writes: Table::new("Effects", &["Time", "Id", "State", "Effect", "URL", "Note"]),
            approvals: Table::new("Approvals", &["Time", "Id", "Event", "By", "Of", "Why"]),
            checks: Table::new("Checks", &["Time", "Check", "Result", "Revision", "By"]),
            requests: Table::new(
                "Requests that have not passed",
                &["Time", "Id", "State", "Effect", "Why"],
            ),
            refusals: Table::new("Refusals", &["Code", "Count"]),
            latest_refusals: Table::new("Latest refusals", &["Time", "Code", "Message"]),
            budgets: Table::new("Budgets", &["Spent", "Budget", "Task"]),
            acts: Table::new("Operators' acts", &["Time", "Act", "Of", "Note"]),
            attempts: Vec::new(),
        }
    }

    fn add(&mut self, entry: &'a Entry) {
        let none = || Cell::own("");
        match entry {
            Entry::Task(task) => self.task(task),
            Entry::Attempt(attempt) => self.attempt(attempt),
            Entry::Write(write) => self.write(write),
            Entry::Check(check) => self.check(check),
            Entry::Budget(Budget {
                task,
                name,
                spent,
                limit,
                ..
            }) => {
                let spent = Cell::Own(format!("{spent} of {limit}"));
                self.budgets
                    .add([spent, Cell::text(name), Cell::text(task)]);
            }
            Entry::Revocation { at, grant } => {
                let at = at.map_or(Cell::own("not recorded"), time);
                self.acts
                    .add([at, Cell::own("revoked"), Cell::text(grant), none()]);
            }
            Entry::Raise {
                at,
                budget,
                from,
                to,
                note,
            } => {
                let act = Cell::Own(format!("raised from {from} to {to}"));
                self.acts
                    .add([time(*at), act, Cell::text(budget), Cell::text(note)]);
            }
            Entry::PolicyChange { at, policy } => {
                if let Some(attempt) = self.attempts.last_mut() {
                    attempt.add([Cell::own("Policy changed"), time(*at)]);
                    add_policy(attempt, policy);
                }
            }
            Entry::Counts {
                refusals,
                replays,
                resends,
            } => {
                for (code, count) in refusals {
                    self.refusals.add([Cell::text(code), Cell::own(count)]);
                }
                let retries = format!("{replays} replayed, {resends} sent again");
                self.overview
                    .add([Cell::own("Retries"), Cell::Own(retries)]);
            }
            Entry::Refusal { at, code, message } => {
                (self.latest_refusals).add([time(*at), Cell::text(code), Cell::text(message)]);
            }
            Entry::Unresolved { id, why } => self.unresolved.add([id, why].map(Cell::text)),
            Entry::Gap { why, .. } => self.gaps.add([Cell::text(why)]),
            Entry::Approval(approval) => self.approval(approval),
            Entry::Withdrawal {
                at,
                approval,
                by,
                why,
            } => {
                let (id, by, why) = (Cell::text(approval), Cell::text(by), maybe(why.as_ref()));
                self.approvals
                    .add([time(*at), id, Cell::own("withdrawn"), by, none(), why]);
            }
            Entry::Request(request) => self.request(request),
            Entry::Resend { .. } | Entry::Refund { .. } | Entry::Draw { .. } => {}
        }
    }

    fn task(&mut self, task: &Task) {
        self.title = vec![Cell::own("Task"), Cell::text(&task.name)];
        self.overview
            .add([Cell::own("Outcome"), Cell::text(&task.outcome)]);
        self.overview
            .add([Cell::own("As of"), time(task.reported_at)]);
        add_known(&mut self.overview, "Draws on", task.parent.as_ref());
        for (label, by) in &task.labels {
            let gained = Cell::Text(format!("{label}, gained by {by}"));
            self.overview.add([Cell::own("Label"), gained]);
        }
        for it in &task.exceptions {
            let [allows, owner, reason] = [&it.allows, &it.owner, &it.reason].map(Cell::text);
            self.exceptions
                .add([time(it.at), allows, owner, time(it.expires_at), reason]);
        }
    }

    fn attempt(&mut self, attempt: &Attempt) {
        let mut table = Table::new(format!("Attempt {}", self.attempts.len() + 1), &[]);
        let span = format!("{:.0} to {:.0}", attempt.at, attempt.expires_at);
        let isolation = match &*attempt.isolation {
            "not_arranged" => Cell::own("not arranged by effectgate"),
            other => Cell::text(other),
        };
        table.add([Cell::own("Grant"), Cell::text(&attempt.grant)]);
        table.add([Cell::own("Valid"), Cell::Own(span)]);
        table.add([Cell::own("Isolation"), isolation]);
        if attempt.observes == Some(true) {
            table.add(["Observing", "reads that no rule lists were let through"].map(Cell::own));
        }
        add_known(&mut table, "Model", attempt.model.as_ref());
        add_known(&mut table, "Harness", attempt.harness.as_ref());
        if let Some(job) = &attempt.ci_job {
            table.add([Cell::own("CI job"), Cell::Link(job.clone())]);
        }
        for (name, value) in &attempt.values {
            table.add([Cell::own("Set"), Cell::Text(format!("{name}={value}"))]);
        }
        table.add([Cell::own("Grant digest"), Cell::text(&attempt.grant_digest)]);
        table.add([Cell::own("File digest"), Cell::text(&attempt.file_digest)]);
        match &attempt.policy {
            Some(policy) => add_policy(&mut table, policy),
            None => table.add(["Policy", "not recorded"].map(Cell::own)),
        }
        self.attempts.push(table);
    }

    fn write(&mut self, write: &'a Write) {
        let (at, repo) = (
            write.admission.at,
            write.effect["repo"].as_str().unwrap_or_default(),
        );
        let [id, state] = [&write.id, &write.state].map(Cell::text);
        let effect = Cell::Text(format!("{}: {}", write.service, write.summary));
        let url = Cell::Link(write.url.clone().unwrap_or_default());
        self.writes
            .add([time(at), id, state, effect, url, maybe(write.note.as_ref())]);
        if write.state == "failed" {
            return;
        }
        for approval in write.admission.backing.iter().flat_map(|it| &it.approvals) {
            let (id, of) = (Cell::text(approval), Cell::text(&write.id));
            let [event, none, why] = ["spent", "", ""].map(Cell::own);
            self.approvals.add([time(at), id, event, none, of, why]);
        }
        if let Some(Changed { paths, .. }) = &write.changed {
            for path in paths {
                let actions = self.paths.entry((repo, &path.path)).or_default();
                actions.extend(path.actions.iter().map(String::as_str));
            }
        }
        let (name, from, to) = match &write.moves {
            Some(it) => (it.name.clone(), it.from.as_deref(), it.to.as_deref()),
            None if write.is_merge() => {
                let field = |name| write.effect[name].as_str();
                let [base, merged] =
                    ["base", "revision"].map(|name| field(name).unwrap_or_default());
                let to = write.made.as_deref().or(Some("unknown"));
                (
                    format!("refs/heads/{base} (merge of {merged:.12})"),
                    field("onto"),
                    to,
                )
            }
            None => return,
        };
        let [from, to] = [from, to].map(|side| side.map_or(Cell::own("none"), Cell::text));
        if write.settled_at.is_some() {
            self.revisions
                .add([time(at), Cell::text(repo), Cell::Text(name), from, to]);
        }
    }

    fn approval(&mut self, it: &Approval) {
        let event = Cell::Text(format!("given by {}", it.via));
        let of = maybe(it.revision.as_ref().or(it.request.as_ref()));
        let (id, by, why) = (
            Cell::text(&it.id),
            Cell::text(&it.by),
            maybe(it.why.as_ref()),
        );
        self.approvals.add([time(it.at), id, event, by, of, why]);
    }

    fn request(&mut self, it: &Request) {
        let [id, state, summary] = [&it.id, &it.state, &it.summary].map(Cell::text);
        self.requests
            .add([time(it.at), id, state, summary, maybe(it.why.as_ref())]);
    }

    fn check(&mut self, check: &Check) {
        let result = Cell::own(if check.passed { "passed" } else { "FAILED" });
        let by = Cell::Text(match &check.run {
            Some(run) => format!("{}, running {}", check.by, run.command.join(" ")),
            None => format!("{}, by {}", check.by, check.via),
        });
        let [name, revision] = [&check.name, &check.revision].map(Cell::text);
        self.checks
            .add([time(check.at), name, result, revision, by]);
    }

    fn finish(mut self, faults: Table) -> Document {
        let mut paths = Table::new("Changed paths", &["Repository", "Change", "Path"]);
        for ((repo, path), actions) in self.paths {
            let actions = Vec::from_iter(actions).join(", ");
            paths.add([repo, &actions, path].map(Cell::text));
        }
        let unresolved = match self.unresolved.rows.len() {
            0 => Cell::own("nothing"),
            count => Cell::own(count),
        };
        (self.overview.rows).insert(1, vec![Cell::own("Unresolved"), unresolved]);
        let mut tables = vec![
            self.overview,
            faults,
            self.unresolved,
            self.gaps,
            self.exceptions,
            self.revisions,
            paths,
            self.writes,
            self.approvals,
            self.checks,
            self.requests,
            self.refusals,
            self.latest_refusals,
            self.budgets,
            self.acts,
        ];
        tables.extend(self.attempts);
        Document {
            title: self.title,
            tables,
        }
    }
}

fn add_policy(table: &mut Table, policy: &Policy) {
    add_known(table, "Settings digest", Some(&policy.settings_digest));
    add_known(table, "Ceiling digest", policy.ceiling_digest.as_ref());
    add_known(table, "Release", Some(&policy.release));
}

fn add_known(table: &mut Table, name: &str, value: Option<&String>) {
    if let Some(value) = value {
        table.add([Cell::own(name), Cell::text(value)]);
    }
}

fn time(at: Timestamp) -> Cell {
    Cell::Own(format!("{at:.0}"))
}

fn maybe(text: Option<&String>) -> Cell {
    Cell::Text(text.cloned().unwrap_or_default())
}
