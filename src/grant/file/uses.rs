//! `use`, and the `[preset.NAME]` tables that give its entries their options.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Reader, budget, conditions::ConditionKeys, fill::Text};
use crate::{
    effect::{IssueKey, Service, ServiceKind, base_url, fetched_from, quoted},
    grant::{
        Budget, Mistake, Preset, Route, Spanned,
        rules::listed,
        uses::{JiraRule, ModelRule, Options, UseRule},
    },
};

pub type PresetTables = BTreeMap<Spanned<String>, PresetTable>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PresetTable {
    /// A model API: the most calls that run a model. A grant's default is 1,000.
    max_calls: Option<u32>,
    /// A model API: the models that may be called, such as "claude-*". The default is any.
    models: Option<Vec<Text>>,
    /// A model API: the tools that the provider may run, such as "web_search".
    tools: Option<Vec<Text>>,
    /// A model API: the hosts that the provider may fetch inputs from, "gs://bucket", or "*".
    urls: Option<Vec<Text>>,
    /// A model API: whether a call may name the account's stored files, prompts and caches.
    stored: Option<bool>,
    /// Vertex: the one project. The default is that of the broker's environment.
    project: Option<Text>,
    /// Vertex and Bedrock: the locations or regions. The default is that of the broker's environment.
    #[serde(alias = "locations")]
    regions: Option<Vec<Text>>,
    /// A registry that the broker has no address for: a public one. It gets no credential.
    url: Option<Text>,
    /// Jira: the projects whose issues may be read, such as "PARSE".
    projects: Option<Vec<Text>>,
    /// Jira: the issues that may be read and changed, such as "PARSE-12".
    issues: Option<Vec<Text>>,
    /// Jira: whether every issue of `projects` may be changed too.
    write_projects: Option<bool>,
    /// Jira: whether comments may be added.
    comment: Option<bool>,
    /// Jira: whether files may be attached.
    attach: Option<bool>,
    /// Jira: the ids of the transitions that may be taken, or "*".
    transitions: Option<Vec<Text>>,
    /// Jira: the most writes of each kind. A grant's defaults are 20 comments and 10 of the others.
    max_writes: Option<u32>,
    /// Jira: each write needs a person's approval first.
    approve: bool,
    /// A task that uses it gains this label, such as "private", for good.
    label: Option<Text>,
    /// Labels that close it once the task carries one of them.
    deny_after: Vec<Text>,
    /// How often the task may use it, such as "60/min".
    rate: Option<Text>,
}

/// One entry of `use`.
struct Entry<'t> {
    place: Arc<str>,
    span: Range<usize>,
    table: &'t PresetTable,
}

