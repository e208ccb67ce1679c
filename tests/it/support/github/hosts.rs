//! The stand-in's hosts: who may ask, git, LFS and the downloads.

use std::sync::Arc;

use apollo_compiler::{Schema, validation::Valid};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::state::{LOG, State, list, text};
use super::{Description, graphql, rest};
use crate::support::local::{git, server::Handler};
use crate::support::{Answer, CANARY, answer, header};

/// Where downloads are redirected to. It takes a signature, and no credential.
pub const STORE: &str = "store.example.test";

pub fn handler(
    state: Arc<Mutex<State>>,
    description: &'static Description,
    schema: &'static Valid<Schema>,
) -> impl Handler {
    let git = git::backend(state.lock().disk.path(""), CANARY.clone());
    move |mut request: Request<Bytes>| {
        let url = format!(
            "https://{}{}",
            header(&request, "host"),
            request.uri().path()
        );
        let is_git = url.contains(".git/");
        let expected = if is_git {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("x-access-token:{}", *CANARY))
            )
        } else {
            format!("Bearer {}", *CANARY)
        };
        if let Some((repo, oid)) = url
            .strip_prefix(&format!("https://{STORE}/"))
            .and_then(|path| path.split_once("/upload/"))
        {
            return store_object(&state.lock(), repo, oid, &request);
        }
        let is_known = match header(&request, "authorization") {
            "" => false,
            given if given == expected && !url.contains(STORE) => true,
            _ => return failure(401, "Bad credentials"),
        };
        let (api, web) = {
            let state = state.lock();
            (state.api.clone(), state.web.clone())
        };
        if url == format!("{}/graphql", api.trim_end_matches("/v3")) && is_known {
            return json(200, &graphql::execute(&state, schema, request.body()));
        }
        let mut state = state.lock();
        if let Some(path) = url.strip_prefix(&api) {
            return rest::serve(&mut state, description, &request, path, is_known);
        }
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let repo = path[..2.min(path.len())].join("/").replace(".git", "");
        let is_signed = request.uri().query() == Some("signature=good");
        if !(is_signed || may_read(&state, &repo, is_known)) {
            return failure(404, "Not Found");
        }
        match path[2..] {
            ["info", "lfs", "objects", "batch"] => {
                lfs_batch(&repo, &serde_json::from_slice(request.body())?)
            }
            _ if is_git => {
                drop(state);
                request
                    .headers_mut()
                    .insert("authorization", expected.try_into()?);
                git(request)
            }
            ["archive", file] if url.starts_with(&web) => redirect(&format!(
                "https://codeload.github.com/{repo}/tar.gz/{}",
                file.replace(".tar.gz", "")
            )),
            ["releases", "download", ..] => redirect(&signed(&repo, "asset")),
            ref rest => download(&state, &repo, rest),
        }
    }
}

pub fn may_read(state: &State, repo: &str, is_known: bool) -> bool {
    state
        .repository(repo)
        .is_some_and(|repo| is_known || repo["private"] == false)
}

fn download(state: &State, repo: &str, what: &[&str]) -> Answer {
    let bytes = match what {
        ["job-log"] => Some(LOG.into()),
        ["run-logs"] => state.git(
            repo,
            &format!("archive --format=zip --add-virtual-file='0_test.txt:{LOG}' main"),
        ),
        ["asset"] => Some("an asset".into()),
        ["lfs", oid] => std::fs::read(state.disk.path(&format!("{repo}.git/lfs-{oid}"))).ok(),
        ["tar.gz" | "legacy.tar.gz", branch] => {
            state.git(repo, &format!("archive --format=tar.gz {branch}"))
        }
        [branch, file] => state.git(repo, &format!("show {branch}:{file}")),
        _ => None,
    };
    bytes.map_or_else(
        || failure(404, "Not Found"),
        |bytes| answer(200, &[], bytes),
    )
}

fn lfs_batch(repo: &str, batch: &Value) -> Answer {
    let objects = list(&batch["objects"]).map(|object| {
        let oid = text(&object["oid"]);
        let step = |what: &str| json!({"href": signed(repo, &format!("upload/{oid}{what}")), "header": {"Authorization": UPLOAD_KEY}});
        let actions = match batch["operation"].as_str() {
            Some("upload") => json!({"upload": step(""), "verify": step("/verify")}),
            _ => json!({"download": {"href": signed(repo, &format!("lfs/{oid}"))}}),
        };
        json!({"oid": oid, "size": object["size"], "actions": actions})
    });
    let body = json!({"objects": objects.collect::<Vec<_>>()}).to_string();
    answer(
        200,
        &[("content-type", "application/vnd.git-lfs+json")],
        body,
    )
}

/// What the store wants with an upload. GitHub gives it out in the batch answer.
const UPLOAD_KEY: &str = "RemoteAuth for-uploads";

fn store_object(state: &State, repo: &str, what: &str, request: &Request<Bytes>) -> Answer {
    if header(request, "authorization") != UPLOAD_KEY {
        return failure(403, "Signature does not match");
    }
    let file = state
        .disk
        .path(&format!("{repo}.git/lfs-{}", what.replace('/', "-")));
    std::fs::write(file, request.body())?;
    answer(200, &[], "")
}

pub fn signed(repo: &str, what: &str) -> String {
    format!("https://{STORE}/{repo}/{what}?signature=good")
}

pub fn redirect(url: &str) -> Answer {
    answer(302, &[("location", url)], "")
}

pub fn json(status: u16, body: &Value) -> Answer {
    answer(
        status,
        &[("content-type", "application/json; charset=utf-8")],
        body.to_string(),
    )
}

pub fn failure(status: u16, message: &str) -> Answer {
    json(status, &json!({"message": message}))
}
