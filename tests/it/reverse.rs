//! The reverse listener: a base URL and a key, with no proxy and no CA.

use serde_json::json;

use crate::support::*;

/// The remote of a repository, with the key as its password.
fn remote(client: &Shell, repo: &Repo) -> String {
    let with_key = client.env["BASE"].replace("://", "://task:$KEY@");
    format!("{with_key}/{}.git", repo.name)
}

fn reverse_scene(forge: &impl Forge, more: &str) -> (Repo, Broker, Shell) {
    let (repo, broker) = (forge.repo(), Broker::start(&(forge.service() + REVERSE)));
    let client = broker.grant(&(repo.rules() + more)).with_base_url("forge");
    (repo, broker, client)
}

#[test]
fn the_key_is_found_wherever_a_client_puts_it_and_goes_no_further() {
    let api = Api::with(REVERSE, RULES, numbered());
    let client = api.agent.with_base_url("api");
    let places = [
        "-H \"Authorization: Bearer $KEY\"",
        "-H \"Authorization: token $KEY\"",
        "-H \"PRIVATE-TOKEN: $KEY\"",
        "-H \"X-Goog-Api-Key: $KEY\"",
        "-H \"X-Billing: v1,$KEY\" -b \"session=$KEY\"",
        "-u \"anyone:$KEY\"",
        "-u \"$KEY:\"",
        "-G -d \"key=$KEY\"",
        "-G -d \"access_token=$KEY\"",
    ];
    for place in places {
        client.curl(&format!("{place} $BASE/v1/items")).is(200);
    }
    assert_eq!(api.mock.lines(), ["GET /v1/items"; 9]);
    assert!(!format!("{:?}", api.mock.seen()).contains("eyJ"));

    let foreign = Api::with(REVERSE, RULES, numbered()).agent;
    for key in ["", "sk-of-its-own", foreign.token()] {
        let reply = client.curl(&format!("-H 'X-Api-Key: {key}' $BASE/v1/items"));
        let reply = reply.stopped(401, "key_required");
        assert_eq!(
            reply.header("www-authenticate"),
            Some("Basic realm=\"effectgate\"")
        );
    }
    assert_eq!(api.mock.seen().len(), places.len());
}

#[test]
fn only_what_the_grant_names_is_behind_a_path() {
    let other = Mock::start(OTHER, numbered());
    let api = Api::with(&(other.service("other") + REVERSE), RULES, numbered());
    let (client, gateway) = (api.agent.with_base_url("api"), &api.broker.listeners()[0]);
    let get = |path: &str| client.curl(&format!("-u x:$KEY http://{gateway}{path}"));
    get("/other/v1/x").refused("host_not_granted");
    get(&format!("/-/https/{OTHER}/v1/x")).refused("host_not_granted");
    get(&format!("/-/http/{API}/v1/x")).refused("host_not_granted");
    get("/api/../other/v1/x").refused("ambiguous_request");
    get("/v1/x").refused("request_not_granted").says("/SERVICE");
    (client
        .curl(&format!("-u x:$KEY -x {gateway} http://{API}/api/v1/x"))
        .refused_somehow())
    .says("not a proxy");
    get(&format!("/-/https/{API}/v1/x")).is(200);
    assert_eq!(get("/-/task").is(200).json()["task"], "t");
    assert_eq!((api.mock.seen().len(), other.seen().len()), (1, 0));

    api.broker.0.write("g.toml", format!("task = 'u'\n{RULES}"));
    let shown = api.broker.cli("grant issue g.toml 2>&1");
    assert!(
        shown.contains(&format!("api: http://{gateway}/api")),
        "{shown}"
    );
}

