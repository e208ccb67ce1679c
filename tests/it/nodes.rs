//! Several nodes on one PostgreSQL behave as one broker, whichever of them fails.

use crate::support::*;

const PAY: &str = "-d amount=5 https://api.example.test/v1/invoices";
const KEYED: &str = "-H 'Idempotency-Key: k' -d amount=5 https://api.example.test/v1/invoices";
const READ: &str = "https://api.example.test/v1/items";

/// Two nodes, and one attempt as each of them sees it.
struct Pair {
    agents: [Agent; 2],
    nodes: [Broker; 2],
    mock: Mock,
    settings: String,
    database: Database,
}

impl Pair {
    fn start(rules: &str) -> Option<Self> {
        let database = Database::new()?;
        Some(Self::on(&database.setting(), database, rules))
    }

    /// `store` is the first node's way to the database.
    fn on(store: &str, database: Database, rules: &str) -> Self {
        let mock = Mock::start(API, numbered());
        let first = Broker::start(&format!("{store}{}", mock.service("api")));
        let settings = database.setting() + &mock.service("api");
        let second = first.peer(&settings);
        let agent = first.grant(&format!("{RULES}{rules}"));
        let elsewhere = agent.through(&first, &second);
        Self {
            agents: [agent, elsewhere],
            nodes: [first, second],
            mock,
            settings,
            database,
        }
    }
}

#[test]
fn budgets_and_keys_are_shared() {
    let Some(pair) = Pair::start("max_writes = 6") else {
        return;
    };
    let keyed = race(8, |worker| pair.agents[worker % 2].curl(KEYED));
    assert!(
        keyed
            .iter()
            .all(|reply| reply.code().is_none_or(|code| code == "effect_in_flight"))
    );
    assert!(
        pair.agents
            .iter()
            .all(|agent| agent.curl(KEYED).is(200).replayed())
    );
    assert_eq!(pair.mock.writes(), 1);

    let replies = race(16, |worker| pair.agents[worker % 2].curl(PAY));
    let spent = replies
        .iter()
        .filter(|reply| reply.code() == Some("budget_exhausted"));
    assert_eq!((spent.count(), pair.mock.writes()), (11, 6));
}

#[test]
fn a_revocation_stops_every_nodes_writes_at_once_and_its_reads_soon() {
    let Some(pair) = Pair::start("") else { return };
    let agent = &pair.agents[1];
    agent.curl(PAY).is(200);
    pair.nodes[0].revoke(agent);
    agent.curl(PAY).refused("grant_revoked");
    assert_eq!(pair.mock.writes(), 1);
    eventually("the read to be refused", || {
        (agent.curl(READ).code() == Some("grant_revoked")).then_some(())
    });
}

#[test]
fn a_node_that_is_cut_off_serves_nothing_and_comes_back_knowing_what_it_missed() {
    let Some(database) = Database::new() else {
        return;
    };
    let (line, store) = database.line();
    let pair = Pair::on(&store, database, "");
    let (revoked, live) = (&pair.agents[0], pair.nodes[0].grant_to("other", RULES));
    revoked.curl(READ).is(200);
    line.set_down(true);
    live.curl(PAY).stopped(503, "not_recorded");
    pair.nodes[1].revoke(revoked);
    eventually("reads to stop", || revoked.curl(READ).code().map(drop));
    assert_eq!(pair.mock.writes(), 0);

    line.set_down(false);
    eventually("service to resume", || {
        (live.curl(PAY).status == 200).then_some(())
    });
    revoked.curl(READ).refused("grant_revoked");
    assert_eq!(pair.mock.writes(), 1);
}

