//! A model check of merging, over `decide` and the ledger's own transitions.
//!
//! A worker asks for the merge again and again. Between its reading of the forge, its admission and
//! the forge's answer, the task may push, someone else may move the branch, a person may approve
//! either revision or withdraw, a check may fail, approvals may expire, and answers may be lost.

use std::{collections::HashMap, sync::Arc, time::Duration};

use indexmap::IndexSet;
use parking_lot::Mutex;
use stateright::{Checker, HasDiscoveries, Model, Property};

use super::transitions::{forget_journal, run};
use crate::{
    effect::{Act, Contents, Effect, Merge, PullState, RefUpdate, Revision},
    grant::{Facts, decide},
    ledger::{
        Admission, Check, EffectRecord, Intent, RepoRecord, Result, Said, State, Subject,
        TaskRecord, Via, admit,
        approvals::people,
        grants,
        records::Records,
        settle::{self, Turn},
        tests::support::{Attempt, Entries, REPO, act, id, minute, reserved},
    },
};

const BACKED: &str = "a merge is sent only with a live approval and a passed check of its revision";
const EXACT: &str = "what the forge merges is what was approved";
const ONE_USE: &str = "an approval serves one merge that may have been applied";
const GIVEN_BACK: &str = "a merge that has all it needs is admitted";

/// The task's first push, its second, and someone else's commit.
const REVISIONS: [&str; 3] = ["a", "b", "c"];

