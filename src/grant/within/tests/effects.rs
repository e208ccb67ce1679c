//! Effects that tell the values in `pairs` apart, each with the facts about it.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    effect::{
        Act, Action, Change, Contents, Effect, Name, NewCommit, Origin, PullState, Revision,
        Service, ServiceKind, Update,
    },
    grant::{BranchState, Facts, Own, Review},
};

pub type Attempt = (Arc<Service>, Arc<Effect>, Facts);

type Edit<'a> = Box<dyn Fn(&mut Contents) + 'a>;

pub const REPOS: [&str; 3] = ["acme/a", "acme/b", "corp/a"];
pub const BRANCHES: [&str; 4] = ["agent/x", "agent/x/y", "main", "dev"];

pub fn services() -> Vec<Arc<Service>> {
    let kinds = [
        // It tells labels apart by case, and numbers merge requests apart from issues.
        ("forge", ServiceKind::GitLab),
        ("api", ServiceKind::Http),
        ("other", ServiceKind::Http),
        ("model", ServiceKind::Vertex),
        ("jira", ServiceKind::Jira),
        ("npm", ServiceKind::Npm),
    ];
    let declared = |(name, kind)| {
        let origin = Origin::parse(true, &format!("{name}.test")).unwrap();
        Arc::new(Service::declared(name, kind, origin, String::new()))
    };
    let origin = Origin::parse(true, "api.test").unwrap();
    let nested = Service::declared("nested", ServiceKind::Http, origin, "/v1/b".into());
    kinds
        .map(declared)
        .into_iter()
        .chain([nested.into()])
        .collect()
}

pub fn all() -> Vec<Attempt> {
    let services = services();
    let mut all = Vec::new();
    let mut add = |name: &str, effects: Vec<(Effect, Facts)>| {
        let service = services.iter().find(|it| *it.name == *name).cloned();
        let service = service
            .unwrap_or_else(|| Service::undeclared(Origin::parse(true, name).unwrap()).into());
        let attempt = |(effect, facts)| (service.clone(), Arc::new(effect), facts);
        all.extend(effects.into_iter().map(attempt));
    };
    for repo in REPOS {
        add("forge", pushes(repo));
        add("forge", acts(repo));
    }
    let read = |repo| json!({"kind": "read", "repo": repo});
    add("forge", with_facts(["pub/c", "pub/c.wiki"].map(read)));
    add("api", calls());
    add("other", calls());
    for service in ["model", "jira", "npm"] {
        add(service, uses());
    }
    for host in ["db.test:5432", "db.test:6379"] {
        add(host, with_facts([json!({"kind": "tunnel"})]));
    }
    all
}

fn pushes(repo: &str) -> Vec<(Effect, Facts)> {
    #[rustfmt::skip]
    let paths = [
        "a.rs", "a.md", "src/a.rs", "src/a.md", "SRC/a.md", "src/ci/a.md", "docs/a.md", ".github",
        ".github/workflows/a.yml", "src/workflows/a.md",
    ];
    let change = |path: &str, inherited| Change {
        path: Name::new(path, None),
        action: Action::Modify,
        commit: head(),
        in_merge: false,
        inherited,
    };
    let commit = |author: &str, committer: &str| NewCommit {
        id: head(),
        author: Name::new(author, None),
        committer: Name::new(committer, None),
        closes: Vec::new(),
    };
    let mut edits: Vec<Edit> = vec![
        Box::new(|_| {}),
        Box::new(|it| it.update = Update::RewritesOwn),
        Box::new(|it| it.bytes = 3),
        Box::new(|it| it.bytes = 6),
        Box::new(|it| it.changes = vec![change("src/a.rs", true), change("src/b.rs", true)]),
        Box::new(|it| it.commits = vec![commit("bot@a.test", "bot@a.test"); 2]),
    ];
    for (path, inherited) in paths.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        edits.push(Box::new(move |it| {
            it.changes = vec![change(path, inherited)]
        }));
    }
    for other in ["x@a.test", "b@b.test", "x@b.test"] {
        edits.push(Box::new(move |it| {
            it.commits = vec![commit(other, "bot@a.test")]
        }));
        edits.push(Box::new(move |it| {
            it.commits = vec![commit("bot@a.test", other)]
        }));
    }
    let mut all = with_facts([
        json!({"kind": "read", "repo": repo}),
        json!({"kind": "read_forge", "repos": [repo]}),
        json!({"kind": "lfs_object", "repo": repo, "oid": crate::effect::Digest::sha256(""), "size": 3}),
    ]);
    for branch in BRANCHES {
        let push = |new: Option<Revision>| {
            let update = json!({"ref": format!("refs/heads/{branch}"), "old": head(), "new": new});
            with_facts([json!({"kind": "push", "repo": repo, "updates": [update]})])
        };
        all.extend(push(None));
        for edit in &edits {
            let (effect, mut facts) = push(Some(head())).remove(0);
            edit(facts.contents.insert(Contents::default()));
            all.push((effect, facts));
        }
    }
    all
}

