//! Pipelines as they are: a CI job with no route but the gateway, official SDKs, and `deploy/`.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::*;

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

pub fn gitlab_before_script() -> String {
    let template = shipped("deploy/gitlab/effectgate.yml");
    template.split_once("    - |\n").unwrap().1.to_owned()
}

const GATEWAY: &str = "
advertise = '127.0.0.1:3128'
[[listeners]]
kind = 'proxy'
listen = 'unix:proxy.sock'
[[listeners]]
kind = 'reverse'
listen = 'unix:reverse.sock'
";

const RULE: &str = "
grant = 'fix-issue.toml'
claims = { namespace_id = '72', ref_protected = 'true' }
set = { service = 'forge', repo = '${project_path}' }
inputs = { issue = '[0-9]+' }
";

/// The job's network has only loopback, where two ports lead to the gateway's sockets.
const NETWORK: &str = "
ip link set lo up
socat TCP-LISTEN:3128,bind=127.0.0.1,fork UNIX-CONNECT:$SOCKETS/proxy.sock &
socat TCP-LISTEN:8080,bind=127.0.0.1,fork UNIX-CONNECT:$SOCKETS/reverse.sock &
for port in 3128 8080; do socat /dev/null TCP:127.0.0.1:$port,retry=600,interval=0.1; done
if curl -sk --noproxy '*' $FORGE/api/v1/version; then echo 'The forge is in reach.'; exit 1; fi
";

/// It knows nothing of the gateway.
const WORK: &str = r#"
title=$(curl -fsS $FORGE/api/v1/repos/$REPO/issues/1 | grep -o 'It is broken')
git clone -q $FORGE/$REPO.git work
cd work
echo "Mended by job $JOB" > fix.txt
git add .
git commit -qm "Mend: $title"
if git push -q origin HEAD:main 2> ../refusal; then exit 1; fi
grep -q ref_not_granted ../refusal
git push -q --force origin HEAD:agent/fix-1
curl -fsS -o /dev/null -d 'title=Mend+it&head=agent/fix-1&base=main' $FORGE/api/v1/repos/$REPO/pulls
git rev-parse HEAD
"#;

