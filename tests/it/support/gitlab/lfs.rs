//! GitLab's LFS routes: the batch API points below `gitlab-lfs`, with a token of its own making.

use std::collections::HashMap;

use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::answer;
use crate::support::local::server::Handler;

pub fn backend(url: String) -> impl Handler {
    let stored = Mutex::new(HashMap::<String, Bytes>::new());
    move |request: Request<Bytes>| {
        let (project, rest) = request.uri().path().split_once(".git/").unwrap();
        let objects = format!("{url}{project}.git/gitlab-lfs/objects");
        match (request.method().as_str(), &*Vec::from_iter(rest.split('/'))) {
            ("POST", ["info", "lfs", "objects", "batch"]) => {
                let batch = with_actions(serde_json::from_slice(request.body())?, &objects);
                let lfs = [("content-type", "application/vnd.git-lfs+json")];
                answer(200, &lfs, batch.to_string())
            }
            ("PUT", ["gitlab-lfs", "objects", oid, _size]) => {
                stored.lock().insert((*oid).into(), request.body().clone());
                answer(200, &[], "")
            }
            ("GET", ["gitlab-lfs", "objects", oid]) => {
                answer(200, &[], stored.lock()[*oid].clone())
            }
            _ => answer(404, &[], ""),
        }
    }
}

fn with_actions(mut batch: Value, objects: &str) -> Value {
    let operation = batch["operation"].as_str().unwrap().to_owned();
    for object in batch["objects"].as_array_mut().unwrap() {
        let mut href = format!("{objects}/{}", object["oid"].as_str().unwrap());
        let mut header = json!({"Authorization": "Basic made-for-lfs"});
        if operation == "upload" {
            href += &format!("/{}", object["size"]);
            header["Content-Type"] = "application/octet-stream".into();
            header["Transfer-Encoding"] = "chunked".into();
        }
        object["actions"] = json!({&operation: {"href": href, "header": header}});
    }
    json!({"objects": batch["objects"]})
}
