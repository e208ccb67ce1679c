//! Everyone around the ledger: two workers, the broker's requests, the provider and the operator.

use super::{
    Flaw, System,
    transitions::{Call, Word},
};
use crate::ledger::{
    State,
    tests::support::{Verdict, id},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub ledger: usize,
    /// Which workers have heard of success.
    pub done: [bool; 2],
    pub requests: Vec<Request>,
    /// Writes that nobody waits for any more. Each may yet arrive, or never.
    pub late: Vec<Write>,
    /// What the provider has done, in order of wish.
    pub applied: Vec<Write>,
    /// How many effects there were when the provider forgot its keys.
    forgotten: Option<usize>,
    is_revoked: bool,
    is_superseded: bool,
    pub has_crashed: bool,
    mishaps: u8,
    pub admitted_without_authority: bool,
    /// An admission that changed nothing. The worker may ask again from the state before, so
    /// this one keeps nothing else and leads nowhere.
    pub turned_away: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Write {
    /// Two workers that want the same thing have the same wish.
    pub wish: usize,
    pub effect: usize,
}

/// An admitted request that the broker is working on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Request {
    pub write: Write,
    /// `None` once it has left.
    worker: Option<usize>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Stage {
    Sent,
    Applied,
    Answering { success: bool },
}

/// From `Apply` to `Leave`, the number is a request's place in [`World::requests`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Ask { worker: usize, attempt: usize },
    Apply(usize),
    Reject(usize),
    Settle(usize),
    TimeOut(usize),
    Answer(usize),
    Leave(usize),
    ArriveLate(usize),
    LookUp { effect: usize },
    SettleByHand { effect: usize },
    ForgetKeys,
    Crash,
    Revoke,
    Supersede,
}

impl World {
    pub fn steps(&self, system: &System, steps: &mut Vec<Step>) {
        if self.turned_away.is_some() {
            return;
        }
        for worker in 0..2 {
            let is_waiting = self
                .requests
                .iter()
                .any(|request| request.worker == Some(worker));
            if !is_waiting && !self.done[worker] {
                let attempts = 0..=usize::from(self.is_superseded);
                steps.extend(attempts.map(|attempt| Step::Ask { worker, attempt }));
            }
        }
        let mut mishaps = Vec::new();
        for (at, request) in self.requests.iter().enumerate() {
            let (next, instead): (_, &[_]) = match request.stage {
                Stage::Sent => (Step::Apply(at), &[Step::Reject(at), Step::TimeOut(at)]),
                Stage::Applied => (Step::Settle(at), &[Step::TimeOut(at)]),
                Stage::Answering { .. } => (Step::Answer(at), &[]),
            };
            steps.push(next);
            mishaps.extend(instead);
            mishaps.extend(request.worker.map(|_| Step::Leave(at)));
        }
        if self.mishaps < system.scenario.mishaps {
            steps.extend(mishaps);
            steps.push(Step::Crash);
        }
        steps.extend((0..self.late.len()).map(Step::ArriveLate));
        let can_look_up = system.scenario.wishes[0].repo().is_some();
        for (effect, state) in system.ledger.states(self.ledger).iter().enumerate() {
            if *state == State::Unknown {
                steps.extend(can_look_up.then_some(Step::LookUp { effect }));
                steps.push(Step::SettleByHand { effect });
            }
        }
        // The ledger stops resending early, so that nothing is on its way when the keys go.
        let is_quiet = self.late.is_empty() && self.requests.is_empty();
        let may_forget = system.scenario.honours_keys && self.forgotten.is_none();
        steps.extend((may_forget && is_quiet).then_some(Step::ForgetKeys));
        if system.scenario.ends_grants {
            steps.extend((!self.is_revoked).then_some(Step::Revoke));
            steps.extend((!self.is_superseded).then_some(Step::Supersede));
        }
    }

