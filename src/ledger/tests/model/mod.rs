//! A model check of the ledger's own transitions, over every order of events.
//!
//! Two workers share one budget and retry until they hear of success. Meanwhile a grant is
//! revoked, a new attempt takes over, clients leave, the broker crashes, and the provider refuses,
//! loses or delays requests. `world` plays everyone but the ledger; `transitions` calls the ledger.
//!
//! It assumes that a client's leaving is noted before its retry is admitted, that an answer noted
//! as delivered did arrive, and that an operator who settles an effect is right.
//!
//! `cargo test --lib ledger::tests::model -- --nocapture` prints the counts and the faults found.

mod merging;
mod transitions;
mod world;

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::support::{Verdict, comment, comments, http, writes};
use crate::{
    effect::{Code, Effect},
    ledger::State,
};
use transitions::Transitions;
use world::{Step, World};

const ONCE: &str = "no effect is applied twice";
const WITHIN_BUDGET: &str = "no more is applied than the budget allows";
const AUTHORISED: &str = "nothing is admitted under a revoked or superseded grant";
const TRUTHFUL: &str = "committed means applied, and failed means never applied";
const ACCOUNTED: &str = "each effect that has not failed costs one unit";

struct Scenario {
    name: &'static str,
    rules: String,
    limit: u32,
    /// What each worker wants done.
    wishes: [Effect; 2],
    key: Option<&'static str>,
    /// Whether the provider applies an effect once, for as long as it remembers it.
    honours_keys: bool,
    /// How many refusals, timeouts, hang-ups and crashes one history may hold.
    mishaps: u8,
    /// Whether the first grant may be revoked or superseded.
    ends_grants: bool,
}

