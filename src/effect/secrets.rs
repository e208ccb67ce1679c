//! Finds credentials in what a task wants to publish. `docs/secrets.md` has the rules and limits.
//!
//! One vectorised search finds the fixed prefixes of all rules; only there does a pattern run.

mod rules;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use regex_automata::{MatchKind, util::prefilter::Prefilter};
use sha2::{Digest, Sha256};

use rules::{LONGEST_TAIL, LOOK_BEHIND, Tail};

/// A shorter credential would turn up in ordinary text.
const SHORTEST_KNOWN: usize = 8;
const MOST_FINDINGS: usize = 1000;
/// Past this many prefixes, `Prefilter` gives up its vectorised search.
const MOST_PREFIXES: usize = 64;
/// How much of a prefix is searched for. More would only make the searcher larger.
const SOUGHT_BYTES: usize = 16;
const CHUNK: usize = 256 * 1024;

static BUILT_IN: LazyLock<Search> = LazyLock::new(|| Search::new(&rules::built_in()));

/// Not `Debug`: it holds the broker's credentials.
pub struct Scanner {
    known: Vec<Search>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Found {
    pub rule: &'static str,
    /// Covers the secret material, so equal bytes mean the same secret.
    pub range: Range<usize>,
}

impl Scanner {
    /// Looks for the built-in rules, and for `known`: the broker's own credentials.
    pub fn new(known: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let forms: Vec<_> = known
            .into_iter()
            .filter(|credential| credential.len() >= SHORTEST_KNOWN)
            .flat_map(|credential| base64_forms(&credential).into_iter().chain([credential]))
            .map(|form| (form, Tail::known()))
            .collect();
        let known = forms.chunks(MOST_PREFIXES).map(Search::new).collect();
        Self { known }
    }

    /// Every secret in `bytes`: known credentials first.
    pub fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Found> + 'a {
        self.searches().flat_map(move |search| {
            let mut cursor = 0;
            std::iter::from_fn(move || search.next(bytes, &mut cursor, bytes.len()))
        })
    }

    /// The distinct findings of [`Self::find`] with their bytes, in bounded memory.
    ///
    /// Those past the first thousand become one `too_many_secrets` finding whose bytes are their
    /// digest. Only a file with the very same surplus shares it, so excusing it hides nothing.
    pub fn find_in(&self, mut reader: impl Read) -> io::Result<Vec<(&'static str, Vec<u8>)>> {
        let reach = self.searches().map(Search::reach).max().unwrap_or(0);
        let mut findings = Findings::default();
        let mut window = Vec::new();
        let mut cursors = vec![0; self.searches().count()];
        loop {
            let wanted = CHUNK + reach;
            let ended = (&mut reader).take(wanted as u64).read_to_end(&mut window)? < wanted;
            // What starts past `settled` may run on into bytes that are not read yet.
            let settled = window.len() - if ended { 0 } else { reach };
            for (search, cursor) in self.searches().zip(&mut cursors) {
                while let Some(found) = search.next(&window, cursor, settled) {
                    findings.add(found.rule, &window[found.range]);
                }
            }
            if ended {
                return Ok(findings.finish());
            }
            let done = settled - LOOK_BEHIND;
            window.drain(..done);
            cursors.iter_mut().for_each(|cursor| *cursor -= done);
        }
    }

    fn searches(&self) -> impl Iterator<Item = &Search> {
        self.known.iter().chain([&*BUILT_IN])
    }
}

/// A set of prefixes, each with what must follow it.
struct Search {
    /// Unlike `AhoCorasick`, it never picks a search for rare bytes, which crawls on text.
    starts: Option<Prefilter>,
    /// The longest prefix first.
    rules: Vec<(Vec<u8>, Tail)>,
}

impl Search {
    fn new(rules: &[(Vec<u8>, Tail)]) -> Self {
        let mut rules = rules.to_vec();
        rules.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        let starts: Vec<_> = rules
            .iter()
            .map(|(prefix, _)| prefix.get(..SOUGHT_BYTES).unwrap_or(prefix))
            .collect();
        let starts = Prefilter::new(MatchKind::LeftmostFirst, &starts);
        Self { starts, rules }
    }

    /// The next finding that starts in `cursor..until`. Moves `cursor` past all that it has judged.
    fn next(&self, bytes: &[u8], cursor: &mut usize, until: usize) -> Option<Found> {
        while *cursor < until {
            let start = match &self.starts {
                Some(starts) => starts
                    .find(bytes, (*cursor..bytes.len()).into())
                    .map(|at| at.start),
                None => Some(*cursor),
            };
            let Some(start) = start.filter(|start| *start < until) else {
                break;
            };
            *cursor = start + 1;
            let Some((prefix_end, tail)) = self.prefix_at(bytes, start) else {
                continue;
            };
            let Some(range) = tail.extend(bytes, start..prefix_end) else {
                continue;
            };
            // A placeholder is passed over whole too, which keeps the work linear.
            *cursor = range.end;
            if !tail.is_placeholder(&bytes[prefix_end..range.end]) {
                let rule = tail.rule;
                return Some(Found { rule, range });
            }
        }
        *cursor = until.max(*cursor);
        None
    }

    /// Where the longest prefix at `start` ends, and what must follow it.
    fn prefix_at(&self, bytes: &[u8], start: usize) -> Option<(usize, &Tail)> {
        let rest = &bytes[start..];
        // Comparing the first byte saves most calls to `memcmp`.
        let fits = |prefix: &[u8]| prefix.first() == rest.first() && rest.starts_with(prefix);
        let (prefix, tail) = self.rules.iter().find(|(prefix, _)| fits(prefix))?;
        Some((start + prefix.len(), tail))
    }

    /// How far past its start a finding can depend on the input.
    fn reach(&self) -> usize {
        let longest_prefix = self.rules.first().map(|(prefix, _)| prefix.len());
        longest_prefix.unwrap_or(0) + LONGEST_TAIL + 1
    }
}

#[derive(Default)]
struct Findings {
    distinct: BTreeSet<(&'static str, Vec<u8>)>,
    surplus: Option<Sha256>,
}

impl Findings {
    fn add(&mut self, rule: &'static str, secret: &[u8]) {
        let finding = (rule, secret.to_vec());
        if self.distinct.len() < MOST_FINDINGS {
            self.distinct.insert(finding);
        } else if !self.distinct.contains(&finding) {
            let digest = self.surplus.get_or_insert_default();
            digest.update(secret.len().to_le_bytes());
            digest.update(secret);
        }
    }

    fn finish(self) -> Vec<(&'static str, Vec<u8>)> {
        let surplus = self
            .surplus
            .map(|digest| ("too_many_secrets", digest.finalize().to_vec()));
        self.distinct.into_iter().chain(surplus).collect()
    }
}

/// What `secret` looks like inside longer base64, at each of the three offsets and in both
/// alphabets, less the characters at its ends that also depend on its neighbours.
fn base64_forms(secret: &[u8]) -> BTreeSet<Vec<u8>> {
    let mut forms = BTreeSet::new();
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], secret].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            forms.insert(alphabet.encode(&shifted).as_bytes()[own.clone()].to_vec());
        }
    }
    forms
}

#[cfg(test)]
mod tests;
