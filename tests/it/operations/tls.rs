//! The operator's own certificate on the proxy and the review page.

use super::*;

const TLS: &str = "tls = { certificate = 'own/server.pem', key = 'own/server.key' }\n";

/// Each call makes another authority, and adds it to the broker's system roots.
fn certify(site: &Site) {
    let make = concat!(env!("CARGO_MANIFEST_DIR"), "/certs-dev/make");
    (site.0).ok(&format!(
        "rm -rf own; {make} own; cat own/ca.pem >> roots.pem"
    ));
}

fn start(settings: &str) -> Broker {
    let site = Site::new(settings);
    site.serve_fails(&["server.pem", "can't be used"]);
    certify(&site);
    Broker::start_at(site)
}

#[test]
fn curl_and_git_go_through_an_https_proxy() {
    let (forge, mock) = (GitServer::start(), Mock::start(API, numbered()));
    let broker = start(&format!("{TLS}{}{}", mock.service("api"), forge.service()));
    let repo = forge.repo();
    let agent = broker.grant(&(repo.rules() + RULES));
    assert!(agent.env["HTTPS_PROXY"].starts_with("https://task:"));
    let curl = |path| agent.curl(&format!("--proxy-cacert $SSL_CERT_FILE {}", url(path)));
    curl("/v1/items").is(200);
    curl("/v2/items").refused("request_not_granted");
    agent.clone_repo(&repo);
    assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));

    let plain = agent.env["HTTPS_PROXY"].replace("https", "http");
    agent.fails(&format!("curl -fsS -x {plain} {READ}"), &[]);
    assert_eq!(mock.lines().len(), 1);
}

#[test]
fn a_reload_serves_new_certificates_and_keeps_the_old_over_broken_ones() {
    let mock = Mock::start(API, numbered());
    let broker = start(&format!(
        "{TLS}{}[review]\nlisten = '127.0.0.1:0'\n{TLS}\
         [[listeners]]\nkind = 'proxy'\nlisten = '127.0.0.1:0'\ntask = 't'\n{TLS}",
        mock.service("api")
    ));
    let (agent, page) = (
        broker.grant(RULES),
        logged_url(&broker, "review page is at "),
    );
    let proxies = [
        agent.env["HTTPS_PROXY"].clone(),
        format!("https://{}", broker.listeners()[0]),
    ];
    let trusted_by = |ca: &str| {
        let through =
            |proxy| format!("-x {proxy} --proxy-cacert {ca} --cacert state/ca.pem {READ}");
        let ways = [
            through(&proxies[0]),
            through(&proxies[1]),
            format!("--cacert {ca} {page}/login"),
        ];
        ways.map(|way| broker.0.run(&format!("curl -fsS {way}")).succeeded)
    };
    assert!(page.starts_with("https://"));
    broker
        .0
        .ok("cp own/ca.pem first.pem; cp own/server.key first.key");
    certify(&broker);
    broker
        .0
        .ok("mv own/server.key second.key; cp first.key own/server.key");
    broker.cli_fails("reload", &["server.key", "can't be used"]);
    assert_eq!(
        [trusted_by("first.pem"), trusted_by("own/ca.pem")],
        [[true; 3], [false; 3]]
    );

    broker.0.ok("mv second.key own/server.key");
    broker.cli("reload");
    assert_eq!(
        [trusted_by("first.pem"), trusted_by("own/ca.pem")],
        [[false; 3], [true; 3]]
    );
}
