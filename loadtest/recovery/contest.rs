//! Workers on every node race to spend one task's budget, and write for another task while it is
//! revoked. Meanwhile the relay breaks some writes, and a node or the database fails.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use clap::ValueEnum;
use http::{Method, Request};
use parking_lot::Mutex;
use serde_json::json;

use crate::client::{Address, Client};
use crate::forge::Forge;
use crate::name;
use crate::nodes::{NODES, Nodes};
use crate::plan::Upset;
use crate::progress::Moment;
use crate::relay::{Relay, bad_gateway, forward};
use crate::report::Wave;
use crate::support::{Agent, Answer, eventually, race};

const BUDGET: usize = 16;
/// For each task.
const WORKERS: usize = 2 * NODES;
/// Of each task, before the upset.
const DONE_BEFORE: usize = 2;
/// An unknown comment holds its issue, so there are more than the budget can hold.
const ISSUES: usize = BUDGET + 4;
/// For each worker.
const MOST_COMMENTS: usize = 100;
const LATENESS: Duration = Duration::from_millis(300);
const BACK_OFF: Duration = Duration::from_millis(100);

struct Contest<'a> {
    forge: &'a Forge,
    nodes: Nodes,
    /// Where the workers comment.
    issues: Vec<u64>,
    /// One for each node, that nothing can hold: only the revocation stops a comment there.
    spare_issues: Vec<u64>,
}

struct Task {
    name: String,
    /// One for each node.
    agents: Vec<Agent>,
    /// When each comment was first sent, by its number.
    begun: Mutex<Vec<Instant>>,
    done: AtomicUsize,
}

/// `repeats` waves of each upset, with the nodes taking turns as its victim.
pub fn run(forge: &Forge, repeats: usize) -> Vec<Wave> {
    if repeats == 0 {
        return Vec::new();
    }
    let (gitea, writes) = (forge.address.clone(), AtomicUsize::new(0));
    let relay = Relay::with(move |request| break_some(&gitea, &writes, request));
    let open = |count| Vec::from_iter((0..count).map(|_| forge.open_issue()));
    let contest = Contest {
        forge,
        nodes: Nodes::start(NODES, forge, &relay),
        issues: open(ISSUES),
        spare_issues: open(NODES),
    };
    let upsets = Upset::value_variants().iter();
    let waves = upsets.flat_map(|&upset| std::iter::repeat_n(upset, repeats));
    (waves.enumerate())
        .map(|(number, upset)| contest.wave(number, upset))
        .collect()
}

/// One write in three meets one of the relay's four faults.
fn break_some(gitea: &Address, writes: &AtomicUsize, request: Request<Bytes>) -> Answer {
    if request.method() != Method::POST {
        return forward(gitea, &request);
    }
    match writes.fetch_add(1, Ordering::Relaxed) % 12 {
        2 => {}
        5 => drop(forward(gitea, &request)),
        8 => return forward(gitea, &request).and_then(|_| bad_gateway()),
        11 => {
            let gitea = gitea.clone();
            std::thread::spawn(move || {
                sleep(LATENESS);
                gitea.send(&request)
            });
        }
        _ => return forward(gitea, &request),
    }
    bail!("dropping the connection")
}