#[test]
fn a_job_with_no_other_route_turns_an_issue_into_one_pull_request_however_often_it_runs() {
    let Some(gitea) = Gitea::find().filter(|_| has("socat") && has("ip") && has("unshare")) else {
        return;
    };
    let (repo, issuer) = (gitea.repo(), IdentityIssuer::start("gitlab.example.test"));
    gitea.open_issue(&repo);
    let main = repo.tip("main");
    let site = Site::new(&(GATEWAY.to_owned() + &gitea.service() + &issuer.trust() + RULE));
    (site.0).write("fix-issue.toml", shipped("policy/fix-issue.toml"));
    let broker = Broker::start_at(site);
    let before_script = gitlab_before_script();
    let by_base_url = "FORGE=http://task:$EFFECTGATE_TOKEN@${EFFECTGATE_URL_FORGE#http://}";

    for (number, proxy, change) in [(1, "", ""), (2, "", ""), (3, "false", by_base_url)] {
        let claims = json!({"namespace_id": "72", "project_path": repo.name, "ref_protected": "true",
                            "pipeline_id": "574", "job_id": number.to_string()});
        let mut job = Shell::new();
        let variables = [
            ("PATH", broker.0.env["PATH"].clone()),
            ("SSL_CERT_FILE", broker.0.env["SSL_CERT_FILE"].clone()),
            ("TMPDIR", job.path("").display().to_string()),
            ("SOCKETS", broker.0.path("").display().to_string()),
            ("EFFECTGATE_URL", "http://127.0.0.1:8080".into()),
            ("EFFECTGATE_SET", "issue=1\n".into()),
            ("EFFECTGATE_PROXY", proxy.into()),
            ("CI_SERVER_URL", gitea.url.clone()),
            ("EFFECTGATE_ID_TOKEN", issuer.token(&claims)),
            ("FORGE", gitea.url.clone()),
            ("REPO", repo.name.clone()),
            ("JOB", number.to_string()),
        ];
        (job.env).extend(variables.map(|(name, value)| (name.into(), value)));
        job.write(
            "job",
            [NETWORK, &before_script, change, "env > variables", WORK].join("\n"),
        );
        // When the job's shell ends, so does everything in its namespace of processes.
        let commit = job.ok("unshare --map-root-user --net --pid --kill-child sh -e job");

        let held = fs::read_to_string(job.path("variables")).unwrap();
        assert!(!held.contains(&gitea_token().unwrap()) && !held.contains("ID_TOKEN"));
        let branches = repo
            .refs()
            .into_keys()
            .filter(|name| name.starts_with("refs/heads/"));
        assert_eq!(
            Vec::from_iter(branches),
            ["refs/heads/agent/fix-1", "refs/heads/main"]
        );
        assert_eq!(
            (repo.tip("agent/fix-1"), repo.tip("main")),
            (Some(commit), main.clone())
        );
        assert_eq!(
            gitea
                .get(&repo, "/pulls?state=all")
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
}

/// Runs one line of Python, which has the SDKs and `base` and `key`. It gives what that prints.
fn python(line: &str) -> String {
    format!(
        "sdk-python -W error::UserWarning -c 'import os; base, key = os.environ[\"BASE\"], os.environ[\"KEY\"]; {line}'"
    )
}

#[test]
fn python_gitlab_pages_and_writes_with_only_its_url_and_token_changed() {
    if !has("sdk-python") {
        return;
    }
    let gitlab = GitLab::start();
    let (repo, broker) = (gitlab.repo(), Broker::start(&(gitlab.service() + REVERSE)));
    for number in 1..=5 {
        gitlab.post(
            &repo,
            "/issues",
            json!({"title": format!("Fault {number}")}),
        );
    }
    let rules = repo.read_rules() + "[repo.comment]\non = [1]";
    let client = broker.grant(&rules).with_base_url("forge");
    let in_project = |line: &str| {
        let name = &repo.name;
        python(&format!(
            r#"import gitlab; p = gitlab.Gitlab(base, private_token=key).projects.get("{name}"); {line}"#
        ))
    };
    let comment = |issue: u32| format!(r#"p.issues.get({issue}).notes.create(dict(body="Seen."))"#);
    let listed = format!(
        "{}; print([i.iid for i in p.issues.list(per_page=2, get_all=True)])",
        comment(1)
    );
    assert_eq!(client.ok(&in_project(&listed)), "[5, 4, 3, 2, 1]");
    assert!(
        gitlab
            .mock
            .lines()
            .iter()
            .any(|line| line.contains("page=3"))
    );
    client.fails(
        &in_project(&comment(2)),
        &["GitlabCreateError: 403: policy_denied"],
    );
    let notes = |issue: u32| {
        gitlab
            .get(&repo, &format!("/issues/{issue}/notes"))
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!((notes(1), notes(2)), (1, 0));
}

#[test]
fn pygithub_follows_the_urls_in_githubs_answers() {
    let Some(github) = GitHub::start().filter(|_| has("sdk-python")) else {
        return;
    };
    let repo = github.repo();
    github.furnish(&repo);
    let broker = github.broker_with(REVERSE);
    let rules = repo.read_rules() + "[repo.comment]\non = [2]";
    let client = GitHub::grant(&broker, &rules).with_base_url("github");
    let comment = |issue: u32| {
        let name = &repo.name;
        python(&format!(
            r#"import github; g = github.Github(base_url=base + "/api/v3", auth=github.Auth.Token(key)); g.get_repo("{name}").get_issue({issue}).create_comment("Seen.")"#
        ))
    };
    client.ok(&comment(2));
    client.fails(&comment(1), &["request_not_granted"]);
    assert_eq!(broker.outcomes(), ["comment committed"]);
}

#[test]
fn anthropics_sdk_calls_and_streams_with_only_its_url_and_key_changed() {
    if !has("sdk-python") {
        return;
    }
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": "m",
        "content": [{"type": "text", "text": "Hello"}], "usage": {"input_tokens": 3, "output_tokens": 1}});
    let mock = Mock::start("api.anthropic.com", move |request| {
        if !String::from_utf8_lossy(request.body()).contains("\"stream\":true") {
            return answer(
                200,
                &[("content-type", "application/json")],
                message.to_string(),
            );
        }
        let events = [
            json!({"type": "message_start", "message": message}),
            json!({"type": "message_stop"}),
        ];
        let events = events.map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap()
            )
        });
        answer(
            200,
            &[("content-type", "text/event-stream")],
            events.concat(),
        )
    });
    let mut site = Site::new(&format!(
        "[services.anthropic]\n{}{REVERSE}",
        mock.dialling()
    ));
    site.0
        .env
        .insert("ANTHROPIC_API_KEY".into(), CANARY.clone());
    let broker = Broker::start_at(site);
    let client = broker
        .grant("use = ['anthropic']")
        .with_base_url("anthropic");
    let calls = r#"import anthropic; c = anthropic.Anthropic(base_url=base, api_key=key); ask = dict(model="m", max_tokens=9, messages=[dict(role="user", content="Hi")]); print(c.messages.create(**ask).content[0].text, [e.type for e in c.messages.create(stream=True, **ask)]); c.messages.batches.list()"#;
    let printed = "Hello ['message_start', 'message_stop']";
    client.fails(
        &python(calls),
        &[printed, "PermissionDeniedError", "request_not_granted"],
    );
    assert_eq!(mock.lines(), ["POST /v1/messages"; 2]);
    assert!(
        mock.seen()
            .iter()
            .all(|request| header(request, "x-api-key") == *CANARY)
    );
}

#[test]
fn the_shipped_settings_start_a_broker() {
    let paths =
        regex::Regex::new(r"/var/lib/effectgate|/run/credentials/effectgate.service").unwrap();
    let ports = regex::Regex::new(r#"listen = "[^"]*""#).unwrap();
    for folder in ["docker", "kubernetes", "systemd"] {
        let mut site = Site::new("");
        let settings = shipped(&format!("deploy/{folder}/effectgate.toml"));
        let settings = paths.replace_all(&settings, "here");
        (site.0).write(
            "effectgate.toml",
            &*ports.replace_all(&settings, "listen = '127.0.0.1:0'"),
        );
        (site.0).write("fix-issue.toml", shipped("policy/fix-issue.toml"));
        site.0
            .ok("mkdir -m 700 here; echo made-up-for-the-forge > here/forge-token");
        site.0.env.insert("FORGE_TOKEN".into(), CANARY.clone());
        let broker = Broker::start_at(site);
        let asked = format!("http://{}/forge/", broker.listeners()[0]);
        broker.0.curl(&asked).stopped(401, "key_required");
    }
}
