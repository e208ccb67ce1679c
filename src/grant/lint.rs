//! Warnings for rules that are valid, but can never match or are broader than they look.

mod http;
mod repo;

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ceiling, Grant, GrantSource, Mistake, Occasion, Options, Places, Preset, UseRule};
use crate::effect::{Service, TaskName};

/// What `check` says of a grant that could be issued.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    pub task: TaskName,
    /// The file of the ceiling that it was held against.
    pub ceiling: Option<String>,
    pub warnings: Vec<String>,
}

struct Lint<'a> {
    places: &'a Places,
    declared: &'a [Arc<Service>],
    is_ceiling: bool,
    found: Vec<Mistake>,
}

impl GrantSource {
    /// All that can be told without asking a forge. `file` is the grant's name in warnings.
    pub fn check(
        &self,
        file: &str,
        declared: &[Arc<Service>],
        ceiling: Option<&Ceiling>,
        now: Timestamp,
    ) -> Result<Checked, Mistake> {
        let grant = self.read(declared)?;
        let admit = |ceiling: &Ceiling| ceiling.admit(&grant, &self.text, Occasion::offline(now));
        let excepted = ceiling.map(admit).transpose()?.unwrap_or_default();
        let mut found = warnings(&grant, &Places::in_text(&self.text), declared, false);
        // Not an error here, since an earlier attempt or the parent may have set them.
        let elsewhere = ceiling.into_iter().flat_map(Ceiling::labels).cloned();
        found.extend(grant.unknown_labels(&elsewhere.collect()));
        let found = found.iter().map(|found| found.render(file, &self.text));
        Ok(Checked {
            task: grant.task,
            ceiling: ceiling.map(|ceiling| ceiling.file().into()),
            warnings: (found.chain(excepted.iter().map(|used| used.warning()))).collect(),
        })
    }
}

impl Ceiling {
    pub fn warnings(&self, declared: &[Arc<Service>], now: Timestamp) -> Vec<String> {
        let mut found = warnings(&self.rules.grant, &self.rules.written, declared, true);
        let places = Places::in_text(&self.text);
        for (index, exception) in self.exceptions.iter().enumerate() {
            let at = |key, message| places.mistake(&format!("exception[{index}].{key}"), message);
            let rules = &exception.rules;
            if exception.expires <= now {
                found.push(at("expires", "this exception has expired").help("remove it"));
            } else if exception.tasks.is_empty() {
                found.push(at("tasks", "this exception is for no task"));
            } else if exception.tasks.is_match("") {
                let warning = at("tasks", "this exception is for every task");
                found.push(warning.help("name the tasks that need it, such as \"release-*\""));
            } else if rules.written.is_empty() {
                let help = "give it rules, in tables such as [[exception.repo]]";
                found.push(at("tasks", "this exception allows nothing").help(help));
            }
            found.extend(warnings(&rules.grant, &rules.written, declared, true));
        }
        let render = |found: &Mistake| found.render(&self.file, &self.text);
        found.iter().map(render).collect()
    }
}

fn warnings(
    grant: &Grant,
    places: &Places,
    declared: &[Arc<Service>],
    is_ceiling: bool,
) -> Vec<Mistake> {
    let mut lint = Lint {
        places,
        declared,
        is_ceiling,
        found: Vec::new(),
    };
    // For these, 0 is the only way to forbid what comes with a table.
    let is_incidental =
        |place: &str| place.ends_with(".max_edits") || place.ends_with(".max_lfs_objects");
    for budget in grant
        .budgets()
        .filter(|budget| budget.limit == 0 && !is_incidental(&budget.place))
    {
        let message = format!("this allows no {} at all", budget.unit);
        lint.warn(&budget.place, message, "0 does not mean \"unlimited\"");
    }
    if grant.observing.is_some() && !is_ceiling {
        let message = "this lets the task send data to any public host, in a URL";
        lint.warn(
            "observe",
            message,
            "keep it for a first run, then draft a grant with `effectgate learn`",
        );
    }
    for name in Preset::all().iter().map(|preset| preset.name) {
        let place = format!("preset.{name}");
        if places.has(&place) && grant.uses.iter().all(|rule| *rule.place != place) {
            let message = format!("the broker has no address for {name}, so this allows nothing");
            lint.warn(
                &place,
                message,
                format!("set `url` in [services.{name}] of the settings"),
            );
        }
    }
    grant.repos.iter().for_each(|rule| lint.repo(rule));
    grant.http.iter().for_each(|rule| lint.http(rule, grant));
    grant.uses.iter().for_each(|rule| lint.preset(rule));
    lint.found
}

impl Lint<'_> {
    /// What a provider fetches for the model does not pass the proxy.
    fn preset(&mut self, rule: &UseRule) {
        let Options::Model(model) = &rule.options else {
            return;
        };
        let message = "through the provider, this reaches hosts that no rule names";
        if model.urls.iter().any(|url| url == "*") {
            self.warn(&format!("{}.urls", rule.place), message, "name the hosts");
        }
        for (index, tool) in model.tools.iter().enumerate() {
            if ["mcp", "web_fetch", "url_context"]
                .iter()
                .any(|name| tool.contains(name))
            {
                let help = "leave it out for a task that reads private data";
                self.warn(&format!("{}.tools[{index}]", rule.place), message, help);
            }
        }
    }

    fn warn(&mut self, place: &str, message: impl ToString, help: impl ToString) {
        self.found
            .push(self.places.mistake(place, message).help(help));
    }
}
