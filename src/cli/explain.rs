//! `effectgate explain`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use http::{HeaderName, HeaderValue, Uri, header};
use jiff::Timestamp;
use serde::Deserialize;

use super::grant::{FileArgs, assignment};
use crate::{
    admin::api::GrantFile,
    broker::{Explainer, Explanation, Finding, PushedRef, Supposed},
    config::{Settings, read_text},
    dialect::exchange::TokenUrls,
    effect::{Action, Branch, Code, quoted},
    grant::{Ceiling, Label, Occasion, Own},
};

#[derive(Args)]
pub struct Command {
    /// The grant to apply
    #[arg(long, value_name = "FILE")]
    grant: PathBuf,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
    /// Such as GET or POST. A push is a POST
    method: String,
    /// For a fetch, or with --ref a push, the repository's URL with .git will do
    url: String,
    #[command(flatten)]
    scene: Scene,
    /// Read the body from a file
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

/// All about a request but its method and URL. A table of cases has the same keys.
#[derive(Args, Default, Deserialize)]
#[serde(default)]
pub struct Scene {
    /// The request's body. Unless a header says otherwise it is JSON if it parses as that, or else a form
    #[arg(long, short = 'd', visible_alias = "data", value_name = "TEXT")]
    body: Option<String>,
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// A ref that the push moves: main, refs/tags/v1, +main to rewrite it, :main to delete it
    #[arg(long = "ref", value_name = "REF")]
    refs: Vec<PushedRef>,
    /// A file that the push changes or deletes
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<String>,
    /// A file that the push adds
    #[arg(long = "add", value_name = "PATH")]
    adds: Vec<String>,
    /// Suppose that the task carries this label
    #[arg(long, value_name = "LABEL")]
    after: Vec<Label>,
    /// Suppose that the task opened this pull request
    #[arg(long = "own-pull-request", value_name = "NUMBER")]
    own_pull_requests: Vec<u64>,
    /// Suppose that the task opened this issue
    #[arg(long = "own-issue", value_name = "NUMBER")]
    own_issues: Vec<u64>,
    /// Suppose that the task wrote this comment
    #[arg(long = "own-comment", value_name = "ID")]
    own_comments: Vec<u64>,
    /// Suppose that the write has the approvals and checks that it needs
    #[arg(long)]
    approved: bool,
    /// The repositories' default branch [default: main]
    #[arg(long, value_name = "BRANCH")]
    default_branch: Option<Branch>,
    /// The forge's answer to a look-up, where a verdict is undecided without it
    #[arg(long, value_name = "PATH=JSON")]
    forge: Vec<String>,
}

impl Command {
    pub async fn run(mut self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let (file, values) = (self.grant, self.values);
        let file = FileArgs { file, values }.read()?;
        if let Some(path) = &self.body_file {
            self.scene.body = Some(read_text(path)?);
        }
        let explainer = explainer(&file, settings, self.scene.default_branch()?)?;
        warn_of_faults(&explainer, &file, settings)?;
        let explanation = self
            .scene
            .explain(&explainer, &self.method, &self.url)
            .await?;
        if self.json {
            return super::print_json(&explanation, out);
        }
        Ok(describe(&explanation, "", out)?)
    }
}

pub fn explainer(
    file: &GrantFile,
    settings: &Settings,
    default: Branch,
) -> anyhow::Result<Explainer> {
    let read = file.source.read(&settings.declared());
    let mut grant =
        read.map_err(|mistake| anyhow!(mistake.render(&file.name, &file.source.text)))?;
    for repo in &mut grant.repos {
        repo.default_branch = Some(default.clone());
    }
    let token_urls = settings
        .services
        .iter()
        .flat_map(|service| service.token_urls());
    Ok(Explainer {
        grant: grant.into(),
        limits: settings.limits,
        token_urls: TokenUrls(token_urls.collect()),
    })
}

/// What would keep the grant from being issued. Only the broker knows the labels of ancestors and
/// earlier attempts, and a verdict helps to mend a grant, so here these are no errors.
fn warn_of_faults(
    explainer: &Explainer,
    file: &GrantFile,
    settings: &Settings,
) -> anyhow::Result<()> {
    let (grant, text, ceiling) = (
        &explainer.grant,
        &file.source.text,
        settings.read_ceiling()?,
    );
    let at = Occasion::offline(Timestamp::now());
    let refusal = ceiling
        .as_ref()
        .and_then(|it| it.admit(grant, text, at).err());
    let refusal = refusal.map(|it| it.help("as it is, this grant can't be issued"));
    let elsewhere = ceiling.iter().flat_map(Ceiling::labels).cloned().collect();
    for mistake in refusal.into_iter().chain(grant.unknown_labels(&elsewhere)) {
        eprintln!("warning: {}", mistake.render(&file.name, text));
    }
    Ok(())
}

impl Scene {
    pub fn default_branch(&self) -> anyhow::Result<Branch> {
        Ok(self
            .default_branch
            .clone()
            .map_or_else(|| "main".parse(), Ok)?)
    }

