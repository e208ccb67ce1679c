//! Every release must open a ledger of format 1 whole, and take it to mean the same.
//!
//! `format-1.txt` is one: a line for each record, with its key, a tab and its value, both
//! percent-encoded where they would not print. The file never changes.

use std::{fs, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde_json::{Value, json};

use super::support::{
    Attempt, Bench, COMMENTS, Entries, REPO, Verdict, comment, created, http, id, minute, reserved,
    writes,
};
use crate::{
    dialect::Answer,
    effect::{Code, Contents, Digest, Effect},
    grant::{Facts, Permit, decide_undo, within},
    ledger::{
        Admission, Intent, Lineage, MintRecord, Noted, RefusalNote, Sealed, State, Undoing, model,
        records::Record,
    },
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/ledger/tests/format-1.txt");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[tokio::test]
async fn a_ledger_of_format_1_means_what_it_did() {
    check_meaning(format_1()).await;
}

#[test]
fn every_table_and_every_field_of_format_1_is_read() {
    let entries = format_1();
    let read = [
        read_table::<Answer>,
        read_table::<model::Attempt>,
        read_table::<model::Claim>,
        read_table::<model::Due>,
        read_table::<model::EffectRecord>,
        read_table::<model::GrantRecord>,
        read_table::<model::Hold>,
        read_table::<model::Listed>,
        read_table::<model::Maker>,
        read_table::<MintRecord>,
        read_table::<model::Open>,
        read_table::<model::Refused>,
        read_table::<Sealed>,
        read_table::<model::Standing>,
        read_table::<model::TaskRecord>,
        read_table::<model::Unanswered>,
        read_table::<model::Unresolved>,
    ]
    .map(|read| read(&entries));
    assert!(!read.contains(&0), "{read:?}");
    // The one left over is the format's own mark.
    assert_eq!(read.iter().sum::<usize>() + 1, entries.0.len());
}

#[tokio::test]
async fn this_release_writes_a_ledger_with_the_same_meaning() {
    let text = dump(&history().await);
    check_meaning(parse(&text)).await;
}

#[tokio::test]
async fn another_format_is_refused_by_name() {
    let mut entries = Bench::new().await.entries().await;
    assert!(Bench::holding(entries.clone()).await.is_ok());
    entries.0.insert("format".into(), b"2".into());
    let error = Bench::holding(entries).await.err().unwrap().to_string();
    assert_eq!(
        error,
        "it has format 2, and this release reads format 1; upgrade effectgate"
    );
}

pub fn format_1() -> Entries {
    parse(&fs::read_to_string(FIXTURE).unwrap())
}

fn attempts() -> [Attempt; 3] {
    let forge = "[repo.push]\nbranch = 'work'\n[repo.pull_request]\ninto = 'main'\n\
        [repo.comment]\non = [1, 2, 3, 4]\nmax = 3\n[repo.thread]\n[repo.review]\n[repo.issue]\n\
        [repo.label]\nnames = ['bug']\n[repo.reviewers]\nnames = ['team']\n[repo.rerun]\n";
    let rules = format!("{REPO}{forge}{}", writes("billing", 5));
    [
        Attempt::new("root", 1, &rules),
        Attempt::new("root", 2, &rules),
        Attempt::new("child", 1, &writes("billing", 5)),
    ]
}

/// One of each kind of write to a forge, but for comments, in an order that the grant allows.
fn forge_writes() -> Vec<Value> {
    let (tip, digest) = ("a".repeat(40), Digest::of(["contents"]));
    let adding = |name| json!({"add": [name], "remove": []});
    let mut all = vec![
        json!({"kind": "lfs_object", "oid": digest, "size": 8}),
        json!({"kind": "push", "updates": [{"ref": "refs/heads/work", "old": null, "new": tip}]}),
        json!({"kind": "pull_request", "head": "work", "base": "main", "draft": true,
            "labels": adding("bug"), "reviewers": adding("team")}),
        json!({"kind": "edit_pull_request", "number": 7, "base": "main", "draft": false,
            "closed": false}),
        json!({"kind": "reply", "on": "#7", "thread": "5"}),
        json!({"kind": "edit_comment", "comment": 7}),
        json!({"kind": "resolve_thread", "on": "#7", "thread": "5", "resolved": true}),
        json!({"kind": "review", "number": 7, "verdict": "request_changes"}),
        json!({"kind": "issue"}),
        json!({"kind": "label", "on": "#7", "labels": adding("bug")}),
        json!({"kind": "reviewers", "number": 7, "reviewers": adding("team")}),
        json!({"kind": "rerun", "run": "9", "branch": "work"}),
        json!({"kind": "commit", "branch": "work", "parent": tip, "message_digest": digest,
            "files_digest": digest}),
    ];
    all.iter_mut()
        .for_each(|write| write["repo"] = "acme/parser".into());
    all
}

fn keyed(intent: Intent) -> Intent {
    Intent {
        key: Some("invoice-1".into()),
        ..intent
    }
}

/// A ledger as a broker that was killed would leave it.
async fn history() -> Entries {
    let (bench, [first, root, child]) = (Bench::new().await, attempts());
    let ledger = &bench.ledger;
    bench.issue(&first, None).await.unwrap();
    ledger.revoke(first.id, bench.now).await.unwrap();
    bench.issue(&root, None).await.unwrap();
    let covering = within(&child.grant, &root.grant, &|_, _| false).ok();
    bench
        .issue(
            &child,
            Some(Lineage {
                parent: root.task(),
                covering,
            }),
        )
        .await
        .unwrap();
    write_each_kind(&bench, &root).await;

    let remark = |name, on| Intent {
        author: Some("bot".into()),
        form: Some(Digest::of(["rest"])),
        ..root.intent(id(name), comment(on))
    };
    bench.write(remark("failed", 1), State::Failed).await;
    bench.write(remark("committed", 1), created(11)).await;
    bench.write(remark("unknown", 2), State::Unknown).await;
    let raised = ledger.raise(
        root.task(),
        COMMENTS.into(),
        4,
        "one more".into(),
        bench.now,
    );
    raised.await.unwrap().unwrap();
    reserved(bench.admit(remark("in-flight", 3)).await);

    let call = |name, method, path| child.intent(id(name), http(method, path));
    bench
        .write(keyed(call("keyed", "POST", "/invoices")), created(12))
        .await;
    bench
        .write(call("abandoned", "POST", "/refunds"), State::Unknown)
        .await;
    undo_the_issue(&bench, &root).await;
    keep_tokens(&bench).await;
    let refusal = RefusalNote {
        time: bench.now,
        decision: "d-1".into(),
        code: "ref_not_granted".into(),
        message: "This task may push only to work, not main.".into(),
        next: vec!["git push origin HEAD:work".into()],
    };
    ledger.note(root.task(), || Noted {
        refusals: vec![refusal],
        ..Noted::default()
    });
    bench.entries().await
}

/// Everything that these make has the number 7.
async fn write_each_kind(bench: &Bench, root: &Attempt) {
    for write in forge_writes() {
        let task = bench.task("root").await;
        let branch = task.repos["forge:acme/parser"].branches["refs/heads/work"];
        let facts = Facts {
            branch: Some(branch),
            tip: branch.expected,
            contents: Some(Contents::default()),
            own: task.repos["forge:acme/parser"].own.clone(),
            ..Facts::default()
        };
        let name = id(write["kind"].as_str().unwrap());
        let effect: Effect = serde_json::from_value(write).unwrap();
        let mut outcome = created(7);
        outcome.made.revision =
            matches!(effect, Effect::Commit { .. }).then(|| "b".repeat(40).parse().unwrap());
        outcome.made.url = Some("https://forge.example.com/acme/parser".into());
        outcome.made.node = Some("node-7".into());
        bench
            .write(root.intent_given(name, effect, &facts), outcome)
            .await;
    }
}

async fn undo_the_issue(bench: &Bench, root: &Attempt) {
    let done = bench.ledger.effect(id("issue")).await.unwrap().unwrap();
    let Ok(Permit::Write(permit)) = decide_undo(&root.grant.repos[0].service, &done.effect, None)
    else {
        panic!("an issue can be closed");
    };
    let undo = Intent {
        digest: permit.scope().effect().fingerprint(),
        permit: Arc::new(permit),
        undoes: Some(Undoing {
            effect: done.id,
            note: "opened by mistake".into(),
        }),
        ..root.intent(id("undo"), comment(1))
    };
    bench.write(undo, State::Committed).await;
}

async fn keep_tokens(bench: &Bench) {
    let minted = MintRecord {
        name: "minted-1".into(),
        issuer: "forge".into(),
        repo: "acme/parser".parse().ok(),
        asked_at: bench.now,
        expires_at: Some(minute(60)),
        token: Some(Sealed(vec![1, 2])),
        node: None,
    };
    bench.ledger.record_mint(minted).await.unwrap();
    let rotated = bench.ledger.rotate("billing".into(), Sealed(vec![3, 4]));
    rotated.await.unwrap();
}

async fn check_meaning(entries: Entries) {
    let (bench, [first, root, child]) = (Bench::holding(entries).await.unwrap(), attempts());
    let ledger = &bench.ledger;
    let Admission::Replay(record, Some(answer)) =
        bench.admit(root.intent(id("new"), comment(1))).await
    else {
        panic!("the comment is not replayed");
    };
    let sent = created(11).answer.unwrap();
    assert_eq!((record.id, record.made.number), (id("committed"), Some(11)));
    assert_eq!(
        (answer.status, answer.headers, answer.body),
        (sent.status, sent.headers, sent.body)
    );
    for (attempt, effect, verdict) in [
        (&root, comment(2), Verdict::Held(id("unknown"))),
        (&root, comment(3), Verdict::Held(id("in-flight"))),
        (&root, comment(4), Verdict::refused(Code::BudgetExhausted)),
        (&first, comment(1), Verdict::refused(Code::GrantRevoked)),
        (
            &child,
            http("POST", "/refunds"),
            Verdict::Held(id("abandoned")),
        ),
    ] {
        assert_eq!(bench.ask(attempt, "new", effect).await, verdict);
    }
    let invoice = keyed(child.intent(id("new"), http("POST", "/invoices")));
    assert_eq!(
        Verdict::from(bench.admit(invoice).await),
        Verdict::Replay(id("keyed"))
    );
    assert_eq!(bench.state("issue").await, Some(State::Compensated));
    assert_eq!(ledger.unsettled().await.unwrap().len(), 2);
    assert_eq!(ledger.refusals(root.task()).await.unwrap().len(), 1);
    let maker = ledger.maker("forge:acme/parser", true, 7).await.unwrap();
    assert_eq!(maker, Some(root.task()));
    let (_, grant) = ledger.grant(root.id.clone()).await.unwrap().unwrap();
    assert_eq!(
        grant.source.read(&root.grant.services).unwrap().task,
        root.task()
    );
    let branch = bench.task("root").await.repos["forge:acme/parser"].branches["refs/heads/work"];
    assert_eq!(branch.expected, "b".repeat(40).parse().ok());
    for write in forge_writes() {
        let record = ledger.effect(id(write["kind"].as_str().unwrap())).await;
        assert_eq!(
            *record.unwrap().unwrap().effect,
            serde_json::from_value(write).unwrap()
        );
    }
    check_refunds(&bench, &root).await;
}

/// They reach the accounts that paid, the parent's too.
async fn check_refunds(bench: &Bench, root: &Attempt) {
    bench.resolve("unknown", State::Failed).await;
    assert_eq!(
        bench.ask(root, "new", comment(4)).await,
        Verdict::Reserved(id("new"))
    );
    bench.resolve("abandoned", State::Failed).await;
    assert_eq!(
        bench.spent("root", &root.grant.http[0].budget.name).await,
        1
    );
}

/// Reads each record of a table, and writes it back with nothing lost. Gives their number.
fn read_table<R: Record>(entries: &Entries) -> usize {
    let mut count = 0;
    for (key, old) in &entries.0 {
        if key.split('/').next() == Some(R::TABLE) {
            let new = R::decode(old)
                .unwrap_or_else(|error| panic!("{key}: {error}"))
                .encode()
                .unwrap();
            let is_kept = match [old, &new].map(|bytes| serde_json::from_slice(bytes)) {
                [Ok(old), Ok(new)] => is_part_of(&old, &new),
                _ => *old == new,
            };
            assert!(is_kept, "{key} became {}", new.escape_ascii());
            count += 1;
        }
    }
    count
}

/// A later release may add fields.
fn is_part_of(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(_)) => {
            old.iter().all(|(name, old)| is_part_of(old, &new[name]))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_part_of(old, new))
        }
        _ => old == new,
    }
}

fn dump(entries: &Entries) -> String {
    let line = |(key, value): (&String, &Vec<u8>)| {
        let [key, value] = [key.as_bytes(), value].map(|bytes| percent_encode(bytes, ESCAPED));
        format!("{key}\t{value}\n")
    };
    entries.0.iter().map(line).collect()
}

fn parse(text: &str) -> Entries {
    let entry = |line: &str| {
        let (key, value) = line.split_once('\t').unwrap();
        let key = percent_decode_str(key).decode_utf8().unwrap();
        (key.into_owned(), percent_decode_str(value).collect())
    };
    Entries(text.lines().map(entry).collect())
}
