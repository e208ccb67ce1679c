//! Where a secret of the operator's comes from, and its latest value.

use std::{collections::VecDeque, fmt, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{
    Known,
    known::Remembered,
    renewed::{Freshness, Renewal, Renewed, later},
    unavailable,
};
use crate::effect::Refusal;

const REREAD_FILE_AFTER: Duration = Duration::from_millis(100);
const RERUN_COMMAND_AFTER: Duration = Duration::from_secs(60);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_BYTES: usize = 64 * 1024;

/// Nothing says when a replaced secret stops working, so this many stay known.
const VALUES_KEPT: usize = 64;

#[derive(Clone, Debug)]
pub enum Source {
    Variable(String),
    File(PathBuf),
    /// In a package manager's configuration.
    Found(SecretString),
    Command {
        program: PathBuf,
        arguments: Vec<String>,
        folder: PathBuf,
    },
}

/// What a secret's text means, and the forms in which it could be seen. An error has none of it.
pub type Parsed<T> = Result<(T, Vec<String>), &'static str>;

type Parse<T> = Box<dyn Fn(&str) -> Parsed<T> + Send + Sync>;

pub struct Secret<T> {
    current: Arc<Renewed<T>>,
    reader: Arc<Reader<T>>,
}

struct Reader<T> {
    source: Source,
    parse: Parse<T>,
    known: Arc<Known>,
    /// Newest first.
    values: Mutex<VecDeque<(SecretString, Arc<T>, Remembered)>>,
}

impl<T: Send + Sync + 'static> Secret<T> {
    pub fn new(
        source: Source,
        known: &Arc<Known>,
        parse: impl Fn(&str) -> Parsed<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            current: Renewed::new(),
            reader: Arc::new(Reader {
                source,
                parse: Box::new(parse),
                known: known.clone(),
                values: Mutex::default(),
            }),
        }
    }

    /// The same `Arc` for as long as the text is the same.
    pub async fn get(&self) -> Result<Arc<T>, Refusal> {
        self.current.get(|| self.reader.clone().read()).await
    }

    pub fn discard(&self, rejected: &Arc<T>) {
        if self.may_change() {
            self.current.discard(rejected);
        }
    }

    pub(super) fn source(&self) -> &Source {
        &self.reader.source
    }

    /// Takes `text` as it would its own, but leaves the keeping of it to the caller.
    pub(super) fn adopt(&self, text: &str) -> Result<(Arc<T>, Remembered), &'static str> {
        let (value, forms) = (self.reader.parse)(text)?;
        Ok((value.into(), self.reader.known.learn(forms)))
    }

    pub fn may_change(&self) -> bool {
        !matches!(self.reader.source, Source::Variable(_) | Source::Found(_))
    }
}

impl Secret<SecretString> {
    pub fn text(source: Source, known: &Arc<Known>) -> Self {
        Self::new(source, known, |text| Ok((text.into(), vec![text.into()])))
    }
}

impl<T> Reader<T> {
    async fn read(self: Arc<Self>) -> Renewal<T> {
        let source = &self.source;
        let fault = |why: &str| unavailable(format_args!("{source} {why}"));
        let raw = source.read().await.map_err(|why| fault(&why))?;
        let text = raw.expose_secret().trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Err(fault("is empty"));
        }
        let mut values = self.values.lock();
        let latest = values.front();
        let value = match latest.filter(|(latest, ..)| latest.expose_secret() == text) {
            Some((_, value, _)) => value.clone(),
            None => {
                let (value, forms) = (self.parse)(text).map_err(fault)?;
                let value = Arc::new(value);
                values.push_front((text.into(), value.clone(), self.known.learn(forms)));
                values.truncate(VALUES_KEPT);
                value
            }
        };
        let lasting = |time| Freshness::until(later(Timestamp::now(), time));
        let freshness = match source {
            Source::Variable(_) | Source::Found(_) => Freshness::FOREVER,
            Source::File(_) => lasting(REREAD_FILE_AFTER),
            Source::Command { .. } => lasting(RERUN_COMMAND_AFTER),
        };
        Ok((value, freshness))
    }
}

impl Source {
    pub fn first_set(variables: &[&str]) -> Option<Self> {
        let is_set = |name: &&&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        Some(Self::Variable((*variables.iter().find(is_set)?).into()))
    }

    /// An error says what is wrong with the source, never what it holds.
    async fn read(&self) -> Result<SecretString, String> {
        match self {
            Self::Variable(name) => std::env::var(name)
                .map(Into::into)
                .map_err(|_| "is not set".into()),
            Self::Found(secret) => Ok(secret.clone()),
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await;
                text_of(file.map_err(|error| format!("can't be read: {error}"))?).await
            }
            Self::Command {
                program,
                arguments,
                folder,
            } => {
                let mut command = Command::new(program);
                command.args(arguments).current_dir(folder);
                let output = tokio::time::timeout(COMMAND_TIMEOUT, output_of(command)).await;
                output.map_err(|_| format!("did not end within {COMMAND_TIMEOUT:?}"))?
            }
        }
    }
}

/// What a command says on standard error may hold the secret too, so nobody sees it.
async fn output_of(mut command: Command) -> Result<SecretString, String> {
    let cannot_run = |error| format!("can't be run: {error}");
    command.stdin(Stdio::null()).stderr(Stdio::null());
    let command = command.stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(cannot_run)?;
    let text = text_of(child.stdout.take().ok_or("has no output")?).await?;
    match child.wait().await.map_err(cannot_run)? {
        status if status.success() => Ok(text),
        status => Err(format!("failed ({status}); run it by hand to see why")),
    }
}

async fn text_of(input: impl AsyncRead + Unpin) -> Result<SecretString, String> {
    let (mut input, mut text) = (input.take(MOST_BYTES as u64 + 1), String::new());
    match input.read_to_string(&mut text).await {
        Ok(0..=MOST_BYTES) => Ok(text.into()),
        Ok(_) => Err(format!("gives more than {MOST_BYTES} bytes")),
        Err(error) => Err(format!("can't be read: {error}")),
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Found(_) => write!(f, "the package manager's credential"),
            // An argument may be a secret.
            Self::Command { program, .. } => write!(f, "the command {}", program.display()),
        }
    }
}
