//! Correctly signed records of things that must never happen. Each differs in one way from one that holds.

use serde_json::{Value, json};

use super::new_key;
use crate::evidence::record::{Sealed, check_trace};

const HEAD: &str = "aaaa";
const OTHER: &str = "bbbb";

fn at(minute: u8) -> String {
    format!("2027-01-15T08:{minute:02}:00Z")
}

fn attempt(grant: &str) -> Value {
    json!({"type": "attempt", "at": at(0), "grant": grant, "expires_at": at(30), "grant_digest": "",
        "file_digest": "", "values": {}, "isolation": "none", "limits": {"merges": 2}, "cost": [],
        "merges": {"forge:acme/parser": needs()}})
}

fn needs() -> Value {
    json!({"approvals": 2, "checks": ["tests"], "forge_checks": ["build"]})
}

fn approval(id: &str, by: &str) -> Value {
    json!({"type": "approval", "at": at(1), "id": id, "by": by, "via": "command", "revision": HEAD,
        "expires_at": at(20)})
}

fn check(name: &str, via: &str, passed: bool) -> Value {
    json!({"type": "check", "at": at(2), "name": name, "revision": HEAD, "passed": passed,
        "by": "ci", "via": via})
}

fn merge(id: &str) -> Value {
    let cost = ["t", "parent"].map(|task| json!({"task": task, "budget": "merges"}));
    json!({"type": "write", "id": id, "summary": "", "service": "forge", "state": "committed",
        "effect": {"kind": "merge", "repo": "acme/parser", "revision": HEAD},
        "admission": {"at": at(3), "grant": "g-1", "cost": cost, "backing":
            {"request": "w-1", "revision": HEAD, "needs": needs(), "approvals": ["a-1", "a-2"]}}})
}

fn budget(task: &str) -> Value {
    json!({"type": "budget", "task": task, "name": "merges", "spent": 2, "limit": 2, "highest": 2})
}

fn draw(returned: bool) -> Value {
    json!({"type": "draw", "at": at(2), "by": "child", "budget": "merges", "returned": returned})
}

fn revocation() -> Value {
    json!({"type": "revocation", "at": at(2), "grant": "g-1"})
}

fn withdrawal() -> Value {
    json!({"type": "withdrawal", "at": at(2), "approval": "a-1", "by": "reviewer-1"})
}

fn refund(write: &str) -> Value {
    json!({"type": "refund", "at": at(3), "write": write})
}

/// Where the entries of a new `Trace` stand.
const ATTEMPT: usize = 1;
const APPROVAL: usize = 3;
const CHECK: usize = 4;
const MERGE: usize = 6;
const OWN_BUDGET: usize = 7;
const PARENTS_BUDGET: usize = 8;

struct Trace(Value);

impl Trace {
    fn new() -> Self {
        Self(json!([
            {"type": "task", "name": "t", "reported_at": at(9), "outcome": "merged",
                "first_limits": {"merges": 2}, "exceptions": [], "labels": {}},
            attempt("g-1"),
            approval("a-1", "reviewer-1"),
            approval("a-2", "reviewer-2"),
            check("tests", "command", true),
            check("build", "forge", true),
            merge("e-1"),
            budget("t"),
            budget("parent"),
        ]))
    }

    fn with(mut self, index: usize, pointer: &str, value: impl Into<Value>) -> Self {
        let fields = pointer.split('/');
        *fields.fold(&mut self.0[index], |inner, name| &mut inner[name]) = value.into();
        self
    }

    fn before<const N: usize>(mut self, index: usize, entries: [Value; N]) -> Self {
        self.0.as_array_mut().unwrap().splice(index..index, entries);
        self
    }

    fn without(mut self, index: usize) -> Self {
        self.0.as_array_mut().unwrap().remove(index);
        self
    }

    fn faults(self) -> String {
        let (key, entries) = (new_key(), self.0.as_array().unwrap());
        let text = json!(Sealed::sign(entries.iter().cloned(), &key)).to_string();
        let (_, entries) = Sealed::open(&text, key.public()).unwrap();
        check_trace(&entries).faults.join("\n")
    }

    #[track_caller]
    fn holds(self) {
        assert_eq!(self.faults(), "");
    }

    #[track_caller]
    fn fails(self, words: &str) {
        let faults = self.faults();
        assert!(faults.contains(words), "no {words:?} in {faults:?}");
    }
}

#[test]
fn a_write_needs_a_live_grant() {
    let new = Trace::new;
    new().holds();
    new().without(ATTEMPT).fails("never issued");
    new()
        .with(ATTEMPT, "expires_at", at(3))
        .fails("g-1 had expired");
    new()
        .before(MERGE, [revocation()])
        .fails("had been revoked");
    new().before(MERGE, [attempt("g-2")]).fails("superseded");
    new()
        .before(MERGE + 1, [revocation(), attempt("g-2")])
        .holds();
    new().before(MERGE, [merge("e-1")]).fails("recorded twice");
    new().without(0).fails("does not name the task");
}

