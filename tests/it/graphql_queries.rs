//! GraphQL queries under a broad token: what they show, and what reaches GitHub.

use serde_json::{Value, json};

use crate::support::*;

/// In the title of the other repository's issue.
const HIDDEN: &str = "Confidential";

/// The agent may read `repo`, whose parent is `other`. Its issue 1 has a sub-issue in each.
struct Scene {
    agent: Agent,
    _broker: Broker,
    repo: Repo,
    other: Repo,
    github: GitHub,
}

impl Scene {
    fn new() -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, other, _broker) = (github.repo(), github.repo(), github.broker());
        github.furnish(&repo);
        let foreign = github.someone(
            "issues/create",
            &other,
            &[],
            &json!({"title": HIDDEN, "body": HIDDEN}),
        );
        let linked = json!([github.node(&repo, Kind::Item, 1), foreign["node_id"]]);
        let parent = github.held(&other, Kind::Repository).remove(0);
        github.state().find(&repo.name, Kind::Item, "1")?["sub_issues"] = linked;
        github
            .state()
            .find(&repo.name, Kind::Repository, &repo.name)?["parent"] = parent;
        let agent = GitHub::grant(&_broker, &repo.read_rules());
        Some(Self {
            agent,
            _broker,
            repo,
            other,
            github,
        })
    }

    /// `OWN` and `OTHER` stand for the two repositories' root fields.
    fn spell(&self, query: &str) -> String {
        query
            .replace("OWN", &self.repo.root())
            .replace("OTHER", &self.other.root())
    }

    #[track_caller]
    fn ask(&self, query: &str) -> Reply {
        self.agent.graphql(&self.spell(query), json!({}))
    }

    #[track_caller]
    fn unsent(&self, code: &str, request: impl FnOnce() -> Reply) -> Reply {
        let before = self.github.mock.seen().len();
        let reply = request().refused(code);
        assert_eq!(self.github.mock.seen().len(), before, "{reply:?}");
        reply
    }

    fn last_sent(&self) -> Value {
        serde_json::from_slice(self.github.mock.seen().last().unwrap().body()).unwrap()
    }
}

#[test]
fn only_the_chosen_operation_is_sent_and_its_answer_keeps_its_shape() {
    let Some(scene) = Scene::new() else { return };
    let query = scene.spell(
        "query Spy { OTHER { description } }
         query Mine($owner: String = \"acme\", $name: String!, $n: Int = 1, $more: Boolean!, $states: [IssueState!]) {
             ... on Query { a: repository(owner: $owner, name: $name) { ...first } }
             a: repository(owner: $owner, name: $name) {
                 open: issues(states: $states, first: 5) { edges { node { number } } pageInfo { hasNextPage } }
                 owner { login @include(if: $more) }
             }
             OTHER @skip(if: true) { description }
             viewer { login }
         }
         fragment first on Repository { issue(number: $n) { heading: title body @include(if: $more) } }",
    );
    let name = scene.repo.name.replace("acme/", "").to_uppercase();
    let variables = json!({"name": name, "more": false, "states": ["OPEN"], "spare": HIDDEN});
    let request =
        |name| json!({"query": query, "variables": variables, "operationName": name}).to_string();
    let edges = [1, 2].map(|number| json!({"node": {"number": number}}));
    let open = json!({"edges": edges, "pageInfo": {"hasNextPage": false}});
    assert_eq!(
        scene.agent.graphql_body(&request(Some("Mine"))).data(),
        json!({"a": {"issue": {"heading": "First"}, "open": open, "owner": {}}, "viewer": {"login": "robot"}})
    );
    let sent = scene.last_sent().to_string();
    assert!(
        !sent.contains(&scene.other.name[5..]) && !sent.contains(HIDDEN),
        "{sent}"
    );
    scene.unsent("repo_not_granted", || {
        scene.agent.graphql_body(&request(Some("Spy")))
    });
    scene.unsent("ambiguous_request", || {
        scene.agent.graphql_body(&request(None))
    });
}

