//! The grant file: its keys, their defaults, and the checks that turn it into a [`Grant`].

mod ceiling;
mod conditions;
mod fill;
mod merge;
mod protocols;
mod repo;
mod uses;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Budget, Conditions, Mistake, OBSERVE, Observing, Spanned,
    route::Route,
    rules::{Grant, HttpRule, RepoRule},
};
use crate::effect::{Origin, Remote, RepoName, Service, ServiceKind, parse_duration, quoted};
pub use ceiling::ExceptionTable;
use conditions::ConditionKeys;
use fill::{Filler, Text};
use repo::{RepoReader, RepoTable};

/// A grant as the operator gave it. The ledger keeps this form.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantSource {
    pub text: String,
    #[serde(default)]
    pub values: BTreeMap<String, String>,
}

/// One task's authority. What it does not name is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "effectgate grant")]
pub struct GrantFile {
    /// The logical task. Its ledger and budgets outlive each attempt.
    task: Text,
    /// A task whose budgets this one draws on, and whose latest grant it may not exceed.
    parent: Option<Text>,
    /// How long a grant lasts, such as "30m". A grant's default is "1h".
    ttl: Option<Text>,
    /// How often the task may be issued a grant. A grant's default is 10.
    attempts: Option<u32>,
    /// Forge services whose other repositories may be read, with no credential.
    #[serde(default)]
    read_public: Vec<Text>,
    /// For a first run: reads that no rule lists pass without a credential, and are noted for `learn`.
    #[serde(default)]
    observe: bool,
    /// Presets, such as "anthropic" or "npm", and services of the settings that have a preset's kind.
    #[serde(default, rename = "use")]
    uses: Vec<Text>,
    /// Options for the entries of `use`, by name.
    #[serde(default)]
    preset: uses::PresetTables,
    /// Repositories. Naming one grants reading it; each table below it allows a kind of write.
    #[serde(default)]
    repo: Vec<RepoTable>,
    /// Routes on other HTTP services and hosts.
    #[serde(default)]
    http: Vec<Spanned<HttpTable>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HttpTable {
    /// A service of kind "http" in the settings. It gets its credential.
    service: Option<Text>,
    /// Instead of `service`: a public HTTPS host, or "host:port". It gets no credential.
    host: Option<Text>,
    /// Routes that are passed on and streamed, such as "GET /v1/**".
    read: Vec<Text>,
    /// Routes that are counted and recorded, such as "POST /v1/invoices".
    write: Vec<Text>,
    /// Paths at which a WebSocket may be opened, such as "/v1/stream".
    websocket: Vec<Text>,
    /// An MCP server of this service, and what may be used of it.
    mcp: Option<protocols::McpTable>,
    /// Instead of routes: connections to the host and port pass unread, with no credential.
    tunnel: bool,
    /// Hosts to which this rule's answers may send a GET.
    redirects: Vec<Text>,
    /// Headers and parameters that only look like credentials, such as a paging "token".
    keep: Vec<Text>,
    /// The most writes. A grant's default is 1,000.
    max_writes: Option<u32>,
    /// Each write needs a person's approval first.
    approve: bool,
    /// A task that uses this rule gains this label, such as "private", for good.
    label: Option<Text>,
    /// Labels that close this rule once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use this rule, such as "60/min".
    rate: Option<Text>,
}

impl GrantSource {
    /// `declared` are the services of the operator's settings.
    pub fn read(&self, declared: &[Arc<Service>]) -> Result<Grant, Mistake> {
        let file: GrantFile = toml::from_str(&self.text).map_err(|error| {
            let is_label = error.span().and_then(|span| self.text.get(span)) == Some("label");
            match is_label && error.message().contains("duplicate key") {
                true => Mistake::from(error)
                    .help("beside label = \"...\", write the table as [repo.issue_label]"),
                false => error.into(),
            }
        })?;
        file.read(Filler::new(&self.values, &self.text), declared)
    }
}

impl GrantFile {
    fn read<'a>(self, fill: Filler<'a>, declared: &'a [Arc<Service>]) -> Result<Grant, Mistake> {
        let file = self;
        let mut reader = Reader {
            fill,
            declared,
            services: Vec::new(),
            repos: Vec::new(),
            http: Vec::new(),
            conditions: BTreeMap::new(),
        };
        file.repo
            .iter()
            .try_for_each(|table| reader.add_repo(table))?;
        file.http
            .iter()
            .try_for_each(|table| reader.add_http(table))?;
        let uses = reader.uses(&file.uses, &file.preset)?;
        (file.http.iter()).try_for_each(|table| reader.check_tunnel(table))?;
        let read_public = file
            .read_public
            .iter()
            .map(|name| reader.forge(name))
            .collect::<Result<_, _>>()?;
        let task = reader.fill.parse(&file.task)?;
        let parent = reader.fill.optional(&file.parent)?;
        let ttl = reader.ttl(&file.ttl)?;
        reader.fill.finish()?;
        let observing = file.observe.then(|| {
            let conditions = Observing::conditions().into();
            reader.conditions.insert(OBSERVE.into(), conditions);
            let declared = declared.to_vec();
            Observing { declared }
        });
        let mut services = reader.services;
        services.sort_by_key(|service| std::cmp::Reverse(service.prefix.len()));
        Ok(Grant {
            task,
            parent,
            ttl,
            attempts: budget("attempts", "task", "attempts", file.attempts.unwrap_or(10)),
            repos: reader.repos,
            http: reader.http,
            uses,
            read_public,
            observing,
            conditions: reader.conditions,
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
    conditions: BTreeMap<Arc<str>, Arc<Conditions>>,
}

impl Reader<'_> {
    fn ttl(&self, text: &Option<Text>) -> Result<Duration, Mistake> {
        let Some(text) = text else {
            return Ok(Duration::from_secs(3600));
        };
        parse_duration(&self.fill.parse::<String>(text)?)
            .map_err(|why| Mistake::at(text.span(), why))
    }

    fn forge(&mut self, name: &Text) -> Result<Arc<Service>, Mistake> {
        let service = self.declared_service(name)?;
        if !service.is_forge() {
            let message = match service.kind {
                ServiceKind::Http | ServiceKind::Tcp => {
                    format!("{} is of kind \"http\"; name it in [[http]]", service.name)
                }
                _ => format!("{} is not a forge; name it in `use`", service.name),
            };
            return Err(Mistake::at(name.span(), message));
        }
        Ok(service)
    }

    fn add_repo(&mut self, table: &RepoTable) -> Result<(), Mistake> {
        let service = self.forge(&table.service)?;
        let name = self.repo_name(&table.name, &service)?;
        let is_same = |rule: &RepoRule| rule.service == service && rule.name == name;
        if !self.fill.is_for_ceiling && self.repos.iter().any(is_same) {
            let message = format!("{name} is named twice; put its rules in one [[repo]]");
            return Err(Mistake::at(table.name.span(), message));
        }
        let place = format!("repo[{}]", self.repos.len()).into();
        let rule = RepoReader {
            fill: &self.fill,
            place,
            service,
            name,
        }
        .read(table)?;
        let subject = format!("{} on {}", rule.name, rule.service.name);
        self.add_conditions(&rule.place, subject.clone(), table.conditions())?;
        for (key, keys) in table.conditions_of_tables() {
            let place = format!("{}.{key}", rule.place);
            self.add_conditions(&place, format!("[repo.{key}] of {subject}"), keys)?;
        }
        self.repos.push(rule);
        Ok(())
    }

    /// Takes the repository's URL as well as its name.
    fn repo_name(&self, text: &Text, service: &Service) -> Result<RepoName, Mistake> {
        let written: String = self.fill.parse(text)?;
        let url = format!("{}{}/", service.origin, service.prefix);
        let remote = Remote::parse(&written);
        let name = match &remote {
            // The grant's text is stored, and its agent can read it.
            Some(remote) if !remote.is_ssh && written.contains(['@', '?']) => {
                let message =
                    "this URL may hold a secret; write it with no user, password or query";
                return Err(Mistake::at(text.span(), message).hidden());
            }
            Some(remote) => remote.repo_on(service).ok_or_else(|| {
                let message = format!("this URL is not on {}, which is at {url}", service.name);
                Mistake::at(text.span(), message).hidden()
            })?,
            None => Remote::without_suffix(&written),
        };
        if service.kind != ServiceKind::Git && Remote::without_suffix(name) != name {
            return Err(Mistake::at(
                text.span(),
                "no repository's name ends in `.git` on a forge",
            ));
        }
        let fits = match (service.kind, name.split('/').count()) {
            _ if name == "**" => true,
            (ServiceKind::Gitea | ServiceKind::GitHub, parts) => parts == 2,
            (ServiceKind::GitLab, parts) => parts >= 2,
            _ => true,
        };
        if !fits {
            let message = format!("write the repository as \"OWNER/NAME\" or {url}OWNER/NAME");
            return Err(Mistake::at(text.span(), message));
        }
        match name.contains('*') {
            true if service.kind == ServiceKind::Git => {
                self.fill.name(name, text, RepoName::pattern)
            }
            true => self
                .fill
                .name(&name.to_ascii_lowercase(), text, RepoName::pattern),
            false => service
                .repo(name)
                .map_err(|bad| Mistake::at(text.span(), bad)),
        }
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
        if super::Preset::of(service.kind).is_some() {
            let message = format!("{} has a preset; name it in `use`", service.name);
            return Err(Mistake::at(spanned.span(), message));
        }
        let place = format!("http[{}]", self.http.len());
        let writes_here = |rule: &&Arc<HttpRule>| rule.service == service && rule.writes();
        let scope = format!(
            "{}#{}",
            service.name,
            self.http.iter().filter(writes_here).count()
        );
        let max = table.max_writes.unwrap_or(1000);
        let keep: Vec<String> = self.fill.patterns(&table.keep, str::to_owned)?;
        let keys = ConditionKeys {
            label: table.label.clone(),
            deny_after: &table.deny_after,
            rate: table.rate.as_ref(),
        };
        let rule = HttpRule {
            read: self.routes(&table.read, &service)?,
            write: self.routes(&table.write, &service)?,
            websocket: self.websockets(&table.websocket)?,
            mcp: (table.mcp.as_ref().map(|mcp| self.mcp(mcp, &service))).transpose()?,
            tunnel: table.tunnel,
            budget: budget("writes", &scope, &format!("{place}.max_writes"), max)
                .gated(table.approve),
            redirects: table
                .redirects
                .iter()
                .map(|host| self.host(host))
                .collect::<Result<_, _>>()?,
            keep: keep.iter().map(|name| name.to_ascii_lowercase()).collect(),
            place: place.into(),
            service,
        };
        self.add_conditions_within(
            &rule.place,
            (rule.service.name.to_string(), rule.reach()),
            keys,
        )?;
        self.http.push(rule.into());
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
        let written = self.fill.parse::<String>(text)?.to_ascii_lowercase();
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
            // Those with a preset go in `use`.
            let known = self
                .declared
                .iter()
                .filter(|it| super::Preset::of(it.kind).is_none());
            let known = Vec::from_iter(known.map(|service| &*service.name)).join(", ");
            let message = format!(
                "the settings have no service {}; those for [[repo]] and [[http]] are: {known}",
                quoted(&name)
            );
            let names = self.declared.iter().map(|service| &service.name);
            return Err(Mistake::at(text.span(), message).suggest(&name, names));
        };
        self.enrol(service.clone(), text)
    }

    /// A request names only a URL, so two services of one grant may not share one.
    fn enrol(&mut self, service: Arc<Service>, text: &Text) -> Result<Arc<Service>, Mistake> {
        let same_url = |other: &&Arc<Service>| {
            other.origins().any(|origin| service.is_at(origin)) && other.prefix == service.prefix
        };
        match self.services.iter().find(same_url) {
            Some(other) if *other == service => return Ok(other.clone()),
            Some(other) if !self.fill.is_for_ceiling => {
                let message = format!("this grant already reaches that address as {}", other.name);
                return Err(Mistake::at(text.span(), message));
            }
            _ => self.services.push(service.clone()),
        }
        Ok(service)
    }
}

/// The ledger stores the name, so `unit` and `scope` are part of its format.
fn budget(unit: &'static str, scope: &str, place: &str, limit: u32) -> Budget {
    Budget {
        name: format!("{unit} of {scope}").into(),
        limit,
        place: place.into(),
        unit,
        approve: false,
    }
}
