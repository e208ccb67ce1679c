//! What a task may ask of a model API.

use std::{fmt, str::FromStr};

use super::{Cost, refuse};
use crate::{
    effect::{ModelCall, Refusal, quoted},
    grant::{Budget, rules::listed},
};

#[derive(Debug)]
pub struct ModelRule {
    pub calls: Budget,
    /// `None` is any of the provider's own.
    pub models: Option<Vec<ModelPattern>>,
    pub project: Option<String>,
    pub regions: Vec<String>,
    pub tools: Vec<String>,
    /// Each is `scheme://host`, or `*` for anywhere.
    pub urls: Vec<String>,
    pub stored: bool,
}

/// A model's name, or the start of one and `*`.
#[derive(Debug)]
pub struct ModelPattern(String);

impl ModelRule {
    pub(super) fn check(&self, call: &ModelCall, place: &str) -> Result<Cost<'_>, Refusal> {
        let lacking = |key, value: &str, message| {
            Err(refuse(message, place, key, format!("[{}]", quoted(value))))
        };
        if let Some(project) = call
            .project
            .as_ref()
            .filter(|_| call.project != self.project)
        {
            let (asked, granted) = (quoted(project), listed(&self.project));
            let message = format!("This task may not use the project {asked}, only {granted}.");
            return Err(refuse(message, place, "project", asked));
        }
        if let Some(region) = call.regions.iter().find(|it| !self.regions.contains(it)) {
            let (asked, granted) = (quoted(region), listed(&self.regions));
            let message = format!("This task may not use the region {asked}, only {granted}.");
            return lacking("regions", region, message);
        }
        if let Some(model) = call.models.iter().find(|it| call.metered && !self.runs(it)) {
            let granted = self.models.as_ref().map(listed);
            let granted = granted.unwrap_or_else(|| "any that is not named by an ARN".into());
            let asked = quoted(model);
            let message =
                format!("This task may not call the model {asked}. It may call: {granted}.");
            return lacking("models", model, message);
        }
        if let Some(tool) = call.tools.iter().find(|it| !self.tools.contains(it)) {
            let asked = quoted(tool);
            let message = format!("This task may not have the provider run the tool {asked}.");
            return lacking("tools", tool, message);
        }
        if let Some(url) = call.urls.iter().find(|it| !self.fetches(it)) {
            let message = format!(
                "This task may not have the provider fetch from {}. Send the content inline.",
                quoted(url)
            );
            return lacking("urls", url, message);
        }
        if call.stored && !self.stored {
            let message = "This task may not use the account's stored files, prompts or caches. Send the content inline.";
            return Err(refuse(message.into(), place, "stored", true));
        }
        Ok(match call.metered {
            true => Cost::Metered(&self.calls),
            false => Cost::Nothing,
        })
    }

    pub fn runs(&self, model: &str) -> bool {
        match &self.models {
            Some(patterns) => patterns.iter().any(|pattern| pattern.matches(model)),
            None => !is_foreign(model),
        }
    }

    pub fn fetches(&self, url: &str) -> bool {
        self.urls.iter().any(|it| it == "*" || it == url)
    }
}

/// An ARN can name a model in a stranger's account, which would then get the prompt.
fn is_foreign(model: &str) -> bool {
    let is_arn = (model.trim_start().get(..4)).is_some_and(|it| it.eq_ignore_ascii_case("arn:"));
    is_arn && model.split(':').nth(4) != Some("")
}

impl ModelPattern {
    fn matches(&self, model: &str) -> bool {
        match self.0.strip_suffix('*') {
            Some(start) => {
                model.starts_with(start) && (self.may_be_foreign() || !is_foreign(model))
            }
            None => self.0 == model,
        }
    }

    fn may_be_foreign(&self) -> bool {
        is_foreign(&self.0)
    }
}

impl FromStr for ModelPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.strip_suffix('*').unwrap_or(text).contains('*') {
            return Err("write a model's name, or its start and `*`, such as \"claude-*\"");
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for ModelPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
