//! OAuth 2.0 clients and Google's accounts.

use serde_json::json;

use super::*;

const TOKEN_URL: &str = "https://other.example.test/oauth/token";
const GOOGLE: &str = "https://oauth2.googleapis.com/token";

struct Scene {
    agent: Agent,
    broker: Broker,
    api: Mock,
    issuer: Mock,
    tokens: Tokens,
}

impl Scene {
    /// A client whose tokens last `seconds`. `more` are further keys of its table.
    fn oauth(seconds: u64, more: &str) -> Self {
        let tokens = Tokens::default();
        let issuer = Mock::start(OTHER, issuer(tokens.clone(), seconds));
        let keys = format!(
            "token_url = '{TOKEN_URL}'\nclient_id = 'my app'\n\
             client_secret = {{ file = 'secret' }}\nscopes = ['read', 'write']\n{more}"
        );
        let files = [
            ("secret", &*secret("a+b")),
            ("refresh", &secret("refresh0")),
        ];
        Self::start(tokens, issuer, "oauth2", &keys, &files)
    }

    fn google(key_file: &Value) -> Self {
        let tokens = Tokens::default();
        let minted = tokens.clone();
        let issuer = Mock::start("oauth2.googleapis.com", move |request| {
            let mut order = form(&request);
            if let Some(assertion) = order["assertion"].as_str() {
                order["assertion"] = json!(verified(assertion));
            }
            json_answer(
                200,
                json!({"access_token": minted.mint(order, 3599), "expires_in": 3599}),
            )
        });
        let files = [("key.json", &*key_file.to_string())];
        Self::start(tokens, issuer, "google", "key_file = 'key.json'", &files)
    }

    fn start(tokens: Tokens, issuer: Mock, kind: &str, keys: &str, files: &[(&str, &str)]) -> Self {
        let minted = tokens.clone();
        let api = Mock::start(API, move |request| match minted.shown(&request) {
            Some(_) if request.uri().path() == "/v1/plain" => answer(200, &[], ""),
            Some((number, _)) => json_answer(200, json!({"token": number, "all": minted.values()})),
            None => answer(401, &[], ""),
        });
        let (service, dialling) = (api.declared("api", "http"), issuer.dialling());
        let settings = format!("{service}[services.api.credential.{kind}]\n{dialling}{keys}");
        let broker = broker_with(&settings, files);
        Self {
            agent: broker.grant(RULES),
            broker,
            api,
            issuer,
            tokens,
        }
    }

    /// The number of the token that a read goes out with.
    #[track_caller]
    fn read(&self) -> u64 {
        let reply = self.agent.curl(&url("/v1/me")).is(200);
        reply.json()["token"].as_u64().unwrap()
    }
}

fn form(request: &Request<Bytes>) -> Value {
    form_urlencoded::parse(request.body())
        .into_owned()
        .collect()
}

/// Takes each refresh token only once.
fn issuer(tokens: Tokens, seconds: u64) -> impl Fn(Request<Bytes>) -> Answer {
    let encoded = format!("my+app:{}", secret("a%2Bb"));
    let basic = format!("Basic {}", BASE64_STANDARD.encode(encoded));
    move |request| {
        let (order, count) = (form(&request), tokens.orders().len());
        let in_body = order["client_id"] == "my app" && order["client_secret"] == secret("a+b");
        if (header(&request, "authorization") == basic) == in_body {
            let said = format!("not {}", header(&request, "authorization"));
            return json_answer(
                401,
                json!({"error": "invalid_client", "error_description": said}),
            );
        }
        if request.uri() == "/oauth/revoke" {
            let number = tokens
                .values()
                .iter()
                .position(|token| order["token"] == *token);
            tokens.revoke(number.unwrap());
            return answer(200, &[], "");
        }
        let refreshes = order["grant_type"] == "refresh_token";
        if refreshes && order["refresh_token"] != secret(format!("refresh{count}")) {
            return json_answer(400, json!({"error": "invalid_grant"}));
        }
        let next = refreshes.then(|| secret(format!("refresh{}", count + 1)));
        let token = tokens.mint(order, seconds);
        json_answer(
            200,
            json!({"access_token": token, "expires_in": seconds, "refresh_token": next}),
        )
    }
}

#[test]
fn one_token_serves_every_request_and_none_is_minted_for_a_refusal() {
    for client_auth in ["", "client_auth = 'body'"] {
        let scene = Scene::oauth(3600, client_auth);
        scene
            .agent
            .curl(&url("/admin"))
            .refused("request_not_granted");
        assert_eq!(scene.issuer.seen().len(), 0);
        assert_eq!(race(8, |_| scene.read()), [0; 8]);
        let [order] = &scene.tokens.orders()[..] else {
            panic!()
        };
        assert_eq!(
            fields(order, &["grant_type", "scope"]),
            "client_credentials read write"
        );
    }
}

