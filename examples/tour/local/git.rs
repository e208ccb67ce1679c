//! A git server: `git http-backend` behind a CGI bridge (RFC 3875) that demands a password.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use bytes::Bytes;
use http::Request;

use super::isolated;
use super::server::{Answer, Handler, answer, header};

/// Serves the bare repositories below `root` to any user who knows `password`.
pub fn backend(root: PathBuf, password: String) -> impl Handler {
    move |request| {
        if password_in(&request).as_ref() != Some(&password) {
            let challenge = [("www-authenticate", r#"Basic realm="git""#)];
            return answer(401, &challenge, "A password is required.\n");
        }
        to_answer(&run(&root, &request)?)
    }
}

fn password_in(request: &Request<Bytes>) -> Option<String> {
    let encoded = header(request, "authorization").strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(pair.split_once(':')?.1.to_owned())
}

fn run(root: &Path, request: &Request<Bytes>) -> Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(request.body())?;
    input.rewind()?;
    let output = isolated("git", root)
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "broker"),
            ("REQUEST_METHOD", request.method().as_str()),
            ("PATH_INFO", request.uri().path()),
            ("QUERY_STRING", request.uri().query().unwrap_or("")),
            ("CONTENT_TYPE", header(request, "content-type")),
            ("HTTP_CONTENT_ENCODING", header(request, "content-encoding")),
            ("HTTP_GIT_PROTOCOL", header(request, "git-protocol")),
        ])
        .stdin(input)
        .output()?;
    Ok(output.stdout)
}

fn to_answer(output: &[u8]) -> Answer {
    let (head, body) = output
        .split_once_str("\r\n\r\n")
        .context("git http-backend gave no answer")?;
    let mut status = 200;
    let mut headers = Vec::new();
    for (name, value) in head.to_str()?.lines().filter_map(|l| l.split_once(": ")) {
        match name {
            "Status" => status = value.split(' ').next().unwrap_or(value).parse()?,
            _ => headers.push((name, value)),
        }
    }
    answer(status, &headers, body.to_vec())
}
