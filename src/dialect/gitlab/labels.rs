//! The three fields that change labels.

use serde_json::Value;

use crate::{
    dialect::fields::Fields,
    effect::{Names, Refusal},
};

pub struct LabelFields {
    whole_set: Option<Vec<String>>,
    add: Option<Vec<String>>,
    remove: Option<Vec<String>>,
}

impl LabelFields {
    pub fn take(fields: &mut Fields) -> Result<Self, Refusal> {
        Ok(Self {
            whole_set: names(fields, "labels")?,
            add: names(fields, "add_labels")?,
            remove: names(fields, "remove_labels")?,
        })
    }

    pub fn are_given(&self) -> bool {
        self.whole_set.is_some() || self.add.is_some() || self.remove.is_some()
    }

    /// What they would change on `item`, an issue or merge request as GitLab shows it.
    pub fn change(self, item: &Value) -> Names {
        let now: Vec<String> = serde_json::from_value(item["labels"].clone()).unwrap_or_default();
        let whole_set = self.whole_set.map(|wanted| Names::between(&now, &wanted));
        let mut change = whole_set.unwrap_or_default();
        change.add.extend(self.add.unwrap_or_default());
        change.remove.extend(self.remove.unwrap_or_default());
        change
    }

    /// Those of an item that is being opened.
    pub fn first(self) -> Names {
        let Names { mut add, remove } = self.change(&Value::Null);
        add.retain(|name| !remove.contains(name));
        Names::adding(add)
    }
}

/// As GitLab takes a list of labels.
pub fn joined(names: &[String]) -> String {
    names.join(",")
}

/// GitLab splits at commas, within the entries of a list too.
fn names(fields: &mut Fields, field: &str) -> Result<Option<Vec<String>>, Refusal> {
    const MOST: usize = 1000;
    let Some(entries) = fields.texts(field)? else {
        return Ok(None);
    };
    let names = entries.iter().flat_map(|entry| entry.split(','));
    let names = names.map(str::trim).filter(|name| !name.is_empty());
    match names.take(MOST + 1).map(str::to_owned).collect::<Vec<_>>() {
        names if names.len() > MOST => Err(Refusal::ambiguous(format!(
            "The field {field} has more than {MOST} names."
        ))),
        names => Ok(Some(names)),
    }
}