#[test]
fn a_token_that_lasts_five_seconds_is_renewed_and_the_older_ones_stay_hidden() {
    let scene = Scene::oauth(5, "");
    eventually("a third token", || (scene.read() >= 2).then_some(()));
    let first = &scene.tokens.values()[0];
    scene.broker.0.ok(&format!(
        "echo {first} >{}",
        scene.agent.path("stolen").display()
    ));
    scene
        .agent
        .curl(&format!("{}$(cat stolen)", url("/v1/")))
        .is(200);
    scene
        .broker
        .audited("path", &format!("/v1/{}", "*".repeat(first.len())));
}

#[test]
fn a_push_after_the_clones_token_has_expired_gets_a_new_one() {
    let tokens = Tokens::default();
    let (issuer, minted) = (
        Mock::start(OTHER, issuer(tokens.clone(), 3)),
        tokens.clone(),
    );
    let server = GitServer::behind(move |request| {
        minted
            .shown(request)
            .is_none()
            .then(|| answer(401, &[], ""))
    });
    let settings = format!(
        "{}[services.forge.credential.oauth2]\n{}token_url = '{TOKEN_URL}'\n\
         client_id = 'my app'\nclient_secret = {{ file = 'secret' }}",
        server.mock.declared("forge", "git"),
        issuer.dialling()
    );
    let (broker, repo) = (
        broker_with(&settings, &[("secret", &secret("a+b"))]),
        server.repo(),
    );
    let agent = broker.grant(&repo.rules());
    agent.clone_repo(&repo);
    tokens.await_live(&[]);
    let pushed = agent.push_work();
    assert_eq!(repo.tip(BRANCH), Some(pushed));
}

#[test]
fn a_token_that_the_service_rejects_is_replaced_within_the_request() {
    let scene = Scene::oauth(3600, "");
    assert_eq!(scene.read(), 0);
    scene.tokens.revoke(0);
    assert_eq!(scene.read(), 1);
    scene.tokens.revoke(1);
    scene
        .agent
        .curl(&format!("-d a {}", url("/v1/invoices")))
        .is(200);
    assert_eq!(scene.broker.outcomes(), ["http committed"]);
}

#[test]
fn nothing_goes_out_while_the_issuer_fails_or_refuses() {
    let scene = Scene::oauth(3600, "");
    scene.issuer.fail(Fault::LoseRequest);
    scene.issuer.fail(Fault::LoseRequest);
    let reply = scene.agent.curl(&format!("-d a {}", url("/v1/invoices")));
    reply
        .stopped(502, "credential_unavailable")
        .says("gave no answer");
    assert_eq!(
        (scene.api.seen().len(), scene.broker.effects().len()),
        (0, 0)
    );
    scene.read();

    scene.broker.0.write("secret", secret("wrong"));
    scene.broker.restart();
    let reply = scene.agent.curl(&url("/v1/me"));
    reply
        .stopped(502, "credential_unavailable")
        .says("not Basic ****");
}

#[test]
fn a_rotated_refresh_token_outlives_a_crash_until_the_operator_gives_another() {
    let scene = Scene::oauth(3600, "refresh_token = { file = 'refresh' }");
    assert_eq!(scene.read(), 0);
    scene.tokens.revoke(0);
    assert_eq!(scene.read(), 1);
    scene.broker.restart();
    assert_eq!(scene.read(), 2);

    scene.broker.0.write("refresh", secret("another"));
    scene.broker.restart();
    scene.agent.curl(&url("/v1/me")).says("invalid_grant");
    let last = form(scene.issuer.seen().last().unwrap());
    assert_eq!(last["refresh_token"], secret("another"));
}

#[test]
fn nodes_take_turns_with_a_refresh_token_that_works_once() {
    let scene = Scene::oauth(3600, "refresh_token = { file = 'refresh' }");
    let Some(second) = second_node(&scene.broker, "secret refresh") else {
        return;
    };
    let agents = [&scene.agent, &scene.agent.through(&scene.broker, &second)];
    for _ in 0..3 {
        race(2, |node| agents[node].curl(&url("/v1/plain")).is(200));
        scene
            .tokens
            .live()
            .into_iter()
            .for_each(|token| scene.tokens.revoke(token));
    }
    assert_eq!(scene.issuer.writes(), 6);
}

#[test]
fn a_nodes_token_is_left_alone_while_it_lives_and_revoked_once_it_dies() {
    let scene = Scene::oauth(
        3600,
        "revocation_url = 'https://other.example.test/oauth/revoke'",
    );
    let Some(second) = second_node(&scene.broker, "secret") else {
        return;
    };
    assert_eq!(scene.read(), 0);
    second.restart();
    let elsewhere = scene.agent.through(&scene.broker, &second);
    elsewhere.curl(&url("/v1/plain")).is(200);
    scene.agent.curl(&url("/v1/plain")).is(200);
    assert_eq!(scene.tokens.live(), [0, 1]);
    scene.broker.kill();
    scene.tokens.await_live(&[1]);
}