#[test]
fn only_an_approved_revision_is_merged() {
    let checker = Merging::new(None).checker().spawn_bfs().join();
    println!("merging: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_check_finds_the_fault_when_a_guard_is_taken_out() {
    for (flaw, broken) in [
        (Flaw::Unpinned, EXACT),
        (
            Flaw::Ignores(|call| matches!(call, Call::Withdraw(_))),
            BACKED,
        ),
        (Flaw::Ignores(|call| matches!(call, Call::Fail(_))), BACKED),
        (Flaw::StoppedClock, BACKED),
        (Flaw::KeepsWhatFailed, GIVEN_BACK),
    ] {
        let until = HasDiscoveries::AnyOf([broken].into());
        let checker = Merging::new(Some(flaw)).checker().finish_when(until);
        checker.spawn_bfs().join().assert_any_discovery(broken);
    }
}

#[derive(Clone, Copy)]
enum Flaw {
    /// The forge merges whatever the head is.
    Unpinned,
    Ignores(fn(Call) -> bool),
    StoppedClock,
    /// A definite rejection gives no approval back.
    KeepsWhatFailed,
}

/// A revision is its place in [`REVISIONS`], and an effect its place in the order of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Call {
    Push(usize),
    Approve(usize, i64),
    Withdraw(usize),
    Fail(usize),
    /// Decides on the ledger `seen`, with the forge's head at `head`, and admits on the present one.
    Merge {
        head: usize,
        seen: usize,
        minute: i64,
    },
    Settle(usize, Word),
    Found(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Word {
    Applied,
    Rejected,
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    ledger: usize,
    head: usize,
    pushed: usize,
    minute: i64,
    /// The forge's head and the ledger, as the worker read them.
    read: Option<(usize, usize)>,
    /// The effect and the revision of a request on its way, and whether anyone waits for it.
    sent: Option<(usize, usize, bool)>,
    /// The effect, the revision that it named, and the one that was merged.
    merged: Option<(usize, usize, usize)>,
    /// What people have really said, kept apart from the ledger.
    approved: [bool; 2],
    failed: [bool; 2],
    /// The effect that is not known to have failed, for each revision.
    open: [Option<usize>; 2],
    /// How often a person has approved, and how often anything has gone wrong.
    approvals: u8,
    mishaps: u8,
    broken: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Read,
    Ask,
    Arrive,
    LookUp,
    Push,
    Approve(usize),
    Withdraw(usize),
    FailCheck(usize),
    Expire,
    Intrude,
    Reject,
    LoseAnswer,
}

struct Merging {
    flaw: Option<Flaw>,
    attempt: Attempt,
    ledgers: Mutex<IndexSet<Entries>>,
    results: Mutex<HashMap<(usize, Call), After>>,
}

/// The ledger that a call leaves, and the effect that it admits.
type After = (usize, Option<usize>);

impl Model for Merging {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        let mut world = World::default();
        self.call(&mut world, Call::Push(0));
        vec![world]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        let is_waiting = matches!(world.sent, Some((.., true)));
        let mut may = |step, condition: bool| steps.extend(condition.then_some(step));
        may(Step::Read, world.read.is_none() && world.sent.is_none());
        may(Step::Ask, world.read.is_some());
        may(Step::Arrive, world.sent.is_some());
        may(Step::LookUp, world.merged.is_some() && !is_waiting);
        may(Step::Push, world.head == 0 && world.pushed == 0);
        let may_go_wrong = world.mishaps < 2 && world.merged.is_none();
        for revision in 0..2 {
            may(Step::Approve(revision), world.approvals < 2);
            may(
                Step::Withdraw(revision),
                may_go_wrong && world.approved[revision],
            );
            may(
                Step::FailCheck(revision),
                may_go_wrong && revision == world.pushed,
            );
        }
        may(
            Step::Expire,
            may_go_wrong && world.minute == 0 && world.approvals > 0,
        );
        may(Step::Intrude, may_go_wrong && world.head != 2);
        may(Step::Reject, may_go_wrong && is_waiting);
        may(Step::LoseAnswer, may_go_wrong && is_waiting);
    }

    fn next_state(&self, before: &World, step: Step) -> Option<World> {
        let mut world = before.clone();
        let mut call = |call| _ = self.call(&mut world, call);
        match step {
            Step::Read => world.read = Some((world.head, world.ledger)),
            Step::Ask => self.ask(&mut world),
            Step::Arrive | Step::Reject => self.arrive(&mut world, step == Step::Arrive),
            Step::LookUp => call(Call::Found(before.merged?.0)),
            Step::Push => {
                call(Call::Push(1));
                (world.head, world.pushed) = (1, 1);
            }
            Step::Approve(revision) => {
                call(Call::Approve(revision, before.minute));
                (world.approved[revision], world.approvals) = (true, world.approvals + 1);
            }
            Step::Withdraw(revision) => {
                call(Call::Withdraw(revision));
                world.approved[revision] = false;
            }
            Step::FailCheck(revision) => {
                call(Call::Fail(revision));
                world.failed[revision] = true;
            }
            Step::Expire => (world.minute, world.approved) = (20, [false; 2]),
            Step::Intrude => world.head = 2,
            Step::LoseAnswer => {
                let (effect, revision, _) = before.sent?;
                call(Call::Settle(effect, Word::Lost));
                world.sent = Some((effect, revision, false));
            }
        }
        use Step::{Expire, FailCheck, Intrude, LoseAnswer, Reject, Withdraw};
        world.mishaps += u8::from(matches!(
            step,
            Withdraw(_) | FailCheck(_) | Expire | Intrude | Reject | LoseAnswer
        ));
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let (always, sometimes) = (Property::<Self>::always, Property::<Self>::sometimes);
        vec![
            always(BACKED, |_, world| world.broken != Some(BACKED)),
            always(ONE_USE, |_, world| world.broken != Some(ONE_USE)),
            always(GIVEN_BACK, |_, world| world.broken != Some(GIVEN_BACK)),
            always(EXACT, |_, world| {
                world.merged.is_none_or(|(_, named, made)| named == made)
            }),
            sometimes("the second revision merges", |_, world| {
                matches!(world.merged, Some((.., 1)))
            }),
            sometimes("one approval serves a second try", |_, world| {
                world.approvals == 1 && matches!(world.merged, Some((1, ..)))
            }),
            sometimes("the branch moves under a merge on its way", |_, world| {
                world
                    .sent
                    .is_some_and(|(_, revision, _)| revision != world.head)
            }),
        ]
    }
}

impl Merging {
    fn new(flaw: Option<Flaw>) -> Self {
        let rules = "[repo.push]\nbranch = 'work'\nbase = 'main'\n[repo.merge]\nchecks = ['tests']\nmax = 9";
        let attempt = Attempt::new("t", 0, &format!("{REPO}{rules}"));
        let mut first = Entries::default();
        let ((), changes) = run(&first, |records| {
            grants::issue(records, attempt.issue(minute(0), None))?.unwrap();
            (0..2).try_for_each(|revision| attest(records, revision, true))
        });
        first.change(changes);
        Self {
            flaw,
            attempt,
            ledgers: IndexSet::from([first]).into(),
            results: Mutex::default(),
        }
    }

    fn ask(&self, world: &mut World) {
        let Some((head, seen)) = world.read.take() else {
            return;
        };
        let is_stopped = matches!(self.flaw, Some(Flaw::StoppedClock));
        let minute = if is_stopped { 0 } else { world.minute };
        let is_due = head == world.pushed && world.approved[head] && !world.failed[head];
        let is_clear = seen == world.ledger && world.open == [None; 2];
        let Some(effect) = self.call(world, Call::Merge { head, seen, minute }) else {
            world.broken = world.broken.or((is_due && is_clear).then_some(GIVEN_BACK));
            return;
        };
        if !is_due {
            world.broken = Some(BACKED);
        } else if world.open[head]
            .replace(effect)
            .is_some_and(|earlier| earlier != effect)
        {
            world.broken = Some(ONE_USE);
        }
        world.sent = Some((effect, head, true));
    }

    fn arrive(&self, world: &mut World, is_willing: bool) {
        let Some((effect, revision, is_awaited)) = world.sent.take() else {
            return;
        };
        let fits = revision == world.head || matches!(self.flaw, Some(Flaw::Unpinned));
        let applies = is_willing && fits && world.merged.is_none();
        if applies {
            world.merged = Some((effect, revision, world.head));
        }
        if is_awaited {
            let word = if applies {
                Word::Applied
            } else {
                Word::Rejected
            };
            self.call(world, Call::Settle(effect, word));
            let entries = self.entries(world.ledger);
            let record = run(&entries, |records| {
                records.require::<EffectRecord>(&id(effect))
            })
            .0;
            world.open[revision].take_if(|_| record.state == State::Failed);
        }
    }

    fn call(&self, world: &mut World, call: Call) -> Option<usize> {
        if matches!(self.flaw, Some(Flaw::Ignores(ignored)) if ignored(call)) {
            return None;
        }
        let mut results = self.results.lock();
        let (ledger, admitted) = *results.entry((world.ledger, call)).or_insert_with(|| {
            let mut entries = self.entries(world.ledger);
            let (admitted, mut changes) = run(&entries, |records| self.apply(records, call));
            forget_journal(&mut changes);
            if let (Some(Flaw::KeepsWhatFailed), Call::Settle(..)) = (self.flaw, call) {
                changes.retain(|key, _| !key.starts_with("approval/"));
            }
            entries.change(changes);
            (self.ledgers.lock().insert_full(entries).0, admitted)
        });
        world.ledger = ledger;
        admitted
    }

    fn apply(&self, records: &mut Records<'_>, call: Call) -> Result<Option<usize>> {
        let subject = |index| Subject::Revision {
            task: self.attempt.task(),
            revision: revision(index),
        };
        match call {
            Call::Push(index) => self.push(records, index)?,
            Call::Approve(index, at) => {
                let lasts = Duration::from_secs(600);
                people::approve(records, subject(index), said(at), Via::Command, lasts)?.unwrap();
            }
            Call::Withdraw(index) => {
                drop(people::withdraw(records, &subject(index), None, &said(0))?)
            }
            Call::Fail(index) => attest(records, index, false)?,
            Call::Merge {
                head,
                seen,
                minute: at,
            } => {
                let merges = records.scan::<EffectRecord>("")?.into_iter();
                let next = merges.filter(|it| it.effect.act().is_some()).count();
                let Some(intent) = self.merge(head, seen, next) else {
                    return Ok(None);
                };
                if let Admission::Reserved(it) = admit::admit(records, intent, minute(at))? {
                    return Ok((0..).find(|number| id(number) == *it.id()));
                }
            }
            Call::Settle(effect, word) => {
                let state = match word {
                    Word::Applied => State::Committed,
                    Word::Rejected => State::Failed,
                    Word::Lost => State::Unknown,
                };
                let turn = Turn::of(&records.require(&id(effect))?);
                settle::settle(records, &turn, state.into(), minute(0))?;
            }
            Call::Found(effect) => {
                let found = State::Committed.into();
                settle::resolve(records, &id(effect), found, String::new(), minute(0))?;
            }
        }
        Ok(None)
    }

    fn push(&self, records: &mut Records<'_>, index: usize) -> Result<()> {
        let task: TaskRecord = records.require(&self.attempt.task())?;
        let repo = task.repos.into_values().next().unwrap();
        let intent = self.pushing(id(format!("push-{index}")), index, &repo);
        let reservation = reserved(admit::admit(records, intent, minute(0))?);
        settle::settle(
            records,
            &reservation.turn,
            State::Committed.into(),
            minute(0),
        )
        .map(drop)
    }

    fn pushing(&self, id: crate::ledger::EffectId, index: usize, repo: &RepoRecord) -> Intent {
        let state = repo.branches["refs/heads/work"];
        let updates = vec![RefUpdate {
            name: "refs/heads/work".into(),
            old: state.expected,
            new: Some(revision(index)),
        }];
        let facts = Facts {
            branch: Some(state),
            tip: state.expected,
            contents: Some(Contents::default()),
            ..Facts::default()
        };
        let repo = "acme/parser".parse().unwrap();
        self.attempt
            .intent_given(id, Effect::Push { repo, updates }, &facts)
    }

    /// `None` if `decide` refuses it.
    fn merge(&self, head: usize, seen: usize, number: usize) -> Option<Intent> {
        let record = repo(&self.entries(seen));
        let facts = Facts {
            branch: record.branches.values().next().copied(),
            tip: Some(revision(head)),
            ancestry: crate::effect::Ancestry::Linear,
            own: record.own,
            ..Facts::default()
        };
        let effect = act(Act::Merge(Merge {
            number: 1,
            head: "work".parse().unwrap(),
            base: "main".parse().unwrap(),
            revision: revision(head),
            onto: None,
            method: None,
            deletes_branch: false,
            state: PullState::Open,
            messages: Vec::new(),
            proposal: Default::default(),
        }));
        let grant = &self.attempt.grant;
        decide(grant, &grant.services[0], &Arc::new(effect.clone()), &facts).ok()?;
        Some(self.attempt.intent_given(id(number), effect, &facts))
    }

    fn entries(&self, ledger: usize) -> Entries {
        self.ledgers.lock()[ledger].clone()
    }
}

fn repo(entries: &Entries) -> RepoRecord {
    let task: TaskRecord = run(entries, |records| records.require(&"t".parse().unwrap())).0;
    task.repos.into_values().next().unwrap()
}

fn attest(records: &mut Records<'_>, index: usize, passed: bool) -> Result<()> {
    let check = Check {
        task: "t".parse().unwrap(),
        revision: revision(index),
        name: "tests".into(),
        passed,
        recorded: said(0),
        via: Via::Command,
        run: None,
    };
    people::attest(records, &check).map(std::result::Result::unwrap)
}

fn revision(index: usize) -> Revision {
    REVISIONS[index].repeat(40).parse().unwrap()
}

fn said(at: i64) -> Said {
    Said {
        by: "reviewer-1".into(),
        at: minute(at),
        why: None,
    }
}
