//! The paths that a push changed, as its record keeps them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Action, Contents};

const MOST_PATHS: usize = 1000;
const MOST_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPaths {
    /// In order, each with all that the push's commits did to it.
    pub paths: Vec<(String, BTreeSet<Action>)>,
    /// How many more there were.
    pub omitted: u64,
}

impl From<&Contents> for ChangedPaths {
    fn from(contents: &Contents) -> Self {
        let (mut changed, mut bytes) = (Self::default(), 0);
        for changes in contents.changes.chunk_by(|a, b| a.path == b.path) {
            if changed.paths.len() == MOST_PATHS || bytes >= MOST_BYTES {
                changed.omitted += 1;
                continue;
            }
            let path = changes[0].path.recorded();
            bytes += path.len();
            let actions = changes.iter().map(|change| change.action);
            changed.paths.push((path, actions.collect()));
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::effect::{Change, Name};

    fn changed(changes: impl IntoIterator<Item = (Name, Action)>) -> ChangedPaths {
        let change = |(path, action)| Change {
            path,
            action,
            commit: "a".repeat(40).parse().unwrap(),
            in_merge: false,
            inherited: false,
        };
        ChangedPaths::from(&Contents {
            changes: changes.into_iter().map(change).collect(),
            ..Contents::default()
        })
    }

    #[test]
    fn a_path_is_listed_once_and_without_its_secret() {
        let found = changed([
            (Name::new("a", None), Action::Add),
            (Name::new("a", None), Action::Delete),
            (Name::new("keys/hunter2", Some(5)), Action::Add),
        ]);
        let expected = [
            ("a".to_owned(), [Action::Add, Action::Delete].into()),
            ("keys/...".to_owned(), [Action::Add].into()),
        ];
        assert_eq!((found.paths, found.omitted), (expected.into(), 0));
    }

    #[test]
    fn what_is_past_either_bound_is_counted() {
        for (width, kept) in [(4, 1000), (512, 128)] {
            let name = |number| Name::new(format!("{number:0width$}"), None);
            let found = changed((0..1500).map(|number| (name(number), Action::Add)));
            assert_eq!(found.paths.len(), kept);
            assert_eq!(found.omitted, 1500 - kept as u64);
        }
    }
}
