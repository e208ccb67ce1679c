//! Everyday traffic that proxies are known to break, where no other topic covers it.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_clone_with_a_large_file_arrives_whole() {
    let server = GitServer::start();
    let repo = server.repo();
    repo.meanwhile(
        "git config core.compression 0; git config core.bigFileThreshold 1m
         head -c 101M /dev/urandom > large; git add large; git commit -qm Large; git push -q origin main",
    );
    let broker = Broker::start(&server.service());
    let agent = broker.grant(&repo.read_rules());
    agent.clone_repo(&repo);
    assert_eq!(agent.ok("wc -c < work/large"), (101 << 20).to_string());
    assert_eq!(Some(agent.git("rev-parse HEAD")), repo.tip("main"));
}

#[test]
fn git_answers_the_challenge_for_its_token() {
    let server = GitServer::start();
    let (repo, _broker, agent) = server.scene("");
    let listed = agent.git("-c http.proxyAuthMethod=anyauth ls-remote origin main");
    assert!(listed.starts_with(&repo.tip("main").unwrap()), "{listed}");
}

/// The default of `response_timeout` itself is tested beside `Endpoint`, on a paused clock.
#[test]
fn no_other_timeout_cuts_the_wait_for_a_head_or_an_event() {
    let (upstream, handler) = streamed();
    let limits = "[limits]\nheader_timeout = '1s'\nconnect_timeout = '1s'\n\
                  idle_connection_timeout = '1s'\nforge_write_timeout = '1s'";
    let (api, longer) = (
        Api::with(limits, RULES, handler),
        Duration::from_millis(1300),
    );
    let (mut tunnel, held) = (api.agent.tunnel(API), api.mock.stall(Fault::None));
    tunnel.send_head("POST /v1/search", &[HOST, "Content-Length: 0"]);
    held.wait();
    std::thread::sleep(longer);
    drop(held);
    tunnel.head().unwrap().is(200);
    for (silence, event) in [(Duration::ZERO, "data: 1\n\n"), (longer, "data: 2\n\n")] {
        std::thread::sleep(silence);
        upstream.send(Ok(event.into())).unwrap();
        assert_eq!(tunnel.chunks_until("\n\n"), event);
    }
}

#[test]
fn urllib_accepts_the_chain_under_the_strict_flags_of_python_3_13() {
    if !has("python3") {
        return;
    }
    let api = Api::start();
    let script = "import ssl, sys, urllib.request; context = ssl.create_default_context(); \
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN; \
        print(urllib.request.urlopen(sys.argv[1], context=context).status)";
    let said = api
        .agent
        .ok(&format!("python3 -c '{script}' {}", url("/v1/items")));
    assert_eq!((&*said, api.mock.seen().len()), ("200", 1));
}
