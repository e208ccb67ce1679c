//! One plan under one strategy, with a repository, a relay and brokers of its own.

use std::sync::Arc;
use std::thread::{scope, sleep};

use serde_json::Value;

use crate::client::Client;
use crate::forge::{Forge, Project};
use crate::nodes::Nodes;
use crate::plan::{Fault, Kind, Operation, Plan, Strategy, Upset};
use crate::progress::{Progress, Steps};
use crate::relay::Relay;
use crate::report::Outcome;
use crate::support::{eventually, race};

/// The node that gets each first attempt.
const FIRST: usize = 0;

struct Round<'a> {
    forge: &'a Forge,
    plan: &'a Plan,
    strategy: Strategy,
    project: Project,
    progress: Arc<Progress>,
    nodes: Option<Nodes>,
    relay: Relay,
}

pub fn run(forge: &Forge, plan: &Plan, strategy: Strategy, nodes: usize) -> Vec<Outcome> {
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
        nodes: is_brokered.then(|| Nodes::start(nodes, forge, &relay)),
        relay,
    };
    let clients = race(plan.operations.len(), |index| round.clients(index));
    scope(|threads| {
        if let (Some(upset), round) = (plan.fault.upset(), &round) {
            threads.spawn(move || round.upset(upset));
        }
        race(clients.len(), |index| round.operate(index, &clients[index]));
    });
    round.outcomes()
}

impl Round<'_> {
    /// One for each node.
    fn clients(&self, index: usize) -> Vec<Client<'_>> {
        let Some(nodes) = &self.nodes else {
            return vec![Client::Direct(&self.relay.address)];
        };
        let operation = &self.plan.operations[index];
        let agents = nodes.grant(&operation.name, &self.project.rules(operation));
        let client = |agent| Client::Brokered(agent, &self.forge.address);
        agents.into_iter().map(client).collect()
    }

    /// With no broker to kill, the same connections are cut at the same step.
    fn upset(&self, upset: Upset) {
        let progress = &self.progress;
        for steps in &progress.operations {
            steps.struck.wait();
        }
        progress.gathered.mark();
        let meanwhile = || {
            progress.upset.mark();
            // Retries go to the other nodes while this one is still down.
            if self.nodes.as_ref().is_some_and(Nodes::are_several) {
                progress.reachable.mark();
                for steps in &progress.operations {
                    steps.retried.wait();
                }
            }
        };
        match &self.nodes {
            Some(nodes) => nodes.suffer(upset, FIRST, meanwhile),
            None => meanwhile(),
        }
        progress.reachable.mark();
        progress.mended.mark();
    }

    /// One worker begins. The others join it at the fault, as when a queue delivers a job again.
    fn operate(&self, index: usize, clients: &[Client<'_>]) {
        let operation = &self.plan.operations[index];
        let steps = &self.progress.operations[index];
        // A paused node neither answers nor hangs up, so its worker stops waiting and retries too.
        let is_paused = self.plan.fault.upset() == Some(Upset::Pause);
        scope(|threads| {
            threads.spawn(|| self.deliver_straggler(operation, steps));
            for worker in usize::from(!is_paused)..operation.pauses.len() {
                threads.spawn(move || self.retry(operation, steps, clients, worker));
            }
            if self.first_attempt(operation, steps, &clients[FIRST]) {
                steps.settled.mark();
                steps.retried.mark();
            } else if !is_paused {
                self.retry(operation, steps, clients, 0);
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
        self.progress.upset.wait();
        false
    }

    fn retry(&self, operation: &Operation, steps: &Steps, clients: &[Client<'_>], worker: usize) {
        steps.struck.wait();
        if self.plan.fault.upset().is_some() {
            self.progress.reachable.wait();
        }
        let others = &clients[usize::from(clients.len() > 1)..];
        let turns = others.iter().cycle().skip(operation.index + worker);
        for (pause, client) in operation.pauses[worker].into_iter().zip(turns) {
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
            let struck = self.progress.upset.time().unwrap_or(steps.struck.wait());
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
        let Some(nodes) = &self.nodes else {
            return Vec::new();
        };
        eventually("the last write to end", || {
            let listed = nodes.cli(
                FIRST,
                &format!("effects list --task {} --json", operation.name),
            );
            let effects: Vec<Value> = serde_json::from_str(&listed).unwrap();
            let state = |effect: &Value| effect["state"].as_str().unwrap().to_owned();
            let states = Vec::from_iter(effects.iter().map(state));
            (!states.iter().any(|state| state == "dispatched")).then_some(states)
        })
    }
}
