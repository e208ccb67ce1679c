//! Rotation of the CA and the signing keys.

use super::*;

/// A sandbox has copies of the certificates, as they were when it started.
fn sandbox(broker: &Broker, task: &str) -> impl Fn(&Broker) -> Option<u16> + use<> {
    let agent = broker.grant_to(task, RULES);
    agent.ok("cp $SSL_CERT_FILE bundle.pem; cp $NODE_EXTRA_CA_CERTS ca.pem");
    move |node| {
        let way = format!("-x task:{}@{}", agent.token(), node.proxy_address());
        let status = |trusted| {
            let options = "-so /dev/null -w '%{http_connect} %{http_code}'";
            let said = agent.run(&format!("curl {way} --cacert {trusted} {options} {READ}"));
            let statuses = said.text.split(' ').map(|status| status.parse().unwrap());
            Vec::<u16>::from_iter(statuses)
        };
        assert_eq!(status("bundle.pem"), status("ca.pem"));
        match status("ca.pem")[..] {
            [200, 0] => None,
            [200, status] | [status, _] => Some(status),
            _ => unreachable!(),
        }
    }
}

#[test]
fn a_new_ca_is_trusted_before_it_signs() {
    let api = Api::start();
    let (broker, mut open) = (&api.broker, api.agent.tunnel(API));
    broker.cli_fails("keys switch", &["keys stage"]);
    let before = sandbox(broker, "before");
    assert!(broker.cli("keys stage ca").contains("live now end by"));
    let (between, status) = (sandbox(broker, "between"), broker.cli("keys status"));
    broker.cli("keys stage ca");
    broker.cli("keys retire");
    assert_eq!(broker.cli("keys status"), status);
    assert_eq!([before(broker), between(broker)], [Some(200); 2]);

    assert!(broker.cli("keys switch").contains("1 earlier"));
    assert_eq!([before(broker), between(broker)], [None, Some(200)]);
    open.ask("GET /v1/items", &[HOST]).is(200);
    broker.cli("keys retire");
    assert_eq!(broker.0.ok("grep -c BEGIN state/ca.pem"), "1");
    broker.restart();
    assert_eq!(between(broker), Some(200));
}

#[test]
fn tokens_and_records_outlive_the_key_that_signed_them() {
    let api = Api::start();
    let (broker, earlier) = (&api.broker, sandbox(&api.broker, "earlier"));
    broker.cli("report --task t --json > earlier.json");
    broker.cli("keys stage token record");
    broker.kill();
    broker.cli("keys switch");
    broker.restart();
    let later = sandbox(broker, "later");
    assert_eq!([earlier(broker), later(broker)], [Some(200); 2]);
    broker.cli("keys retire token");
    assert_eq!([earlier(broker), later(broker)], [Some(407), Some(200)]);
    broker.audited("message", "keys retire token");

    broker.cli("report --task t --json > later.json");
    broker.cli("verify later.json");
    broker.cli_fails("verify earlier.json", &["key"]);
    broker.cli("verify earlier.json --key state/record-*.pub");
}

#[test]
fn nodes_switch_one_at_a_time() {
    let Some(database) = Database::new() else {
        return;
    };
    let mock = Mock::start(API, numbered());
    let settings = database.setting() + &mock.service("api");
    let first = Broker::start(&settings);
    let second = first.peer(&settings);
    first.cli("keys stage");
    let there = second.state("");
    (first.0).ok(&format!(
        "cp -p state/*.key state/*.pem state/*.pub {there:?}"
    ));
    second.cli("reload");
    assert_eq!(first.cli("keys status"), second.cli("keys status"));

    first.cli("keys switch");
    let sandboxes = [sandbox(&first, "new"), sandbox(&second, "old")];
    let all_work = || {
        for sandbox in &sandboxes {
            assert_eq!([sandbox(&first), sandbox(&second)], [Some(200); 2]);
        }
    };
    all_work();
    second.cli("keys switch");
    all_work();
    assert_eq!(first.cli("keys status"), second.cli("keys status"));
}