    pub fn after(mut self, system: &System, step: Step) -> Self {
        let is_mishap = matches!(
            step,
            Step::Reject(_) | Step::TimeOut(_) | Step::Leave(_) | Step::Crash
        );
        self.mishaps += u8::from(is_mishap);
        match step {
            Step::Ask { worker, attempt } => self.ask(system, worker, attempt),
            Step::Apply(at) => {
                self.apply(system, self.requests[at].write);
                self.requests[at].stage = Stage::Applied;
            }
            Step::Reject(at) => self.settle(system, at, Word::NotApplied),
            Step::Settle(at) => self.settle(system, at, Word::Applied),
            Step::TimeOut(at) => {
                self.late.extend(self.requests[at].on_its_way());
                self.settle(system, at, Word::Unknown);
            }
            Step::Answer(at) => self.answer(system, at),
            Step::Leave(at) => {
                self.requests[at].worker = None;
                self.call(
                    system,
                    Call::NoteDelivery(self.requests[at].write.effect, false),
                );
            }
            Step::ArriveLate(at) => {
                let write = self.late.remove(at);
                self.apply(system, write);
            }
            Step::LookUp { effect } | Step::SettleByHand { effect } if self.has_applied(effect) => {
                self.call(system, Call::Resolve(effect, Word::Applied));
            }
            Step::LookUp { effect } if system.flaw == Some(Flaw::NotFoundMeansFailed) => {
                self.call(system, Call::Resolve(effect, Word::NotApplied));
            }
            Step::LookUp { .. } => {}
            Step::SettleByHand { effect } => {
                self.late.retain(|write| write.effect != effect);
                self.call(system, Call::Resolve(effect, Word::NotApplied));
            }
            Step::ForgetKeys => self.forgotten = Some(system.ledger.states(self.ledger).len()),
            Step::Crash => {
                self.has_crashed |= !self.requests.is_empty();
                self.late
                    .extend(self.requests.drain(..).filter_map(Request::on_its_way));
                self.call(system, Call::Recover);
            }
            Step::Revoke => {
                self.is_revoked = true;
                self.call(system, Call::RevokeFirst);
            }
            Step::Supersede => {
                self.is_superseded = true;
                self.call(system, Call::IssueSecond);
            }
        }
        self.requests.retain(|request| {
            request.worker.is_some() || matches!(request.stage, Stage::Sent | Stage::Applied)
        });
        self.requests.sort();
        self.late.sort();
        self.applied.sort();
        self
    }

    pub fn has_applied(&self, effect: usize) -> bool {
        self.applied.iter().any(|write| write.effect == effect)
    }

    fn ask(&mut self, system: &System, worker: usize, attempt: usize) {
        let wishes = &system.scenario.wishes;
        let wish = if wishes[worker] == wishes[0] { 0 } else { 1 };
        let is_later = self.forgotten.is_some() && system.flaw != Some(Flaw::StoppedClock);
        let minute = if is_later { 10 } else { 0 };
        let before = self.ledger;
        let (admitted, stage) = match self.call(
            system,
            Call::Admit {
                wish,
                attempt,
                minute,
            },
        ) {
            Some(Verdict::Reserved(effect)) => (effect, Stage::Sent),
            Some(Verdict::Replay(effect)) => (effect, Stage::Answering { success: true }),
            turned_away => {
                if self.ledger == before {
                    *self = Self {
                        turned_away,
                        ..Self::default()
                    };
                }
                return;
            }
        };
        self.admitted_without_authority |= attempt == 0 && (self.is_revoked || self.is_superseded);
        let effect = (0..).find(|effect| id(effect) == admitted).unwrap();
        self.requests.push(Request {
            write: Write { wish, effect },
            worker: Some(worker),
            stage,
        });
    }

    fn apply(&mut self, system: &System, write: Write) {
        let remembers = system.scenario.honours_keys
            && self
                .forgotten
                .is_none_or(|forgotten| write.effect >= forgotten);
        if !(remembers && self.has_applied(write.effect)) {
            self.applied.push(write);
        }
    }

    fn settle(&mut self, system: &System, at: usize, word: Word) {
        self.call(system, Call::Settle(self.requests[at].write.effect, word));
        self.requests[at].stage = Stage::Answering {
            success: word == Word::Applied,
        };
    }

    fn answer(&mut self, system: &System, at: usize) {
        let request = self.requests.remove(at);
        if request.stage == (Stage::Answering { success: true }) {
            self.done[request.worker.unwrap()] = true;
            self.call(system, Call::NoteDelivery(request.write.effect, true));
        }
    }

    fn call(&mut self, system: &System, call: Call) -> Option<Verdict> {
        let (ledger, verdict) = system.ledger.call(self.ledger, call);
        self.ledger = ledger;
        verdict
    }
}

impl Request {
    fn on_its_way(self) -> Option<Write> {
        (self.stage == Stage::Sent).then_some(self.write)
    }
}
