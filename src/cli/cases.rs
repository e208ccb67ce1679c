//! `effectgate check --cases`: a table of requests, each with the verdict that it must get.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::Write,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    check::{self, Found},
    explain::{Scene, describe, explainer},
    grant::FileArgs,
};
use crate::{
    admin::api::GrantFile,
    broker::{Explanation, Finding},
    config::Settings,
    effect::{Code, quoted},
    grant::{Mistake, Places, Spanned},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CasesFile {
    /// Relative to this file.
    grant: Option<PathBuf>,
    #[serde(default)]
    set: BTreeMap<String, toml::Value>,
    #[serde(default)]
    case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
struct Case {
    name: Option<String>,
    request: String,
    expect: Expected,
    rule: Option<String>,
    #[serde(flatten)]
    scene: Scene,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(serde_with::DeserializeFromStr)]
struct Expected(String);

/// `grant` and `values` are from the command line, and go before the file's own.
pub async fn run(
    (path, text): (&Path, &str),
    grant: Option<PathBuf>,
    values: Vec<(String, String)>,
    settings: &Settings,
    out: &mut impl Write,
) -> anyhow::Result<Found> {
    let name = path.display().to_string();
    let shown = |mistake: Mistake| anyhow!(mistake.render(&name, text));
    let table: CasesFile = toml::from_str(text).map_err(|error| shown(error.into()))?;
    ensure!(!table.case.is_empty(), "{name} has no [[case]]");
    table.check_keys(text).map_err(shown)?;
    let file = table.grant_file(path, grant, values)?;
    let (_, mut warnings) = check::grant(file.clone(), settings).await?;
    let (mut explainers, mut failed) = (BTreeMap::new(), 0);
    for spanned in &table.case {
        let case = spanned.get_ref();
        let explainer = match explainers.entry(case.scene.default_branch()?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let explainer = explainer(&file, settings, new.key().clone())?;
                new.insert(explainer)
            }
        };
        let at_case = |why: String| shown(Mistake::at(spanned.span(), why));
        let (method, url) = (case.request.trim().split_once(' '))
            .ok_or_else(|| at_case("write `request` as a method and a URL".into()))?;
        let found = case.scene.explain(explainer, method, url.trim()).await;
        let found = found.map_err(|error| at_case(format!("{error:#}")))?;
        if case.expect.0 == "refused" && found.is_for_unknown_url() {
            let message = "this is refused for its host or route alone, as a misspelt URL would be";
            let help = "check the URL; if it is meant, expect the refusal's code";
            warnings.push(
                Mistake::at(spanned.span(), message)
                    .help(help)
                    .render(&name, text),
            );
        }
        if !case.is_met_by(&found) {
            failed += 1;
            let line = text[..spanned.span().start].matches('\n').count() + 1;
            let title = quoted(case.name.as_ref().unwrap_or(&case.request));
            let rule = case.rule.as_ref().map(|rule| format!(" by {rule}"));
            let (expected, rule) = (&case.expect.0, rule.unwrap_or_default());
            writeln!(
                out,
                "{name}:{line}: {title} expects {expected}{rule}, but gets:"
            )?;
            describe(&found, "    ", out)?;
        }
    }
    let all = table.case.len();
    ensure!(failed == 0, "{name}: {failed} of {all} cases failed");
    Ok((
        format!("{all} of {all} cases pass with {}", file.name),
        warnings,
    ))
}

impl CasesFile {
    /// With a flattened table, serde would name neither the line nor the key that was meant.
    fn check_keys(&self, text: &str) -> Result<(), Mistake> {
        let mut cases = self.case.iter().enumerate();
        let found =
            cases.find_map(|(index, case)| Some((index, case.get_ref().unknown.keys().next()?)));
        let Some((index, key)) = found else {
            return Ok(());
        };
        let options = Scene::augment_args(clap::Command::new("case"));
        let known = options
            .get_arguments()
            .map(|option| option.get_id().as_str());
        let message = format!("unknown key `{}`", key.escape_debug());
        let mistake = Places::in_text(text).mistake(&format!("case[{index}].{key}"), message);
        Err(mistake.suggest(key, known.chain(["name", "request", "expect", "rule"])))
    }

    fn grant_file(
        &self,
        path: &Path,
        grant: Option<PathBuf>,
        values: Vec<(String, String)>,
    ) -> anyhow::Result<GrantFile> {
        let beside = self
            .grant
            .as_ref()
            .map(|grant| path.with_file_name("").join(grant));
        let file = grant.or(beside).with_context(|| {
            let path = path.display();
            format!("{path} names no grant; add grant = \"FILE\", or run: effectgate check GRANT --cases {path}")
        })?;
        let mut file = FileArgs { file, values }.read()?;
        for (name, value) in &self.set {
            let text = || {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            };
            file.source.values.entry(name.clone()).or_insert_with(text);
        }
        Ok(file)
    }
}

impl Case {
    fn is_met_by(&self, found: &Explanation) -> bool {
        let verdict_fits = match self.expect.0.as_str() {
            "allowed" => found.verdict == Finding::Allowed,
            "refused" => found.verdict == Finding::Refused,
            "read" => found.write == Some(false),
            "write" => found.write == Some(true),
            code => found.code.map(Code::name) == Some(code),
        };
        verdict_fits && (self.rule.is_none() || self.rule == found.rule)
    }
}

impl FromStr for Expected {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let verdicts = ["allowed", "read", "write", "refused"].into_iter();
        let mut known = verdicts.chain(Code::ALL.iter().map(|code| code.name()));
        let found = known.find(|word| word.eq_ignore_ascii_case(text));
        found.map(|word| Self(word.into())).ok_or_else(|| {
            format!(
                "{} is not a verdict: write \"allowed\", \"read\", \"write\", \"refused\", or a refusal's code such as \"ref_not_granted\"",
                quoted(text)
            )
        })
    }
}
