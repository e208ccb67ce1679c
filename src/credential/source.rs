//! Where a service's secret comes from.

use std::path::PathBuf;

use secrecy::SecretString;

#[derive(Clone, Debug)]
pub enum Source {
    Variable(String),
    File(PathBuf),
}

impl Source {
    /// An error names the source, never its content.
    pub fn read(&self) -> Result<SecretString, String> {
        let text = match self {
            Self::Variable(name) => {
                std::env::var(name).map_err(|_| format!("{self} is not set"))?
            }
            Self::File(path) => {
                std::fs::read_to_string(path).map_err(|error| format!("{self}: {error}"))?
            }
        };
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(format!("{self} is empty")),
            secret => Ok(secret.into()),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}
