//! The ceiling's file: the grant format without a task, and `[[exception]]` tables.

use std::{collections::BTreeMap, sync::Arc};

use globset::{Glob, GlobSet};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use toml::de::{DeTable, DeValue, Deserializer};

use super::{
    GrantFile,
    fill::{Filler, Text},
};
use crate::{
    effect::Service,
    grant::{
        Ceiling, Mistake, Places, Spanned,
        ceiling::{Bounds, Exception, Guard},
    },
};

type Table<'t> = toml::Spanned<DeTable<'t>>;

/// For some tasks and for a time, rules that stand in for the ceiling's own.
#[derive(Deserialize, JsonSchema)]
pub struct ExceptionTable {
    /// The tasks that it is for. `*` stands for any characters.
    tasks: Vec<Text>,
    /// Who answers for it.
    owner: Text,
    /// Why it is needed.
    reason: Text,
    /// A date, which means its start in UTC, or a time with its offset.
    #[schemars(with = "String")]
    expires: Spanned<toml::Value>,
    /// Which of the ceiling's `label`, `deny_after` and `approve` a grant under it may drop.
    #[serde(default)]
    lifts: Vec<Guard>,
}

impl Ceiling {
    /// The keys of a grant that say nothing about what it allows.
    pub const OMITS: [&str; 2] = ["task", "parent"];

    /// `file` is its name in messages.
    pub fn read(file: &str, text: &str, declared: &[Arc<Service>]) -> Result<Self, Mistake> {
        let mut table = DeTable::parse(text)?;
        let exceptions = match table.get_mut().remove("exception") {
            Some(list) => tables(list)?,
            None => Vec::new(),
        };
        Ok(Self {
            file: file.into(),
            text: text.into(),
            rules: bounds(table, &["exception"], declared)?,
            exceptions: (exceptions.into_iter())
                .map(|table| exception(table, declared))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn tables(list: toml::Spanned<DeValue<'_>>) -> Result<Vec<Table<'_>>, Mistake> {
    let mistake = || Mistake::at(list.span(), "write each exception as [[exception]]");
    let entries = list.get_ref().as_array().ok_or_else(mistake)?.iter();
    let tables = entries.map(|entry| {
        Some(Table::new(
            entry.span(),
            entry.get_ref().as_table()?.clone(),
        ))
    });
    tables.collect::<Option<_>>().ok_or_else(mistake)
}

fn exception(table: Table, declared: &[Arc<Service>]) -> Result<Exception, Mistake> {
    const TERMS: &[&str] = &["tasks", "owner", "reason", "expires", "lifts"];
    let rules = bounds(table.clone(), TERMS, declared)?;
    let span = table.span();
    let terms: ExceptionTable = deserialize(table, &[])?;
    let stated = |text: &Text| match text.get_ref().trim() {
        "" => Err(Mistake::at(text.span(), "an exception must state this")),
        stated => Ok(stated.to_owned()),
    };
    let task = |text: &Text| {
        let literals: Vec<_> = text.get_ref().split('*').map(globset::escape).collect();
        let glob = literals.join("*").replace('\\', r"\\");
        Glob::new(&glob).map_err(|error| Mistake::at(text.span(), error.kind()))
    };
    let tasks: Vec<_> = terms.tasks.iter().map(task).collect::<Result<_, _>>()?;
    Ok(Exception {
        tasks: GlobSet::new(tasks).map_err(|error| Mistake::at(span, error))?,
        owner: stated(&terms.owner)?,
        reason: stated(&terms.reason)?,
        expires: moment(terms.expires.get_ref()).ok_or_else(|| {
            let message = "expected a date such as 2030-01-31, or a time with its offset such as \
                           2030-01-31T17:00:00Z";
            Mistake::at(terms.expires.span(), message)
        })?,
        lifts: terms.lifts,
        rules,
    })
}

fn moment(value: &toml::Value) -> Option<Timestamp> {
    let text = match value {
        toml::Value::Datetime(written) => written.to_string(),
        other => other.as_str()?.to_owned(),
    };
    let start_of_day = if text.contains(':') { "" } else { "T00:00:00Z" };
    (text + start_of_day).parse().ok()
}

/// Reads the table as a grant, but for its `own_keys`.
fn bounds(
    mut table: Table,
    own_keys: &'static [&'static str],
    declared: &[Arc<Service>],
) -> Result<Bounds, Mistake> {
    let keys = table.get_mut();
    for key in own_keys {
        keys.remove(*key);
    }
    let written = Places::of(keys);
    if let Some(key) = Ceiling::OMITS.into_iter().find(|key| written.has(key)) {
        let mistake = written.mistake(key, format!("a ceiling has no `{key}`"));
        return Err(mistake.help("it bounds every task; an [[exception]] names its own in `tasks`"));
    }
    let any_task = DeValue::String("any".into());
    keys.insert(
        toml::Spanned::new(0..0, "task".into()),
        toml::Spanned::new(0..0, any_task),
    );
    let file: GrantFile = deserialize(table, own_keys)?;
    let grant = file.read(Filler::for_ceiling(&BTreeMap::new()), declared)?;
    Ok(Bounds { grant, written })
}

fn deserialize<T: DeserializeOwned>(
    table: Table,
    own_keys: &'static [&'static str],
) -> Result<T, Mistake> {
    T::deserialize(Deserializer::from(table)).map_err(|error| {
        Mistake::of_toml(&error, |keys| {
            if keys.contains(&"task") {
                keys.retain(|key| !Ceiling::OMITS.contains(key));
                keys.extend(own_keys);
            }
        })
    })
}
