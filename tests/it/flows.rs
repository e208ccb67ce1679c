//! Data origin: once a task has read what is labelled, the rules that wait for that label are closed.

use std::io::Read;
use std::net::TcpListener;

use serde_json::json;

use crate::support::*;

const SECRET: &str = "[[http]]\nservice = 'api'\nread = ['GET /secret/**']\nlabel = 'private'\n";
const PUBLIC: &str = "[[http]]\nservice = 'public'\nread = ['GET /**', 'POST /find']\nwrite = ['POST /notes']\ndeny_after = ['private']\n";

struct Scene {
    broker: Broker,
    public: Mock,
    _api: Mock,
}

impl Scene {
    fn new(settings: &str) -> Self {
        let (_api, public) = (Mock::start(API, numbered()), Mock::start(OTHER, numbered()));
        let services = _api.service("api") + &public.declared("public", "http");
        let broker = Broker::start(&(services + settings));
        Self {
            broker,
            public,
            _api,
        }
    }

    fn agent(&self, task: &str, head: &str) -> Agent {
        self.broker
            .grant_to(task, &format!("{head}\n{SECRET}{PUBLIC}"))
    }
}

fn read_secret(agent: &Agent) {
    agent.curl(&url("/secret/plan")).is(200);
}

fn look(agent: &Agent) -> Reply {
    agent.curl(&format!("https://{OTHER}/?q=plan"))
}

fn post(agent: &Agent) -> Reply {
    agent.curl(&format!("-d note https://{OTHER}/notes"))
}

#[test]
fn a_label_closes_reads_and_writes_and_outlasts_crashes_and_attempts() {
    let scene = Scene::new("");
    let agent = scene.agent("t", "");
    look(&agent).is(200);
    post(&agent).is(200);
    read_secret(&agent);
    scene.broker.restart();
    let refusal = post(&agent)
        .refused("flow_not_granted")
        .says("labelled \\\"private\\\"");
    assert_eq!(refusal.json()["rule"], "http[1].deny_after");
    look(&agent).refused("flow_not_granted");
    read_secret(&agent);

    let attempt = scene.broker.grant(PUBLIC);
    post(&attempt).refused("flow_not_granted");
    look(&attempt).refused("flow_not_granted");
    assert_eq!(scene.public.seen().len(), 2);
    assert_eq!(scene.broker.outcomes(), ["http committed"]);
    assert!(
        scene
            .broker
            .cli("task show --task t")
            .contains("carries the label private")
    );
    post(&scene.agent("other", "")).is(200);
}

#[test]
fn descendants_inherit_a_label_that_is_gained_later_and_ancestors_do_not() {
    let scene = Scene::new("");
    let (root, parent) = (
        scene.agent("root", ""),
        scene.agent("parent", "parent = 'root'"),
    );
    let _child = scene.agent("child", "parent = 'parent'");
    let heir = scene
        .broker
        .grant_to("heir", &format!("parent = 'child'\n{PUBLIC}"));
    look(&heir).is(200);
    read_secret(&parent);
    look(&heir).refused("flow_not_granted");
    post(&heir)
        .refused("flow_not_granted")
        .says("descends from \\\"parent\\\"");
    post(&root).is(200);
    let audited = scene.broker.audited("verdict", "labelled");
    assert_eq!(
        fields(&audited, &["task", "rule", "message"]),
        "parent http[0] private"
    );
}

#[test]
fn a_child_can_shed_neither_a_label_nor_what_it_closes() {
    let scene = Scene::new("");
    scene.agent("parent", "");
    for (dropped, key) in [
        ("label = 'private'", "http[0].label"),
        ("deny_after = ['private']", "http[1].deny_after"),
    ] {
        let rules = format!("{SECRET}{PUBLIC}").replace(dropped, "");
        scene.broker.0.write(
            "child.toml",
            format!("task = 'child'\nparent = 'parent'\n{rules}"),
        );
        scene.broker.cli_fails("grant issue child.toml", &[key]);
    }
}

