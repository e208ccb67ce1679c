//! Real package managers against registries whose files are on another host.

use std::{collections::HashMap, sync::Arc};

use effectgate::grant::GrantSource;
use parking_lot::Mutex;

use super::*;

/// A host that serves what it is given. A page that starts with `->` is a redirect.
struct Host {
    mock: Mock,
    pages: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl Host {
    fn at(url: &str, name: &str) -> Self {
        let pages = Arc::<Mutex<HashMap<String, Vec<u8>>>>::default();
        let served = pages.clone();
        let mock = Mock::at(url, name, move |request| {
            let page = served
                .lock()
                .get(&request.uri().path().replace("%2F", "%2f"))
                .cloned();
            match page {
                None => answer(404, &[], ""),
                Some(page) => match page.split_at(2) {
                    (b"->", to) => answer(302, &[("location", str::from_utf8(to)?)], ""),
                    (b"<!", _) => answer(200, &[("content-type", "text/html")], page),
                    _ => answer(200, &[("content-type", "application/json")], page),
                },
            }
        });
        Self { mock, pages }
    }

    fn serve(&self, path: &str, page: impl Into<Vec<u8>>) {
        self.pages.lock().insert(path.into(), page.into());
    }

    /// The distinct values of `Authorization` that it has seen.
    fn credentials(&self) -> Vec<String> {
        let seen = self.mock.seen();
        let mut values = Vec::from_iter(
            seen.iter()
                .map(|request| header(request, "authorization").to_owned()),
        );
        values.dedup();
        values
    }
}

/// The registry's host, the store that its files are on, and a broker that can dial both.
struct Scene {
    index: Host,
    store: Host,
    broker: Broker,
}

impl Scene {
    /// With no `url` in the settings, the address must come from `variables`.
    fn start(name: &str, keys: &str, variables: &[(&str, &str)]) -> Self {
        let index = Host::at("https://index.test", "index.test");
        let store = Host::at("https://store.test", "store.test");
        let (dialling, store_table) = (index.mock.dialling(), store.mock.declared("store", "http"));
        let broker = broker_with(
            &format!("[services.{name}]\n{dialling}{keys}\n{store_table}"),
            variables,
        );
        Self {
            index,
            store,
            broker,
        }
    }

