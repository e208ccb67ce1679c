//! `effectgate check`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use clap::Args;
use jiff::Timestamp;

use super::{
    cases, ceiling_cases,
    grant::{FileArgs, assignment},
};
use crate::{
    admin::{
        Client,
        api::{CheckGrant, GrantFile},
    },
    config::{FileKind, Settings, parse_ceiling, read_text},
    effect::{quoted, shell_word},
    grant::{Checked, Places},
};

#[derive(Args)]
pub struct Command {
    /// A grant, a ceiling or settings
    #[arg(required_unless_present = "cases")]
    file: Option<PathBuf>,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
    /// Also run this table of cases against the grant or the ceiling, and fail unless each gets its verdict
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// What the file is, where its keys do not tell
    #[arg(long = "as", value_name = "KIND")]
    kind: Option<FileKind>,
    /// Fail if there is a warning
    #[arg(long)]
    strict: bool,
}

/// What a valid file is, and its warnings.
pub type Found = (String, Vec<String>);

impl Command {
    pub async fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<()> {
        let (name, (summary, warnings)) = match &self.cases {
            Some(cases) => {
                let found = self.run_cases(cases, &Settings::load(config)?, out).await?;
                (cases.display().to_string(), found)
            }
            None => self.check_file(config).await?,
        };
        for warning in &warnings {
            eprintln!("warning: {warning}\n");
        }
        ensure!(
            !self.strict || warnings.is_empty(),
            "{name} has warnings, and --strict was given"
        );
        Ok(writeln!(out, "{name}: {summary}")?)
    }

    async fn run_cases(
        &self,
        path: &Path,
        settings: &Settings,
        out: &mut impl Write,
    ) -> anyhow::Result<Found> {
        let (text, file) = (read_text(path)?, self.file.clone());
        if self.kind == Some(FileKind::Ceiling) || Places::in_text(&text).has("ceiling") {
            ensure!(self.values.is_empty(), "a ceiling's cases take no --set");
            return ceiling_cases::run((path, &text), file, settings, out);
        }
        cases::run((path, &text), file, self.values.clone(), settings, out).await
    }

    async fn check_file(&self, config: Option<&Path>) -> anyhow::Result<(String, Found)> {
        let args = FileArgs::new(self.file.clone().unwrap_or_default(), self.values.clone());
        let (path, file) = (&args.file, args.read()?);
        let (name, text) = (file.name.clone(), &file.source.text);
        ensure!(
            !Places::in_text(text).has("case[0]"),
            "{name} is a table of cases; run: effectgate check --cases {}",
            shell_word(&name)
        );
        let found = match self.kind.unwrap_or_else(|| kind_of(path, text, config)) {
            FileKind::Settings => settings(path, text)?,
            FileKind::Ceiling => ceiling(path, text, &Settings::load(config)?)?,
            FileKind::Grant => grant(file, &Settings::load(config)?).await?,
        };
        Ok((name, found))
    }
}

fn kind_of(path: &Path, text: &str, config: Option<&Path>) -> FileKind {
    let is_it = |other: &Path| path.canonicalize().ok() == other.canonicalize().ok();
    let settings = Settings::load(config).ok();
    match settings.and_then(|settings| settings.ceiling) {
        _ if config.is_some_and(is_it) => FileKind::Settings,
        Some(ceiling) if is_it(&ceiling) => FileKind::Ceiling,
        _ => FileKind::of(
            &path.file_name().unwrap_or_default().to_string_lossy(),
            text,
        ),
    }
}

fn settings(path: &Path, text: &str) -> anyhow::Result<Found> {
    let settings = Settings::load(Some(path))?;
    let mut warnings = settings.warnings(&path.to_string_lossy(), text);
    if let Some(ceiling) = settings.read_ceiling()? {
        warnings.extend(ceiling.warnings(&settings.declared(), Timestamp::now()));
    }
    let summary = format!(
        "valid settings; services: {}\n\
         Credentials and certificate files are read when `serve` starts.",
        settings.service_names()
    );
    Ok((summary, warnings))
}

fn ceiling(path: &Path, text: &str, settings: &Settings) -> anyhow::Result<Found> {
    let declared = settings.declared();
    let warnings = parse_ceiling(path, text, &declared)?.warnings(&declared, Timestamp::now());
    Ok(("a valid ceiling".into(), warnings))
}

/// A running broker knows the services in force; without one, the settings stand for them.
pub async fn grant(file: GrantFile, settings: &Settings) -> anyhow::Result<Found> {
    let Checked {
        task,
        ceiling,
        warnings,
    } = match Client::connect(&settings.state.admin_socket()).await {
        Ok(broker) => broker.call(CheckGrant(file)).await?,
        Err(_) => {
            let (GrantFile { name, source }, ceiling) = (&file, settings.read_ceiling()?);
            let checked = source.check(
                name,
                &settings.declared(),
                ceiling.as_ref(),
                Timestamp::now(),
            );
            checked.map_err(|mistake| anyhow!(mistake.render(name, &source.text)))?
        }
    };
    let under = ceiling.map_or(String::new(), |file| format!(", under the ceiling {file}"));
    let summary = format!("a valid grant for {}{under}", quoted(task.as_str()));
    Ok((summary, warnings))
}
