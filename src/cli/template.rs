//! `effectgate template`

use std::io::Write;

use clap::{Args, builder::PossibleValuesParser};

/// Each one's name, text and cases.
macro_rules! templates {
    ($($name:literal),*) => {
        [$((
            $name,
            include_str!(concat!("../../policy/", $name, ".toml")),
            include_str!(concat!("../../policy/", $name, ".cases.toml")),
        ),)*]
    };
}

const TEMPLATES: [(&str, &str, &str); 6] = templates![
    "triage",
    "fix-issue",
    "answer-review",
    "update-dependencies",
    "merge-when-approved",
    "ceiling"
];

#[derive(Args)]
pub struct Command {
    /// Without it, the templates are listed
    #[arg(value_parser = PossibleValuesParser::new(TEMPLATES.map(|(name, ..)| name)))]
    name: Option<String>,
    /// Print the template's cases, for `check --cases`
    #[arg(long, requires = "name")]
    cases: bool,
}

impl Command {
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        for (name, text, cases) in TEMPLATES {
            match self.name.as_deref() {
                None => {
                    let summary = text.lines().next().unwrap_or_default();
                    writeln!(out, "{name:<21}{}", summary.trim_start_matches("# "))?;
                }
                Some(asked) if asked != name => {}
                Some(_) if self.cases => out.write_all(cases.as_bytes())?,
                Some(_) => out.write_all(text.as_bytes())?,
            }
        }
        Ok(())
    }
}
