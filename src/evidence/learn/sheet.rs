//! One table of the draft, and the edits that narrow it.

use toml::{Table, Value};

use crate::grant::{GrantSource, PathPattern, Route};

#[derive(Default)]
pub struct Notes {
    pub unused: Vec<String>,
    pub doubts: Vec<String>,
}

pub struct Sheet<'a> {
    pub table: &'a mut Table,
    /// The table's place in the task's grant, with a dot after it.
    place: String,
    pub notes: &'a mut Notes,
}

impl<'a> Sheet<'a> {
    pub fn new(table: &'a mut Table, place: String, notes: &'a mut Notes) -> Self {
        Self {
            table,
            place,
            notes,
        }
    }

    /// Narrows each table of a list such as `[[repo]]`, and drops those for which `narrow` is false.
    pub fn keep_rules(&mut self, key: &str, mut narrow: impl FnMut(usize, &mut Sheet<'_>) -> bool) {
        let mut places = 0..;
        self.edit_list(key, |rules, notes| {
            rules.retain_mut(|rule| {
                let (Some(index), Some(table)) = (places.next(), rule.as_table_mut()) else {
                    return true;
                };
                let place = format!("{key}[{index}]");
                let is_used = narrow(index, &mut Sheet::new(table, format!("{place}."), notes));
                if !is_used {
                    let name = ["name", "host", "service"]
                        .into_iter()
                        .find_map(|key| table.get(key));
                    let name = name.map(text).unwrap_or_default();
                    notes.unused.push(format!("{place}: all of {name}"));
                }
                is_used
            });
        });
    }

    /// Drops the entries of a list that were not used, and the list if none is left.
    pub fn keep_entries(&mut self, key: &str, is_used: impl Fn(&str) -> bool) {
        let place = format!("{}{key}", self.place);
        self.edit_list(key, |entries, notes| {
            let unused = entries.extract_if(.., |entry| !is_used(&text(entry)));
            (notes.unused).extend(unused.map(|entry| format!("{place}: {}", text(&entry))));
        });
    }

    /// Drops a switch or a table that was not used.
    pub fn keep_if(&mut self, key: &str, is_used: bool) {
        if !is_used
            && self
                .table
                .remove(key)
                .is_some_and(|was| was != false.into())
        {
            self.notes.unused.push(format!("{}{key}", self.place));
        }
    }

    /// An empty list is left out.
    pub fn set_list(&mut self, key: &str, entries: impl IntoIterator<Item: Into<Value>>) {
        let entries = Vec::from_iter(entries.into_iter().map(Into::into));
        match entries.is_empty() {
            true => self.table.remove(key),
            false => self.table.insert(key.into(), entries.into()),
        };
    }

    pub fn add_entry(&mut self, key: &str, entry: impl Into<Value>) {
        let (entry, list) = (entry.into(), self.table.entry(key));
        if let Value::Array(list) = list.or_insert(Value::Array(Vec::new()))
            && !list.contains(&entry)
        {
            list.push(entry);
        }
    }

    pub fn below(&mut self, key: &str) -> Option<Sheet<'_>> {
        let (table, place) = (self.table.get_mut(key)?.as_table_mut()?, &self.place);
        Some(Sheet::new(table, format!("{place}{key}."), self.notes))
    }

    pub fn doubt(&mut self, key: &str, text: &str) {
        self.notes
            .doubts
            .push(format!("{}{key} {text}", self.place));
    }

    fn edit_list(&mut self, key: &str, edit: impl FnOnce(&mut Vec<Value>, &mut Notes)) {
        if let Some(Value::Array(list)) = self.table.get_mut(key) {
            edit(list, self.notes);
            if list.is_empty() {
                self.table.remove(key);
            }
        }
    }
}

/// The grant's tables, with each `${name}` filled in as reading the grant fills it.
pub fn filled(source: &GrantSource) -> Result<Table, toml::de::Error> {
    let mut table = toml::from_str(&source.text)?;
    visit(&mut table, &mut |key, value| {
        let Value::String(text) = value else { return };
        for (name, value) in &source.values {
            let literal = match key {
                "paths" | "deny_paths" | "add_only_paths" | "authors" | "committers" => {
                    path_literal(value)
                }
                "read" | "write" | "websocket" | "prompts" | "resources" => {
                    Route::escape(value).replace("${", "%24{")
                }
                "models" | "tools" | "urls" | "transitions" if value.contains('*') => {
                    Route::escape(value)
                }
                _ => value.clone(),
            };
            *text = text.replace(&format!("${{{name}}}"), &literal);
        }
    });
    Ok(table)
}

/// Visits every value with its key. The entries of a list have the list's.
pub fn visit(table: &mut Table, visitor: &mut impl FnMut(&str, &mut Value)) {
    fn descend(key: &str, value: &mut Value, visitor: &mut impl FnMut(&str, &mut Value)) {
        visitor(key, value);
        match value {
            Value::Table(table) => visit(table, visitor),
            Value::Array(entries) => entries
                .iter_mut()
                .for_each(|entry| descend(key, entry, visitor)),
            _ => {}
        }
    }
    table
        .iter_mut()
        .for_each(|(key, value)| descend(key, value, visitor));
}

/// Removes each empty list of this name, at any depth.
pub fn drop_empty(table: &mut Table, name: &str) {
    visit(table, &mut |_, value| {
        if let Value::Table(table) = value {
            table
                .retain(|key, list| key != name || list.as_array().is_none_or(|it| !it.is_empty()));
        }
    });
}

/// The pattern for exactly this file: with no wildcard, and nothing for `--set` to fill.
pub fn path_literal(path: &str) -> String {
    PathPattern::escape(path).replace("${", r"$\{")
}

/// Whether a name stands for itself in every kind of pattern.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

/// What could end a comment, or mislead on a terminal, becomes U+FFFD.
pub fn printable(letter: char) -> char {
    let is_shown = matches!(letter, ' '..='~') || letter.is_alphanumeric();
    if is_shown {
        letter
    } else {
        char::REPLACEMENT_CHARACTER
    }
}

pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
