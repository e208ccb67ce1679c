//! The grant file: its keys, their defaults, and the checks that turn it into a [`Grant`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{
    AddressPattern, Budget, ContentRules, Mistake, PathPattern,
    fill::{Filler, Text},
    route::Route,
    rules::{Base, CommentRule, Grant, HttpRule, PullRequestRule, PushRule, RepoRule, listed},
};
use crate::effect::{Origin, RepoName, Service, ServiceKind, parse_duration, quoted};

/// A grant as the operator gave it. The ledger keeps this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantSource {
    pub text: String,
    #[serde(default)]
    pub values: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GrantFile {
    task: Text,
    ttl: Option<Text>,
    attempts: Option<u32>,
    #[serde(default)]
    repo: Vec<RepoTable>,
    #[serde(default)]
    http: Vec<Spanned<HttpTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RepoTable {
    service: Text,
    name: Text,
    push: Option<PushTable>,
    pull_request: Option<Spanned<PullRequestTable>>,
    comment: Option<Spanned<CommentTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PushTable {
    branch: Text,
    base: Option<Text>,
    expect: Option<Text>,
    max: Option<u32>,
    max_lfs_objects: Option<u32>,
    paths: Option<Vec<Text>>,
    #[serde(default)]
    deny_paths: Vec<Text>,
    #[serde(default)]
    add_only_paths: Vec<Text>,
    #[serde(default)]
    rewrite: bool,
    max_files: Option<u64>,
    max_bytes: Option<u64>,
    max_commits: Option<u64>,
    authors: Option<Vec<Text>>,
    committers: Option<Vec<Text>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PullRequestTable {
    into: Option<Text>,
    max: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CommentTable {
    #[serde(default)]
    on: Vec<Spanned<toml::Value>>,
    max: Option<u32>,
    #[serde(default)]
    repeat: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpTable {
    service: Option<Text>,
    host: Option<Text>,
    read: Vec<Text>,
    write: Vec<Text>,
    redirects: Vec<Text>,
    keep: Vec<Text>,
    max_writes: Option<u32>,
}

impl GrantSource {
    /// `declared` are the services of the operator's settings.
    pub fn read(&self, declared: &[Arc<Service>]) -> Result<Grant, Mistake> {
        let file: GrantFile = toml::from_str(&self.text)?;
        let mut reader = Reader {
            fill: Filler::new(&self.values),
            declared,
            services: Vec::new(),
            repos: Vec::new(),
            http: Vec::new(),
        };
        file.repo
            .iter()
            .try_for_each(|table| reader.add_repo(table))?;
        file.http
            .iter()
            .try_for_each(|table| reader.add_http(table))?;
        let task = reader.fill.parse(&file.task)?;
        let ttl = reader.ttl(&file.ttl)?;
        reader.fill.finish()?;
        let mut services = reader.services;
        services.sort_by_key(|service| std::cmp::Reverse(service.prefix.len()));
        Ok(Grant {
            task,
            ttl,
            attempts: budget("attempts", "task", "attempts", file.attempts.unwrap_or(10)),
            repos: reader.repos,
            http: reader.http,
            services,
        })
    }
}

struct Reader<'a> {
    fill: Filler<'a>,
    declared: &'a [Arc<Service>],
    services: Vec<Arc<Service>>,
    repos: Vec<RepoRule>,
    http: Vec<Arc<HttpRule>>,
}

impl Reader<'_> {
    fn ttl(&self, text: &Option<Text>) -> Result<Duration, Mistake> {
        let Some(text) = text else {
            return Ok(Duration::from_secs(3600));
        };
        parse_duration(&self.fill.parse::<String>(text)?)
            .map_err(|why| Mistake::at(text.span(), why))
    }

    fn add_repo(&mut self, table: &RepoTable) -> Result<(), Mistake> {
        let service = self.declared_service(&table.service)?;
        if !service.is_forge() {
            let message = format!("{} is of kind \"http\"; name it in [[http]]", service.name);
            return Err(Mistake::at(table.service.span(), message));
        }
        let name = self.repo_name(&table.name, &service)?;
        if self
            .repos
            .iter()
            .any(|rule| rule.service == service && rule.name == name)
        {
            let message = format!("{name} is named twice; put its rules in one [[repo]]");
            return Err(Mistake::at(table.name.span(), message));
        }
        let mut rule = RepoRule {
            place: format!("repo[{}]", self.repos.len()).into(),
            service,
            name,
            default_branch: None,
            push: None,
            pull_request: None,
            comment: None,
        };
        if let Some(push) = &table.push {
            rule.push = Some(self.push(push, &rule)?);
        }
        if let Some(pull_request) = &table.pull_request {
            rule.pull_request = Some(self.pull_request(pull_request, &rule)?);
        }
        if let Some(comment) = &table.comment {
            rule.comment = Some(self.comment(comment, &rule)?);
        }
        self.repos.push(rule);
        Ok(())
    }

    /// Takes the repository's URL as well as its name.
    fn repo_name(&self, text: &Text, service: &Service) -> Result<RepoName, Mistake> {
        let written: String = self.fill.parse(text)?;
        let url = format!("{}{}/", service.origin, service.prefix);
        let name = match written.split_at_checked(url.len()) {
            Some((start, name)) if start.eq_ignore_ascii_case(&url) => name,
            _ => &written,
        };
        let name = name.trim_end_matches('/');
        let name = name.strip_suffix(".git").unwrap_or(name);
        if service.kind == ServiceKind::Gitea && name.split('/').count() != 2 {
            let message = format!("write the repository as \"OWNER/NAME\" or {url}OWNER/NAME");
            return Err(Mistake::at(text.span(), message));
        }
        service
            .repo(name)
            .map_err(|error| Mistake::at(text.span(), error))
    }

    fn push(&self, table: &PushTable, repo: &RepoRule) -> Result<PushRule, Mistake> {
        let pinned = self
            .fill
            .optional(&table.base)
            .ok()
            .flatten()
            .map(Base::Pinned);
        let base = match pinned {
            Some(pinned) => Some(pinned),
            None => self.fill.optional(&table.base)?.map(Base::Branch),
        };
        let uploads = table.max_lfs_objects.unwrap_or(1000);
        Ok(PushRule {
            budget: repo_budget(repo, "pushes", "push.max", table.max.unwrap_or(200)),
            uploads: repo_budget(repo, "LFS uploads", "push.max_lfs_objects", uploads),
            branch: self.fill.parse(&table.branch)?,
            base,
            expect: self.fill.optional(&table.expect)?,
            contents: self.contents(table)?,
        })
    }

    fn contents(&self, table: &PushTable) -> Result<ContentRules, Mistake> {
        let paths = |texts: &[Text]| self.fill.patterns(texts, PathPattern::escape);
        let addresses = |texts: &[Text]| self.fill.patterns(texts, AddressPattern::escape);
        let default = ContentRules::default();
        Ok(ContentRules {
            paths: table.paths.as_deref().map(paths).transpose()?,
            deny_paths: paths(&table.deny_paths)?,
            add_only_paths: paths(&table.add_only_paths)?,
            rewrite: table.rewrite,
            max_files: table.max_files.unwrap_or(default.max_files),
            max_bytes: table.max_bytes.unwrap_or(default.max_bytes),
            max_commits: table.max_commits.unwrap_or(default.max_commits),
            authors: table.authors.as_deref().map(addresses).transpose()?,
            committers: table.committers.as_deref().map(addresses).transpose()?,
        })
    }

    fn pull_request(
        &self,
        table: &Spanned<PullRequestTable>,
        repo: &RepoRule,
    ) -> Result<PullRequestRule, Mistake> {
        needs_api(table, repo)?;
        if repo.push.is_none() {
            let message = "a pull request comes from the push branch, so add [repo.push]";
            return Err(Mistake::at(table.span(), message));
        }
        let max = table.get_ref().max.unwrap_or(1);
        Ok(PullRequestRule {
            budget: repo_budget(repo, "pull requests", "pull_request.max", max),
            into: self.fill.optional(&table.get_ref().into)?,
        })
    }

    fn comment(
        &self,
        table: &Spanned<CommentTable>,
        repo: &RepoRule,
    ) -> Result<CommentRule, Mistake> {
        needs_api(table, repo)?;
        let table = table.get_ref();
        Ok(CommentRule {
            budget: repo_budget(repo, "comments", "comment.max", table.max.unwrap_or(20)),
            on: table
                .on
                .iter()
                .map(|value| self.number(value))
                .collect::<Result<_, _>>()?,
            repeat: table.repeat,
        })
    }

    /// An issue's number; a string too, since `${name}` stands only in strings.
    fn number(&self, value: &Spanned<toml::Value>) -> Result<u64, Mistake> {
        let number = match value.get_ref() {
            toml::Value::Integer(number) => u64::try_from(*number).ok(),
            toml::Value::String(text) => {
                let text: String = self.fill.parse(&Spanned::new(value.span(), text.clone()))?;
                text.trim_start_matches('#').parse().ok()
            }
            _ => None,
        };
        number.filter(|number| *number > 0).ok_or_else(|| {
            Mistake::at(
                value.span(),
                "expected the number of an issue or pull request",
            )
        })
    }

    fn add_http(&mut self, spanned: &Spanned<HttpTable>) -> Result<(), Mistake> {
        let table = spanned.get_ref();
        let service = match (&table.service, &table.host) {
            (Some(name), None) => self.declared_service(name)?,
            (None, Some(host)) => self.enrol(Service::undeclared(self.host(host)?).into(), host)?,
            _ => {
                return Err(Mistake::at(
                    spanned.span(),
                    "give either `service` or `host`",
                ));
            }
        };
        if service.is_forge() {
            let message = format!(
                "{} is a forge; name its repositories in [[repo]]",
                service.name
            );
            return Err(Mistake::at(spanned.span(), message));
        }
        let place = format!("http[{}]", self.http.len());
        let writes_here = |rule: &&Arc<HttpRule>| rule.service == service && !rule.write.is_empty();
        let scope = format!(
            "{}#{}",
            service.name,
            self.http.iter().filter(writes_here).count()
        );
        let max = table.max_writes.unwrap_or(1000);
        let keep: Vec<String> = self.fill.patterns(&table.keep, str::to_owned)?;
        self.http.push(Arc::new(HttpRule {
            read: self.routes(&table.read, &service)?,
            write: self.routes(&table.write, &service)?,
            budget: budget("writes", &scope, &format!("{place}.max_writes"), max),
            redirects: table
                .redirects
                .iter()
                .map(|host| self.host(host))
                .collect::<Result<_, _>>()?,
            keep: keep.iter().map(|name| name.to_ascii_lowercase()).collect(),
            place: place.into(),
            service,
        }));
        Ok(())
    }

    fn routes(&self, texts: &[Text], service: &Service) -> Result<Vec<Route>, Mistake> {
        let routes: Vec<Route> = self.fill.patterns(texts, Route::escape)?;
        let prefix = &service.prefix;
        match routes
            .iter()
            .zip(texts)
            .find(|(route, _)| !route.can_match_below(prefix))
        {
            Some((_, text)) => Err(Mistake::at(
                text.span(),
                format!(
                    "{} is served below {prefix}/; write the whole path",
                    service.name
                ),
            )),
            None => Ok(routes),
        }
    }

    fn host(&self, text: &Text) -> Result<Origin, Mistake> {
        let written: String = self.fill.parse(text)?;
        let authority = written.strip_prefix("https://").unwrap_or(&written);
        Origin::parse(true, authority.strip_suffix('/').unwrap_or(authority)).map_err(|_| {
            let message =
                "expected one HTTPS host, as \"docs.example.com\" or \"docs.example.com:8443\"";
            Mistake::at(text.span(), message)
        })
    }

    fn declared_service(&mut self, text: &Text) -> Result<Arc<Service>, Mistake> {
        let name: String = self.fill.parse(text)?;
        let Some(service) = self.declared.iter().find(|service| *service.name == name) else {
            let known = listed(self.declared.iter().map(|service| &service.name));
            let message = format!(
                "the settings have no service {}; they declare: {known}",
                quoted(&name)
            );
            return Err(Mistake::at(text.span(), message));
        };
        self.enrol(service.clone(), text)
    }

    /// A request names only a URL, so two services of one grant may not share one.
    fn enrol(&mut self, service: Arc<Service>, text: &Text) -> Result<Arc<Service>, Mistake> {
        let same_url = |other: &&Arc<Service>| {
            other.origin == service.origin && other.prefix == service.prefix
        };
        match self.services.iter().find(same_url) {
            Some(other) if *other == service => return Ok(other.clone()),
            Some(other) => {
                let message = format!("this grant already reaches that address as {}", other.name);
                return Err(Mistake::at(text.span(), message));
            }
            None => self.services.push(service.clone()),
        }
        Ok(service)
    }
}

fn needs_api<T>(table: &Spanned<T>, repo: &RepoRule) -> Result<(), Mistake> {
    if repo.service.kind == ServiceKind::Git {
        let message = format!(
            "{} is of kind \"git\", which has only fetches and pushes",
            repo.service.name
        );
        return Err(Mistake::at(table.span(), message));
    }
    Ok(())
}

fn repo_budget(repo: &RepoRule, unit: &'static str, key: &str, limit: u32) -> Budget {
    budget(unit, &repo.key(), &format!("{}.{key}", repo.place), limit)
}

/// The ledger stores the name, so `unit` and `scope` are part of its format.
fn budget(unit: &'static str, scope: &str, place: &str, limit: u32) -> Budget {
    Budget {
        name: format!("{unit} of {scope}").into(),
        limit,
        place: place.into(),
        unit,
    }
}