impl Reader<'_> {
    pub(super) fn uses(
        &mut self,
        names: &[Text],
        tables: &PresetTables,
    ) -> Result<Vec<UseRule>, Mistake> {
        let (mut rules, mut used, bare) = (Vec::new(), Vec::new(), PresetTable::default());
        for text in names {
            let name: String = self.fill.parse(text)?;
            if used.contains(&name) {
                continue;
            }
            let found = tables.iter().find(|(key, _)| *key.get_ref() == name);
            let entry = Entry {
                place: format!("preset.{name}").into(),
                span: found.map_or(text.span(), |(key, _)| key.span()),
                table: found.map_or(&bare, |(_, table)| table),
            };
            let services = self.services_of(&name, text, entry.table)?;
            for service in services {
                entry.table.check_keys(&service, &entry.span)?;
                let options = match service.kind {
                    ServiceKind::Jira => Options::Jira(self.jira(&entry, &service)?),
                    kind if kind.is_model() => Options::Model(self.model(&entry, &service)?),
                    _ => Options::Registry,
                };
                rules.push(UseRule {
                    place: entry.place.clone(),
                    service: self.enrol(service, text)?,
                    options,
                });
            }
            let keys = ConditionKeys {
                label: entry.table.label.clone(),
                deny_after: &entry.table.deny_after,
                rate: entry.table.rate.as_ref(),
            };
            self.add_conditions(&entry.place, name.clone(), keys)?;
            used.push(name);
        }
        match tables.keys().find(|key| !used.contains(key.get_ref())) {
            Some(key) => Err(Mistake::at(
                key.span(),
                format!("add {} to `use`", quoted(key.get_ref())),
            )),
            None => Ok(rules),
        }
    }

    /// A package manager's configuration can name several registries, which go by one name.
    fn services_of(
        &self,
        name: &str,
        text: &Text,
        table: &PresetTable,
    ) -> Result<Vec<Arc<Service>>, Mistake> {
        let preset = Preset::named(name);
        let goes_by_it = |service: &&Arc<Service>| service.name.split('+').next() == Some(name);
        let mut services: Vec<_> = self.declared.iter().filter(goes_by_it).cloned().collect();
        if let (Some(url), Some(preset)) = (&table.url, preset) {
            if services.iter().any(|service| *service.name == *name) {
                let message =
                    format!("the broker has an address for {name} already; leave `url` out");
                return Err(Mistake::at(url.span(), message));
            }
            let address = base_url(&self.fill.parse::<String>(url)?);
            let (origin, prefix) = address.map_err(|why| Mistake::at(url.span(), why).hidden())?;
            let public = Service {
                declared: false,
                ..Service::declared(name, preset.kind(), origin, prefix)
            };
            services.insert(0, public.into());
        }
        let has_own = services.iter().any(|service| *service.name == *name);
        let message = match (services.first(), preset) {
            (Some(service), _) if Preset::of(service.kind).is_none() => {
                format!("{name} has no preset; name it in [[repo]] or [[http]]")
            }
            _ if has_own => return Ok(services),
            // One ceiling serves brokers that are set up differently. `check` warns of it.
            (_, Some(_)) if self.fill.is_for_ceiling => return Ok(services),
            (_, Some(preset)) if preset.kind().is_registry() => format!(
                "the broker has no address for {name}: set `url` in [services.{name}] of its settings or in [preset.{name}] here, or give `run` --use {name}=URL"
            ),
            (_, Some(_)) => format!(
                "the broker has no address for {name}: set `url` in [services.{name}] of its settings"
            ),
            (_, None) => {
                let own = self.declared.iter().filter(|service| {
                    Preset::of(service.kind).is_some_and(|it| !service.name.starts_with(it.name))
                });
                let names = Preset::all().iter().map(|preset| preset.name);
                let names: Vec<_> = names.chain(own.map(|service| &*service.name)).collect();
                format!(
                    "there is no preset {}; there are: {}",
                    quoted(name),
                    names.join(", ")
                )
            }
        };
        let others = Preset::all()
            .iter()
            .map(|preset| preset.name)
            .filter(|_| preset.is_none());
        Err(Mistake::at(text.span(), message).suggest(name, others))
    }

    fn model(&self, entry: &Entry<'_>, service: &Service) -> Result<ModelRule, Mistake> {
        let Entry { place, table, .. } = entry;
        let needs = |key: &str, variable: Option<&String>| {
            let variable = variable.map_or("", String::as_str);
            let message = format!("set `{key}` in [{place}], or {variable} for the broker");
            Mistake::at(entry.span.clone(), message)
        };
        let preset = Preset::of(service.kind).ok_or_else(|| needs("kind", None))?;
        let project = self
            .fill
            .optional(&table.project)?
            .or(service.home.project.clone());
        if project.is_none() && service.kind == ServiceKind::Vertex {
            return Err(needs("project", preset.project_variables.last()));
        }
        let mut regions: Vec<String> = self.list(&table.regions)?;
        if table.regions.is_none() {
            let global = (service.kind == ServiceKind::Vertex).then(|| "global".into());
            regions.extend(service.home.region.clone().or(global));
        }
        if !service.siblings.is_empty() {
            let is_known = |region: &String| {
                service.kind == ServiceKind::Vertex && region == "global"
                    || preset.regions().any(|known| known == region)
            };
            if let Some(region) = regions.iter().find(|region| !is_known(region)) {
                let (region, known) = (quoted(region), listed(preset.regions()));
                let message = format!(
                    "{region} is none of the regions {known}; for a newer one, set `url` in [services.{}] of the settings",
                    service.name
                );
                return Err(Mistake::at(entry.span.clone(), message));
            }
            if regions.is_empty() {
                return Err(needs("regions", preset.region_variables.first()));
            }
        }
        let max = table.max_calls.unwrap_or(1000);
        Ok(ModelRule {
            calls: budget("calls", &service.name, &format!("{place}.max_calls"), max),
            models: (table.models.is_some().then(|| self.list(&table.models))).transpose()?,
            project,
            regions,
            tools: self.list(&table.tools)?,
            urls: self.checked(
                &table.urls,
                "a host, \"gs://bucket\", or \"*\"",
                |url| match url {
                    "*" => Some(url.into()),
                    _ if url.contains("://") => fetched_from(url)
                        .filter(|_| url.trim_end_matches('/').matches('/').count() == 2),
                    _ => fetched_from(&format!("https://{url}")).filter(|_| !url.contains('/')),
                },
            )?,
            stored: table.stored == Some(true),
        })
    }

    fn jira(&self, entry: &Entry<'_>, service: &Service) -> Result<JiraRule, Mistake> {
        let Entry { place, table, .. } = entry;
        let limited = |unit, usual| {
            let max = table.max_writes.unwrap_or(usual);
            Budget {
                approve: table.approve,
                ..budget(unit, &service.name, &format!("{place}.max_writes"), max)
            }
        };
        let ids = self.checked(
            &table.transitions,
            "a transition's id, such as \"31\", or \"*\"",
            |id| (id == "*" || id.parse::<u64>().is_ok()).then(|| id.into()),
        )?;
        let rule = JiraRule {
            projects: self.checked(
                &table.projects,
                "a project's key, such as \"PARSE\"",
                |key| IssueKey::is_project(key).then(|| key.to_ascii_uppercase()),
            )?,
            issues: self.list(&table.issues)?,
            write_projects: table.write_projects == Some(true),
            comments: (table.comment == Some(true)).then(|| limited("comments", 20)),
            attachments: (table.attach == Some(true)).then(|| limited("attachments", 10)),
            transitions: (!ids.is_empty()).then(|| (limited("transitions", 10), ids)),
        };
        if rule.projects.is_empty() && rule.issues.is_empty() {
            let message = format!(
                "set `issues` or `projects` in [{place}] of a grant file, which `run` takes with --grant FILE"
            );
            return Err(Mistake::at(entry.span.clone(), message));
        }
        Ok(rule)
    }

    fn list<T>(&self, texts: &Option<Vec<Text>>) -> Result<Vec<T>, Mistake>
    where
        T: std::str::FromStr<Err: std::fmt::Display>,
    {
        let escape = |value: &str| match value.contains('*') {
            true => Route::escape(value),
            false => value.to_owned(),
        };
        (self.fill).patterns(texts.as_deref().unwrap_or_default(), escape)
    }

    fn checked(
        &self,
        texts: &Option<Vec<Text>>,
        expected: &str,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Vec<String>, Mistake> {
        let written = self.list::<String>(texts)?.into_iter();
        let one = |(value, text): (String, &Text)| {
            read(&value).ok_or_else(|| Mistake::at(text.span(), format!("expected {expected}")))
        };
        written.zip(texts.iter().flatten()).map(one).collect()
    }
}