#[test]
fn links_and_redirects_lead_back_and_a_signed_one_needs_no_key() {
    let store = Mock::start(OTHER, |_| answer(200, &[], "the file"));
    let settings = store.declared("store", "http") + REVERSE;
    let rules = format!("{RULES}redirects = ['{OTHER}']");
    let links = format!(
        "<{}>; rel=next, </v1/a,b>; rel=last, <page>; title=\"<x>\"",
        url("/v1/a?p=2")
    );
    let api = Api::with(&settings, &rules, move |request| {
        let to = request.uri().query().unwrap_or("/v1/here");
        let headers = [
            ("location", to),
            ("link", &links),
            ("content-type", "application/json"),
        ];
        answer(302, &headers, json!({"url": url("/v1/a")}).to_string())
    });
    let client = api.agent.with_base_url("api");
    let base = &client.env["BASE"];
    let led = |to: &str| {
        client
            .curl(&format!("-u x:$KEY \"$BASE/v1/go?{to}\""))
            .is(302)
    };
    let location = |to: &str| led(to).header("location").unwrap().to_owned();
    let expected =
        format!("<{base}/v1/a?p=2>; rel=next, <{base}/v1/a,b>; rel=last, <page>; title=\"<x>\"");
    assert_eq!(led("x").header("link"), Some(&*expected));
    assert_eq!(led("x").json()["url"], url("/v1/a"));
    for to in [url("/v1/b"), "/v1/b".into(), format!("//{API}/v1/b")] {
        assert_eq!(location(&to), format!("{base}/v1/b"));
    }
    assert_eq!(location("../b"), "../b");
    let stranger = location("https://stranger.example.test/x");
    client
        .curl(&format!("-u x:$KEY {stranger}"))
        .refused("host_not_granted");

    let signed = location(&format!("https://{OTHER}/file?sig=1"));
    for wrong in [
        format!("-X PUT '{signed}'"),
        format!("'{signed}2'"),
        format!(
            "'{}'",
            signed.replace(&format!("{OTHER}/file?sig=1"), &format!("{API}/v1/x"))
        ),
    ] {
        client.curl(&wrong).stopped(401, "key_required");
    }
    client.curl(&format!("'{signed}'")).is(200).says("the file");
    api.broker.revoke(&api.agent);
    client.curl(&format!("'{signed}'")).refused("grant_revoked");
    assert_eq!(store.lines(), ["GET /file?sig=1"]);
}

fn git_answers_the_challenge_and_pushes_only_its_branch(forge: &impl Forge) {
    let (repo, broker, client) = reverse_scene(forge, "");
    client.fails(
        &format!("git ls-remote $BASE/{}.git", repo.name),
        &["Username"],
    );
    let commit = client.ok(&format!(
        "git clone -q {} work; cd work; head -c 3000000 /dev/urandom > big; git add .
         git commit -qm Big; git push -q origin HEAD:{BRANCH}; git rev-parse HEAD",
        remote(&client, &repo)
    ));
    client.fails("cd work; git push origin HEAD:main", &["ref_not_granted"]);
    assert_eq!(repo.tip(BRANCH), Some(commit.clone()));
    assert_ne!(repo.tip("main"), Some(commit));
    assert_eq!(broker.outcomes(), ["push committed"]);
}

on_each_forge!(git_answers_the_challenge_and_pushes_only_its_branch);

#[test]
fn lfs_objects_go_up_and_down() {
    let Some(gitea) = Gitea::named().filter(|_| has("git-lfs")) else {
        return;
    };
    let (repo, broker, client) = reverse_scene(&gitea, "");
    let remote = remote(&client, &repo);
    client.ok(&format!(
        "git lfs install; git clone -q {remote} work; cd work; git lfs track '*.bin'
         seq 100000 > data.bin; git add .; git commit -qm Data; git push -q origin HEAD:{BRANCH}
         cd ..; git clone -q -b {BRANCH} {remote} again; seq 100000 | cmp again/data.bin"
    ));
    assert_eq!(
        broker.outcomes(),
        ["lfs_object committed", "push committed"]
    );
}