#[test]
fn a_commit_whose_answer_is_lost_is_confirmed_before_anything_is_sent() {
    let Some(database) = Database::new() else {
        return;
    };
    let (line, store) = database.line();
    let pair = Pair::on(&store, database, "max_writes = 5");
    pair.agents[0].curl(PAY).is(200);
    for cut in [Cut::Request, Cut::Answer] {
        line.cut_at("listed/", cut);
        pair.agents[0].curl(PAY).is(200);
        assert!(line.has_cut());
    }
    // After this one, the node's first try at a commit succeeds again.
    pair.agents[0].curl(PAY).is(200);
    assert_eq!(pair.nodes[1].outcomes(), ["http committed"; 4]);

    // It can't be confirmed, so nothing is sent, and the record comes to say so.
    line.cut_at("listed/", Cut::AnswerAndAll);
    pair.agents[0].curl(PAY).stopped(503, "not_recorded");
    assert_eq!(pair.mock.writes(), 4);
    line.set_down(false);
    eventually("the write to be taken back", || {
        (pair.nodes[1].outcomes()[4] == "http failed").then_some(())
    });
    pair.agents[1].curl(PAY).is(200);
    assert_eq!(pair.mock.writes(), 5);
}

#[test]
fn a_commit_that_hangs_half_sent_keeps_no_lock_from_the_other_nodes() {
    let Some(database) = Database::new() else {
        return;
    };
    let (line, store) = database.line();
    let pair = Pair::on(&store, database, "");
    pair.agents[0].curl(PAY).is(200);
    line.cut_at("listed/", Cut::LastBytes);
    std::thread::scope(|threads| {
        threads.spawn(|| pair.agents[0].curl(PAY));
        eventually("the cut", || line.has_cut().then_some(()));
        pair.agents[1].curl(KEYED).is(200);
        pair.nodes[1].revoke(&pair.agents[1]);
    });
}

#[test]
fn large_answers_that_come_together_are_all_kept() {
    let Some(database) = Database::new() else {
        return;
    };
    const WRITES: usize = 12;
    let together = std::sync::Barrier::new(WRITES);
    let mock = Mock::start(API, move |_| {
        together.wait();
        answer(200, &[], vec![b'a'; 1_000_000])
    });
    let node = Broker::start(&(database.setting() + &mock.service("api")));
    let agent = node.grant(RULES);
    let send = |key: usize| agent.curl(&format!("-H 'Idempotency-Key: {key}' {PAY}"));
    race(WRITES, |key| send(key).is(200));
    for replay in (0..WRITES).map(send) {
        assert!(replay.replayed() && replay.body.len() == 1_000_000);
    }
    let largest = "select max(bytes) from (select sum(length(value)) as bytes \
                   from effectgate_records group by stamp) as commits";
    assert!(database.query(largest).parse::<usize>().unwrap() < 4 << 20);
}

#[test]
fn an_outcome_that_came_while_the_database_was_down_is_recorded_later() {
    let Some(database) = Database::new() else {
        return;
    };
    let (line, store) = database.line();
    let pair = Pair::on(&store, database, "");
    let send = || pair.agents[0].curl(KEYED);
    pair.mock
        .hold(Fault::None, send, || line.set_down(true))
        .is(200);
    let outcome_becomes = |outcome: &str| {
        eventually(outcome, || {
            (pair.nodes[1].outcomes() == [outcome]).then_some(())
        });
    };
    outcome_becomes("http unknown");
    line.set_down(false);
    outcome_becomes("http committed");
    assert!(pair.agents[1].curl(KEYED).is(200).replayed());
    assert_eq!(pair.mock.writes(), 1);
}

#[test]
fn a_new_node_leaves_live_work_alone_and_a_dead_nodes_work_is_not_repeated() {
    let Some(pair) = Pair::start("") else { return };
    let send = || pair.agents[0].fails(&format!("curl -f {PAY}"), &[]);
    pair.mock.hold(Fault::LoseAnswer, send, || {
        let third = pair.nodes[0].peer(&pair.settings);
        pair.agents[0]
            .through(&pair.nodes[0], &third)
            .curl(KEYED)
            .is(200);
        assert_eq!(third.outcomes(), ["http dispatched", "http committed"]);
        pair.nodes[0].kill();
    });
    pair.agents[1].curl(PAY).stopped(409, "effect_unknown");
    assert_eq!(pair.mock.writes(), 2);
    eventually("the dead to be forgotten", || {
        (pair.database.nodes() == 1).then_some(())
    });
}

