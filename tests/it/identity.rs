//! CI jobs exchange an OpenID Connect token for a task token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use crate::pipelines::gitlab_before_script;
use crate::support::local::server::Server;
use crate::support::*;

const GITHUB: &str = "token.actions.githubusercontent.com";

const RULE: &str = "
grant = 'job.toml'
claims = { repository = 'acme/*', ref = ['refs/heads/main', 'refs/tags/*'] }
set = { repo = '${repository}', area = 'by-${actor}' }
inputs = { issue = '[0-9]+' }
";

const TEMPLATE: &str = "
# A ${name} in a comment is no value.
task = '${repo}#${issue}'
[[http]]
service = 'api'
read = ['GET /v1/${area}/**']
";

struct Ci {
    broker: Broker,
    issuer: IdentityIssuer,
    api: Mock,
}

impl Ci {
    fn start() -> Self {
        let (issuer, api) = (IdentityIssuer::start(GITHUB), Mock::start(API, numbered()));
        let site = Site::new(&(api.service("api") + REVERSE + &issuer.trust() + RULE));
        site.0.write("job.toml", TEMPLATE);
        let broker = Broker::start_at(site);
        Self {
            broker,
            issuer,
            api,
        }
    }

    /// A new job's token, with these claims changed.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({
            "sub": "repo:acme@1/parser@2:ref:refs/heads/main", "repository": "acme/parser",
            "ref": "refs/heads/main", "actor": "dev-1", "run_id": "7", "run_attempt": "1",
            "check_run_id": fastrand::u64(..),
        });
        (claims.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
        self.issuer.token(&claims)
    }

    fn url(&self) -> String {
        format!("http://{}", self.broker.listeners()[0])
    }

    fn exchange(&self, token: &str) -> Reply {
        self.exchange_for(token, json!({"issue": "1"}))
    }

    fn exchange_for(&self, token: &str, set: Value) -> Reply {
        let body = json!({"token": token, "set": set});
        Shell::new().curl(&format!("-d '{body}' {}/-/exchange", self.url()))
    }

    /// A shell that has the program and the gateway's address, and no settings or secret.
    fn job(&self, variables: &[(&str, &str)]) -> Shell {
        let (mut job, own) = (Shell::new(), &self.broker.0.env);
        let url = self.url();
        let given = [
            ("PATH", &*own["PATH"]),
            ("SSL_CERT_FILE", &own["SSL_CERT_FILE"]),
            ("EFFECTGATE_URL", &url),
        ];
        let given = given.iter().chain(variables);
        (job.env).extend(given.map(|(name, value)| (name.to_string(), value.to_string())));
        job.env
            .insert("TMPDIR".into(), job.path("").display().to_string());
        job
    }
}

#[test]
fn a_job_gets_the_template_with_its_claims_as_literals() {
    let ci = Ci::start();
    let token = ci.token(json!({"actor": "*"}));
    let job = ci.job(&[("EFFECTGATE_ID_TOKEN", &token)]);
    job.ok("effectgate exchange --set issue=12 > exports");
    let get = |path: &str| format!(". ./exports; curl -sS --fail-with-body {path}");
    job.ok(&get(&format!("'{}'", url("/v1/by-*/x"))));
    job.ok(&get(
        "-u x:$EFFECTGATE_TOKEN \"$EFFECTGATE_URL_API/v1/by-*/y\"",
    ));
    job.fails(&get(&url("/v1/by-dev-2/x")), &["request_not_granted"]);
    assert_eq!(ci.api.lines(), ["GET /v1/by-*/x", "GET /v1/by-*/y"]);

    assert_eq!(
        ci.broker.audited("rule", "trust[0]")["task"],
        "acme/parser#12"
    );
    let ledger = std::fs::read(ci.broker.state("ledger.redb")).unwrap();
    let kept = |text: &str| memchr::memmem::find(&ledger, text.as_bytes()).is_some();
    assert!(kept("https://github.com/acme/parser/actions/runs/7"));
    assert!(!kept(&token) && !format!("{:?}", ci.broker.audit()).contains(&token));
    assert!(!job.path(".local").exists());
}

