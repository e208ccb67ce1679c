//! Starting and joining brokers, and how a run ends.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

as_each_user!(
    the_deadline_ends_every_process,
    limits_end_a_command_that_passes_them
);

const GET: &str = "curl -fsS https://api.example.test/v1/a";

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.02; done")
}

fn bearers(mock: &Mock) -> Vec<String> {
    let seen = mock.seen();
    let values = seen.iter().map(|request| header(request, "authorization"));
    values.map(|value| value.replace("Bearer ", "")).collect()
}

#[test]
fn a_run_keeps_the_status_and_streams_and_sums_up_what_it_did() {
    let (desk, mock) = Desk::with_api(Who::Ourselves);
    let script = "cat; curl -sfd a https://api.example.test/v1/invoices >&2
        curl -s https://other.example.test/ >&2; exit 7";
    let line = format!(
        "echo typed | GITHUB_STEP_SUMMARY=../summary.md {}",
        run("", script)
    );
    let ran = desk.run(&desk.as_user(&format!("{line} || echo $?")));
    assert_eq!(ran.stdout, b"typed\n7\n", "{}", ran.text);
    for words in [
        "attempt 1 of t",
        "1 effect, 1 refusal",
        "committed",
        "host_not_granted",
    ] {
        assert!(ran.text.contains(words), "{}", ran.text);
    }
    assert!(desk.ok("cat summary.md").contains("1 effect, 1 refusal"));
    assert_eq!(bearers(&mock), [CANARY.as_str()]);

    // No broker is left, and yet the record can be read.
    assert!(!desk.site.state("admin.sock").exists());
    let shown = desk.outside("effectgate task show --task t");
    assert!(
        shown.contains("revoked") && shown.contains("/v1/invoices"),
        "{shown}"
    );
    let status = |options, script| desk.outside(&format!("{} || echo $?", run(options, script)));
    assert_eq!(status("", "kill -9 $$"), "137");
    assert_eq!(
        status(
            "--fail-on-refusal",
            "curl -so/dev/null https://other.example.test"
        ),
        "3"
    );
    assert_eq!(status("--fail-on-refusal", "true"), "");
    assert_eq!(
        desk.outside("effectgate run --grant ~/grant.toml -- no-such || echo $?"),
        "127"
    );
}

#[test]
fn signals_reach_the_command_and_a_killed_run_leaves_nothing() {
    let (desk, _mock) = Desk::with_api(Who::Ourselves);
    for (options, sent) in [
        ("", Signal::TERM),
        ("", Signal::INT),
        ("--no-isolation", Signal::TERM),
    ] {
        let script = format!(
            "trap 'rm ready; exit 42' TERM INT; touch ready; {} || :",
            until("never")
        );
        let mut child = desk.start(
            &format!("exec env --default-signal {}", run(options, &script)),
            "ready",
        );
        signal(&child, sent);
        assert_eq!(child.wait().unwrap().code(), Some(42));
    }
    let mark = local::random();
    let script = format!(
        "git init -q new; git -C new config core.pager {mark}; touch ready; {}",
        until(&mark)
    );
    let mut child = desk.start(&format!("exec {}", run("", &script)), "ready");
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    eventually("its end", || (!is_running(&mark)).then_some(()));
    eventually("the sweep", || {
        (!desk.run("git -C project/new config core.pager").succeeded).then_some(())
    });
    let is_revoked = || {
        desk.outside("effectgate task show --task t")
            .contains("revoked")
    };
    eventually("the revocation", || is_revoked().then_some(()));
}

#[test]
fn the_command_has_the_terminal_but_cannot_type_into_it() {
    let (desk, _mock) = Desk::with_api(Who::Ourselves);
    if !has("script") {
        return;
    }
    let script = r#"tty -s; stty size </dev/tty; tty; perl -e 'ioctl(STDIN, 0x5412, $c = "x") or print "$!\n"'"#;
    let shell = run("", "exec bash --norc -ic true");
    desk.write(
        "line",
        format!("set -e; {}; {shell}; stty sane", run("", script)),
    );
    let shown = desk.outside("script -qec 'sh ../line' /dev/null");
    assert!(
        shown.contains("/dev/console") && shown.contains("not permitted"),
        "{shown}"
    );
}

fn the_deadline_ends_every_process(who: Who) {
    let (desk, mark) = (Desk::new(who, "", "ttl = '3s'"), local::random());
    let stubborn = format!("sh -c 'trap \"\" TERM; touch ready; sleep 99; : {mark}'");
    let line = run("", &format!("(setsid {stubborn} &); sleep 99"));
    let shown = desk.outside(&format!("{line} 2>&1 || echo $?"));
    assert!(
        shown.contains("deadline") && shown.ends_with("124"),
        "{shown}"
    );
    assert!(desk.path("project/ready").exists() && !is_running(&mark));
}

