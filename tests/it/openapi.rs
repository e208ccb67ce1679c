//! The admin API is as its description says.

use serde_json::Value;

use crate::support::*;

#[test]
fn every_described_operation_is_served_and_every_reference_resolves() {
    let broker = Broker::start("");
    let call = |options: &str, path: &str| {
        let socket = "--unix-socket state/admin.sock";
        (broker.0).curl(&format!("{socket} {options} http://effectgate{path}"))
    };
    let printed = broker.cli("openapi");
    let description: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(call("", "/v1/openapi.json").is(200).json(), description);
    for rest in printed.split("\"$ref\": \"#").skip(1) {
        let pointer = rest.split_once('"').unwrap().0;
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
    let not_json = format!("{JSON} -d ,");
    for path in description["paths"].as_object().unwrap().keys() {
        call(&not_json, path).is(400);
    }
    call(&not_json, "/v1/undescribed").is(404);
    let listed = call(&format!("{JSON} -d {{}}"), "/v1/approvals/list");
    assert_eq!(listed.is(200).text(), "[]");
}
