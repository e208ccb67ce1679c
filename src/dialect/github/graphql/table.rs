//! Reads `table.txt`: what may be selected on each type, inside a granted repository and outside.

use std::{collections::BTreeMap, sync::LazyLock};

/// By the names of the rows. Those of views from outside start with `~`.
pub static VIEWS: LazyLock<BTreeMap<&str, View>> = LazyLock::new(|| {
    let mut views = BTreeMap::<_, View>::new();
    let lines = include_str!("table.txt").lines();
    let mut rows = Vec::<Vec<&str>>::new();
    for line in lines.filter(|line| !line.starts_with('#')) {
        match rows.last_mut().filter(|_| line.starts_with(' ')) {
            Some(row) => row.extend(line.split_whitespace()),
            None => rows.push(line.split_whitespace().collect()),
        }
    }
    for row in rows {
        let mut sides = row.split(|word| *word == "=");
        let (names, words) = (sides.next(), sides.next());
        for name in names.unwrap_or_default() {
            let view = views.entry(*name).or_default();
            for word in words.unwrap_or_default() {
                view.add(word);
            }
        }
    }
    views
});

#[derive(Default)]
pub struct View {
    /// Scalars pass unlisted, so that one which GitHub adds breaks no client.
    pub is_open: bool,
    pub fields: BTreeMap<&'static str, Entry>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub leads: Leads,
    /// Shown only if the object is in a granted repository.
    pub if_granted: bool,
}

/// Each names a view.
#[derive(Clone, Copy)]
pub enum Leads {
    Nowhere,
    To(&'static str),
    ToConnection(&'static str),
}

/// The view for a fragment on `condition`. What may be outside stays so.
pub fn narrowed(view: &str, condition: &str) -> String {
    if view.starts_with('~') || !VIEWS.contains_key(condition) {
        let outside = format!("~{condition}");
        if view.starts_with('~') || VIEWS.contains_key(&*outside) {
            return outside;
        }
    }
    condition.to_owned()
}

/// `None` if the field may not be selected.
pub fn entry(view: &str, field: &str) -> Option<Entry> {
    let view = VIEWS.get(view)?;
    let unlisted = || (view.is_open && !is_kept_back(field)).then_some(Entry::SCALAR);
    view.fields.get(field).copied().or_else(unlisted)
}

/// `tempCloneToken` is a credential. Rendered Markdown spells out the titles of the issues that
/// it links to, wherever they are.
fn is_kept_back(field: &str) -> bool {
    let name = field.to_ascii_lowercase();
    let is_credential = ["token", "secret", "password"].map(|word| name.contains(word));
    is_credential.contains(&true) || name.ends_with("html") || name == "bodytext"
}

impl View {
    fn add(&mut self, word: &'static str) {
        if word == "*" {
            self.is_open = true;
            return;
        }
        let (name, leads) = match word.split_once(':') {
            None => (word, Leads::Nowhere),
            Some((name, view)) if view.starts_with('[') => {
                (name, Leads::ToConnection(view.trim_matches(['[', ']'])))
            }
            Some((name, view)) => (name, Leads::To(view)),
        };
        let if_granted = name.starts_with('?');
        let entry = Entry { leads, if_granted };
        self.fields.insert(name.trim_start_matches('?'), entry);
    }
}

impl Entry {
    pub const SCALAR: Self = Self::leading(Leads::Nowhere);

    pub const fn leading(leads: Leads) -> Self {
        Self {
            leads,
            if_granted: false,
        }
    }
}
