//! The audit log's use of the disk.

use std::fs;

use super::*;

#[test]
fn the_audit_log_is_bounded_and_learn_reads_all_that_is_left() {
    let limits = "[limits]\naudit_file_bytes = 2000\naudit_files = 4";
    let api = Api::with(limits, RULES, numbered());
    let (broker, mut tunnel) = (&api.broker, api.agent.tunnel(API));
    let mut read = |times, last: &str| {
        (0..times).for_each(|_| drop(tunnel.ask("GET /v1/items", &[HOST]).is(200)));
        tunnel.ask(&format!("GET {last}"), &[HOST]).is(200);
        broker.audited("path", last);
        broker.cli("learn --task t")
    };
    api.invoice("-d a").is(200);
    let draft = read(12, "/v1/first");
    assert!(broker.audit().iter().all(|line| line["method"] != "POST"));
    assert!(
        draft.contains("POST /v1/invoices") && !draft.contains("are gone"),
        "{draft}"
    );

    let draft = read(100, "/v1/second");
    assert!(draft.contains("are gone (limits.audit_files)"), "{draft}");
    let sizes = broker
        .0
        .ok("for file in state/audit*; do wc -c < $file; done");
    let sizes = Vec::from_iter(
        sizes
            .lines()
            .map(|size| size.trim().parse::<u32>().unwrap()),
    );
    assert!(
        sizes.len() == 4 && sizes.iter().all(|size| *size <= 2000),
        "{sizes:?}"
    );

    fs::remove_file(broker.state("audit.jsonl")).unwrap();
    read(0, "/v1/third");
}