#[test]
fn a_request_that_began_before_the_label_can_not_end_after_it() {
    let scene = Scene::new("");
    for (task, line) in [("writer", "POST /notes"), ("reader", "POST /find")] {
        let agent = scene.agent(task, "");
        let mut tunnel = agent.tunnel(OTHER);
        tunnel.send_head(line, &[&format!("Host: {OTHER}"), "Content-Length: 8"]);
        tunnel.send("the ");
        read_secret(&agent);
        tunnel.send("plan");
        tunnel.reply().unwrap().refused("flow_not_granted");
    }
    assert!(scene.public.seen().is_empty());
}

#[test]
fn another_spelling_of_a_path_gains_the_label_too() {
    let scene = Scene::new("");
    let rules = format!("{SECRET}{PUBLIC}[[http]]\nservice = 'api'\nread = ['GET /**']");
    let agent = scene.broker.grant(&rules);
    agent.curl(&url("/open")).is(200);
    post(&agent).is(200);
    agent.curl(&url("/Secret/plan")).is(200);
    post(&agent).refused("flow_not_granted");
}

#[test]
fn a_link_is_closed_with_the_rule_that_gave_it() {
    let store = Mock::start("store.example.test", numbered());
    let redirect = |_| answer(302, &[("location", "https://store.example.test/file")], "");
    let links = Mock::start("links.example.test", redirect);
    let scene = Scene::new(&(store.declared("store", "http") + &links.declared("links", "http")));
    let agent = scene.broker.grant(&format!(
        "{SECRET}[[http]]\nservice = 'links'\nread = ['GET /**']\nredirects = ['store.example.test']\ndeny_after = ['private']"
    ));
    agent.curl("https://links.example.test/file").is(302);
    agent.curl("https://store.example.test/file").is(200);
    read_secret(&agent);
    agent
        .curl("https://store.example.test/file")
        .refused("flow_not_granted");
    assert_eq!(store.seen().len(), 1);
}

#[test]
fn an_open_tunnel_passes_nothing_after_a_label_or_a_stop() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let scene = Scene::new(&format!(
        "[services.db]\nkind = 'tcp'\nurl = 'tcp://db.example.test:5432'\nconnect_to = '{address}'\n"
    ));
    let rules =
        format!("{SECRET}[[http]]\nservice = 'db'\ntunnel = true\ndeny_after = ['private']");
    let stop = |_: &Agent| drop(scene.broker.cli("writes stop --why drill"));
    for (code, close) in [
        ("flow_not_granted", &read_secret as &dyn Fn(&Agent)),
        ("writes_stopped", &stop),
    ] {
        let agent = scene.broker.grant_to(code, &rules);
        let mut wire = agent.connect("db.example.test:5432").unwrap();
        let (mut upstream, mut arrived) = (server.accept().unwrap().0, vec![0; 6]);
        wire.send("before");
        upstream.read_exact(&mut arrived).unwrap();
        close(&agent);
        wire.send("after");
        upstream.read_to_end(&mut arrived).unwrap();
        assert_eq!(arrived, b"before");
        agent
            .connect("db.example.test:5432")
            .err()
            .unwrap()
            .refused(code);
    }
}

#[test]
fn a_label_that_nothing_sets_is_refused_at_issue() {
    let scene = Scene::new("");
    let misspelt = format!(
        "task = 't'\n{SECRET}{}",
        PUBLIC.replace("'private'", "'privat'")
    );
    scene.broker.0.write("g.toml", misspelt);
    let words = ["g.toml:10", "would never close", "did you mean `private`?"];
    scene.broker.cli_fails("grant issue g.toml", &words);
}