#[test]
fn a_paused_node_holds_up_no_other_and_its_late_word_counts() {
    let Some(pair) = Pair::start("") else { return };
    let send = || pair.agents[0].curl(KEYED);
    let held = pair.mock.hold(Fault::None, send, || {
        pair.nodes[0].signal("STOP");
        pair.agents[1].curl(PAY).is(200);
        eventually("the node to be given up", || {
            (pair.nodes[1].outcomes()[0] == "http unknown").then_some(())
        });
        pair.agents[1].curl(KEYED).stopped(409, "effect_unknown");
        pair.nodes[1].revoke(&pair.agents[1]);
        pair.nodes[0].signal("CONT");
        pair.agents[0].curl(READ).refused("grant_revoked");
    });
    held.is(200);
    assert_eq!(pair.nodes[1].outcomes(), ["http committed"; 2]);
    assert_eq!(pair.mock.writes(), 2);
}

#[test]
fn a_dead_nodes_comment_is_found_by_another() {
    let (Some(database), Some(gitea)) = (Database::new(), Gitea::relayed()) else {
        return;
    };
    let (repo, settings) = (gitea.repo(), database.setting() + &gitea.service());
    gitea.open_issue(&repo);
    let first = Broker::start(&settings);
    let second = first.peer(&settings);
    let agent = first.grant(&(repo.read_rules() + "[repo.comment]\non = [1]"));
    let comment = format!("-d body=Done. {}/issues/1/comments", gitea.api(&repo));
    let send = || agent.fails(&format!("curl -f {comment}"), &[]);
    gitea.relay().hold(Fault::LoseAnswer, send, || first.kill());
    eventually("the comment to be found", || {
        (second.outcomes() == ["comment committed"]).then_some(())
    });
    assert!(
        agent
            .through(&first, &second)
            .curl(&comment)
            .is(201)
            .replayed()
    );
    assert_eq!(gitea.comments(&repo).len(), 1);
}

#[test]
fn time_is_the_databases() {
    let Some(database) = Database::new().filter(|_| has("faketime")) else {
        return;
    };
    // With no TLS, whose certificates go by the machine's clock.
    let pair = Pair::on(&database.line().1, database, "");
    let skewed = |shift: &str| {
        let preload = "$(faketime now printenv LD_PRELOAD)";
        let variables =
            format!("LD_PRELOAD={preload} FAKETIME={shift} FAKETIME_DONT_FAKE_MONOTONIC=1");
        pair.nodes[0].restart_with(&format!("export {variables}"));
    };
    skewed("+2h");
    pair.agents[0].curl(READ).is(200);
    pair.agents[0].curl(PAY).is(200);

    let brief = pair.nodes[1].grant_to("brief", &format!("ttl = '1ms'\n{RULES}"));
    skewed("-20m");
    brief
        .through(&pair.nodes[1], &pair.nodes[0])
        .curl(PAY)
        .refused("grant_expired");
    assert_eq!(pair.mock.writes(), 1);
}

#[test]
fn tls_to_the_database_is_verified_unless_it_is_turned_off() {
    let Some(database) = Database::new() else {
        return;
    };
    let setting = database.setting();
    let (bare, _) = setting.split_once('?').unwrap();
    Site::new(&format!("{bare}'")).serve_fails(&["UnknownIssuer", "sslrootcert"]);
    Site::new(&format!("{bare}?sslmode=require'")).serve_fails(&["UnknownIssuer"]);
    Site::new(&setting.replace("localhost", "127.0.0.1")).serve_fails(&["not valid for name"]);

    let site = Site::new(&format!(
        "{}?sslmode=prefer'",
        bare.replace('@', ":hush-1@")
    ));
    site.serve_fails(&["sslmode"]);
    assert!(!site.log().contains("hush-1"), "{}", site.log());

    let _node = Broker::start(&setting);
    let ours = "from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'effectgate' and datname = current_database()";
    assert_eq!(database.query(&format!("select bool_and(ssl) {ours}")), "t");
}
