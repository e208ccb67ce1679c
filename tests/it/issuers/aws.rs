//! AWS Signature Version 4, against a service that works the signature out for itself.

use aws_lc_rs::hmac;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::*;

const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

fn start(service: &'static str) -> (Mock, Broker, Agent) {
    let mock = Mock::start(API, move |request| match is_signed(&request, service) {
        true => answer(200, &[], format!("{:?}", request.headers())),
        false => answer(403, &[], format!("{request:?}")),
    });
    let credential = format!("credential.aws = {{ region = 'eu-west-1', service = '{service}' }}");
    let mut site = Site::new(&(mock.declared("api", "http") + &credential));
    let keys = [
        ("AWS_ACCESS_KEY_ID", "OURKEY".into()),
        ("AWS_SECRET_ACCESS_KEY", secret("key")),
        ("AWS_SESSION_TOKEN", secret("session")),
    ];
    site.0
        .env
        .extend(keys.map(|(name, value)| (name.into(), value)));
    let broker = Broker::start_at(site);
    let rules =
        "[[http]]\nservice = 'api'\nread = ['GET /**', 'POST /search']\nwrite = ['PUT /**']";
    let agent = broker.grant(rules);
    (mock, broker, agent)
}

fn encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn is_signed(request: &Request<Bytes>, service: &str) -> bool {
    let (given, time) = (
        header(request, "authorization"),
        header(request, "x-amz-date"),
    );
    let names = given
        .split(", SignedHeaders=")
        .nth(1)
        .and_then(|rest| rest.split(',').next());
    let names = names.unwrap_or_default();
    let scope = format!("{time:.8}/eu-west-1/{service}/aws4_request");
    let sign = |key: Vec<u8>, text: &str| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
    };
    let key = scope
        .split('/')
        .fold(format!("AWS4{}", secret("key")).into(), sign);
    let hash = hex::encode(Sha256::digest(canonical(request, service, names)));
    let signature = hex::encode(sign(
        key,
        &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{hash}"),
    ));
    let sent = request.headers().keys().map(|name| name.as_str());
    let mut demanded = sent.filter(|name| name.starts_with("x-amz-") || *name == "host");
    let expected = format!("OURKEY/{scope}, SignedHeaders={names}, Signature={signature}");
    given == format!("AWS4-HMAC-SHA256 Credential={expected}")
        && demanded.all(|name| names.split(';').any(|signed| signed == name))
}

/// S3 encodes the decoded path once. Every other service encodes the path as sent once more.
fn canonical(request: &Request<Bytes>, service: &str, names: &str) -> String {
    let segments = request
        .uri()
        .path()
        .split('/')
        .map(|segment| match service {
            "s3" => encoded(&percent_decode_str(segment).decode_utf8_lossy()),
            _ => encoded(segment),
        });
    let path = segments.collect::<Vec<_>>().join("/");
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let mut query: Vec<_> = pairs
        .map(|(n, v)| format!("{}={}", encoded(&n), encoded(&v)))
        .collect();
    query.sort();
    let line = |name| format!("{name}:{}\n", header(request, name));
    let headers: String = names.split(';').map(line).collect();
    let payload = match header(request, "x-amz-content-sha256") {
        UNSIGNED_CHUNKS => UNSIGNED_CHUNKS.into(),
        _ => hex::encode(Sha256::digest(request.body())),
    };
    let (method, query) = (request.method(), query.join("&"));
    format!("{method}\n{path}\n{query}\n{headers}\n{names}\n{payload}")
}

#[test]
fn the_stand_in_agrees_with_curl() {
    let (mock, broker, _agent) = start("bedrock");
    let direct = format!(
        "-k --connect-to ::{} --aws-sigv4 aws:amz:eu-west-1:bedrock",
        mock.address()
    );
    let signed_by = |key| {
        broker
            .0
            .curl(&format!("{direct} -u OURKEY:{key} -d a {}", url("/a?b=c")))
    };
    signed_by(secret("key")).is(200);
    signed_by(secret("wrong")).is(403);
}

#[test]
fn the_clients_signature_is_replaced_by_ours() {
    for service in ["s3", "bedrock"] {
        let (mock, _broker, agent) = start(service);
        agent.write("large", vec![7; 3 << 20]);
        let own = format!(
            "--aws-sigv4 aws:amz:us-east-1:{service} -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
             -H 'X-Amz-Security-Token: own' -H 'X-Amz-Meta-Note: kept'"
        );
        for (options, path) in [
            ("", "/bucket/a%20b/c:d=(e)?prefix=a%2Fb+c&list-type=2&acl"),
            (
                "",
                "/model/v1%3A0?X-Amz-Signature=own&X-Amz-Credential=own&x-id=Get",
            ),
            ("", "/old?AWSAccessKeyId=own&Signature=own&Expires=own"),
            ("-T large -H 'x-amz-content-sha256: own'", "/bucket/large"),
            ("-d 'q=1&token=own'", "/search"),
            (&format!("{JSON} -d '{{}}'"), "/search"),
        ] {
            agent
                .curl(&format!("{own} {options} '{}'", url(path)))
                .is(200)
                .says("****");
            let request = mock.seen().pop().unwrap();
            let head = format!("{} {:?}", request.uri(), request.headers());
            assert!(
                !head.contains("own") && !head.contains("placeholder"),
                "{head}"
            );
            assert_eq!(header(&request, "x-amz-meta-note"), "kept");
            assert_eq!(header(&request, "x-amz-security-token"), secret("session"));
            assert!(service != "s3" || request.headers().contains_key("x-amz-content-sha256"));
        }
        let form = agent.curl(&format!("-F a=b -F c=d {}", url("/search")));
        assert_eq!(
            form.status,
            if service == "s3" { 403 } else { 200 },
            "{form:?}"
        );
    }
}

#[test]
fn chunks_pass_as_they_are_unless_the_client_signed_them() {
    let (mock, _broker, agent) = start("s3");
    let body = "2\r\nhi\r\n0\r\nx-amz-checksum-crc32:2JMqrA==\r\n\r\n";
    agent.write("chunks", body);
    let put = |hash| {
        let headers =
            format!("-H 'Content-Encoding: aws-chunked' -H 'x-amz-content-sha256: {hash}'");
        agent.curl(&format!("{headers} -T chunks {}", url("/bucket/key")))
    };
    put("STREAMING-AWS4-HMAC-SHA256-PAYLOAD").refused("ambiguous_request");
    put(UNSIGNED_CHUNKS).is(200);
    let [request] = &mock.seen()[..] else {
        panic!()
    };
    assert_eq!(request.body(), body);
    assert_eq!(header(request, "x-amz-content-sha256"), UNSIGNED_CHUNKS);
}
