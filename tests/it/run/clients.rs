//! Real clients under `run`, with nothing but what it sets.

use serde_json::json;

use super::*;

as_each_user!(
    one_line_lets_git_and_gh_propose_a_fix,
    runtimes_and_package_managers_work
);

const REGISTRY: &str = "registry.example.test";

fn one_line_lets_git_and_gh_propose_a_fix(who: Who) {
    let Some(github) = GitHub::start().filter(|_| has("gh")) else {
        return;
    };
    let (repo, desk) = (github.repo(), Desk::new(who, &github.service(), ""));
    github.furnish(&repo);
    let gh = Shell::new().ok("realpath $(command -v gh)");
    desk.ok(&format!("ln {gh} bin || cp {gh} bin"));
    let name = &repo.name;
    let line = |script: &str| {
        format!(
            "GH_TOKEN=$CANARY GITHUB_RUN_ID=77 effectgate run --repo {name} --branch {BRANCH} --issue 1 -- env {QUIET} sh -ec '{script}' 2>&1"
        )
    };
    let shown = desk.outside(&line(&format!("git clone -q git@github.com:{name}.git .")));
    let grant = format!("attempt 1 of {name}:{BRANCH}@77");
    assert!(
        shown.contains(&grant) && shown.contains("push and rewrite"),
        "{shown}"
    );
    let shown = desk.outside(&line(&format!(
        "git checkout -qb {BRANCH}; git commit -qm Try --allow-empty; git push -qu origin HEAD
         git commit -q --amend -m Fix --allow-empty; git push -qf; ! git push -q origin HEAD:main
         gh pr create --title Fix --body Done; gh issue comment 1 --body Proposed"
    )));
    assert!(
        shown.contains("attempt 2") && shown.contains("4 effects"),
        "{shown}"
    );
    assert!(shown.contains("ref_not_granted"), "{shown}");
    assert_eq!(repo.tip(BRANCH).unwrap(), desk.outside("git rev-parse @"));
    assert_ne!(repo.tip(BRANCH), repo.tip("main"));
}

/// Serves one package of each kind, each named `tiny`.
fn registry() -> Mock {
    let files = Shell::new();
    files.ok(&format!(
        r#"mkdir -p package tiny-1.0.0/src tiny-1.0.0.dist-info simple/tiny npm crates/ti/ny
        echo '{{"name":"tiny","version":"1.0.0"}}' > package/package.json; echo 'console.log("from npm")' > package/index.js
        tar czf npm/tiny.tgz package
        echo '{{"name":"tiny","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{{"name":"tiny","version":"1.0.0","dist":{{"tarball":"https://{REGISTRY}/npm/tiny.tgz"}}}}}}}}' > npm/tiny
        echo 'print("from pip")' > tiny.py; cd tiny-1.0.0.dist-info; touch RECORD
        printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0.0\n' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL; cd ..
        PATH=/usr/bin:$PATH python3 -m zipfile -c simple/tiny-1.0.0-py3-none-any.whl tiny.py tiny-1.0.0.dist-info
        echo '<a href="../tiny-1.0.0-py3-none-any.whl">tiny</a>' > simple/tiny/index.html
        printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' > tiny-1.0.0/Cargo.toml; touch tiny-1.0.0/src/lib.rs
        tar czf crates/tiny.crate tiny-1.0.0; sum=$(sha256sum crates/tiny.crate | cut -c-64)
        echo '{{"dl":"https://{REGISTRY}/crates/{{crate}}.crate"}}' > crates/config.json
        echo '{{"name":"tiny","vers":"1.0.0","deps":[],"features":{{}},"cksum":"'$sum'"}}' > crates/ti/ny/tiny"#
    ));
    Mock::start(REGISTRY, move |request| {
        let path = &request.uri().path()[1..];
        let (file, kind) = match path.ends_with('/') {
            true => (format!("{path}index.html"), "text/html"),
            false => (path.to_owned(), "application/octet-stream"),
        };
        match std::fs::read(files.path(&file)) {
            Ok(body) => answer(200, &[("content-type", kind)], body),
            Err(_) => answer(404, &[], ""),
        }
    })
}

