//! Drafts the narrowest grant under which a task could do again what its audit trail shows.
//!
//! The draft is the task's own grant with all that it did not use taken out, so every restriction
//! stays. What the agent chose goes in only as an escaped literal, through the TOML serialiser.

mod http;
mod repo;
mod sheet;
mod usage;
mod used;

use std::{collections::BTreeSet, fmt, io::BufRead, sync::Arc};

use anyhow::{Context, ensure};
use serde::Serialize;
use toml::{Table, Value};

use crate::{
    effect::{Service, quoted},
    grant::{Ceiling, Grant, GrantSource, Occasion},
};
use sheet::{Notes, Sheet};
use usage::Usage;

/// A task's grant, and the settings that it ran under.
pub struct Lesson<'a> {
    pub grant: &'a Grant,
    pub source: &'a GrantSource,
    pub declared: &'a [Arc<Service>],
    /// With the time at which its exceptions are judged.
    pub ceiling: Option<(&'a Ceiling, Occasion)>,
    /// The services to which a rule would send a credential.
    pub credentialed: BTreeSet<Arc<str>>,
}

#[derive(Serialize)]
pub struct Draft {
    /// In TOML.
    pub grant: String,
    /// How many allowed requests it is made from.
    pub requests: u64,
    /// What the task's grant allowed and the task never used.
    pub unused: Vec<String>,
    /// What the task asked for in vain. None of it is in the draft.
    pub refused: Vec<String>,
    /// Where a person has to decide.
    pub doubts: Vec<String>,
}

impl Lesson<'_> {
    pub fn draft(&self, audit: impl BufRead) -> anyhow::Result<Draft> {
        let usage = Usage::gather(self, audit).context("the audit log can't be read")?;
        ensure!(
            usage.requests > 0 || !usage.refused.is_empty(),
            "the audit log has no request of the task {}",
            quoted(self.grant.task.as_str())
        );
        let (mut table, mut notes) = (sheet::filled(self.source)?, Notes::default());
        let mut top = Sheet::new(&mut table, String::new(), &mut notes);
        top.keep_rules("repo", |index, sheet| {
            let rule = &self.grant.repos[index];
            // Without its rule, `read_public` would read it with no label and no rate.
            let must_stay = self.grant.conditions_at(&rule.place).is_some()
                && usage.read_public.contains(&*rule.service.name);
            repo::narrow(sheet, rule, &usage, must_stay)
        });
        top.keep_rules("http", |index, sheet| {
            http::narrow(sheet, self.grant, &self.grant.http[index], &usage)
        });
        self.narrow_presets(&mut top, &usage);
        top.keep_entries("read_public", |name| usage.read_public.contains(name));
        top.table.remove("observe");
        let labels = self.settle_labels(&mut top);
        http::add_observed(&mut top, self, &usage, &labels);
        let text = toml::to_string_pretty(&table)?;
        let values = Default::default();
        let source = GrantSource { text, values };
        let drafted = (source.read(self.declared)).context("the draft is not a valid grant")?;
        let refusal = self
            .ceiling
            .and_then(|(ceiling, at)| ceiling.admit(&drafted, &source.text, at).err());
        (notes.doubts)
            .extend(refusal.map(|why| format!("This draft can't be issued as it is: {why}.")));
        notes.doubts.extend(usage.doubts());
        Ok(Draft {
            grant: source.text,
            requests: usage.requests,
            unused: notes.unused,
            refused: usage.refusals(),
            doubts: notes.doubts,
        })
    }

    fn narrow_presets(&self, top: &mut Sheet<'_>, usage: &Usage) {
        let used = |name: &str| usage.rules.get(&format!("preset.{name}"));
        top.keep_entries("use", |name| used(name).is_some());
        let mut options = top
            .table
            .remove("preset")
            .and_then(|all| all.try_into::<Table>().ok())
            .unwrap_or_default();
        options.retain(|name, _| used(name).is_some());
        for rule in &self.grant.uses {
            let name = rule.place.trim_start_matches("preset.");
            let Some(used) = used(name).filter(|_| rule.service.kind.is_model()) else {
                continue;
            };
            if let Value::Table(table) = options.entry(name).or_insert(Table::new().into()) {
                table.insert("max_calls".into(), used.needed("max_calls").into());
                let models = used
                    .names
                    .exact()
                    .filter(|names| names.iter().all(|name| sheet::is_plain_name(name)));
                table.extend(models.map(|names| ("models".into(), names.into())));
            }
        }
        if !options.is_empty() {
            top.table.insert("preset".into(), options.into());
        }
    }

    /// Drops from `deny_after` each label whose rule has gone, and gives the labels that are left.
    fn settle_labels(&self, top: &mut Sheet<'_>) -> Vec<String> {
        let mut left = BTreeSet::new();
        sheet::visit(top.table, &mut |key, value| {
            left.extend(
                value
                    .as_str()
                    .filter(|_| key == "label")
                    .map(str::to_lowercase),
            );
        });
        let grant = self.grant;
        let may_inherit =
            grant.parent.is_some() || grant.repos.iter().any(|rule| rule.origin.is_some());
        let mut gone = BTreeSet::from_iter(grant.labels().map(ToString::to_string));
        gone.retain(|label| !may_inherit && !left.contains(label));
        // The ceiling has grants wait for its labels, whether or not they read that data.
        for label in self
            .ceiling
            .iter()
            .flat_map(|(ceiling, _)| ceiling.labels())
        {
            gone.remove(&label.to_string());
        }
        sheet::visit(top.table, &mut |key, value| {
            if let (Value::Array(labels), "deny_after") = (value, key) {
                labels.retain(|label| !gone.contains(&sheet::text(label).to_lowercase()));
            }
        });
        sheet::drop_empty(top.table, "deny_after");
        let doubt = |label| {
            format!("No rule is left that sets \"{label}\", so no rule waits for it any more.")
        };
        top.notes.doubts.extend(gone.iter().map(doubt));
        Vec::from_iter(left)
    }
}

/// The grant, with all else as comments.
impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# Drafted from {} allowed requests. Its limits are what that run needed,",
            self.requests
        )?;
        writeln!(
            f,
            "# and budgets belong to a task, so give `task` a new name.\n"
        )?;
        f.write_str(&self.grant)?;
        for (title, lines) in [
            ("Allowed but never used, and so left out", &self.unused),
            ("Refused, and not granted here", &self.refused),
            ("To decide", &self.doubts),
        ] {
            if !lines.is_empty() {
                writeln!(f, "\n# {title}:")?;
            }
            for line in lines {
                writeln!(
                    f,
                    "#   {}",
                    String::from_iter(line.chars().map(sheet::printable))
                )?;
            }
        }
        Ok(())
    }
}
