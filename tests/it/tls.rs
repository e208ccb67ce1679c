//! The certificates that the broker shows, and the ones that it accepts.

use crate::support::*;

#[test]
fn a_leaf_is_p256_and_passes_strict_verification() {
    if !has("openssl") {
        return;
    }
    let Api { agent, .. } = &Api::start();
    for (host, check) in [(API, "-verify_hostname"), ("127.0.0.1", "-verify_ip")] {
        agent.write("leaf.der", agent.tunnel(host).leaf());
        agent.ok("openssl x509 -inform der -in leaf.der -out leaf.pem");
        agent.ok(&format!(
            "openssl verify -x509_strict -purpose sslserver {check} {host} -CAfile {:?} leaf.pem",
            agent.ca
        ));
        let text = agent.ok("openssl x509 -in leaf.pem -noout -text");
        assert!(text.contains("P-256"), "{text}");
    }
}

#[test]
fn a_leaf_is_made_once() {
    let Api { agent, .. } = &Api::start();
    assert_eq!(agent.tunnel(API).leaf(), agent.tunnel(API).leaf());
}

#[test]
fn an_upstream_with_a_bad_certificate_gets_no_request() {
    let misnamed = Mock::at(&url(""), OTHER, numbered());
    let stranger = Mock::start(API, numbered());
    let settings = stranger.service("api");
    let untrusting = settings.lines().filter(|line| !line.starts_with("ca_file"));
    for (mock, settings) in [
        (&misnamed, misnamed.service("api")),
        (&stranger, untrusting.collect::<Vec<_>>().join("\n")),
    ] {
        let broker = Broker::start(&settings);
        let agent = broker.grant(RULES);
        for request in [url("/v1/items"), format!("-d a {}", url("/v1/invoices"))] {
            let reply = agent.curl(&request).stopped(502, "upstream_failed");
            reply.says("certificate");
        }
        assert!(mock.seen().is_empty());
        assert!(broker.outcomes().iter().all(|o| o == "http failed"));
    }
}

#[test]
fn certs_dev_makes_certificates_that_verify() {
    if !has("openssl") {
        return;
    }
    let shell = Shell::new();
    let make = concat!(env!("CARGO_MANIFEST_DIR"), "/certs-dev/make");
    shell.ok(&format!("'{make}' certs {API} ::1"));
    assert_eq!(shell.ok("ls certs"), "ca.pem\nserver.key\nserver.pem");
    let verify = "openssl verify -x509_strict -CAfile certs/ca.pem -verify_ip ::1 -verify_hostname";
    shell.ok(&format!("{verify} {API} certs/server.pem"));
    shell.fails(&format!("{verify} {OTHER} certs/server.pem"), &["mismatch"]);
}