#[test]
fn a_step_out_shows_who_is_there_and_more_only_in_a_granted_repository() {
    let Some(scene) = Scene::new() else { return };
    let query = "{ OWN { parent { nameWithOwner about: description defaultBranchRef { name } }
        issue(number: 1) { subIssues(first: 9) { nodes { number title } } } } }";
    let seen =
        |agent: &Agent| agent.graphql(&scene.spell(query), json!({})).data()["repository"].take();
    let (other, shown) = (&scene.other.name, seen(&scene.agent));
    assert_eq!(
        shown["parent"],
        json!({"nameWithOwner": other, "about": null, "defaultBranchRef": null})
    );
    let linked =
        |title: Value| json!([{"number": 2, "title": "Second"}, {"number": 1, "title": title}]);
    assert_eq!(shown["issue"]["subIssues"]["nodes"], linked(Value::Null));

    let both = scene.repo.read_rules() + &scene.other.read_rules();
    let shown = seen(&GitHub::grant(&scene._broker, &both));
    assert_eq!(shown["parent"]["about"], format!("All about {other}"));
    assert_eq!(shown["issue"]["subIssues"]["nodes"], linked(HIDDEN.into()));
}

#[test]
fn no_query_walks_into_another_repository() {
    let Some(scene) = Scene::new() else { return };
    for query in [
        "{ OTHER { name } }",
        "{ OWN { name } b: OTHER { name } }",
        "{ OWN { parent { issues(first: 1) { nodes { title } } } } }",
        "{ OWN { parent { ... on RepositoryInfo { description } } } }",
        "{ OWN { parent { ... on Node { ... on Repository { object(expression: \"main:a\") { oid } } } } } }",
        "{ OWN { owner { repositories(first: 1) { nodes { name } } } } }",
        "{ OWN { owner { ... on Organization { teams(first: 1) { nodes { name } } } } } }",
        "{ OWN { issue(number: 1) { subIssues(first: 1) { edges { node { ... on Comment { body } } } } } } }",
        "{ OWN { issue(number: 1) { timelineItems(first: 1) { nodes { ... on CrossReferencedEvent { source { ... on Issue { body } } } } } } } }",
        "{ OWN { issue(number: 1) { projectItems(first: 1) { nodes { project { items(first: 1) { totalCount } } } } } } }",
        "{ OWN { pullRequest(number: 3) { headRef { target { ... on Commit { tree { oid } } } } } } }",
        "{ OWN { defaultBranchRef { compare(headRef: \"acme:main\") { aheadBy } } } }",
        "{ OWN { commitComments(first: 1) { nodes { ... on RepositoryNode { repository { object(expression: \"main:a\") { oid } } } } } } }",
        "{ viewer { ...all } } fragment all on User { issues(first: 1) { nodes { title } } }",
        "{ organization(login: \"elsewhere\") { name } }",
    ] {
        scene.unsent("repo_not_granted", || scene.ask(query));
    }
    for query in [
        "{ OWN { tempCloneToken } }",
        "{ OWN { issue(number: 1) { bodyHTML } } }",
        "{ OWN { issue(number: 1) { bodyText } } }",
        "{ OWN { deployments(first: 1) { nodes { payload } } } }",
        "{ OWN { deployKeys(first: 1) { nodes { key } } } }",
        "{ organization(login: \"acme\") { repositories(first: 1) { totalCount } } }",
        "{ resource(url: \"https://github.com/acme/other\") { url } }",
        "{ relay { OTHER { name } } }",
        "{ search(query: \"a\", type: USER, first: 1) { userCount } }",
        "subscription { OWN { name } }",
    ] {
        scene.unsent("request_not_granted", || scene.ask(query));
    }
    for query in [
        "{ OWN { defaultBranchRef { compare(headRef: \"release\") { aheadBy } } } }",
        "{ OWN { owner { login ... on Organization { name } } } rateLimit { remaining } }",
        "{ __type(name: \"Issue\") { fields { name type { ofType { name } } } } }",
    ] {
        scene.ask(query).data();
    }
}

#[test]
fn an_id_is_followed_only_into_a_granted_repository() {
    let Some(scene) = Scene::new() else { return };
    let [own, foreign] =
        [&scene.repo, &scene.other].map(|repo| scene.github.node(repo, Kind::Item, 0));
    let ask = |root, ids: &Value| {
        let query = format!("query{root} {{ ... on Issue {{ title }} }} }}");
        scene.agent.graphql(&query, json!({"i": ids}))
    };
    let (one, many) = (
        "($i: ID!) { n: node(id: $i)",
        "($i: [ID!]!) { n: nodes(ids: $i)",
    );
    assert_eq!(ask(one, &json!(own)).data()["n"], json!({"title": "First"}));
    assert_eq!(
        ask(many, &json!([own])).data()["n"],
        json!([{"title": "First"}])
    );
    let with_id = "query($i: ID!) { node(id: $i) { id ... on Issue { title } } }";
    assert_eq!(
        scene.agent.graphql(with_id, json!({"i": own})).data()["node"],
        json!({"id": own, "title": "First"})
    );
    for (root, ids) in [
        (one, json!(foreign)),
        (many, json!([own, foreign])),
        (many, json!(foreign)),
        (one, json!("N_999")),
    ] {
        let refusal = ask(root, &ids)
            .refused("repo_not_granted")
            .says("names nothing in a granted");
        assert!(!refusal.text().contains(&scene.other.name));
        assert!(!scene.last_sent().to_string().contains("title"));
    }
}