#[test]
fn a_forges_urls_lead_back_but_its_files_and_texts_stay() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, _broker, client) = reverse_scene(&gitea, "");
    let file = json!({"url": gitea.api(&repo), "clone_url": repo.url}).to_string();
    repo.meanwhile(&format!(
        "printf %s '{file}' > a.json; git add .; git commit -qm A; git push -q"
    ));
    let issue = json!({"title": gitea.api(&repo), "body": file});
    gitea.send(
        "POST",
        &format!("/repos/{}/issues", repo.name),
        issue.clone(),
    );
    let get = |url: &str| {
        client
            .curl(&format!(
                "--compressed -H \"Authorization: token $KEY\" {url}"
            ))
            .is(200)
    };
    let api = format!("{}/api/v1/repos/{}", client.env["BASE"], repo.name);

    let about = get(&api).json();
    assert_eq!(
        about["clone_url"],
        format!("{}/{}.git", client.env["BASE"], repo.name)
    );
    assert_eq!(about["html_url"], format!("{}/{}", gitea.url, repo.name));
    let shown = get(&format!("{api}/issues/1")).json();
    assert_eq!(
        (&shown["title"], &shown["body"]),
        (&issue["title"], &issue["body"])
    );
    assert_eq!(get(shown["url"].as_str().unwrap()).json()["number"], 1);
    let entry = get(&format!("{api}/contents/a.json")).json();
    assert_eq!(get(entry["download_url"].as_str().unwrap()).text(), file);
    assert_eq!(get(&format!("{api}/raw/a.json")).text(), file);
}

#[test]
fn a_stored_file_is_not_taken_for_the_forges_words() {
    let own = json!({"url": "https://gitlab.example.test/api/v4/version"}).to_string();
    let file = own.clone();
    let json = [("content-type", "application/json")];
    let mock = Mock::start("gitlab.example.test", move |_| {
        answer(200, &json, file.clone())
    });
    let broker = Broker::start(&(mock.declared("forge", "gitlab") + REVERSE));
    let client = (broker.grant("[[repo]]\nservice = 'forge'\nname = 'a/b'")).with_base_url("forge");
    let get = |path| {
        client
            .curl(&format!(
                "-u x:$KEY $BASE/api/v4/projects/a%2Fb/jobs/1{path}"
            ))
            .is(200)
    };
    assert_eq!(get("/artifacts/report.json").text(), own);
    assert_eq!(
        get("").json()["url"],
        format!("{}/api/v4/version", client.env["BASE"])
    );
}

#[test]
fn github_is_laid_out_as_an_enterprise_server() {
    let Some(github) = GitHub::start() else {
        return;
    };
    let repo = github.repo();
    github.furnish(&repo);
    let broker = github.broker_with(REVERSE);
    let client = GitHub::grant(&broker, &repo.read_rules()).with_base_url("github");
    client.ok(&format!("git clone -q {}", remote(&client, &repo)));
    let ask =
        |arguments: &str| client.curl(&format!("-H \"Authorization: Bearer $KEY\" {arguments}"));
    let api = format!("$BASE/api/v3/repos/{}", repo.name);
    let home = ask(&format!("{api}/issues/1")).is(200).json()["repository_url"].clone();
    assert_eq!(
        ask(&home.to_string()).is(200).json()["full_name"],
        repo.name
    );
    let query = json!({"query": "{ viewer { login } }"});
    ask(&format!("{JSON} -d '{query}' $BASE/api/graphql"))
        .is(200)
        .says("login");
    let archive = ask(&format!("{api}/tarball/main")).is(302);
    client
        .curl(&format!("'{}'", archive.header("location").unwrap()))
        .is(200);
}

