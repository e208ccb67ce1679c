//! Other spellings of a credential, a form or a write get the same treatment as the plain one.

use bytes::Bytes;
use http::Request;

use crate::support::*;

/// Shows the credential in the middle of a long page, and honours one range of it.
fn page_with_ranges(request: Request<Bytes>) -> Answer {
    let page = format!("{}{}{}", "a".repeat(100_000), *CANARY, "z".repeat(100_000));
    let Some((first, last)) = header(&request, "range")
        .trim_start_matches("bytes=")
        .split_once('-')
    else {
        return answer(200, &[], page);
    };
    let (size, number) = (page.len(), |text: &str| text.parse::<usize>().ok());
    let (first, last) = match (number(first), number(last)) {
        (Some(first), last) => (first, last.unwrap_or(size).min(size - 1)),
        (None, count) => (size.saturating_sub(count.unwrap()), size - 1),
    };
    answer(
        206,
        &[("content-range", &format!("bytes {first}-{last}/{size}"))],
        page[first..=last].to_owned(),
    )
}

#[test]
fn ranges_work_but_do_not_cut_a_credential_out() {
    let api = Api::answering(page_with_ranges);
    let size = 200_000 + CANARY.len();
    let range = |range: &str| api.curl(&format!("-r {range}"), "/v1/page");
    assert_eq!(range("99998-100003").is(206).text(), "aa****");
    assert_eq!(range("100010-100010").is(206).text(), "*");
    assert_eq!(
        range("-100002").is(206).text(),
        format!("**{}", "z".repeat(100_000))
    );
    let end = range(&format!("{}-", size - 2)).is(206);
    assert_eq!(
        (end.text().as_str(), end.header("content-range")),
        (
            "zz",
            Some(&*format!("bytes {}-{}/{size}", size - 2, size - 1))
        )
    );
    range(&format!("{size}-")).is(416);
    assert_eq!(range("0-1,100001-100002").is(200).body.len(), size);
}

#[test]
fn a_credential_is_masked_however_its_punctuation_is_escaped() {
    let pieces = ["Zm9vYmFyMTIzNDU2", "cXV4Nzg5MGFiY2Rl"];
    let mock = Mock::start(API, |request: Request<Bytes>| {
        let sent = header(&request, "authorization");
        answer(200, &[], sent.replace('+', "&#43;").replace('=', "\\u003d"))
    });
    let site = Site::new(&(mock.declared("api", "http") + "credential = { file = 'key' }\n"));
    site.0.write("key", pieces.join("+") + "==");
    let broker = Broker::start_at(site);
    let shown = broker.grant(RULES).curl(&url("/v1/me")).is(200).text();
    assert!(pieces.iter().all(|piece| !shown.contains(piece)), "{shown}");
}

#[test]
fn a_body_that_only_claims_to_be_a_form_is_never_cut() {
    let api = Api::start();
    let body = r#"{"url":"https://x.test/?a=1&token=abc"}"#;
    api.invoice(&format!("-d '{body}'"))
        .refused("ambiguous_request")
        .says("Content-Type");
    api.invoice(&format!("{JSON} -d '{body}'")).is(200);
    assert_eq!(
        api.mock
            .seen()
            .iter()
            .map(|request| request.body())
            .collect::<Vec<_>>(),
        [body]
    );
}

#[test]
fn what_a_framework_would_read_as_a_form_is_checked_as_one() {
    let api = Api::start();
    for how in [
        "-d _method=DELETE -H 'Content-Type: application/x-www-form-urlencoded x'",
        "-F _method=DELETE -H 'Content-Type: multipart/mixed'",
    ] {
        api.invoice(how).refused("ambiguous_request");
    }
    api.invoice("-F a=b -H 'Content-Type: multipart/mixed'")
        .is(200);
    api.invoice("-d _method=DELETE -H Content-Type:").is(200);
    assert_eq!(
        header(&api.mock.seen()[1], "content-type"),
        "application/octet-stream"
    );
}

#[test]
fn a_write_under_a_broad_read_is_counted_however_it_is_spelled() {
    let rules = "[[http]]\nservice = 'api'\nread = ['POST /v1/**']\nwrite = ['POST /v1/invoices']\nmax_writes = 1";
    let api = Api::with("", rules, numbered());
    api.invoice("-d a").is(200);
    for path in [
        "/v1/invoices/",
        "/v1//invoices",
        "/v1/invoices;x",
        "/v1/Invoices",
    ] {
        api.curl("-d a", path).refused("budget_exhausted");
    }
    api.curl("-d a", "/v1/search").is(200);
    assert_eq!(api.mock.seen().len(), 2);
}

#[test]
fn connections_without_a_token_keep_no_task_out() {
    let api = Api::with("[limits]\nheader_timeout = '10m'\n", RULES, numbered());
    api.broker.restart_with("ulimit -n 100");
    let _held: Vec<_> = (0..90).map(|_| api.agent.wire()).collect();
    api.curl("-m 30", "/v1/me").is(200);
}