#[test]
fn a_token_is_exchanged_once_under_a_race_and_across_a_restart() {
    let ci = Ci::start();
    let token = ci.token(json!({}));
    let replies = race(8, |_| ci.exchange(&token));
    let (won, lost): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 200);
    assert_eq!(won.len(), 1);
    assert!(
        lost.iter()
            .all(|reply| reply.code() == Some("identity_spent"))
    );
    assert_eq!(ci.issuer.mock.seen().len(), 2);
    ci.broker.restart();
    ci.exchange(&token).refused("identity_spent");
    assert_eq!(
        ci.exchange(&ci.token(json!({}))).is(200).json()["attempt"],
        2
    );
}

#[test]
fn one_job_does_not_get_fresh_budgets_by_naming_other_tasks() {
    let ci = Ci::start();
    let of_job = |id: u32, issue: &str| {
        ci.exchange_for(
            &ci.token(json!({"check_run_id": id})),
            json!({"issue": issue}),
        )
    };
    of_job(1, "1").is(200);
    of_job(1, "2")
        .refused("identity_spent")
        .says("other values");
    of_job(1, "1").is(200);
    of_job(2, "2").is(200);
}

#[test]
fn a_token_that_bought_nothing_can_be_used_again() {
    let (issuer, forge) = (IdentityIssuer::start(GITHUB), GitServer::start());
    let repo = forge.repo();
    let rule = "grant = 'job.toml'\nclaims = { repository_owner_id = '1' }";
    let site = Site::new(&(forge.service() + REVERSE + &issuer.trust() + rule));
    (site.0).write(
        "job.toml",
        format!("task = 't'\n{}base = 'next'", repo.rules()),
    );
    let broker = Broker::start_at(site);
    let ci = Ci {
        broker,
        issuer,
        api: Mock::start(API, numbered()),
    };
    let token = ci.token(json!({"repository_owner_id": 1}));
    (ci.exchange_for(&token, json!({})).refused_somehow()).says("no such branch");
    repo.meanwhile("git push -q origin main:next");
    ci.exchange_for(&token, json!({})).is(200);
}

#[test]
fn only_a_valid_token_that_fits_a_rule_is_exchanged() {
    let ci = Ci::start();
    let now = get_current_timestamp();
    for (changes, words) in [
        (
            json!({"iss": "https://issuer.example.test"}),
            "names the issuer",
        ),
        (json!({"aud": "https://github.com/acme"}), "the audience is"),
        (json!({"aud": null}), "no claim aud"),
        (json!({"exp": now - 120}), "has expired"),
        (json!({"exp": null}), "no claim exp"),
        (json!({"nbf": now + 600}), "not valid yet"),
        (
            json!({"repository": "acme-evil/parser"}),
            "the claim repository is",
        ),
        (
            json!({"repository": ["acme/parser"]}),
            "no claim repository",
        ),
        (json!({"ref": "refs/heads/main-2"}), "the claim ref is"),
        (json!({"actor": null}), "no claim actor"),
    ] {
        (ci.exchange(&ci.token(changes))
            .refused("identity_not_trusted"))
        .says(words);
    }
    let token = ci.token(json!({"aud": ["other", AUDIENCE], "ref": "refs/tags/v1"}));
    for (set, words) in [
        (json!({}), "--set issue=VALUE"),
        (json!({"issue": "1\n2"}), "issue may not be"),
        (json!({"issue": "1", "repo": "acme/secret"}), "may not set"),
    ] {
        let body = json!({"token": token, "set": set});
        let shell = Shell::new();
        shell.write("body", body.to_string());
        let reply = shell.curl(&format!("-d @body {}/-/exchange", ci.url()));
        reply.refused("identity_not_trusted").says(words);
    }
    for forged in forgeries(&token, &ci.token(json!({}))) {
        ci.exchange(&forged).refused("identity_not_trusted");
    }
    assert!(
        ci.broker
            .audit()
            .iter()
            .all(|line| line["verdict"] == "refused")
    );
    ci.exchange(&token).is(200);
}

/// `token`'s claims, without the issuer's signature of them.
fn forgeries(token: &str, other: &str) -> Vec<String> {
    let [header, payload, _] = <[&str; 3]>::try_from(Vec::from_iter(token.split('.'))).unwrap();
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap()).unwrap();
    let own_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)
        .unwrap()
        .serialize_pem();
    let signed = |algorithm, id: &str, key: EncodingKey| {
        let mut header = Header::new(algorithm);
        header.kid = Some(id.into());
        jsonwebtoken::encode(&header, &claims, &key).unwrap()
    };
    let own_key = || EncodingKey::from_rsa_pem(own_key.as_bytes()).unwrap();
    let unsigned = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none","kid":"first"}"#);
    vec![
        format!("{header}.{payload}.{}", other.rsplit('.').next().unwrap()),
        format!("{header}.{payload}."),
        format!("{unsigned}.{payload}."),
        signed(
            Algorithm::HS256,
            "first",
            EncodingKey::from_secret(&[7; 32]).unwrap(),
        ),
        signed(Algorithm::RS256, "first", own_key()),
        signed(Algorithm::RS256, "second", own_key()),
        "no token".into(),
    ]
}

