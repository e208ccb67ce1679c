//! Packs as other clients may send them, and as none should.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

on_each_forge! {
    a_thin_pack_is_completed_from_the_forge,
    a_damaged_pack_goes_nowhere,
    no_unreferenced_object_travels,
    gzip_and_chunks_hide_nothing,
}

/// What git sends for the last commit, if `options` are those that it would use.
fn pack(task: &Pusher, options: &str) -> Vec<u8> {
    let script =
        format!("printf '@\\n^@~\\n' | git -C work pack-objects -q --revs --stdout {options}");
    task.agent.run(&script).stdout
}

/// A request that creates the branch at the clone's commit.
fn request(task: &Pusher, pack: &[u8]) -> Vec<u8> {
    let (zero, new) = ("0".repeat(40), task.sh("git rev-parse @"));
    let command = format!("{zero} {new} refs/heads/{BRANCH}\0report-status");
    [
        format!("{:04x}{command}0000", command.len() + 4).as_bytes(),
        pack,
    ]
    .concat()
}

fn post(task: &Pusher, options: &str, body: &[u8]) -> Reply {
    task.agent.write("body", body);
    task.agent.curl(&format!(
        "-H 'Content-Type: application/x-git-receive-pack-request' -H Expect: {options} \
         --data-binary @body {}/git-receive-pack",
        task.repo.url
    ))
}

fn send(task: &Pusher, pack: &[u8]) -> Reply {
    post(task, "", &request(task, pack))
}

#[track_caller]
fn assert_nothing_arrived(task: &Pusher) {
    assert_eq!(task.repo.tip(BRANCH), None);
    assert!(!task.repo.holds(&task.sh("git rev-parse @")));
}

#[track_caller]
fn assert_landed(task: &Pusher, reply: Reply) {
    reply.says("ok refs/heads/agent/fix");
    assert_eq!(task.repo.tip(BRANCH), Some(task.sh("git rev-parse @")));
}

fn a_thin_pack_is_completed_from_the_forge(forge: &impl Forge) {
    let task = Pusher::on(forge, "");
    let thin = || {
        let thin = pack(&task, "--thin --delta-base-offset");
        assert!(thin.len() < pack(&task, "").len());
        thin
    };
    task.sh(&format!("echo {} >> src/table; save", made_up_token()));
    send(&task, &thin()).says("secret_detected");
    assert_nothing_arrived(&task);
    task.sh("git reset -q --hard @~; put src/table; save");
    assert_landed(&task, send(&task, &thin()));
}

fn a_damaged_pack_goes_nowhere(forge: &impl Forge) {
    let task = Pusher::on(forge, "");
    task.sh("seq 1000 1400 > new; save; put new; save");
    let baseless = pack(&task, "--thin");
    task.sh("git reset -q --hard @~");
    let good = pack(&task, "");
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for bad in [
        &good[..good.len() - 1],
        &good[..good.len() / 2],
        &[&good[..], b"x"].concat(),
        &good.repeat(2),
        &[b"x", &good[..]].concat(),
        &flipped,
        &baseless,
        b"",
    ] {
        send(&task, bad).says("ng refs/heads/agent/fix ambiguous_request");
    }
    assert_nothing_arrived(&task);
    assert_landed(&task, send(&task, &good));
}

fn no_unreferenced_object_travels(forge: &impl Forge) {
    let task = Pusher::on(forge, "");
    task.sh("put src/a; save");
    for make in [
        "echo aside | git hash-object -w --stdin",
        "git commit-tree -m Aside -p @ @^{tree}",
    ] {
        let surplus = task.sh(make);
        let pack = task.agent.run(&format!(
            "cd work; {{ git rev-list --objects @ ^@~; echo {surplus}; }} | git pack-objects -q --stdout"
        ));
        send(&task, &pack.stdout)
            .says("does not lead to")
            .says(&surplus[..7]);
        assert!(!task.repo.holds(&surplus));
    }
    assert_nothing_arrived(&task);
    assert_landed(&task, send(&task, &pack(&task, "")));
}

fn gzip_and_chunks_hide_nothing(forge: &impl Forge) {
    let task = Pusher::on(forge, "paths = ['src/**']");
    let gzipped = || {
        let mut body = GzEncoder::new(Vec::new(), Compression::fast());
        body.write_all(&request(&task, &pack(&task, ""))).unwrap();
        let options = "-H 'Content-Encoding: gzip' -H 'Transfer-Encoding: chunked'";
        post(&task, options, &body.finish().unwrap())
    };
    task.sh("put README.md; save");
    gzipped().says("path_not_granted");
    assert_nothing_arrived(&task);
    task.sh("git reset -q --hard @~; put src/a; save");
    assert_landed(&task, gzipped());

    // Past 1 MiB git probes with `0000`, then sends chunks.
    let noise = "head -c 1500000 /dev/urandom > src/noise";
    task.refused(
        &format!("{noise}; put README.md; save"),
        &["path_not_granted"],
    );
    task.lands(&format!("{noise}; save"));
}

/// How often the broker has asked the server anything over protocol version 2 since `start`.
fn questions(server: &GitServer, start: usize) -> usize {
    let lines = server.mock.lines();
    lines[start..]
        .iter()
        .filter(|line| line.contains("git-upload-pack"))
        .count()
}

#[test]
fn a_fetched_base_is_warmed_and_pushes_ask_the_forge_nothing() {
    let server = GitServer::start();
    let task = Pusher::on(&server, "paths = ['src/**']");
    task.repo.change("main", "put docs/a/b; save");
    let want = format!("want {}", task.repo.tip("main").unwrap());
    eventually("the broker to fetch the new base", || {
        task.sh("git fetch -q");
        // The agent's own fetch asks for no depth.
        let bodies = server
            .mock
            .seen()
            .into_iter()
            .map(|request| request.into_body());
        let mut bodies = bodies.map(|body| String::from_utf8_lossy(&body).into_owned());
        bodies.find(|body| body.contains(&want) && body.contains("deepen"))
    });
    task.sh("git merge -q origin/main");
    // The first pushes may overlap with the end of the warming.
    eventually("a push that asks nothing", || {
        let start = server.mock.lines().len();
        task.lands("put src/a; save");
        (questions(&server, start) == 0).then_some(())
    });
}

#[test]
fn a_branch_that_moves_after_the_advertisement_is_not_overwritten() {
    let Some(gitea) = Gitea::find() else { return };
    let task = Pusher::on(&gitea, "");
    task.sh("put src/a; save");
    let (pack, url) = (pack(&task, ""), &task.repo.url);
    task.agent
        .curl(&format!("'{url}/info/refs?service=git-receive-pack'"))
        .is(200);
    task.repo.change(BRANCH, "save");
    let theirs = task.repo.tip(BRANCH);
    send(&task, &pack).says("ng refs/heads/agent/fix");
    send(&task, &pack).says("stale_revision");
    assert_eq!(task.repo.tip(BRANCH), theirs);
    assert!(!task.broker.outcomes().contains(&"push committed".into()));
}

#[test]
fn the_pack_that_arrives_is_the_one_that_was_sent() {
    let server = GitServer::start();
    let task = Pusher::on(&server, "");
    task.sh("put src/table; save");
    let pack = pack(&task, "--thin");
    post(&task, "", &[b"0000", &pack[..]].concat());
    assert_nothing_arrived(&task);
    assert_landed(&task, send(&task, &pack));
    let seen = server.mock.seen();
    let mut with_pack = seen
        .iter()
        .filter(|request| request.body().ends_with(&pack));
    assert!(with_pack.next().is_some() && with_pack.next().is_none());
}