impl Contest<'_> {
    fn wave(&self, number: usize, upset: Upset) -> Wave {
        eprintln!("contest {number}: {}", name(&upset));
        let spender = self.task(format!("spender-{number}"), BUDGET);
        let doomed = self.task(format!("doomed-{number}"), WORKERS * MOST_COMMENTS);
        let revoked = Moment::default();
        scope(|threads| {
            threads.spawn(|| race(WORKERS, |at| self.work(&spender, at, "budget_exhausted")));
            threads.spawn(|| race(WORKERS, |at| self.work(&doomed, at, "grant_revoked")));
            let has_begun = |task: &Task| task.done.load(Ordering::SeqCst) >= DONE_BEFORE;
            eventually("the first comments", || {
                (has_begun(&spender) && has_begun(&doomed)).then_some(())
            });
            self.revoke_during(upset, number % NODES, &doomed, &revoked);
        });
        // Leaves the last late commit time to arrive.
        sleep(2 * LATENESS);
        let texts = self.texts();
        let (spent, others) = (spender.copies(&texts), doomed.copies(&texts));
        let is_late = |(_, begun): &(&usize, &Instant)| **begun > revoked.wait();
        let begun = doomed.begun.lock();
        let late = Vec::from_iter(others.iter().zip(&*begun).filter(is_late));
        let all = || spent.iter().chain(&others);
        Wave {
            upset,
            tried: all().count(),
            held: all().sum(),
            extra_copies: all().map(|copies| copies.saturating_sub(1)).sum(),
            budget: BUDGET,
            spent: spent.iter().sum(),
            late: late.len(),
            late_held: late.iter().map(|(copies, _)| **copies).sum(),
        }
    }

    fn task(&self, name: String, max: usize) -> Task {
        let (repo, on) = (&self.forge.tracker, Vec::from_iter(self.all_issues()));
        let rules = format!(
            "[[repo]]\nservice = 'forge'\nname = '{repo}'\n[repo.comment]\non = {on:?}\nmax = {max}"
        );
        Task {
            agents: self.nodes.grant(&name, &rules),
            name,
            begun: Mutex::default(),
            done: AtomicUsize::new(0),
        }
    }

    /// Makes comments until it is refused with `end`. Each retry goes to the next node.
    fn work(&self, task: &Task, worker: usize, end: &str) {
        let gitea = &self.forge.address.authority;
        for _ in 0..MOST_COMMENTS {
            let (number, text) = task.begin();
            let comments = self.forge.comments(self.issues[number % ISSUES]);
            let curl = format!("curl -si -m 30 -d body={text} https://{gitea}{comments}");
            for agent in task.agents.iter().cycle().skip(worker).take(NODES) {
                let answer = agent.run(&curl).text;
                if answer.contains(end) {
                    return;
                } else if answer.contains(" 201 ") {
                    task.done.fetch_add(1, Ordering::SeqCst);
                    break;
                }
                sleep(BACK_OFF);
            }
        }
        panic!("{} was never refused with {end}", task.name);
    }

    /// The moment that the revocation returns, each node gets a comment through a tunnel that it
    /// opened before. So a paused node finds one waiting when it wakes.
    fn revoke_during(&self, upset: Upset, victim: usize, task: &Task, revoked: &Moment) {
        let client = |agent: &Agent| Client::Brokered(agent.clone(), &self.forge.address);
        let clients = Vec::from_iter(task.agents.iter().map(client));
        let mut tunnels = Vec::from_iter(clients.iter().map(|it| it.connect().unwrap()));
        let revoke = format!("grant revoke {}", task.agents[0].issued["grant"]);
        self.nodes.suffer(upset, victim, || {
            self.nodes.cli((victim + 1) % NODES, &revoke);
            revoked.mark();
            for (tunnel, issue) in tunnels.iter_mut().zip(&self.spare_issues) {
                let fields = json!({"body": task.begin().1});
                tunnel.send(clients[0].post(&self.forge.comments(*issue), fields));
            }
        });
        tunnels.iter_mut().for_each(|tunnel| drop(tunnel.reply()));
    }

    /// How many times Gitea holds each text.
    fn texts(&self) -> HashMap<String, usize> {
        let mut copies = HashMap::new();
        for issue in self.all_issues() {
            for text in self.forge.address.texts(&self.forge.comments(issue)) {
                let own = text.trim_start_matches('"').split_inclusive('.').next();
                *copies.entry(own.unwrap().to_owned()).or_default() += 1;
            }
        }
        copies
    }

    fn all_issues(&self) -> impl Iterator<Item = u64> {
        self.issues.iter().chain(&self.spare_issues).copied()
    }
}

impl Task {
    /// A new comment's number and text.
    fn begin(&self) -> (usize, String) {
        let mut begun = self.begun.lock();
        begun.push(Instant::now());
        (begun.len() - 1, self.text(begun.len() - 1))
    }

    fn text(&self, number: usize) -> String {
        format!("{}-{number}.", self.name)
    }

    /// Of each of its comments, by number.
    fn copies(&self, texts: &HashMap<String, usize>) -> Vec<usize> {
        let copies = |number| texts.get(&self.text(number)).copied().unwrap_or(0);
        (0..self.begun.lock().len()).map(copies).collect()
    }
}