    pub async fn explain(
        &self,
        explainer: &Explainer,
        method: &str,
        url: &str,
    ) -> anyhow::Result<Explanation> {
        let (request, supposed) = (self.request(method, url)?, self.supposed()?);
        let lacks_body = self.body.is_none() && !request.method().is_safe();
        let is_clone =
            request.method() == http::Method::GET && url.trim_end_matches('/').ends_with(".git");
        let mut explanation = explainer.explain(request, &supposed).await;
        if is_clone && explanation.is_for_unknown_url() && explanation.service.is_some() {
            let url = format!(
                "{}/info/refs?service=git-upload-pack",
                url.trim_end_matches('/')
            );
            explanation = explainer
                .explain(self.request(method, &url)?, &supposed)
                .await;
            explanation
                .assumed
                .push("It stands for a fetch of that repository.".into());
        }
        if lacks_body && explanation.code == Some(Code::AmbiguousRequest) {
            explanation
                .assumed
                .push("It has no body; give one with --body.".into());
        }
        Ok(explanation)
    }

    fn request(&self, method: &str, url: &str) -> anyhow::Result<http::Request<Bytes>> {
        const PUSH: &str = "/git-receive-pack";
        let (method, is_push) = (method.to_ascii_uppercase(), !self.refs.is_empty());
        ensure!(
            is_push || self.paths.is_empty() && self.adds.is_empty(),
            "files belong to a push, so name its ref too"
        );
        ensure!(
            !is_push || method == "POST",
            "a push is a POST, not {}",
            quoted(&method)
        );
        let websocket = url
            .strip_prefix("ws")
            .filter(|rest| rest.starts_with("s://") || rest.starts_with("://"));
        let whole = match (url.trim_end_matches('/'), websocket) {
            (_, Some(rest)) => format!("http{rest}"),
            (repo, _) if is_push && !repo.ends_with(PUSH) => format!("{repo}{PUSH}"),
            _ => url.to_owned(),
        };
        let uri = whole.parse::<Uri>().ok();
        let uri = uri.filter(|uri| uri.scheme().is_some() || method == "CONNECT");
        let uri = uri.with_context(|| {
            format!(
                "{} is not a whole URL, such as https://example.com/a%20b",
                quoted(url)
            )
        })?;
        let body = self.body.clone().unwrap_or_default();
        let request = http::Request::builder()
            .method(&*method)
            .uri(uri)
            .body(Bytes::from(body));
        let mut request = request.map_err(|_| anyhow!("{} is not a method", quoted(&method)))?;
        let upgrade = websocket.map(|_| ["Connection: upgrade", "Upgrade: websocket"]);
        for line in self
            .headers
            .iter()
            .map(String::as_str)
            .chain(upgrade.into_iter().flatten())
        {
            let read = |(name, value): (&str, &str)| {
                Some((name.parse::<HeaderName>().ok()?, value.trim().parse().ok()?))
            };
            let (name, value) = (line.split_once(':').and_then(read)).with_context(|| {
                format!("{} is not a header; write \"Name: value\"", quoted(line))
            })?;
            request.headers_mut().append(name, value);
        }
        if let Some(body) = &self.body {
            let kind = match serde_json::from_str::<serde::de::IgnoredAny>(body) {
                Ok(_) => "application/json",
                Err(_) => "application/x-www-form-urlencoded",
            };
            let given = request.headers_mut().entry(header::CONTENT_TYPE);
            given.or_insert(HeaderValue::from_static(kind));
        }
        Ok(request)
    }

    fn supposed(&self) -> anyhow::Result<Supposed> {
        let answer = |text: &String| {
            let (path, json) = text.split_once('=').unwrap_or((text, ""));
            let json = serde_json::from_str(json);
            let json = json.with_context(|| format!("{} is not PATH=JSON", quoted(text)))?;
            anyhow::Ok((path.to_owned(), json))
        };
        let changed = self.paths.iter().map(|path| (path.clone(), Action::Modify));
        let added = self.adds.iter().map(|path| (path.clone(), Action::Add));
        Ok(Supposed {
            refs: self.refs.clone(),
            changes: changed.chain(added).collect(),
            own: Own {
                pull_requests: self.own_pull_requests.clone(),
                issues: self.own_issues.clone(),
                comments: self.own_comments.clone(),
                ..Own::default()
            },
            approved: self.approved,
            labels: self.after.clone(),
            answers: self.forge.iter().map(answer).collect::<Result<_, _>>()?,
        })
    }
}

fn verdict(explanation: &Explanation) -> String {
    match (explanation.verdict, explanation.code, explanation.write) {
        (Finding::Undecided, ..) => "undecided".into(),
        (_, Some(code), _) => format!("refused ({})", code.name()),
        (_, None, Some(true)) => "allowed, as a write".into(),
        (_, None, _) => "allowed, as a read".into(),
    }
}

pub fn describe(explanation: &Explanation, indent: &str, out: &mut impl Write) -> io::Result<()> {
    let effect = explanation
        .effect
        .iter()
        .map(|effect| match &explanation.service {
            Some(service) => format!("{effect}, on {service}"),
            None => effect.to_string(),
        });
    let why = explanation.message.iter().chain(&explanation.details);
    let sections: [(&str, Vec<String>); 6] = [
        ("Effect", effect.collect()),
        ("Verdict", vec![verdict(explanation)]),
        ("Rule", explanation.rule.iter().cloned().collect()),
        (
            if explanation.message.is_some() {
                "Why"
            } else {
                "Note"
            },
            why.cloned().collect(),
        ),
        ("Next", explanation.next.clone()),
        ("Assumed", explanation.assumed.clone()),
    ];
    for (mut title, lines) in sections {
        for line in lines {
            writeln!(out, "{indent}{:<9}{line}", std::mem::take(&mut title))?;
        }
    }
    Ok(())
}
