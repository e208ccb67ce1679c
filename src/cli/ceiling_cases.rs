//! `effectgate check --cases` for a ceiling: a table of grants, each with the verdict that it must get.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::check::Found;
use crate::{
    config::{Settings, parse_ceiling, read_text},
    effect::quoted,
    grant::{GrantSource, Mistake, Occasion, Spanned},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CasesFile {
    /// Relative to this file.
    ceiling: Option<PathBuf>,
    #[serde(default)]
    case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    /// A grant's text.
    grant: String,
    expect: Verdict,
    /// The grant's key that goes too far.
    rule: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allowed,
    Excepted,
    Refused,
}

/// `ceiling` is from the command line, and goes before the file's own.
pub fn run(
    (path, text): (&Path, &str),
    ceiling: Option<PathBuf>,
    settings: &Settings,
    out: &mut impl Write,
) -> anyhow::Result<Found> {
    let (name, declared, now) = (
        path.to_string_lossy(),
        settings.declared(),
        Timestamp::now(),
    );
    let shown = |mistake: Mistake| anyhow!(mistake.render(&name, text));
    let table: CasesFile = toml::from_str(text).map_err(|error| shown(error.into()))?;
    ensure!(!table.case.is_empty(), "{name} has no [[case]]");
    let file = ceiling.or(table.ceiling.map(|file| path.with_file_name("").join(file)));
    let file = file.with_context(|| format!("{name} names no ceiling; add ceiling = \"FILE\""))?;
    let ceiling = parse_ceiling(&file, &read_text(&file)?, &declared)?;
    let mut failed = 0;
    for spanned in &table.case {
        let case = spanned.get_ref();
        let source = GrantSource {
            text: case.grant.clone(),
            values: Default::default(),
        };
        let faulty = |why| {
            shown(Mistake::at(
                spanned.span(),
                format!("its grant is faulty: {why}"),
            ))
        };
        let grant = source.read(&declared).map_err(faulty)?;
        let (verdict, why) = match ceiling.admit(&grant, &source.text, Occasion::offline(now)) {
            Ok(used) => match used.first() {
                Some(first) => (Verdict::Excepted, first.to_string()),
                None => (Verdict::Allowed, "it is within the ceiling".into()),
            },
            Err(mistake) => (Verdict::Refused, mistake.to_string()),
        };
        // Both a refusal and an exception's use start with the key.
        let key = why.split([' ', ':']).next();
        if verdict != case.expect || case.rule.as_deref().is_some_and(|rule| key != Some(rule)) {
            failed += 1;
            let line = text[..spanned.span().start].matches('\n').count() + 1;
            writeln!(
                out,
                "{name}:{line}: {} is not met: {why}",
                quoted(&case.name)
            )?;
        }
    }
    let all = table.case.len();
    ensure!(failed == 0, "{name}: {failed} of {all} cases failed");
    let summary = format!("{all} of {all} cases pass with {}", file.display());
    Ok((summary, ceiling.warnings(&declared, now)))
}
