//! Every secret that the broker has held and that may still work, so that none of them gets out.

use std::sync::{Arc, OnceLock, Weak};

use jiff::Timestamp;
use parking_lot::RwLock;

use super::Scrubber;
use crate::effect::secrets::Scanner;

/// The secrets of one service, or of all of them.
#[derive(Default)]
pub struct Known {
    state: RwLock<State>,
    whole: Option<Arc<Known>>,
}

/// A secret stays known for at least as long as this is kept.
#[must_use]
pub struct Remembered {
    _keeps: Arc<()>,
}

/// The searches are built on first use, so that a burst of new secrets costs one build.
#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    scrubber: OnceLock<Arc<Scrubber>>,
    scanner: OnceLock<Arc<Scanner>>,
}

#[derive(Clone)]
struct Entry {
    forms: Arc<[String]>,
    keeper: Weak<()>,
    until: Timestamp,
}

impl Known {
    /// For one service: what it learns, the whole learns too.
    pub fn part(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            state: RwLock::default(),
            whole: Some(self.clone()),
        })
    }

    pub fn scrubber(&self) -> Arc<Scrubber> {
        let state = self.state.read();
        let forms = || state.entries.iter().flat_map(|entry| &*entry.forms);
        let build = || Arc::new(Scrubber::new(forms().cloned()));
        state.scrubber.get_or_init(build).clone()
    }

    /// A client's text, fit to be stored: without any of these secrets, or a task token.
    pub fn masked(&self, text: &str) -> String {
        let mut masked = self.scrubbed(text).into_bytes();
        super::mask_tokens(&mut masked);
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Without these secrets alone. An agent can make any text look like a task token, but not like them.
    pub fn scrubbed(&self, text: &str) -> String {
        let masked = self.scrubber().masked(text.as_bytes());
        masked.map_or_else(
            || text.into(),
            |masked| String::from_utf8_lossy(&masked).into_owned(),
        )
    }

    /// Without whatever the scanner takes for a secret. It spares a credential that is short enough
    /// to be an ordinary word, so it suits text that must keep its meaning.
    pub fn publishable(&self, text: &str) -> String {
        let mut masked = text.as_bytes().to_vec();
        super::mask_tokens(&mut masked);
        for found in self.scanner().find(text.as_bytes()) {
            masked[found.range].fill(b'*');
        }
        String::from_utf8_lossy(&masked).into_owned()
    }

    pub fn scanner(&self) -> Arc<Scanner> {
        let state = self.state.read();
        let forms = || state.entries.iter().flat_map(|entry| &*entry.forms);
        let build = || {
            let quoted = forms().flat_map(|form| Scrubber::quotings(form));
            Arc::new(Scanner::new(quoted.map(String::into_bytes)))
        };
        state.scanner.get_or_init(build).clone()
    }

    pub(super) fn learn(&self, forms: Vec<String>) -> Remembered {
        let keeps = Arc::new(());
        self.add(Entry {
            forms: forms.into(),
            keeper: Arc::downgrade(&keeps),
            until: Timestamp::MIN,
        });
        Remembered { _keeps: keeps }
    }

    pub(super) fn learn_until(&self, forms: Vec<String>, until: Timestamp) {
        self.add(Entry {
            forms: forms.into(),
            keeper: Weak::new(),
            until,
        });
    }

    /// Dead secrets are let go only here: masking one for longer does no harm.
    fn add(&self, entry: Entry) {
        if let Some(whole) = &self.whole {
            whole.add(entry.clone());
        }
        let (now, mut state) = (Timestamp::now(), self.state.write());
        let mut entries = std::mem::take(&mut *state).entries;
        entries.retain(|entry| entry.keeper.strong_count() > 0 || entry.until > now);
        entries.push(entry);
        state.entries = entries;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_to_its_service_and_the_whole_while_it_lives() {
        let whole = Arc::<Known>::default();
        let (ours, other) = (whole.part(), whole.part());
        let masks = |known: &Known, text: &str| known.scrubber().masked(text.as_bytes()).is_some();
        let kept = ours.learn(vec!["first-secret".into()]);
        ours.learn_until(vec!["second-secret".into()], Timestamp::MAX);
        assert!(masks(&ours, "first-secret") && masks(&whole, "first-secret"));
        assert!(!masks(&other, "first-secret"));
        assert_eq!(whole.scanner().find(b"a second-secret").count(), 1);

        drop(kept);
        ours.learn_until(vec!["third-secret".into()], Timestamp::MAX);
        assert!(!masks(&whole, "first-secret") && masks(&whole, "second-secret"));
    }
}
