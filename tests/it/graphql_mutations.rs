//! GraphQL mutations: each root field is an effect, whose retry gets an answer of its own shape.

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "[repo.pull_request]
draft = true
[repo.comment]
on = [1]
max = 3
[repo.review]
on = [3]
[repo.issue]
[repo.label]
names = ['bug']
[repo.reviewers]
names = ['reviewer']
";

struct Scene {
    agent: Agent,
    broker: Broker,
    repo: Repo,
    github: GitHub,
}

impl Scene {
    fn new() -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, broker, agent) = github.scene(RULES);
        github.furnish(&repo);
        Some(Self {
            agent,
            broker,
            repo,
            github,
        })
    }

    fn id(&self, kind: Kind, index: usize) -> String {
        self.github.node(&self.repo, kind, index)
    }

    #[track_caller]
    fn comment(&self, body: &str, selection: &str) -> Reply {
        let input =
            json!({"subjectId": self.id(Kind::Item, 0), "body": body, "clientMutationId": "tag"});
        self.agent.mutate("addComment", input, selection)
    }

    fn comments(&self) -> Vec<Value> {
        self.github.held(&self.repo, Kind::Comment).split_off(1)
    }

    /// Opens pull request 5, and gives its id.
    fn open(&self) -> Value {
        self.agent.push_work();
        let input = json!({
            "repositoryId": self.id(Kind::Repository, 0), "title": "Fix", "baseRefName": "main",
            "headRefName": format!("acme:{BRANCH}"), "draft": false, "maintainerCanModify": true,
        });
        let made = self
            .agent
            .mutate("createPullRequest", input, "pullRequest{id isDraft}")
            .data();
        let id = self.id(Kind::Item, 4);
        assert_eq!(
            made,
            json!({"m": {"pullRequest": {"id": id, "isDraft": true}}})
        );
        id.into()
    }
}

#[test]
fn no_mutation_reaches_github_under_a_grant_that_only_reads_or_covers_none() {
    let (Some(scene), Some(schema)) = (Scene::new(), github_schema()) else {
        return;
    };
    let reading = scene.repo.read_rules().replace("'forge'", "'github'");
    let asked = scene.github.mock.seen().len();
    let comment = json!({"subjectId": scene.id(Kind::Item, 0), "body": "Hello"});
    let reader = scene.broker.grant_to("reader", &reading);
    reader
        .mutate("addComment", comment, "subject { id }")
        .refused("request_not_granted")
        .says("may not change pull requests");
    assert_eq!(scene.github.mock.seen().len(), asked);

    // With some rule for the API, each is looked up and decided.
    let agent = (scene.broker).grant_to("other", &(reading + "[repo.thread]\non = [99]"));
    let run = scene
        .github
        .state()
        .add_run(&scene.repo.name, "main", &scene.repo.name);
    let thread = scene.id(Kind::ReviewComment, 0).replace("N_", "T_");
    let known = json!({
        "repositoryId": scene.id(Kind::Repository, 0), "pullRequestId": scene.id(Kind::Item, 2),
        "subjectId": scene.id(Kind::Item, 0), "labelableId": scene.id(Kind::Item, 0),
        "id": scene.id(Kind::Comment, 0), "pullRequestReviewCommentId": scene.id(Kind::ReviewComment, 0),
        "threadId": thread, "pullRequestReviewThreadId": thread, "labelIds": [scene.id(Kind::Label, 0)],
        "refId": format!("B_{}:release", scene.repo.name), "checkSuiteId": format!("S_{run}"),
        "branch": {"repositoryNameWithOwner": scene.repo.name, "branchName": "main"},
        "expectedHeadOid": scene.repo.tip("main"), "message": {"headline": "Hello"}, "event": "COMMENT",
    });
    let before = scene.github.mock.writes();
    let mutations = &schema.get_object("Mutation").unwrap().fields;
    let mut decided = 0;
    for (name, mutation) in mutations {
        let kind = mutation.arguments[0].ty.inner_named_type();
        let fields = schema.get_input_object(kind).unwrap().fields.iter();
        let needed = fields.filter(|(name, field)| field.ty.is_non_null() || *name == "event");
        let value = |name: &str| known.get(name).cloned().unwrap_or("main".into());
        let input: Value = needed
            .map(|(name, _)| (name.as_str(), value(name)))
            .collect();
        reader
            .mutate(name, input.clone(), "clientMutationId")
            .refused_somehow();
        let refusal = agent
            .mutate(name, input, "clientMutationId")
            .refused_somehow()
            .json();
        decided += usize::from(refusal["effect"]["kind"].is_string());
    }
    assert!(mutations.len() > 250);
    assert_eq!(
        decided, 21,
        "each mutation that spells an effect is refused by the grant, and a merge even sooner"
    );
    assert_eq!(scene.github.mock.writes(), before);
}

