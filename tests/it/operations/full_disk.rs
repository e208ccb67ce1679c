//! A disk that is really full.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use super::*;

/// A small tmpfs in a namespace of its own, which lasts until its holder's input closes.
struct Disk {
    holder: Child,
    path: PathBuf,
}

impl Disk {
    fn mount(shell: &Shell) -> Self {
        let inside = "mount -t tmpfs -o size=8m,mode=700 none disk && echo mounted && read _";
        let mut command = shell.command(&format!("mkdir disk; exec unshare -Urm sh -c '{inside}'"));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.expect("no user namespace").unwrap(), "mounted");
        let path = format!("/proc/{}/root{}", holder.id(), shell.path("disk").display());
        let path = path.into();
        Self { holder, path }
    }

    fn fill(&self) {
        let mut options = fs::File::options();
        let filler = options
            .append(true)
            .create(true)
            .open(self.path.join("filler"));
        let error = filler.unwrap().write_all(&vec![1; 8 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

#[test]
fn a_full_disk_refuses_writes_corrupts_nothing_and_heals() {
    // Small answers fill the audit log first, and large ones, which are stored, the ledger.
    for answer_bytes in [10, 300_000] {
        let mock = Mock::start(API, move |_| answer(200, &[], vec![b'x'; answer_bytes]));
        let site = Site::new(&(mock.service("api") + MONITOR));
        let disk = Disk::mount(&site.0);
        std::os::unix::fs::symlink(&disk.path, site.0.path("state")).unwrap();
        let broker = Broker::start_at(site);
        let agent = broker.grant(RULES);
        let post = |key| {
            agent.curl(&format!(
                "-H 'Idempotency-Key: {key}' -d a {}",
                url("/v1/invoices")
            ))
        };
        post(0).is(200);

        disk.fill();
        let refused = (1..100).find(|key| {
            let (before, reply) = (mock.writes(), post(*key));
            (mock.writes() == before)
                .then(|| reply.stopped(503, "not_recorded"))
                .is_some()
        });
        let refused = refused.expect("every write was sent");
        await_readiness(&broker, "full").is(503);
        if answer_bytes > 10 {
            assert!(broker.log().contains("the ledger"), "{}", broker.log());
        }

        disk.free();
        await_readiness(&broker, "ready").is(200);
        assert!(!post(refused).is(200).replayed());
        assert!((0..=refused).all(|key| post(key).is(200).replayed()));
        assert_eq!(mock.writes(), refused + 1);
        agent.curl(READ).is(200);
        broker.audited("method", "GET");
        let sent =
            |line: &&serde_json::Value| line["verdict"] == "allowed" && line["method"] == "POST";
        assert_eq!(broker.audit().iter().filter(sent).count(), refused + 1);

        broker.restart();
        assert_eq!(broker.outcomes(), vec!["http committed"; refused + 1]);
        broker.cli("report --task t --json > record.json");
        broker.cli("verify record.json");
    }
}
