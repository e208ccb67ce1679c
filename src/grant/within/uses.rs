//! Containment of one entry of `use`.

use super::{Excess, Judged, Pair, conditions, nested};
use crate::grant::{
    Grant, Options, UseRule,
    uses::{JiraRule, ModelRule},
};

pub fn judge(top: &Pair, own: &UseRule, inner: &Grant, outer: &Grant) -> Judged {
    let UseRule {
        place,
        service,
        options,
    } = own;
    conditions::of_use(top, place, inner, outer)?;
    // The other presets have only their providers' own routes.
    nested::judge(top, (place, service), (inner, outer), |_| {
        service.kind.is_registry()
    })?;
    let pair = top.at(place, place);
    match (options, outer.use_of(service).map(|rule| &rule.options)) {
        (Options::Model(own), Some(Options::Model(wider))) => model(&pair, own, wider),
        (Options::Jira(own), Some(Options::Jira(wider))) => jira(&pair, own, wider),
        (Options::Registry, Some(Options::Registry)) => Ok(()),
        _ => Err(Excess {
            key: place.to_string(),
            bound: "use".into(),
            why: format!("`use` does not cover {} at {}", service.name, service.url()),
        }),
    }
}

fn model(pair: &Pair, own: &ModelRule, wider: &ModelRule) -> Judged {
    let ModelRule {
        calls,
        models,
        project,
        regions,
        tools,
        urls,
        stored,
    } = own;
    pair.budget(calls, &wider.calls)?;
    let is_bounded = models.is_some() || wider.models.is_none();
    pair.need(is_bounded, "models", || "`models` must be set".into())?;
    // With its `*` taken as a letter, a pattern is matched only by a wider one.
    pair.each("models", models.iter().flatten(), |it| {
        wider.runs(&it.to_string())
    })?;
    pair.need(*project == wider.project, "project", || {
        "it is another project".into()
    })?;
    pair.each("regions", regions, |it| wider.regions.contains(it))?;
    pair.each("tools", tools, |it| wider.tools.contains(it))?;
    pair.each("urls", urls, |it| wider.fetches(it))?;
    pair.permission("stored", *stored, wider.stored)
}

fn jira(pair: &Pair, own: &JiraRule, wider: &JiraRule) -> Judged {
    let JiraRule {
        projects,
        issues,
        write_projects,
        comments,
        attachments,
        transitions,
    } = own;
    pair.each("projects", projects, |it| wider.projects.contains(it))?;
    pair.permission("comment", comments.is_some(), wider.comments.is_some())?;
    pair.permission("attach", attachments.is_some(), wider.attachments.is_some())?;
    let ids = transitions.iter().flat_map(|(_, ids)| ids);
    pair.each("transitions", ids, |id| wider.takes(id).is_some())?;
    let writes = own.budgets().next().is_some();
    pair.each("issues", issues, |it| {
        wider.reads(it) && (!writes || wider.writes(it))
    })?;
    pair.permission("write_projects", *write_projects, wider.write_projects)?;
    own.budgets().try_for_each(|budget| {
        let mut same = wider.budgets().filter(|other| other.name == budget.name);
        same.try_for_each(|other| pair.budget(budget, other))
    })
}