fn acts(repo: &str) -> Vec<(Effect, Facts)> {
    let names = |name| json!({"add": [name], "remove": []});
    let mut acts = vec![
        json!({"kind": "issue"}),
        json!({"kind": "edit_comment", "comment": 9}),
        json!({"kind": "edit_pull_request", "number": 9, "draft": false}),
    ];
    for name in ["a", "A", "b"] {
        acts.push(json!({"kind": "issue", "labels": names(name)}));
        acts.push(json!({"kind": "reviewers", "number": 9, "reviewers": names(name)}));
        acts.push(json!({"kind": "label", "on": "!9", "labels": names(name)}));
    }
    for on in ["#1", "#2", "!1", "!2", "!9"] {
        let number: u64 = on[1..].parse().unwrap();
        acts.push(json!({"kind": "comment", "on": on}));
        acts.push(json!({"kind": "resolve_thread", "on": on, "thread": "t", "resolved": true}));
        acts.push(json!({"kind": "review", "number": number, "verdict": "comment"}));
        acts.push(json!({"kind": "label", "on": on, "labels": names("a")}));
    }
    for from in BRANCHES {
        acts.push(json!({"kind": "rerun", "run": "1", "branch": from}));
        for (base, flag) in [
            ("main", true),
            ("main", false),
            ("dev", true),
            ("dev", false),
        ] {
            acts.push(json!({"kind": "pull_request", "head": from, "base": base, "draft": flag}));
            acts.extend(["merge", "squash"].map(|method| {
                json!({"kind": "merge", "number": 9, "head": from, "base": base, "method": method,
                       "revision": head(), "deletes_branch": flag})
            }));
        }
    }
    acts.iter_mut().for_each(|act| act["repo"] = repo.into());
    let mut all = with_facts(acts);
    for (effect, _) in &mut all {
        if let Effect::Act {
            act: Act::Merge(merge),
            ..
        } = effect
        {
            merge.state = PullState::Open;
        }
    }
    for closed in 1..=3 {
        let edit = json!({"kind": "edit_pull_request", "repo": repo, "number": 9});
        let (mut effect, facts) = with_facts([edit]).remove(0);
        if let Effect::Act {
            act: Act::EditPullRequest { edit, .. },
            ..
        } = &mut effect
        {
            edit.body = Some(format!("Closes #{closed}"));
        }
        all.push((effect, facts));
    }
    all
}

fn calls() -> Vec<(Effect, Facts)> {
    let mut calls = vec![json!({"kind": "token_exchange"})];
    for path in [
        "/a",
        "/v1/",
        "/v1/a",
        "/v1/b/a",
        "/v1/pay",
        "/v1/Pay/",
        "/v1/find",
        "/v1/mcp",
        "/v1",
        "/V1/B/a",
        "/v1/b%2Fa",
        "/v1/b/c",
    ] {
        calls.push(json!({"kind": "websocket", "path": path}));
        let call = |method| json!({"kind": "http", "method": method, "path": path});
        calls.extend(["GET", "POST", "DELETE"].map(call));
    }
    let session = |path| json!({"kind": "mcp", "path": path, "method": "ping", "subject": "session", "names": []});
    calls.extend(["/v1/mcp", "/mcp"].map(session));
    let resources = ["file:///a/b", "file:///a/b/c", "file:///b"].map(|uri| ("resource", uri));
    let named = ["get", "grep", "put"].map(|name| [("tool", name), ("prompt", name)]);
    for (subject, name) in named.into_iter().flatten().chain(resources) {
        calls.extend(["/v1/mcp", "/mcp"].map(|path| {
            json!({"kind": "mcp", "path": path, "method": "m", "subject": subject, "names": [name]})
        }));
    }
    with_facts(calls)
}

fn uses() -> Vec<(Effect, Facts)> {
    let mut uses = vec![json!({"kind": "package_read"})];
    for (key, value) in [
        ("models", json!(["m-1"])),
        ("models", json!(["m-2"])),
        ("models", json!(["n-1"])),
        ("models", json!(["arn:m"])),
        ("project", json!("p")),
        ("project", json!("q")),
        ("regions", json!(["us"])),
        ("tools", json!(["search"])),
        ("urls", json!(["https://cdn.test"])),
        ("urls", json!(["https://else.test"])),
        ("stored", json!(true)),
    ] {
        uses.push(json!({"kind": "model_call", "metered": true, key: value}));
    }
    for issue in ["A-1", "A-2", "B-1", "B-2"] {
        let kinds = ["jira_read", "jira_comment", "jira_attachment"];
        uses.extend(kinds.map(|kind| json!({"kind": kind, "issue": issue})));
        let take = |id| json!({"kind": "jira_transition", "issue": issue, "transition": id});
        uses.extend(["1", "2"].map(take));
    }
    with_facts(uses)
}

/// Nobody has moved the branch, and the task has opened merge request 9.
fn with_facts(effects: impl IntoIterator<Item = Value>) -> Vec<(Effect, Facts)> {
    let facts = || {
        let mut facts = Facts {
            branch: Some(BranchState {
                expected: Some(head()),
                floor: None,
            }),
            tip: Some(head()),
            ancestry: crate::effect::Ancestry::Linear,
            own: Own {
                pull_requests: vec![9],
                comments: vec![9],
                ..Own::default()
            },
            ..Facts::default()
        };
        facts
            .vouchers
            .reviews
            .extend(["a", "b"].map(|login| Review {
                id: login.into(),
                login: login.into(),
                given_at: jiff::Timestamp::UNIX_EPOCH,
            }));
        facts
    };
    let effect = |it: Value| serde_json::from_value(it.clone()).unwrap_or_else(|_| panic!("{it}"));
    effects
        .into_iter()
        .map(|it| (effect(it), facts()))
        .collect()
}

fn head() -> Revision {
    "1".repeat(40).parse().unwrap()
}
