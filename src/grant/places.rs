//! Where each key of a TOML file stands, by the names that rules have: `repo[0].push.paths[1]`.

use std::{collections::HashMap, ops::Range};

use toml::de::{DeTable, DeValue};

use super::Mistake;

#[derive(Debug, Default)]
pub struct Places(HashMap<String, Range<usize>>);

impl Places {
    pub fn in_text(text: &str) -> Self {
        Self::of(DeTable::parse_recoverable(text).0.get_ref())
    }

    pub(super) fn of(table: &DeTable) -> Self {
        let mut places = Self::default();
        places.add_table("", table);
        // An entry of `use` goes by the name of its table, even if it has none.
        let used = table.get("use").and_then(|list| list.get_ref().as_array());
        for entry in used.into_iter().flatten() {
            let name = entry.get_ref().as_str().unwrap_or_default();
            (places.0.entry(format!("preset.{name}"))).or_insert(entry.span());
        }
        places
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, place: &str) -> bool {
        self.0.contains_key(place)
    }

    /// For a key that is left out, the table that it would be in.
    pub(super) fn nearest(&self, mut place: &str) -> Option<Range<usize>> {
        while !self.has(place) {
            place = &place[..place.rfind(['.', '['])?];
        }
        self.0.get(place).cloned()
    }

    pub fn mistake(&self, place: &str, message: impl ToString) -> Mistake {
        Mistake::near(self.nearest(place), message)
    }

    fn add_table(&mut self, above: &str, table: &DeTable) {
        for (key, value) in table {
            // The table has two spellings, and its rule one name.
            let key = key.get_ref().replace("issue_label", "label");
            self.add(format!("{above}{key}"), value);
        }
    }

    fn add(&mut self, place: String, value: &toml::Spanned<DeValue>) {
        match value.get_ref() {
            // An entry of `use` stands for its table of options, if it has none.
            DeValue::String(name) if place.starts_with("use[") => {
                self.0
                    .entry(format!("preset.{name}"))
                    .or_insert(value.span());
            }
            DeValue::Table(table) => self.add_table(&format!("{place}."), table),
            DeValue::Array(entries) => {
                for (index, entry) in entries.iter().enumerate() {
                    self.add(format!("{place}[{index}]"), entry);
                }
            }
            _ => {}
        }
        self.0.insert(place, value.span());
    }
}