#[test]
fn it_serves_https_with_the_operators_certificate() {
    let mock = Mock::start(API, |_| answer(201, &[("location", "/v1/new")], ""));
    let own = "url = 'https://gateway.example.test'\ntls = { certificate = 'server.pem', key = 'server.key' }";
    let site = Site::new(&(mock.service("api") + REVERSE + own));
    site.serve_fails(&["server.pem", "can't be used"]);
    site.0.ok(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/certs-dev/make . gateway.example.test"
    ));
    let broker = Broker::start_at(site);
    let agent = broker.grant(RULES);
    assert!(agent.env["no_proxy"].ends_with(",gateway.example.test"));
    let client = agent.with_base_url("api");
    let (at, ca) = (&broker.listeners()[0], broker.0.path("ca.pem"));
    let way = format!("--connect-to gateway.example.test:443:{at} --cacert {ca:?} -u x:$KEY");
    let made = client
        .curl(&format!("{way} -d x $BASE/v1/invoices"))
        .is(201);
    assert_eq!(
        made.header("location"),
        Some("https://gateway.example.test/api/v1/new")
    );
    client
        .curl(&format!("{way} -d x $BASE/v1/refunds"))
        .refused("request_not_granted");
    assert_eq!(mock.writes(), 1);
}

#[test]
fn a_registrys_file_links_lead_back() {
    let files = Mock::start(OTHER, |_| answer(200, &[], "the package"));
    let registry = Mock::start(API, |request| {
        let (media_type, page) = match request.uri().path() {
            "/simple/a/" => (
                "text/html",
                format!("<a href=\"https://{OTHER}/a-1.zip?s=1&amp;t=2#sha256=0\">a</a>"),
            ),
            "/simple/b/" => (
                "application/vnd.pypi.simple.v1+json",
                json!({"files": [{"url": "/simple/b/b-1.zip"}]}).to_string(),
            ),
            "/npm/a" => (
                "application/json",
                format!(
                    r#"{{"versions": {{"1": {{"dist": {{"tarball": "https:\/\/{OTHER}\/a\/-\/a-1.tgz"}}}}}}}}"#
                ),
            ),
            "/cargo/config.json" => (
                "application/octet-stream",
                json!({"dl": format!("https://{OTHER}/{{crate}}.crate")}).to_string(),
            ),
            _ => ("application/zip", "the package".into()),
        };
        answer(200, &[("content-type", media_type)], page)
    });
    let services = [("pip", "simple"), ("npm", "npm"), ("cargo", "cargo")].map(|(kind, path)| {
        (registry.declared(kind, kind)).replace(&url(""), &url(&format!("/{path}")))
    });
    let broker = Broker::start(&(services.concat() + &files.declared("files", "http") + REVERSE));
    let agent = broker.grant("use = ['pip', 'npm', 'cargo']");
    for (service, page) in [
        ("pip", "a/"),
        ("pip", "b/"),
        ("npm", "a"),
        ("cargo", "config.json"),
    ] {
        let client = agent.with_base_url(service);
        let page = client
            .curl(&format!("-u x:$KEY $BASE/{page}"))
            .is(200)
            .text();
        let link = page.split('"').find(|text| text.contains("://")).unwrap();
        let link = link.replace("&amp;", "&").replace("{crate}", "a");
        assert!(
            link.starts_with(&format!("http://{}/", broker.listeners()[0])),
            "{page}"
        );
        (client.curl(&format!("-u x:$KEY '{link}'")).is(200)).says("the package");
    }
    let fetched = ["GET /a-1.zip?s=1&t=2", "GET /a/-/a-1.tgz", "GET /a.crate"];
    assert_eq!(files.lines(), fetched);
}

#[test]
fn a_key_that_a_client_also_puts_in_its_body_is_masked() {
    let api = Api::with(REVERSE, RULES, numbered());
    let (client, mask) = (
        api.agent.with_base_url("api"),
        "*".repeat(api.agent.token().len()),
    );
    for kind in ["application/x-www-form-urlencoded", "text/plain"] {
        for path in ["/v1/search", "/v1/invoices"] {
            let options = format!("-u x:$KEY -H 'Content-Type: {kind}' -d auth=$KEY -d a=e");
            client.curl(&format!("{options} $BASE{path}")).is(200);
            assert_eq!(
                api.mock.seen().pop().unwrap().body(),
                &format!("auth={mask}&a=e")
            );
        }
    }
}