    fn declared(name: &str, path: &str) -> Self {
        Self::start(
            name,
            &format!("url = 'https://index.test{path}'\ncredential = {{ env = 'CANARY' }}"),
            &[],
        )
    }
}

/// The file `out` that a script makes.
fn made(files: &[(&str, &str)], script: &str) -> Vec<u8> {
    let shell = Shell::new();
    for (name, text) in files {
        std::fs::create_dir_all(shell.path(name).parent().unwrap()).unwrap();
        shell.write(name, text);
    }
    shell.ok(script);
    std::fs::read(shell.path("out")).unwrap()
}

#[test]
fn pip_installs_from_its_configured_index_and_from_a_lockfile() {
    if !has("pip3") {
        return;
    }
    let url = format!("https://ci:{}@index.test/simple/", *CANARY);
    let Scene {
        index,
        store,
        broker,
    } = Scene::start("pip", "", &[("PIP_INDEX_URL", &url)]);
    let metadata = "Metadata-Version: 2.1\nName: tiny-lib\nVersion: 1.0\n";
    let files = [
        ("tiny_lib-1.0.dist-info/METADATA", metadata),
        (
            "tiny_lib-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("tiny_lib-1.0.dist-info/RECORD", ""),
    ];
    let (wheel, path) = (
        made(&files, "python3 -m zipfile -c out tiny*"),
        "/ab/tiny_lib-1.0-py3-none-any.whl",
    );
    let page = format!(
        "<!DOCTYPE html><a href='https://store.test{path}' data-core-metadata='true'>1.0</a><a href='../../files/tiny-lib-0.9.tar.gz'>0.9</a>"
    );
    index.serve("/simple/tiny-lib/", page);
    index.serve("/files/tiny-lib-0.9.tar.gz", "old");
    store.serve(path, wheel);
    store.serve(&format!("{path}.metadata"), metadata);

    let pip = "PIP_CONFIG_FILE=/dev/null pip3 install -q --disable-pip-version-check --target lib";
    let locked = broker.grant("use = ['pip']");
    assert_eq!(locked.env["PIP_INDEX_URL"], "https://index.test/simple/");
    locked.ok(&format!(
        "{pip} --no-index https://store.test{path}; test -d lib/tiny_lib-1.0.dist-info"
    ));
    let agent = broker.grant("use = ['pip']");
    agent.ok(&format!(
        "{pip} tiny-lib; test -d lib/tiny_lib-1.0.dist-info"
    ));
    agent
        .curl("https://index.test/files/tiny-lib-0.9.tar.gz")
        .is(200);

    let before = store.mock.seen().len();
    for url in [
        "store.test/theirs/tiny_lib-1.0-py3-none-any.whl",
        "store.test/ab/other-1.0.zip",
        "store.test/",
    ] {
        agent
            .curl(&format!("https://{url}"))
            .refused("host_not_granted");
    }
    agent
        .curl(&format!("-T /dev/null https://store.test{path}"))
        .refused("host_not_granted");
    agent
        .curl("https://index.test/admin/tiny-lib-0.9.tar.gz")
        .refused("request_not_granted");
    agent
        .curl("-F content=x https://index.test/simple/")
        .refused("request_not_granted");
    agent
        .curl(&format!("'https://store.test{path}?carried=out'"))
        .is(200);
    assert_eq!(store.mock.lines()[before..], [format!("GET {path}")]);
    assert!(matches!(&index.credentials()[..], [only] if only.starts_with("Basic Y2k6")));
    assert_eq!(store.credentials(), [""]);
}

#[test]
fn npm_installs_audits_and_reinstalls_but_does_not_publish() {
    if !has("npm") {
        return;
    }
    let Scene {
        index,
        store,
        broker,
    } = Scene::declared("npm", "/npm");
    let manifest = r#"{"name": "@acme/tiny", "version": "1.0.0"}"#;
    store.serve("/@acme/tiny/-/tiny-1.0.0.tgz", "->/blobs/1?signature=a");
    store.serve(
        "/blobs/1",
        made(&[("package/package.json", manifest)], "tar czf out package"),
    );
    let version = |number: String| {
        let tarball = format!("https://store.test/@acme/tiny/-/tiny-{number}.tgz");
        (
            number.clone(),
            json!({"name": "@acme/tiny", "version": number, "dist": {"tarball": tarball}}),
        )
    };
    let numbers = (0..12_000)
        .map(|patch| format!("0.0.{patch}"))
        .chain(["1.0.0".into()]);
    let versions: serde_json::Map<_, _> = numbers.map(version).collect();
    let packument =
        json!({"name": "@acme/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions});
    index.serve("/npm/@acme%2ftiny", packument.to_string());
    index.serve("/npm/-/npm/v1/security/advisories/bulk", "{}");

    let agent = broker.grant("use = ['npm']");
    agent.write("package.json", r#"{"name": "app", "version": "1.0.0"}"#);
    // A machine's own `cafile` would shut out the broker's authority.
    agent.write(
        "npmrc",
        format!("cafile={}", broker.0.path("roots.pem").display()),
    );
    let npm = "npm --no-update-notifier --no-fund --fetch-retries 0 --globalconfig npmrc";
    assert!(
        agent
            .ok(&format!("{npm} install @acme/tiny"))
            .contains("0 vulnerabilities")
    );
    assert_eq!(index.mock.writes(), 1);

    broker.restart();
    agent.ok(&format!(
        "rm -r node_modules .npm; {npm} ci --no-audit; test -f node_modules/@acme/tiny/package.json"
    ));
    agent
        .curl("-X PUT --json {} https://index.test/npm/app")
        .refused("request_not_granted");
    agent
        .curl("https://index.test/npm/-/npm/v1/tokens")
        .refused("request_not_granted");
    agent
        .curl("https://store.test/blobs/2")
        .refused("host_not_granted");
    agent
        .curl("https://store.test/@acme/tiny/-/tiny-2.0.0.tgz")
        .refused("host_not_granted");
    assert_eq!(index.credentials(), [format!("Bearer {}", *CANARY)]);
    assert_eq!(store.credentials(), [""]);
}

#[test]
fn cargo_fetches_from_where_the_index_says_but_does_not_publish() {
    let Scene {
        index,
        store,
        broker,
    } = Scene::declared("cargo", "");
    let manifest = |name: &str| {
        format!(
            "[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n"
        )
    };
    let archive = made(
        &[
            ("tiny-1.0.0/Cargo.toml", &manifest("tiny")),
            ("tiny-1.0.0/lib.rs", ""),
        ],
        "tar czf out tiny*",
    );
    let checksum = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&archive));
    let entry =
        json!({"name": "tiny", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}});
    index.serve(
        "/config.json",
        r#"{"dl": "https://store.test/crates", "api": "https://index.test"}"#,
    );
    index.serve("/ti/ny/tiny", entry.to_string());
    store.serve("/crates/tiny/1.0.0/download", archive);

    let agent = broker.grant("use = ['cargo']");
    agent.ok("mkdir .cargo; touch lib.rs");
    let config = &agent.issued["files"][".cargo/config.toml"];
    agent.write(".cargo/config.toml", config.as_str().unwrap());
    agent.write("Cargo.toml", manifest("app") + "[dependencies]\ntiny = '1'");
    let cargo = std::path::Path::new(env!("CARGO"));
    agent.ok(&format!(
        "RUSTC={:?} {cargo:?} fetch",
        cargo.with_file_name("rustc")
    ));
    assert_eq!(store.mock.lines(), ["GET /crates/tiny/1.0.0/download"]);
    agent
        .curl("-X PUT -d x https://index.test/api/v1/crates/new")
        .refused("request_not_granted");
    agent
        .curl("https://index.test/api/v1/me/tokens")
        .refused("request_not_granted");
    agent
        .curl("https://store.test/theirs/tiny/1.0.0/download")
        .refused("host_not_granted");
    assert_eq!(store.credentials(), [""]);
}

#[test]
fn go_maven_and_apt_are_read_and_their_redirects_followed_exactly() {
    for (name, file) in [
        ("go", "/r/example.test/!tiny/@v/v1.0.0.zip"),
        ("maven", "/r/test/example/tiny/1.0/tiny-1.0.jar"),
        ("apt", "/r/pool/main/t/tiny/tiny_1.0%2b1_all.deb"),
    ] {
        let Scene {
            index,
            store,
            broker,
        } = Scene::declared(name, "/r");
        index.serve(file, "->https://store.test/bucket/1?signature=a");
        store.serve("/bucket/1", "archive");
        let agent = broker.grant(&using(name, ""));
        agent
            .curl("'https://store.test/bucket/1?signature=a'")
            .refused("host_not_granted");
        assert_eq!(
            agent.ok(&format!("curl -fsSL 'https://index.test{file}'")),
            "archive"
        );
        agent
            .curl("https://store.test/bucket/1")
            .refused("host_not_granted");
        agent
            .curl(&format!("-T /dev/null 'https://index.test{file}'"))
            .refused("request_not_granted");
        assert_eq!(
            (index.mock.seen().len(), store.credentials()),
            (1, vec![String::new()])
        );
    }
}

#[test]
fn apt_may_name_a_flat_repository_by_a_dot() {
    let Scene { index, broker, .. } = Scene::declared("apt", "/r");
    index.serve("/r/Packages", "Package: tiny");
    let agent = broker.grant("use = ['apt']");
    agent.curl("https://index.test/r/./Packages").is(200);
    agent
        .curl("https://index.test/r/./../Packages")
        .refused("ambiguous_request");
    assert_eq!(index.mock.lines(), ["GET /r/Packages"]);
}

#[test]
fn go_reaches_the_checksum_database_that_its_variables_name() {
    let [proxy, sums] = [(); 2].map(|()| Mock::at("http://unused.test", "", numbered()));
    let (proxy_url, sums_url) = (
        format!("http://{}", proxy.address()),
        format!("http://{}", sums.address()),
    );
    let database = format!("sums.test+0+key {sums_url}");
    let broker = broker_with(
        "",
        &[
            ("GOPROXY", &format!("{proxy_url},direct")),
            ("GOSUMDB", &database),
        ],
    );
    let agent = broker.grant("use = ['go']");
    assert_eq!(
        (&agent.env["GOPROXY"], &agent.env["GOSUMDB"]),
        (&proxy_url, &database)
    );
    agent
        .curl(&format!("{proxy_url}/example.test/tiny/@v/list"))
        .is(200);
    agent
        .curl(&format!("{proxy_url}/sumdb/sums.test/supported"))
        .is(200);
    agent
        .curl(&format!("{sums_url}/lookup/example.test/tiny@v1.0.0"))
        .is(200);
    agent
        .curl(&format!("{sums_url}/admin"))
        .refused("request_not_granted");
    assert_eq!((proxy.seen().len(), sums.seen().len()), (2, 1));
}

#[test]
fn a_registry_that_only_the_grant_names_is_not_a_declared_service() {
    let text = format!(
        "task = 't'\n{}",
        using("pip", "url = 'https://index.test/simple'")
    );
    let source: GrantSource = serde_json::from_value(json!({"text": text})).unwrap();
    let service = &source.read(&[]).unwrap().services[0];
    assert_eq!(
        (service.url().as_str(), service.declared),
        ("https://index.test/simple", false)
    );

    let agent = broker_with("", &[]).grant(text.split_once('\n').unwrap().1);
    assert_eq!(agent.env["PIP_INDEX_URL"], "https://index.test/simple/");
    let site = Site::new("[services.pip]\nurl = 'https://mirror.test'");
    site.0.write("grant.toml", text);
    site.cli_fails("check grant.toml", &["has an address for pip already"]);
}

#[test]
fn a_label_closes_a_registry_to_look_ups_too() {
    let Scene {
        index,
        store,
        broker,
    } = Scene::declared("pip", "/simple");
    index.serve(
        "/simple/tiny/",
        "<!DOCTYPE html><a href='https://store.test/tiny-1.zip'>",
    );
    store.serve("/tiny-1.zip", "archive");
    let agent = broker.grant(&using("pip", "label = 'read'\ndeny_after = ['read']"));
    agent.curl("https://store.test/tiny-1.zip").is(200);
    agent
        .curl("https://store.test/carried_out-1.zip")
        .refused("flow_not_granted");
    assert_eq!(index.mock.lines(), ["GET /simple/tiny/"]);
}