/// A guard taken out, from outside the ledger's code.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    /// The store drops changes to this table.
    Forgets(&'static str),
    /// The store takes new records for this table, but drops changes to them.
    Freezes(&'static str),
    NotFoundMeansFailed,
    /// The ledger's clock stands still while the provider's moves on.
    StoppedClock,
}

/// The budget has room for a duplicate, so it is not what prevents one.
fn the_same_comment() -> Scenario {
    Scenario {
        name: "the same comment",
        rules: comments(2),
        limit: 2,
        wishes: [comment(1), comment(1)],
        key: None,
        honours_keys: false,
        mishaps: 3,
        ends_grants: true,
    }
}

fn the_last_unit() -> Scenario {
    Scenario {
        name: "two comments and one unit",
        rules: comments(1),
        limit: 1,
        wishes: [comment(1), comment(2)],
        mishaps: 2,
        ..the_same_comment()
    }
}

fn plain_posts() -> Scenario {
    Scenario {
        name: "two posts with no key",
        rules: writes("billing", 2),
        wishes: [http("POST", "/a"), http("POST", "/b")],
        mishaps: 2,
        ends_grants: false,
        ..the_same_comment()
    }
}

fn a_keyed_post() -> Scenario {
    Scenario {
        name: "one keyed post, which may be sent again",
        rules: writes("payments", 2),
        wishes: [http("POST", "/a"), http("POST", "/a")],
        key: Some("order-1"),
        honours_keys: true,
        mishaps: 2,
        ..the_same_comment()
    }
}

#[test]
fn two_workers_post_the_same_comment_once() {
    holds(the_same_comment());
}

#[test]
fn two_workers_race_for_the_last_unit_and_one_wins() {
    holds(the_last_unit());
}

#[test]
fn a_post_with_no_key_is_not_repeated_by_its_retries() {
    holds(plain_posts());
}

#[test]
fn a_keyed_post_is_sent_again_only_while_the_provider_remembers_it() {
    holds(a_keyed_post());
}

#[test]
fn the_check_finds_the_fault_when_a_guard_is_taken_out() {
    for (scenario, flaw, broken) in [
        (the_same_comment(), Flaw::Forgets("claim"), ONCE),
        (the_same_comment(), Flaw::NotFoundMeansFailed, ONCE),
        (plain_posts(), Flaw::Forgets("unanswered"), ONCE),
        (plain_posts(), Flaw::Forgets("open"), ONCE),
        (a_keyed_post(), Flaw::StoppedClock, ONCE),
        (the_last_unit(), Flaw::Freezes("task"), WITHIN_BUDGET),
        (the_last_unit(), Flaw::NotFoundMeansFailed, WITHIN_BUDGET),
        (the_same_comment(), Flaw::Freezes("standing"), AUTHORISED),
    ] {
        let until = HasDiscoveries::AnyOf([broken].into());
        let checker = System::new(scenario, Some(flaw)).checker();
        let checker = checker.finish_when(until).spawn_bfs().join();
        let steps = checker.assert_any_discovery(broken).into_actions();
        println!("{flaw:?} breaks \"{broken}\": {steps:?}");
    }
}

fn holds(scenario: Scenario) {
    let checker = System::new(scenario, None).checker();
    let checker = checker
        .finish_when(HasDiscoveries::AnyFailures)
        .spawn_bfs()
        .join();
    println!(
        "{}: {} states, {} steps, {} different ledgers",
        checker.model().scenario.name,
        checker.unique_state_count(),
        checker.state_count(),
        checker.model().ledger.count(),
    );
    for property in [ONCE, WITHIN_BUDGET, AUTHORISED, TRUTHFUL, ACCOUNTED] {
        if let Some(path) = checker.discovery(property) {
            panic!("\"{property}\" is broken by {:?}", path.into_actions());
        }
    }
    checker.assert_properties();
}

struct System {
    scenario: Scenario,
    flaw: Option<Flaw>,
    ledger: Transitions,
}

impl System {
    fn new(scenario: Scenario, flaw: Option<Flaw>) -> Self {
        Self {
            ledger: Transitions::new(&scenario, flaw),
            scenario,
            flaw,
        }
    }

    /// Situations that must be reached, or the check would prove little.
    fn witnesses(&self) -> Vec<Property<Self>> {
        let sometimes = Property::<Self>::sometimes;
        let mut all = vec![
            sometimes("a retry is held", |_, world| {
                matches!(world.turned_away, Some(Verdict::Held(_)))
            }),
            sometimes("an unknown effect was applied", |system, world| {
                let states = system.ledger.states(world.ledger);
                (world.applied.iter()).any(|sent| states[sent.effect] == State::Unknown)
            }),
            sometimes("a refund is spent", |system, world| {
                *system.ledger.states(world.ledger) == [State::Failed, State::Committed]
            }),
            sometimes("a worker succeeds after a crash", |_, world| {
                world.has_crashed && world.done.contains(&true)
            }),
        ];
        let [first, second] = &self.scenario.wishes;
        all.push(match (first == second, self.scenario.limit) {
            (true, _) => sometimes("one effect serves both workers", |_, world| {
                world.done == [true; 2] && world.applied.len() == 1
            }),
            (false, 1) => sometimes("the budget refuses", |_, world| {
                world.turned_away == Some(Verdict::refused(Code::BudgetExhausted))
            }),
            (false, _) => sometimes("both workers succeed", |_, world| world.done == [true; 2]),
        });
        if self.scenario.ends_grants {
            all.push(sometimes("an ended grant is refused", |_, world| {
                world.turned_away == Some(Verdict::refused(Code::GrantRevoked))
            }));
        }
        if self.scenario.honours_keys {
            all.push(sometimes("a resend races the first request", |_, world| {
                world
                    .requests
                    .iter()
                    .any(|request| world.late.contains(&request.write))
            }));
        }
        all
    }
}

impl Model for System {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::default()]
    }

    fn actions(&self, world: &World, steps: &mut Vec<Step>) {
        world.steps(self, steps);
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        Some(world.clone().after(self, step))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let always = Property::<Self>::always;
        let mut all = vec![
            always(ONCE, |_, world| {
                (world.applied.windows(2)).all(|pair| pair[0].wish != pair[1].wish)
            }),
            always(WITHIN_BUDGET, |system, world| {
                world.applied.len() <= system.scenario.limit as usize
            }),
            always(AUTHORISED, |_, world| !world.admitted_without_authority),
            always(TRUTHFUL, |system, world| {
                let states = system.ledger.states(world.ledger);
                states
                    .iter()
                    .enumerate()
                    .all(|(effect, state)| match state {
                        State::Committed => world.has_applied(effect),
                        State::Failed => !world.has_applied(effect),
                        _ => true,
                    })
            }),
            always(ACCOUNTED, |system, world| {
                let states = system.ledger.states(world.ledger);
                let costly = states.iter().filter(|state| **state != State::Failed);
                let spent = system.ledger.spent(world.ledger);
                spent as usize == costly.count() && spent <= system.scenario.limit
            }),
        ];
        if self.flaw.is_none() {
            all.extend(self.witnesses());
        }
        all
    }
}