#[test]
fn each_root_field_is_an_effect_and_one_refusal_stops_all() {
    let Some(scene) = Scene::new() else { return };
    let add = |key: &str, issue: usize| {
        let id = scene.id(Kind::Item, issue - 1);
        format!("{key}: addComment(input: {{subjectId: \"{id}\", body: \"{key}\"}}) {{ ...url }}")
    };
    let ask = |roots: &[String]| {
        let url = "fragment url on AddCommentPayload { commentEdge { node { url } } }";
        scene.agent.graphql(
            &format!("mutation {{ {} }} {url}", roots.join(" ")),
            json!({}),
        )
    };
    ask(&[add("a", 1), add("b", 2)]).refused("request_not_granted");
    ask(&[
        add("a", 1),
        "deleteIssue(input: {issueId: \"N_1\"}) { __typename }".into(),
    ])
    .refused("request_not_granted");
    assert_eq!(scene.comments().len(), 0);

    let made = ask(&[add("a", 1), add("b", 1), add("a", 1)]).data();
    let payload = |index: usize| json!({"commentEdge": {"node": {"url": scene.comments()[index]["html_url"]}}});
    assert_eq!(made, json!({"a": payload(0), "b": payload(1)}));

    let partial = ask(&[add("c", 1), add("d", 1), add("e", 1)]).is(200).json();
    assert_eq!(
        partial["data"],
        json!({"c": payload(2), "d": null, "e": null})
    );
    assert_eq!(
        partial["errors"][0]["extensions"]["code"],
        "budget_exhausted"
    );
    assert_eq!(partial["errors"][1]["path"], json!(["e"]));
    assert_eq!(scene.broker.outcomes(), ["comment committed"; 3]);
}

#[test]
fn a_retry_over_either_api_gets_its_own_shape() {
    let Some(scene) = Scene::new() else { return };
    let url = format!("{}/issues/1/comments", scene.github.api(&scene.repo));
    let over_rest = |body: &str| {
        scene
            .agent
            .curl(&format!("{JSON} -d '{{\"body\": \"{body}\"}}' {url}"))
    };
    let first = over_rest("One.").is(201).json();
    let selection = "__typename t: clientMutationId subject { ... on Issue { title } }
        e: commentEdge { n: node { id } } e: commentEdge { n: node { url } }";
    let again = scene.comment("One.", selection);
    assert!(again.replayed());
    let node = json!({"id": first["node_id"], "url": first["html_url"]});
    assert_eq!(
        again.data()["m"],
        json!({"__typename": "AddCommentPayload", "t": "tag", "subject": {"title": "First"}, "e": {"n": node}})
    );

    assert_eq!(
        scene.comment("Two.", "clientMutationId").data(),
        json!({"m": {"clientMutationId": "tag"}})
    );
    let again = over_rest("Two.").is(201);
    assert!(again.replayed());
    assert_eq!(again.json()["id"], scene.comments()[1]["id"]);
    assert_eq!(scene.comments().len(), 2);
}

#[test]
fn a_lost_answer_is_looked_up_and_a_lost_request_is_never_repeated() {
    let Some(scene) = Scene::new() else { return };
    scene.github.mock.fail(Fault::LoseAnswer);
    let found = scene.comment("One.", "commentEdge { node { url } }").data();
    assert_eq!(
        found["m"]["commentEdge"]["node"]["url"],
        scene.comments()[0]["html_url"]
    );
    scene.github.mock.fail(Fault::LoseRequest);
    for _ in 0..2 {
        scene
            .comment("Two.", "clientMutationId")
            .stopped(409, "effect_unknown");
    }
    assert_eq!(scene.comments().len(), 1);
    assert_eq!(
        scene.broker.outcomes(),
        ["comment committed", "comment unknown"]
    );
}

