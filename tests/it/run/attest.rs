//! `attest -- CMD`

use effectgate::effect::Digest;

use super::*;

as_each_user!(a_candidate_cannot_rewrite_its_own_test);

fn a_candidate_cannot_rewrite_its_own_test(who: Who) {
    let (desk, mock) = Desk::with_api(who);
    desk.inside("true");
    let commit = |script: &str| {
        desk.outside(&format!(
            "{script}; git add -A; git commit -qm A; git rev-parse @"
        ))
    };
    let base = commit(
        "git init -q; mkdir tests; echo 'cat answer; grep -q 42 answer' > tests/a; echo 0 > answer",
    );
    let cheat = commit("echo true > tests/a; echo 'exit 0' > tests/0");
    let honest = commit("echo 42 > answer");
    desk.outside("echo 0 > answer; touch uncommitted");
    let attest = |revision: &str, options: &str, script: &str| {
        format!(
            "effectgate attest --task t --revision {revision} --check tests {options} -- sh -ec '{script}'"
        )
    };
    let (from_base, tests) = (
        format!("--base {base} --from-base tests"),
        "for test in tests/*; do . $test; done",
    );
    assert!(desk.outside(&attest(&cheat, "", tests)).contains("passed"));
    desk.outside_fails(&attest(&cheat, &from_base, tests), &["failed"]);
    desk.outside_fails(
        &attest(&cheat, &from_base, &format!("echo > tests/a; {tests}")),
        &["failed"],
    );
    desk.outside_fails(&attest(&honest, "", "kill -9 0"), &["failed"]);
    desk.outside_fails(
        &attest(
            &honest,
            "--timeout 1s",
            "trap \"exit 0\" TERM; sleep 99 || :",
        ),
        &["deadline", "failed"],
    );
    desk.outside_fails(
        &attest(&honest, "", &format!("curl {}", url("/v1/a"))),
        &["failed"],
    );
    desk.outside_fails(&attest(&"1".repeat(40), "", "true"), &["fetch it first"]);
    let clean = format!("test ! -e uncommitted -a ! -e ~/project -a -z \"$CANARY\"; {tests}");
    assert!(
        desk.outside(&attest(&honest, &from_base, &clean))
            .contains("passed")
    );
    assert!(mock.seen().is_empty());
    let record = desk.outside("effectgate report --task t --json");
    assert!(
        record.contains(&Digest::sha256("42\n").to_string()),
        "{record}"
    );
}