#[test]
fn once_the_private_repository_is_read_the_public_one_takes_no_writes() {
    let Some(gitea) = Gitea::find() else { return };
    let (private, public, broker) = (gitea.repo(), gitea.repo(), Broker::start(&gitea.service()));
    for repo in [&private, &public] {
        gitea.open_issue(repo);
        gitea.send(
            "POST",
            &format!("/repos/{}/labels", repo.name),
            json!({"name": "seen", "color": "#000000"}),
        );
    }
    let closed = "deny_after = ['private']";
    let rules = format!(
        "{}label = 'private'\n[repo.issue_label]\nnames = ['seen']\non = [1]\n\
         {}{closed}\n[repo.comment]\non = [1]\n{closed}\n[repo.issue]\n[repo.label]\nnames = ['seen']\non = [1]\n{closed}",
        private.read_rules(),
        public.rules()
    );
    let post = |agent: &Agent, repo, path: &str, body: &str| {
        agent.curl(&format!(
            "{JSON} -d '{body}' {}/issues{path}",
            gitea.api(repo)
        ))
    };
    let (label, comment) = (r#"{"labels": ["seen"]}"#, r#"{"body": "The plan"}"#);
    let agent = broker.grant(&rules);
    agent.clone_repo(&public);
    let pushed = agent.push_work();
    post(&agent, &public, "/1/labels", label).is(200);
    agent.ok(&format!("git clone -q {} private", private.url));
    agent.commit();
    agent.git_fails(
        &format!("push origin HEAD:{BRANCH}"),
        &["flow_not_granted", "private"],
    );
    post(&agent, &public, "/1/comments", comment).refused("flow_not_granted");
    let id = &gitea.get(&public, "/labels")[0]["id"];
    post(
        &agent,
        &public,
        "",
        &format!(r#"{{"title": "A", "labels": [{id}]}}"#),
    )
    .refused("flow_not_granted");
    post(&agent, &public, "", r#"{"title": "A"}"#).is(201);
    agent.git("fetch");

    // The answer to a write shows the repository as well.
    let writer = broker.grant_to("writer", &rules);
    post(&writer, &private, "/1/labels", label).is(200);
    post(&writer, &public, "/1/comments", comment).refused("flow_not_granted");
    assert_eq!(public.tip(BRANCH), Some(pushed));
    assert!(gitea.comments(&public).is_empty());
}

#[test]
fn a_ceilings_labels_and_rates_bind_every_kind_of_rule() {
    let site = Site::new("ceiling = 'ceiling.toml'\n");
    let rules = "use = ['anthropic']\n[preset.anthropic]\ndeny_after = ['secret']
[[repo]]\nservice = 'github'\nname = 'acme/*'\nlabel = 'secret'
[repo.issue_label]\nnames = ['seen']\non = [1]
[repo.comment]\nrate = '5/m'\ndeny_after = [ 'secret' ]\n";
    site.0.write("ceiling.toml", rules);
    let grant = format!("task = 't'\n{}", rules.replace('*', "plans"));
    for (written, instead, excess) in [
        ("'5/m'", "'1/m'", None),
        ("'5/m'", "'6/m'", Some("repo[0].comment.rate goes beyond")),
        (
            "deny_after = [ 'secret' ]",
            "",
            Some("repo[0].comment.deny_after goes beyond"),
        ),
        (
            "deny_after = ['secret']",
            "",
            Some("preset.anthropic.deny_after goes beyond"),
        ),
        (
            "label = 'secret'",
            "label = 'other'",
            Some("repo[0].label goes beyond"),
        ),
        (
            "on = [1]",
            "on = [2]",
            Some("repo[0].label.on[0] goes beyond"),
        ),
        (
            "[repo.issue_label]",
            "[repo.label]",
            Some("write the table as [repo.issue_label]"),
        ),
    ] {
        site.0.write("g.toml", grant.replace(written, instead));
        match excess {
            Some(words) => site.cli_fails("check g.toml", &[words]),
            None => drop(site.cli("check g.toml")),
        }
    }
}