#[test]
fn keys_come_only_from_the_issuers_own_origin() {
    let (issuer, elsewhere) = (
        IdentityIssuer::start(GITHUB),
        Mock::at("http://x", "", numbered()),
    );
    let description =
        json!({"issuer": issuer.url, "jwks_uri": format!("http://{}/", elsewhere.address())});
    let mock = Mock::start(GITHUB, move |_| answer(200, &[], description.to_string()));
    let issuer = IdentityIssuer { mock, ..issuer };
    let site = Site::new(&(REVERSE.to_owned() + &issuer.trust() + RULE));
    site.0.write("job.toml", TEMPLATE);
    let ci = Ci {
        broker: Broker::start_at(site),
        issuer,
        api: elsewhere,
    };
    (ci.exchange(&ci.token(json!({})))
        .stopped(502, "upstream_failed"))
    .says("is not at");
    assert!(ci.api.seen().is_empty());
}

#[test]
fn the_github_action_asks_the_runner_for_a_token_and_sets_up_later_steps() {
    let ci = Ci::start();
    let token = ci.token(json!({}));
    let runner = Server::start(None, move |request| {
        let expected = "/id?api-version=2.0&audience=https%3A%2F%2Fgateway.example.test";
        match (request.uri() == expected, header(&request, "authorization")) {
            (true, "Bearer runner") => answer(200, &[], json!({"value": token}).to_string()),
            _ => answer(401, &[], ""),
        }
    });
    let runner = runner.unwrap();
    let mut job = ci.job(&[
        (
            "ACTIONS_ID_TOKEN_REQUEST_URL",
            &format!("http://{}/id?api-version=2.0", runner.address),
        ),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "runner"),
        ("GITHUB_ENV", "github.env"),
        ("GATEWAY_URL", &ci.url()),
        ("GATEWAY_AUDIENCE", AUDIENCE),
        ("GATEWAY_VALUES", "issue=5\n"),
        ("GATEWAY_PROXY", "true"),
    ]);
    job.env
        .insert("RUNNER_TEMP".into(), job.path("temp").display().to_string());
    let log = job.ok(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/github/exchange"
    ));
    let written = std::fs::read_to_string(job.path("github.env")).unwrap();
    for lines in Vec::from_iter(written.lines()).chunks(3) {
        let (name, end) = lines[0].split_once("<<").unwrap();
        assert_eq!(lines[2], end);
        job.env.insert(name.into(), lines[1].into());
    }
    assert_eq!(log, format!("::add-mask::{}", job.env["EFFECTGATE_TOKEN"]));
    job.curl(&url("/v1/by-dev-1/x")).is(200);
}

#[test]
fn a_value_in_the_gitlab_template_is_only_ever_a_value() {
    let (ci, elsewhere) = (Ci::start(), Mock::at("http://x", "", numbered()));
    let (token, other) = (ci.token(json!({})), elsewhere.address());
    let job = |set: &str| ci.job(&[("EFFECTGATE_ID_TOKEN", &token), ("EFFECTGATE_SET", set)]);
    for (gap, words) in [(" ", "issue may not be"), ("\n", "NAME=VALUE")] {
        job(&format!("issue=1{gap}http://{other}")).fails(&gitlab_before_script(), &[words]);
    }
    assert!(elsewhere.seen().is_empty());
    job("issue=1").ok(&(gitlab_before_script() + "test -n \"$EFFECTGATE_TOKEN\""));
}

#[test]
fn a_gitlab_job_that_could_use_its_job_token_does_not_start_unless_that_is_accepted() {
    let (ci, gitlab) = (Ci::start(), Mock::at("http://x", "", numbered()));
    let mut job = ci.job(&[
        ("EFFECTGATE_ID_TOKEN", &ci.token(json!({}))),
        ("EFFECTGATE_SET", "issue=1"),
        (
            "CI_SERVER_URL",
            &format!("http://{}/gitlab", gitlab.address()),
        ),
        ("CI_DEPLOY_PASSWORD", "deploying"),
    ]);
    job.fails(&gitlab_before_script(), &["without the gateway"]);
    job.env
        .insert("EFFECTGATE_DIRECT_ROUTE".into(), "allow".into());
    assert!(
        !job.ok(&(gitlab_before_script() + "env"))
            .contains("deploying")
    );
}