fn limits_end_a_command_that_passes_them(who: Who) {
    let desk = Desk::new(who, "", "");
    let hold =
        |megabytes| format!("perl -e '$a = 1 x ({megabytes} << 20); sleep {megabytes} / 10'");
    desk.outside(&run("--memory 64M --processes 8", &hold(1)));
    desk.outside_fails(&run("--memory 64M", &hold(100)), &["--memory"]);
    let many = "for n in $(seq 20); do sleep 9 & done; wait; touch done";
    desk.outside_fails(&run("--processes 8", many), &[]);
    assert!(!desk.path("project/done").exists());
}

#[test]
fn runs_share_a_broker_whichever_ends_first_each_with_its_own_credential() {
    let (desk, mock) = Desk::with_api(Who::Ourselves);
    let waiting = |name: &str| {
        let script = format!("touch {name}; {}; {GET}", until(&format!("{name}.go")));
        desk.start(
            &format!("CANARY=secret-of-{name} {}", run("", &script)),
            name,
        )
    };
    let (mut first, mut second) = (waiting("first"), waiting("second"));
    desk.outside_fails(&format!("CANARY= {}", run("", GET)), &["CANARY is not set"]);
    desk.ok("(cat effectgate.toml; echo '[limits]') > other.toml");
    desk.outside_fails(&run("--config ../other.toml", GET), &["other settings"]);
    for (name, child) in [("first", &mut first), ("second", &mut second)] {
        desk.write(&format!("project/{name}.go"), "");
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(bearers(&mock), ["secret-of-first", "secret-of-second"]);
    race(4, |_| desk.inside(GET));
    assert_eq!(mock.seen().len(), 6);
}

#[test]
fn the_operators_broker_keeps_its_credential_and_may_restart() {
    let mock = Mock::start(API, numbered());
    let broker = Broker::start(&mock.service("api"));
    let mut desk = Desk::new(Who::Ourselves, "", RULES);
    let config = broker.0.path("effectgate.toml").display().to_string();
    desk.site.0.env.insert("EFFECTGATE_CONFIG".into(), config);
    let script = format!("{GET}; touch ready; {}; {GET}", until("go"));
    let mut child = desk.start(&format!("CANARY=another {}", run("", &script)), "ready");
    broker.restart();
    desk.write("project/go", "");
    assert!(child.wait().unwrap().success());
    assert_eq!(bearers(&mock), [CANARY.as_str(); 2]);
    assert!(broker.cli("task show --task t").contains("revoked"));
}

#[test]
fn where_isolation_is_impossible_only_a_flag_on_the_record_lets_a_command_run() {
    let (desk, mock) = Desk::with_api(Who::Ourselves);
    let without = |line: String| {
        let script = format!("echo 0 > /proc/sys/user/max_user_namespaces; {line}");
        format!("unshare -Ur sh -ec {}", shlex::try_quote(&script).unwrap())
    };
    desk.outside_fails(
        &without(run("", "touch ran")),
        &["can't be isolated", "--no-isolation"],
    );
    assert!(!desk.path("project/ran").exists());
    let shown = desk.outside(&without(
        run("--no-isolation", &format!("{GET}; env")) + " 2>&1",
    ));
    assert!(
        shown.contains("attempt 1 of t") && !shown.contains(&*CANARY),
        "{shown}"
    );
    assert_eq!(mock.seen().len(), 1);
    let record = desk.outside("effectgate report --task t --json");
    assert!(
        record.replace(' ', "").contains(r#""isolation":"none""#),
        "{record}"
    );
}

#[test]
fn memory_counts_once_however_it_is_shared() {
    if !has("python3") {
        return;
    }
    let desk = Desk::new(Who::Ourselves, "", "");
    let forks = "perl -e '$a = 1 x (30 << 20); for (1..8) { fork or last } sleep 1'";
    desk.outside(&run("--memory 150M", forks));
    let unmapped = "python3 -c 'import os, time\nfile = os.memfd_create(\"a\")\nfor _ in range(96): os.write(file, bytes(1 << 20))\ntime.sleep(20)'";
    desk.outside_fails(&run("--memory 48M", unmapped), &["--memory"]);
}

#[test]
fn a_task_without_attempts_is_named_with_the_ways_on() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.write("grant.toml", "task = 'only-once'\nattempts = 1");
    desk.inside("true");
    desk.outside_fails(&run("", "true"), &["only-once", "--task NEW", "task raise"]);
}