#[test]
fn a_resend_is_checked_like_the_first_send() {
    let mut resend = json!({"type": "resend", "write": "e-1", "admission": merge("")["admission"]});
    resend["admission"]["cost"] = json!([]);
    let after = |between| Trace::new().before(MERGE + 1, [between, resend.clone()]);
    after(check("lint", "command", false)).holds();
    after(revocation()).fails("had been revoked");
    after(withdrawal()).fails("had been withdrawn");
    Trace::new()
        .before(MERGE, [resend])
        .fails("was not admitted");
}

#[test]
fn an_undo_needs_no_grant_but_something_to_undo() {
    let undo = json!({"type": "write", "id": "e-2", "summary": "", "service": "forge",
        "state": "committed", "effect": {"kind": "undo"}, "undoes": "e-1",
        "admission": {"at": at(50), "grant": "g-1", "cost": []}});
    Trace::new()
        .before(MERGE + 1, [revocation(), undo.clone()])
        .holds();
    Trace::new()
        .before(MERGE, [undo])
        .fails("not applied before");
}

#[test]
fn a_merge_needs_live_approvals_of_its_revision_from_distinct_people() {
    let new = Trace::new;
    new()
        .with(MERGE, "admission/backing", ())
        .fails("had no approval");
    new().without(APPROVAL).fails("a-2 had not been given");
    new()
        .with(APPROVAL, "by", "Reviewer-1")
        .fails("1 of 2 distinct");
    new()
        .with(APPROVAL, "expires_at", at(3))
        .fails("a-2 had expired");
    new()
        .with(APPROVAL, "revision", OTHER)
        .fails("another revision");
    new().with(APPROVAL, "request", "w-2").fails("or request");
    new().with(APPROVAL, "request", "w-1").holds();
    new()
        .with(MERGE, "effect/revision", OTHER)
        .fails("another revision");
    new()
        .with(MERGE, "effect/repo", "acme/other")
        .fails("no merge there");
    new()
        .before(MERGE, [withdrawal()])
        .fails("had been withdrawn");
    new().before(MERGE + 1, [withdrawal()]).holds();
    let fewer = new().with(MERGE, "admission/backing/needs/approvals", 1);
    (fewer.with(MERGE, "admission/backing/approvals", ["a-1"])).fails("1 of 2 distinct");
}

#[test]
fn a_merge_needs_the_latest_result_of_each_check_to_be_a_pass() {
    let (new, failed) = (Trace::new, || check("tests", "command", false));
    new().without(CHECK).fails("tests had no result");
    new()
        .with(CHECK, "revision", OTHER)
        .fails("tests had no result");
    new()
        .with(CHECK, "via", "forge")
        .fails("tests had no result");
    new().without(CHECK + 1).fails("build had no result");
    new().before(MERGE, [failed()]).fails("tests had failed");
    new().before(CHECK, [failed()]).holds();
    new().before(MERGE + 1, [failed()]).holds();
    let omitted = new().with(MERGE, "admission/backing/needs/checks", json!([]));
    omitted.without(CHECK).fails("tests had no result");
}

#[test]
fn an_approval_is_spent_once_unless_its_write_failed() {
    let twice = |between| Trace::new().before(MERGE + 1, [between, merge("e-2")]);
    twice(check("lint", "command", true)).fails("had been spent on e-1");
    twice(refund("e-1")).fails("refunded, but it is committed");
    twice(refund("e-1")).with(MERGE, "state", "failed").holds();
    twice(refund("e-1"))
        .with(MERGE, "state", "unknown")
        .fails("spent on e-1");
    let again = twice(refund("e-1")).with(MERGE, "state", "failed");
    again
        .before(MERGE + 1, [refund("e-1")])
        .fails("or was refunded");
}

#[test]
fn no_budget_is_overspent() {
    let new = Trace::new;
    let raise =
        json!({"type": "raise", "at": at(2), "budget": "merges", "from": 2, "to": 3, "note": ""});
    let three = || (new().with(OWN_BUDGET, "spent", 3)).with(OWN_BUDGET, "highest", 3);
    let drawn = || three().before(MERGE, [draw(false), draw(false)]);
    drawn().fails("overspent the merges: 3 of 2");
    drawn().before(MERGE, [raise.clone()]).holds();
    drawn().before(MERGE + 3, [raise]).fails("3 of 2");
    new()
        .before(MERGE, [draw(false), draw(false), draw(true)])
        .holds();
    new()
        .before(MERGE, [draw(true)])
        .fails("more of the merges than it drew");
    three().fails("came to allow 3 without a raise");
    new()
        .with(ATTEMPT, "limits/merges", 3)
        .fails("lifted the merges");
    new().with(ATTEMPT, "limits/merges", 0).fails("1 of 0");
    new()
        .with(MERGE, "admission/cost", json!([]))
        .fails("cost none");
    new()
        .with(OWN_BUDGET, "spent", 0)
        .fails("the record shows 1");
    new()
        .with(PARENTS_BUDGET, "spent", 3)
        .fails("parent overspent");
    new()
        .without(PARENTS_BUDGET)
        .fails("merges of parent ended");
}