#[test]
fn an_access_token_is_revoked_where_the_issuer_offers_that() {
    let scene = Scene::oauth(
        3600,
        "revocation_url = 'https://other.example.test/oauth/revoke'",
    );
    scene.read();
    assert_eq!(scene.tokens.live(), [0]);
    scene.broker.revoke(&scene.agent);
    scene.tokens.await_live(&[]);
}

#[test]
fn a_reload_keeps_a_token_unless_its_settings_change() {
    let revocation = "revocation_url = 'https://other.example.test/oauth/revoke'";
    let scene = Scene::oauth(3600, revocation);
    assert_eq!(scene.read(), 0);
    scene.broker.cli("reload");
    assert_eq!((scene.read(), scene.tokens.live()), (0, vec![0]));
    (scene.broker.0).ok("printf '\\naudience = \"api\"' >> effectgate.toml");
    scene.broker.cli("reload");
    assert_eq!(scene.read(), 1);
    scene.tokens.await_live(&[1]);
}

#[test]
fn a_clients_own_exchange_gets_the_placeholder_only_under_a_grant_for_the_service() {
    let scene = Scene::oauth(3600, "");
    let exchange = format!("-u own:own -d grant_type=client_credentials {TOKEN_URL}");
    let token = scene.agent.curl(&exchange).is(200).json();
    assert_eq!(token["access_token"], "effectgate-placeholder");
    let line = scene.broker.audited("path", "/oauth/token");
    assert_eq!(
        fields(&line, &["verdict", "effect"]),
        "allowed {kind:token_exchange}"
    );

    let stranger = scene.broker.grant_to("other", "");
    stranger.curl(&exchange).refused("request_not_granted");
    scene
        .agent
        .curl(&format!("-d a https://{OTHER}/users"))
        .refused("host_not_granted");
    assert_eq!(scene.issuer.seen().len(), 0);
}

#[test]
fn no_wildcard_reaches_a_services_own_token_url() {
    let tokens = Tokens::default();
    let issuer = issuer(tokens.clone(), 3600);
    let mock = Mock::start(API, move |request| match request.uri().path() {
        "/oauth/token" => issuer(request),
        _ => answer(200, &[], ""),
    });
    let credential = format!(
        "credential.oauth2 = {{ token_url = '{}', client_id = 'my app', \
         client_secret = {{ file = 'secret' }} }}",
        url("/oauth/token")
    );
    let broker = broker_with(
        &(mock.declared("api", "http") + &credential),
        &[("secret", &secret("a+b"))],
    );
    let agent = broker.grant("[[http]]\nservice = 'api'\nread = ['GET /**']\nwrite = ['* /**']");
    for path in [
        "/oauth/token?a",
        "/OAuth//token/",
        "/oauth%2Ftoken.json",
        "/oauth/%74oken;v=1",
    ] {
        agent
            .curl(&format!("-d a '{}'", url(path)))
            .says("effectgate-placeholder");
        agent
            .curl(&format!("'{}'", url(path)))
            .refused("request_not_granted");
    }
    assert_eq!(mock.seen().len(), 0);
    agent
        .curl(&format!("-d a {}", url("/oauth/tokens")))
        .is(200);
    assert_eq!(mock.lines(), ["POST /oauth/token", "POST /oauth/tokens"]);
}

#[test]
fn a_google_service_account_signs_for_its_token() {
    let email = "agent@project.example.test";
    let scene = Scene::google(&json!({"type": "service_account", "client_email": email,
                                      "private_key": key_pem(false), "private_key_id": "k1"}));
    let token = scene
        .agent
        .curl(&format!("-d assertion=dummy {GOOGLE}"))
        .is(200)
        .json();
    assert_eq!(token["access_token"], "effectgate-placeholder");
    assert_eq!(
        (scene.read(), scene.issuer.lines()),
        (0, vec!["POST /token".into()])
    );
    let order = &scene.tokens.orders()[0];
    assert_eq!(
        order["grant_type"],
        "urn:ietf:params:oauth:grant-type:jwt-bearer"
    );
    assert_eq!(order["assertion"][0]["kid"], "k1");
    assert_eq!(
        fields(&order["assertion"][1], &["iss", "aud", "scope"]),
        format!("{email} {GOOGLE} https://www.googleapis.com/auth/cloud-platform")
    );
}

#[test]
fn a_google_user_refreshes_its_token() {
    let scene = Scene::google(&json!({"type": "authorized_user", "client_id": "c",
                                      "client_secret": secret("s"), "refresh_token": secret("r")}));
    assert_eq!(scene.read(), 0);
    let names = ["grant_type", "client_id", "client_secret", "refresh_token"];
    let expected = format!("refresh_token c {} {}", secret("s"), secret("r"));
    assert_eq!(fields(&scene.tokens.orders()[0], &names), expected);
}
