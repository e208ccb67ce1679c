//! `[[trust]]`: the CI jobs that may exchange their identity for a grant.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::Context;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Commons, Settings, credential::url, host_and_port, listeners::ListenerTable, read_text,
    resolve, service::Dialling,
};
use crate::{
    broker::Trusted,
    credential::oidc::IdentityIssuer,
    effect::Origin,
    grant::{
        Mistake, Spanned,
        trust::{ClaimPattern, TrustRule, pieces, whole},
    },
};

/// Anyone can get a token from these.
const PUBLIC_ISSUERS: [&str; 3] = [
    "token.actions.githubusercontent.com",
    "gitlab.com",
    "codeberg.org",
];

pub struct TrustSettings {
    issuer: String,
    origin: Origin,
    dialling: Dialling,
    rule: TrustRule,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TrustTable {
    /// The token's `iss`, such as "https://token.actions.githubusercontent.com".
    issuer: Spanned<String>,
    /// The token's `aud`. Choose one that no other service accepts.
    audience: Spanned<String>,
    /// What claims must be. `*` stays within a segment, and `**` spans segments.
    #[serde(default)]
    claims: BTreeMap<String, Spanned<Patterns>>,
    /// The grant's template.
    grant: Spanned<PathBuf>,
    /// The template's values. `${NAME}` stands for that claim, as a literal.
    #[serde(default)]
    set: BTreeMap<String, String>,
    /// The template's values that the job gives, each with a regular expression for all of it.
    #[serde(default)]
    inputs: BTreeMap<String, Spanned<String>>,
    /// Everyone who can get a token from this issuer is trusted, so no claim need name an owner.
    #[serde(default)]
    private_issuer: bool,
    /// Dial this "host:port" for the issuer's keys. Its name and certificate are checked as usual.
    connect_to: Option<Spanned<String>>,
    /// Trust the authorities in this PEM file for the issuer, instead of the system's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
#[schemars(inline)]
enum Patterns {
    One(String),
    Any(Vec<String>),
}

pub(super) fn read(
    tables: Vec<TrustTable>,
    listeners: &[ListenerTable],
    folder: &Path,
) -> Result<Vec<TrustSettings>, Mistake> {
    if let Some(first) = tables.first()
        && !listeners.iter().any(ListenerTable::is_reverse)
    {
        let message = "jobs exchange their tokens at a listener with kind = \"reverse\"; add one to [[listeners]]";
        return Err(Mistake::at(first.issuer.span(), message));
    }
    let tables = tables.into_iter().enumerate();
    tables
        .map(|(index, table)| table.read(index, folder))
        .collect()
}

impl TrustTable {
    fn read(self, index: usize, folder: &Path) -> Result<TrustSettings, Mistake> {
        let at_issuer = |message: &str| Mistake::at(self.issuer.span(), message);
        let origin = url(self.issuer.get_ref()).map(|(origin, _)| origin);
        let origin = (origin.filter(Origin::tls))
            .ok_or_else(|| at_issuer("expected an https URL, spelled as its tokens' `iss` is"))?;
        if self.audience.get_ref().trim().is_empty() {
            return Err(Mistake::at(self.audience.span(), "the audience is empty"));
        }
        let input = |(name, pattern): (&String, &Spanned<String>)| {
            let regex =
                whole(pattern.get_ref()).map_err(|error| Mistake::at(pattern.span(), error));
            Ok((name.clone(), regex?))
        };
        let rule = TrustRule {
            place: format!("trust[{index}]").into(),
            audience: self.audience.get_ref().clone(),
            claims: self.claims.iter().map(patterns).collect::<Result<_, _>>()?,
            template: self.template(folder)?,
            set: self.set.clone(),
            inputs: self
                .inputs
                .iter()
                .map(input)
                .collect::<Result<_, Mistake>>()?,
        };
        let is_public = PUBLIC_ISSUERS.contains(&origin.host());
        if !rule.names_an_owner() && (is_public || !self.private_issuer) {
            let otherwise = if is_public {
                ""
            } else {
                ", or set `private_issuer = true`"
            };
            return Err(at_issuer(&format!(
                "this rule would trust every repository of the issuer; add to `claims` one that names its owner, such as repository_owner_id on GitHub or namespace_id on GitLab{otherwise}"
            )));
        }
        Ok(TrustSettings {
            dialling: Dialling {
                connect_to: self.connect_to.as_ref().map(host_and_port).transpose()?,
                ca_file: self.ca_file.map(|path| resolve(folder, &path)),
            },
            issuer: self.issuer.into_inner(),
            origin,
            rule,
        })
    }

    /// A name that does not line up would otherwise show only when a job fails.
    fn template(&self, folder: &Path) -> Result<String, Mistake> {
        let wrong = |message: String| Mistake::at(self.grant.span(), message);
        let text = read_text(&resolve(folder, self.grant.get_ref()));
        let text = text.map_err(|error| wrong(format!("{error:#}")))?;
        let parsed = text.parse::<toml::Table>();
        let without_comments = parsed
            .map_err(|error| wrong(error.to_string()))?
            .to_string();
        let used = BTreeSet::from_iter(pieces(&without_comments).filter_map(|(_, name)| name));
        let mut given = BTreeSet::new();
        for name in self.set.keys().chain(self.inputs.keys()) {
            if !given.insert(name.as_str()) {
                return Err(wrong(format!("{name} is in both `set` and `inputs`")));
            }
        }
        match given.symmetric_difference(&used).next() {
            Some(name) if used.contains(name) => Err(wrong(format!(
                "this grant has ${{{name}}}, which neither `set` nor `inputs` gives"
            ))),
            Some(name) => Err(wrong(format!("this grant has no ${{{name}}}"))),
            None => Ok(text),
        }
    }
}

fn patterns(
    (name, given): (&String, &Spanned<Patterns>),
) -> Result<(String, Vec<ClaimPattern>), Mistake> {
    let texts = match given.get_ref() {
        Patterns::One(text) => std::slice::from_ref(text),
        Patterns::Any(texts) => texts,
    };
    if texts.is_empty() {
        return Err(Mistake::at(
            given.span(),
            "no token would fit an empty list",
        ));
    }
    let patterns = texts.iter().map(|text| ClaimPattern::new(text));
    let patterns = patterns.collect::<Result<_, _>>();
    Ok((
        name.clone(),
        patterns.map_err(|error| Mistake::at(given.span(), error))?,
    ))
}

impl Settings {
    /// Rules of one issuer share its keys, which are fetched as the first of them says.
    pub fn open_trust(&self, commons: &Commons) -> anyhow::Result<Vec<Trusted>> {
        let (all, mut issuers) = (&self.trust, Vec::<Trusted>::new());
        for first in all {
            if issuers
                .iter()
                .any(|known| known.issuer.name == first.issuer)
            {
                continue;
            }
            let upstream = first.dialling.clone().upstream(&first.origin, commons);
            let upstream = upstream.with_context(|| format!("{}.ca_file", first.rule.place))?;
            let same = all.iter().filter(|other| other.issuer == first.issuer);
            issuers.push(Trusted {
                issuer: IdentityIssuer::new(first.issuer.clone(), first.origin.clone(), upstream),
                rules: same.map(|other| other.rule.clone()).collect(),
            });
        }
        Ok(issuers)
    }
}