#[test]
fn an_answer_that_a_shell_or_a_runner_would_act_on_is_not_printed() {
    let ci = Ci::start();
    let honest = ci.exchange(&ci.token(json!({}))).is(200).json();
    for (key, value, words) in [
        (
            "env",
            json!({"A=1; echo ran; B": "x"}),
            "no variable's name",
        ),
        ("token", json!("a\n::warning::ran"), "not a task token"),
    ] {
        let mut changed = honest.clone();
        changed[key] = value;
        let gateway = Mock::at("http://x", "", move |_| {
            answer(200, &[], changed.to_string())
        });
        let job = ci.job(&[("EFFECTGATE_ID_TOKEN", "any")]);
        for options in ["", "--github-env printed"] {
            let url = format!("http://{}", gateway.address());
            job.fails(
                &format!("effectgate exchange {url} --no-proxy {options} >> printed"),
                &[words],
            );
        }
        assert_eq!(job.ok("cat printed"), "");
    }
}

#[test]
fn settings_that_would_give_remote_jobs_a_dead_proxy_are_pointed_out() {
    let issuer = IdentityIssuer::start(GITHUB);
    let site = |top: &str| {
        let site = Site::new(&format!(
            "{top}{REVERSE}url = '{AUDIENCE}'\n{}{RULE}",
            issuer.trust()
        ));
        site.0.write(
            "job.toml",
            TEMPLATE.replace("service = 'api'", &format!("host = '{API}'")),
        );
        site
    };
    let (dead, words) = (site(""), "their own loopback");
    dead.cli_fails("check effectgate.toml --strict", &[words]);
    assert!(Broker::start_at(dead).log().contains(words));
    site("advertise = 'gateway.example.test:3128'").cli("check effectgate.toml --strict");
}

#[test]
fn the_command_says_what_a_job_lacks() {
    let ci = Ci::start();
    ci.job(&[])
        .fails("effectgate exchange", &["id-token: write", "id_tokens"]);
    let job = ci.job(&[("EFFECTGATE_ID_TOKEN", &ci.token(json!({})))]);
    job.fails(
        "effectgate exchange",
        &["identity_not_trusted", "--set issue=VALUE"],
    );
    job.fails("effectgate exchange $EFFECTGATE_URL/api", &["no path"]);
    let exports = job.ok("effectgate exchange --set issue=1 --no-proxy");
    assert!(
        exports.contains("EFFECTGATE_URL_API=") && !exports.contains("PROXY"),
        "{exports}"
    );
}

#[test]
fn a_rule_that_is_too_wide_or_does_not_fit_its_template_is_refused() {
    let rule = |issuer: &str, more: &str| {
        let site = Site::new(&format!(
            "{REVERSE}[[trust]]\nissuer = '{issuer}'\naudience = 'a'\ngrant = 'job.toml'\n{more}"
        ));
        site.0.write("job.toml", "task = '${name}'");
        site
    };
    let (github, own) = (&*format!("https://{GITHUB}"), "https://ci.example.test");
    let every = "every repository";
    for (issuer, more, words) in [
        (github, "set.name = 'x'", every),
        (
            github,
            "set.name = 'x'\nclaims.ref = 'refs/heads/main'",
            every,
        ),
        (
            github,
            "set.name = 'x'\nclaims.repository = ['acme/*', '*/parser']",
            every,
        ),
        (
            "https://GitLab.com.",
            "set.name = 'x'\nprivate_issuer = true",
            every,
        ),
        (own, "set.name = 'x'", "private_issuer"),
        ("http://ci.example.test", "", "https"),
        (
            github,
            "claims.repository_id = '1'",
            "neither `set` nor `inputs`",
        ),
        (github, "set = { name = 'x', nome = 'y' }", "has no ${nome}"),
        (
            github,
            "set.name = 'x'\nclaims.repository_id = 1",
            "a string",
        ),
    ] {
        rule(issuer, more).cli_fails("check effectgate.toml", &[words]);
    }
    rule(own, "set.name = 'x'\nprivate_issuer = true").cli("check effectgate.toml");
    rule(github, "set.name = 'x'\nclaims.repository_id = '1'").cli("check effectgate.toml");
}