#[test]
fn a_search_is_held_to_the_granted_repositories() {
    let Some(scene) = Scene::new() else { return };
    let query = "query($q: String!) { search(query: $q, type: ISSUE, first: 9) {
        nodes { ... on Issue { title } } edges { node { ... on Issue { title } } } } }";
    let search = |text: &str| scene.agent.graphql(query, json!({"q": text}));
    let found = search("is:open").says("Second").data();
    assert!(!found.to_string().contains(HIDDEN), "{found}");
    let held = format!("repo:{} is:open", scene.repo.name);
    assert!(scene.last_sent().to_string().contains(&held));
    for text in [
        &format!("repo:{}", scene.other.name),
        "a org:acme",
        "a @acme",
        "NOT repo:acme/a",
    ] {
        scene.unsent("repo_not_granted", || search(text));
    }
}

#[test]
fn a_search_result_from_elsewhere_is_dropped() {
    let found = |title, repo| json!({"title": title, "effectgateFound": "Issue", "effectgateHome": {"nameWithOwner": repo}});
    let nodes = [
        found("Ours", "Acme/App"),
        found(HIDDEN, "acme/other"),
        json!({"effectgateFound": "User"}),
    ];
    let edges = nodes
        .clone()
        .map(|node| json!({"cursor": "c", "node": node}));
    let body = json!({"data": {"search": {"n": 9, "nodes": nodes, "edges": edges}}}).to_string();
    let mock = Mock::start(API, move |_| answer(200, &[], body.clone()));
    let broker =
        Broker::start(&(mock.declared("forge", "github") + "credential = { env = 'CANARY' }"));
    let agent = broker.grant("[[repo]]\nservice = 'forge'\nname = 'acme/app'");
    let query = "{ search(query: \"a\", type: ISSUE) { n: issueCount nodes { ...t } edges { cursor node { ...t } } } } fragment t on Issue { title }";
    let reply = agent.curl(&format!(
        "{JSON} -d '{}' {}",
        json!({"query": query}),
        url("/api/graphql")
    ));
    let ours = json!({"title": "Ours"});
    assert_eq!(
        reply.data()["search"],
        json!({"n": 1, "nodes": [ours], "edges": [{"cursor": "c", "node": ours}]})
    );
    assert_eq!(
        String::from_utf8_lossy(mock.seen().last().unwrap().body())
            .matches("effectgateFound")
            .count(),
        2
    );
}

#[test]
fn a_request_with_more_than_one_meaning_is_refused() {
    let Some(scene) = Scene::new() else { return };
    for query in [
        "{ OWN { name }",
        "{ OWN { name } } type Query { a: Int }",
        "{ a: OWN { name } a: OTHER { name } }",
        "{ OWN { a: parent { name } a: issue(number: 1) { body } } }",
        "{ OWN { a: issue(number: 1) { b: parent { id } } a: issue(number: 1) { b: repository { id } } } }",
        "{ repository(owner: \"acme\", name: \"a\", name: \"b\") { name } }",
        "{ OWN { issues(filterBy: {assignee: \"a\", assignee: \"b\"}) { totalCount } } }",
        "query($a: Int, $a: Int) { viewer { login } }",
        "{ repository(owner: \"acme\", name: $undefined) { name } }",
        "{ OWN { ...a } } fragment a on Repository { name } fragment a on Repository { id }",
        "{ OWN { ...undefined } }",
        "{ OWN { name @defer } }",
        "{ OWN { parent { description effectgateName: name } } }",
    ] {
        scene.unsent("ambiguous_request", || scene.ask(query));
    }
    let one = json!({"query": "{ viewer { login } }"});
    for body in [
        format!("[{one}]"),
        format!("{one}{one}"),
        one.to_string().replace('}', "\",\"query\":\"}"),
        "{}".into(),
    ] {
        scene.unsent("ambiguous_request", || scene.agent.graphql_body(&body));
    }
    scene.agent.graphql_body(&one.to_string()).data();
}