fn runtimes_and_package_managers_work(who: Who) {
    if !["npm", "pip", "python3"].into_iter().all(has) {
        return;
    }
    let (api, registry) = (Mock::start(API, numbered()), registry());
    let services = [("pip", "simple"), ("npm", "npm"), ("cargo", "crates")].map(|(kind, path)| {
        let dialling = registry.dialling();
        format!("[services.{kind}]\nkind = '{kind}'\nurl = 'https://{REGISTRY}/{path}'\n{dialling}")
    });
    let rules = format!("use = ['pip', 'npm', 'cargo']\n{RULES}");
    let desk = Desk::new(who, &(api.service("api") + &services.concat()), &rules);
    let script = format!(
        r#"python3 -c 'import urllib.request as u; u.urlopen("https://{API}/v1/python")'
        node -e 'fetch("https://{API}/v1/node").then(r => process.exit(+!r.ok))'
        test "$NODE_USE_ENV_PROXY $YARN_HTTPS_PROXY" = "1 $HTTPS_PROXY"
        pip install -q --disable-pip-version-check --target . tiny; python3 -c 'import tiny'
        echo {{}} > package.json; npm install --silent --no-audit --no-update-notifier tiny; node -e 'require("tiny")'
        cargo init -q --lib --name own; echo 'tiny = "1"' >> Cargo.toml; cargo check -q
        sed -i 's/^tiny.*/tiny = {{ version = "1", registry = "cargo" }}/' Cargo.toml; cargo check -q"#
    );
    // The toolchain lies below the home, in a mount that only this test sees.
    let sysroot = std::path::Path::new(env!("CARGO"))
        .ancestors()
        .nth(2)
        .unwrap();
    let line = desk.as_user(&format!(
        "PATH=~/.rust/bin:$PATH {}",
        run("--fail-on-refusal", &script)
    ));
    let line = format!(
        "mkdir .rust; mount --bind {} .rust; {line}",
        sysroot.display()
    );
    let mapping = if rustix::process::geteuid().is_root() {
        ""
    } else {
        "-Ur"
    };
    let shown = desk.ok(&format!(
        "unshare -m {mapping} sh -ec {}",
        shlex::try_quote(&line).unwrap()
    ));
    assert_eq!(shown, "from pip\nfrom npm");
    assert_eq!(api.lines(), ["GET /v1/python", "GET /v1/node"]);
    assert!(registry.lines().contains(&"GET /crates/tiny.crate".into()));
}

#[test]
fn java_needs_no_proxy_password_and_trusts_the_broker() {
    if !has("javac") {
        return;
    }
    let (desk, mock) = Desk::with_api(Who::Ourselves);
    let get = "System.out.print(((java.net.HttpURLConnection) java.net.URI.create(url).toURL().openConnection()).getResponseCode());";
    let main = format!(
        "public static void main(String[] urls) throws Exception {{ for (String url : urls) {get} }}"
    );
    desk.write("project/Get.java", format!("class Get {{ {main} }}"));
    // The second name does not resolve, so only the proxy can have refused it.
    let shown = desk.inside(&format!(
        "java Get.java {} https://{OTHER}/",
        url("/v1/java")
    ));
    assert_eq!(
        (&*shown, mock.lines()),
        ("200403", vec!["GET /v1/java".into()])
    );
}

#[test]
fn own_loopback_servers_go_direct_beside_a_granted_one() {
    let mock = Mock::at("http://unused", "", numbered());
    let address = mock.address();
    let settings = format!("[services.api]\nkind = 'http'\nurl = 'http://{address}'\n");
    let shown = Desk::new(Who::Ourselves, &settings, RULES).inside(&format!(
        r#"node -e 'http.createServer((_, r) => r.end("own")).listen(3128, () => fs.writeFileSync("up", ""))' &
        until [ -e up ]; do sleep 0.02; done
        curl -fsS http://localhost:3128/ http://{address}/v1/a; curl -s http://{address}/other"#
    ));
    assert!(
        shown.starts_with("own{\"number\":1}") && shown.contains("request_not_granted"),
        "{shown}"
    );
    assert_eq!(mock.lines(), ["GET /v1/a"]);
}

#[test]
fn a_real_agent_completes_a_streamed_turn() {
    if !has("pinned-claude") {
        return;
    }
    let (usage, text) = (
        json!({"input_tokens": 3, "output_tokens": 2}),
        |text| json!({"type": "text_delta", "text": text}),
    );
    let message = json!({"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": text("All ")}),
        json!({"type": "content_block_delta", "index": 0, "delta": text("done.")}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let events = events.map(|event| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    });
    let mock = Mock::start("api.anthropic.com", move |_| {
        answer(
            200,
            &[("content-type", "text/event-stream")],
            events.concat(),
        )
    });
    let desk = Desk::new(
        Who::Ourselves,
        &format!("[services.anthropic]\n{}", mock.dialling()),
        "",
    );
    let line = "ANTHROPIC_API_KEY=$CANARY effectgate run --use anthropic --ttl 1m --fail-on-refusal -- pinned-claude -p Hello";
    assert_eq!(desk.outside(line), "All done.");
    let request = mock.seen().pop().unwrap();
    assert_eq!(header(&request, "x-api-key"), *CANARY);
    let body: serde_json::Value = serde_json::from_slice(request.body()).unwrap();
    assert_eq!(body["stream"], true);
}