impl PresetTable {
    /// An option that a service ignored would read as a limit that holds.
    fn check_keys(&self, service: &Service, span: &Range<usize>) -> Result<(), Mistake> {
        let kind = service.kind;
        let (model, jira) = (kind.is_model(), kind == ServiceKind::Jira);
        let regional = matches!(kind, ServiceKind::Vertex | ServiceKind::Bedrock);
        let is_built_in = service
            .name
            .split('+')
            .next()
            .and_then(Preset::named)
            .is_some();
        let keys = [
            ("max_calls", self.max_calls.is_some(), model),
            ("models", self.models.is_some(), model),
            ("tools", self.tools.is_some(), model),
            ("urls", self.urls.is_some(), model),
            ("stored", self.stored.is_some(), model),
            (
                "project",
                self.project.is_some(),
                kind == ServiceKind::Vertex,
            ),
            ("regions", self.regions.is_some(), regional),
            ("url", self.url.is_some(), kind.is_registry() && is_built_in),
            ("projects", self.projects.is_some(), jira),
            ("issues", self.issues.is_some(), jira),
            ("write_projects", self.write_projects.is_some(), jira),
            ("comment", self.comment.is_some(), jira),
            ("attach", self.attach.is_some(), jira),
            ("transitions", self.transitions.is_some(), jira),
            ("max_writes", self.max_writes.is_some(), jira),
            ("approve", self.approve, jira),
        ];
        let Some((key, ..)) = keys.iter().find(|(_, is_set, fits)| *is_set && !fits) else {
            return Ok(());
        };
        let fitting = listed(keys.iter().filter(|(.., fits)| *fits).map(|(key, ..)| key));
        let message = format!(
            "{} has no option `{key}`; it takes: {fitting}",
            service.name
        );
        Err(Mistake::at(span.clone(), message))
    }
}