#[test]
fn a_query_that_would_grow_without_bound_is_refused() {
    let Some(scene) = Scene::new() else { return };
    let doubling = |levels: usize| {
        let level = |n| format!("fragment f{n} on User {{ ...f{0} ...f{0} }}", n + 1);
        let fragments: String = (0..levels).map(level).collect();
        format!("{{ viewer {{ ...f0 }} }} {fragments} fragment f{levels} on User {{ login }}")
    };
    for query in [
        doubling(40),
        "{ viewer { ...a } } fragment a on User { ...b } fragment b on User { ...a }".into(),
        format!(
            "{{ viewer {}{{ login }}{} }}",
            "{ ... ".repeat(5000),
            "}".repeat(5000)
        ),
        format!("{{ user(login: {}) {{ id }} }}", "[".repeat(5000)),
        format!("{{ viewer {{ {} }} }}", "id ".repeat(100_000)),
    ] {
        scene.unsent("too_large", || scene.ask(&query));
    }
    let repeated = format!(
        "query($a: ID!) {{ nodes(ids: [{}]) {{ id }} }}",
        "$a ".repeat(10_000)
    );
    scene.unsent("too_large", || {
        scene
            .agent
            .graphql(&repeated, json!({"a": "a".repeat(100_000)}))
    });
    assert_eq!(
        scene.ask(&doubling(4)).data(),
        json!({"viewer": {"login": "robot"}})
    );
}

#[test]
fn gh_may_ask_for_every_field_that_it_knows() {
    let Some(scene) = Scene::new().filter(|_| has("gh")) else {
        return;
    };
    let gh = |arguments: &str| format!("{QUIET} GH_REPO={} gh {arguments}", scene.repo.name);
    let repo_view = format!("repo view {}", scene.repo.name);
    for (command, expected) in [
        ("pr view 3", "granted"),
        ("pr list", "other"),
        ("issue view 1", "Second"),
        ("issue list", "Second"),
        ("issue status", "Second"),
        ("label list", "deploy"),
        ("release list", "[]"),
        (&repo_view, "All about"),
    ] {
        let offered = scene.agent.run(&gh(&format!("{command} --json"))).text;
        let names = offered.lines().filter_map(|line| line.strip_prefix("  "));
        let names = Vec::from_iter(names).join(",");
        let shown = scene.agent.ok(&gh(&format!("{command} --json {names}")));
        assert!(
            shown.contains(expected) && !shown.contains(HIDDEN),
            "{command}: {shown}"
        );
    }
    scene.agent.clone_repo(&scene.repo);
    let status = scene.agent.ok(&format!("cd work; {}", gh("pr status")));
    assert!(status.contains("granted"), "{status}");
}

#[test]
fn a_labelled_repository_shows_only_in_answers_that_give_its_label() {
    let Some(scene) = Scene::new() else { return };
    let (github, other) = (&scene.github, &scene.other);
    let rules = scene.repo.read_rules() + &other.read_rules() + "label = 'private'";
    let step_out =
        "issue(number: 1) { subIssues(first: 9) { nodes { title } } } parent { description }";
    let by_id = format!(
        "{{ node(id: {:?}) {{ ... on Issue {{ title }} }} }}",
        github.node(other, Kind::Item, 0)
    );
    let search = "{ search(type: ISSUE, query: \"is:issue\", first: 9) { nodes { ... on Issue { title } } } }";
    let asks = [
        (format!("{{ OWN {{ {step_out} }} }}"), false),
        (
            format!("{{ OWN {{ {step_out} }} b: OTHER {{ id }} }}"),
            true,
        ),
        (by_id, true),
        (search.to_owned(), true),
    ];
    let start = |task: &str| {
        scene
            ._broker
            .grant_to(task, &rules.replace("'forge'", "'github'"))
    };
    let is_labelled = |agent: &Agent| {
        agent.curl("https://effectgate.internal/task").json()["labels"]
            .get("private")
            .is_some()
    };
    for (index, (query, shows)) in asks.iter().enumerate() {
        let agent = start(&format!("query-{index}"));
        let shown = agent
            .graphql(&scene.spell(query), json!({}))
            .data()
            .to_string();
        assert_eq!(
            [shown.contains(HIDDEN), is_labelled(&agent)],
            [*shows; 2],
            "{query}: {shown}"
        );
    }
    let agent = start("rest");
    let fork = agent.curl(&github.api(&scene.repo)).is(200).json();
    assert_eq!(fork["parent"]["full_name"], other.name);
    assert!(fork["parent"]["description"].is_null() && !is_labelled(&agent));
    agent
        .curl("https://api.github.com/search/issues?q=is:issue")
        .is(200);
    assert!(is_labelled(&agent));
}
