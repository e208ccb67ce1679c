//! One plan under one strategy, with a repository, a relay and a broker of its own.

use std::sync::Arc;
use std::thread::{scope, sleep};

use serde_json::Value;

use crate::client::Client;
use crate::forge::{Forge, Project};
use crate::plan::{Fault, Kind, Operation, Plan, Strategy};
use crate::progress::{Progress, Steps};
use crate::relay::Relay;
use crate::report::Outcome;
use crate::support::{Broker, eventually, race};

struct Round<'a> {
    forge: &'a Forge,
    plan: &'a Plan,
    strategy: Strategy,
    project: Project,
    progress: Arc<Progress>,
    broker: Option<Broker>,
    relay: Relay,
}

pub fn run(forge: &Forge, plan: &Plan, strategy: Strategy) -> Vec<Outcome> {
    let progress = Arc::new(Progress {
        operations: plan.operations.iter().map(|_| Steps::default()).collect(),
        ..Progress::default()
    });
    let relay = Relay::start(&forge.address, plan, progress.clone());
    let is_brokered = strategy == Strategy::Effectgate;
    let round = Round {
        forge,
        plan,
        strategy,
        project: forge.prepare(plan),
        progress,
        broker: is_brokered.then(|| Broker::start(&settings(forge, &relay))),
        relay,
    };
    let clients = race(plan.operations.len(), |index| round.client(index));
    scope(|threads| {
        if plan.fault.kills() {
            threads.spawn(|| round.kill());
        }
        race(clients.len(), |index| round.operate(index, &clients[index]));
    });
    round.outcomes()
}

/// A whole round is held at the relay at once, which takes more than the default `forge_requests`.
fn settings(forge: &Forge, relay: &Relay) -> String {
    format!(
        "[limits]\nforge_requests = 128\n\
         [services.forge]\nkind = 'gitea'\nurl = 'https://{}'\nconnect_to = '{}'\nca_file = {:?}\n\
         credential = {{ env = 'GITEA_TOKEN' }}\n",
        forge.address.authority, relay.address.authority, relay.address.ca
    )
}

impl Round<'_> {
    fn client(&self, index: usize) -> Client<'_> {
        let Some(broker) = &self.broker else {
            return Client::Direct(&self.relay.address);
        };
        let operation = &self.plan.operations[index];
        let agent = broker.grant_to(&operation.name, &self.project.rules(operation));
        Client::Brokered(agent, &self.forge.address)
    }

    /// With no broker to kill, the same connections are cut at the same step.
    fn kill(&self) {
        for steps in &self.progress.operations {
            steps.struck.wait();
        }
        self.progress.gathered.mark();
        self.broker.iter().for_each(Broker::kill);
        self.progress.killed.mark();
        self.broker.iter().for_each(Broker::restart);
        self.progress.restarted.mark();
    }

    /// One worker begins. The others join it at the fault, as when a queue delivers a job again.
    fn operate(&self, index: usize, client: &Client<'_>) {
        let operation = &self.plan.operations[index];
        let steps = &self.progress.operations[index];
        scope(|threads| {
            threads.spawn(|| self.deliver_straggler(operation, steps));
            for worker in 1..operation.pauses.len() {
                threads.spawn(move || self.retry(operation, steps, client, worker));
            }
            if self.first_attempt(operation, steps, client) {
                steps.settled.mark();
                steps.retried.mark();
            } else {
                self.retry(operation, steps, client, 0);
            }
        });
    }

    fn first_attempt(&self, operation: &Operation, steps: &Steps, client: &Client<'_>) -> bool {
        let _connection = match self.plan.fault {
            Fault::KillBeforeAdmission if operation.kind != Kind::Push => {
                Some(client.begin(&self.project, operation))
            }
            Fault::KillBeforeDelivery => {
                let was_done = client.attempt(&self.project, operation);
                assert!(was_done, "{} failed before its fault", operation.name);
                None
            }
            _ => return client.attempt(&self.project, operation),
        };
        steps.struck.mark();
        self.progress.killed.wait();
        false
    }

    fn retry(&self, operation: &Operation, steps: &Steps, client: &Client<'_>, worker: usize) {
        steps.struck.wait();
        if self.plan.fault.kills() {
            self.progress.restarted.wait();
        }
        for pause in operation.pauses[worker] {
            sleep(pause);
            let is_done = self.finds(operation) || client.attempt(&self.project, operation);
            steps.retried.mark();
            if is_done {
                steps.settled.mark();
                return;
            }
        }
    }

    /// git reads before every push, whatever the strategy.
    fn finds(&self, operation: &Operation) -> bool {
        self.strategy == Strategy::ReadFirst && operation.kind != Kind::Push && {
            let collection = self.project.collection(operation);
            let texts = self.relay.address.texts(&collection);
            texts.iter().any(|text| text.contains(&operation.name))
        }
    }

    fn deliver_straggler(&self, operation: &Operation, steps: &Steps) {
        match self.plan.fault {
            Fault::KillAtForge => _ = self.progress.gathered.wait(),
            Fault::CommitLate => {
                steps.retried.wait();
                sleep(operation.lateness);
            }
            _ => return,
        }
        let request = steps.straggler.lock().take().unwrap();
        self.forge.address.send(&request).unwrap();
    }

    fn outcomes(&self) -> Vec<Outcome> {
        let Plan { fault, workers, .. } = *self.plan;
        let operations = &self.plan.operations;
        let ledgers = race(operations.len(), |index| self.ledger(&operations[index]));
        let census = self.forge.census(&self.project, self.plan);
        let outcome = |(index, ledger): (usize, _)| {
            let steps = &self.progress.operations[index];
            let struck = self.progress.killed.time().unwrap_or(steps.struck.wait());
            Outcome {
                strategy: self.strategy,
                fault,
                workers,
                kind: operations[index].kind,
                copies: census[index],
                settled_after: steps.settled.time().map(|time| time - struck),
                ledger,
            }
        };
        ledgers.into_iter().enumerate().map(outcome).collect()
    }

    /// The states of the task's effects, once none is in flight.
    fn ledger(&self, operation: &Operation) -> Vec<String> {
        let Some(broker) = &self.broker else {
            return Vec::new();
        };
        eventually("the last write to end", || {
            let listed = broker.cli(&format!("effects list --task {} --json", operation.name));
            let effects: Vec<Value> = serde_json::from_str(&listed).unwrap();
            let state = |effect: &Value| effect["state"].as_str().unwrap().to_owned();
            let states = Vec::from_iter(effects.iter().map(state));
            (!states.iter().any(|state| state == "dispatched")).then_some(states)
        })
    }
}