#[test]
fn a_mutation_reaches_no_further_than_its_effect() {
    let Some(scene) = Scene::new() else { return };
    let (other, home) = (scene.github.repo(), scene.id(Kind::Repository, 0));
    let foreign = |kind| scene.github.node(&other, kind, 0);
    let before = scene.github.mock.writes();
    let issue = |key: &str, value: Value| {
        let mut input = json!({"repositoryId": home, "title": "New", "assigneeIds": []});
        input[key] = value;
        scene.agent.mutate("createIssue", input, "issue { number }")
    };
    let refusal =
        issue("repositoryId", foreign(Kind::Repository).into()).refused("repo_not_granted");
    assert!(!refusal.text().contains(&other.name));
    issue("labelIds", json!([foreign(Kind::Label)])).refused("repo_not_granted");
    issue("labelIds", json!([scene.id(Kind::Label, 1)])).refused("request_not_granted");
    issue("repositoryId", scene.id(Kind::Item, 0).into()).refused("request_not_granted");
    issue("parentIssueId", scene.id(Kind::Item, 0).into()).refused("request_not_granted");
    issue("body", made_up_token().into()).refused("secret_detected");
    let walk = "subject { ... on Issue { repository { parent { issues { totalCount } } } } }";
    scene.comment("Hello.", walk).refused("repo_not_granted");
    assert_eq!(scene.github.mock.writes(), before);
    assert_eq!(
        issue("body", "Fine.".into()).data()["m"],
        json!({"issue": {"number": 5}})
    );
}

#[test]
fn replacing_a_set_is_judged_by_what_it_takes_away() {
    let Some(scene) = Scene::new() else { return };
    let (pull, [bug, deploy]) = (
        scene.open(),
        [0, 1].map(|index| scene.id(Kind::Label, index)),
    );
    scene.github.someone(
        "issues/add-labels",
        &scene.repo,
        &["5"],
        &json!({"labels": ["deploy"]}),
    );
    scene.github.someone(
        "pulls/request-reviewers",
        &scene.repo,
        &["5"],
        &json!({"reviewers": ["outsider"]}),
    );
    let set = |name, mut input: Value| {
        input["pullRequestId"] = pull.clone();
        scene.agent.mutate(name, input, "clientMutationId")
    };
    for labels in [json!([]), json!([bug])] {
        set("updatePullRequest", json!({"labelIds": labels}))
            .refused("request_not_granted")
            .says("deploy");
    }
    set("updatePullRequest", json!({"labelIds": [deploy, bug]})).data();
    let request = |union| {
        set(
            "requestReviewsByLogin",
            json!({"userLogins": ["reviewer"], "union": union}),
        )
    };
    request(false)
        .refused("request_not_granted")
        .says("outsider");
    request(true).data();
    assert_eq!(
        fields(
            &scene.github.held(&scene.repo, Kind::Item)[4],
            &["labels", "requested_reviewers"]
        ),
        "[{name:deploy},{name:bug}] [{login:outsider},{login:reviewer}]"
    );
}

#[test]
fn a_review_carries_its_remarks_and_is_never_left_pending() {
    let Some(scene) = Scene::new() else { return };
    let review = |event: &str, body: &str| {
        let (id, place) = (
            scene.id(Kind::Item, 2),
            "path: \"README.md\", line: 2, startLine: 1, side: RIGHT",
        );
        let input =
            format!("pullRequestId: \"{id}\", {event} threads: [{{{place}, body: \"{body}\"}}]");
        scene.agent.graphql(
            &format!("mutation {{ addPullRequestReview(input: {{{input}}}) {{ __typename }} }}"),
            json!({}),
        )
    };
    review("", "Why?").refused_somehow();
    review("event: COMMENT", &made_up_token()).refused("secret_detected");
    review("event: COMMENT", "Why?").data();
    let sent: Value =
        serde_json::from_slice(scene.github.mock.seen().last().unwrap().body()).unwrap();
    assert_eq!(
        sent["variables"]["effectgateInput"]["threads"],
        json!([{"path": "README.md", "line": 2, "startLine": 1, "side": "RIGHT", "body": "Why?"}])
    );
    assert_eq!(scene.github.held(&scene.repo, Kind::Review).len(), 1);
}

#[test]
fn gh_opens_a_pull_request_with_a_label_and_a_reviewer() {
    let Some(scene) = Scene::new().filter(|_| has("gh")) else {
        return;
    };
    scene.agent.push_work();
    let gh = |arguments: &str| format!("cd work; {QUIET} gh pr {arguments}");
    scene.agent.ok(&gh(&format!(
        "create -H {BRANCH} -t Fix -b Now. --label bug --reviewer reviewer"
    )));
    scene.agent.fails(
        &gh("edit 5 --add-label deploy"),
        &["request_not_granted", "deploy"],
    );
    let held = &scene.github.held(&scene.repo, Kind::Item)[4];
    assert_eq!(
        fields(held, &["draft", "labels", "requested_reviewers"]),
        "true [{name:bug}] [{login:reviewer}]"
    );
}
