//! The operator's settings, and the state folder that they name.

mod ceiling;
mod credential;
mod digest;
mod exposed;
mod keys;
mod lint;
mod listeners;
mod monitor;
mod open;
mod parent;
mod preset;
mod private;
pub mod registries;
mod review;
mod salvage;
mod schema;
mod service;
mod setup;
mod state;
mod store;
mod tls;
mod traces;
mod trust;
mod webhook;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use schemars::JsonSchema;
use serde::Deserialize;

pub use ceiling::parse_ceiling;
pub use exposed::{Exposed, accounts_home, steps};
pub use keys::{KeyKind, KeyStatus, KeyStep};
pub use listeners::{ListenerSettings, Opened};
pub use monitor::MonitorSettings;
pub use open::Commons;
pub use private::{Private, Terms};
pub use review::ReviewSettings;
pub use schema::FileKind;
pub use service::ServiceSettings;
pub use setup::Keyrings;
pub use state::{Busy, StateDir};
pub use store::StoreSettings;

use crate::{
    effect::{Digest, Limits, Origin, Service},
    grant::{Mistake, Places, Spanned},
};

pub struct Settings {
    pub state: StateDir,
    pub listen: String,
    /// The proxy's address as sandboxes reach it, where that is not `listen`.
    pub advertise: Option<Origin>,
    pub tls: Option<Arc<tls::Tls>>,
    pub monitor: Option<MonitorSettings>,
    pub traces: Option<traces::TracesSettings>,
    pub listeners: Vec<ListenerSettings>,
    trust: Vec<trust::TrustSettings>,
    pub refuse_on_connect: bool,
    pub parent_proxy: Option<parent::ParentSettings>,
    pub ceiling: Option<PathBuf>,
    pub limits: Limits,
    pub review: Option<ReviewSettings>,
    pub store: Option<StoreSettings>,
    pub services: Vec<ServiceSettings>,
    pub webhook: Option<webhook::WebhookSettings>,
    pub exposed: Exposed,
    /// Package managers' files that were not read, because a command could have written them.
    passed_over: Vec<PathBuf>,
    written: digest::Written,
    digest: Digest,
}

/// The operator's settings. All are optional; relative paths are relative to this file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "effectgate settings")]
struct SettingsFile {
    /// The folder for keys, the ledger and the audit log (default: the user's state folder).
    state_dir: Option<PathBuf>,
    /// A "postgres://" URL, for several nodes. The default is a file in `state_dir`.
    store: Option<Spanned<String>>,
    /// The proxy's address (default: "127.0.0.1:3128").
    listen: Option<Spanned<String>>,
    /// The "host:port" at which sandboxes reach the proxy, where that is not `listen`.
    advertise: Option<Spanned<String>>,
    /// The proxy's own certificate, with which it is an https:// proxy.
    tls: Option<tls::TlsFiles>,
    /// Further ways in: transparent, passwordless and reverse listeners, and Unix sockets.
    listeners: Vec<listeners::ListenerTable>,
    /// The CI jobs that may exchange their identity for a grant.
    trust: Vec<trust::TrustTable>,
    /// Refuse a CONNECT to port 443 outright. Clients then print no reason.
    refuse_on_connect: bool,
    /// A file with the most that any grant may give.
    ceiling: Option<PathBuf>,
    /// A proxy that connections to upstreams go through.
    parent_proxy: Option<parent::ParentTable>,
    /// Bounds on work. Sizes are in bytes, and times are like "30s".
    limits: Limits,
    /// Told whenever a write starts to wait for approval.
    webhook: Option<webhook::WebhookTable>,
    /// The review page, which is off without this table.
    review: Option<review::ReviewTable>,
    /// Health checks and metrics, which are off without this table.
    monitor: Option<MonitorSettings>,
    /// Where to export a span for each request. It needs a build with the feature `otlp`.
    traces: Option<traces::TracesTable>,
    /// The upstreams that grants name. "github" and "gitlab" are built in.
    services: BTreeMap<Spanned<String>, service::ServiceTable>,
}

impl Settings {
    /// With no file, every setting has its default.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        Self::load_exposing(file, &[])
    }

    /// For a process that lets a command write to `writable`.
    pub fn load_exposing(file: Option<&Path>, writable: &[PathBuf]) -> anyhow::Result<Self> {
        let Some(file) = file else {
            return Ok(Self::parse("", Path::new("/"), writable)?);
        };
        let text = read_text(file)?;
        let folder = std::path::absolute(file)?
            .parent()
            .context("the settings are not a file")?
            .to_owned();
        Self::parse(&text, &folder, writable)
            .map_err(|mistake| anyhow!(mistake.render(&file.to_string_lossy(), &text)))
    }

    pub fn declared(&self) -> Vec<Arc<Service>> {
        self.services
            .iter()
            .map(|settings| settings.service.clone())
            .collect()
    }

    /// For each service, the variables in which clients look for its credential.
    pub fn placeholders(&self) -> HashMap<Arc<str>, Vec<String>> {
        let services = self.services.iter();
        services
            .map(|it| (it.service.name.clone(), it.variables()))
            .collect()
    }

    pub fn service_names(&self) -> String {
        let names = self.services.iter().map(|settings| &*settings.service.name);
        names.collect::<Vec<_>>().join(", ")
    }

    /// A warning for each package manager's file that was left unread.
    pub fn unread(&self) -> impl Iterator<Item = String> {
        self.passed_over.iter().map(|file| {
            format!(
                "no registry is taken from {file:?}, which a command could have written. Keep it outside every workspace (past ones are noted in {}), or name the registry in the settings",
                self.state.exposed().display()
            )
        })
    }

    fn parse(text: &str, folder: &Path, writable: &[PathBuf]) -> Result<Self, Mistake> {
        let mut file: SettingsFile =
            toml::from_str(text).map_err(|error| service::hide_secrets(error, text))?;
        file.limits
            .check()
            .map_err(|(place, why)| Places::in_text(text).mistake(&place, why))?;
        for name in service::built_in_names() {
            file.services
                .entry(Spanned::new(0..0, name.into()))
                .or_default();
        }
        let state = match file.state_dir {
            Some(path) => resolve(folder, &path),
            None => (dirs::state_dir().or_else(dirs::data_local_dir))
                .ok_or_else(|| Mistake::anywhere("this user has no home folder; set `state_dir`"))?
                .join("effectgate"),
        };
        let listen = file
            .listen
            .unwrap_or(Spanned::new(0..0, "127.0.0.1:3128".into()));
        if !listeners::is_address_and_port(listen.get_ref()) {
            return Err(Mistake::at(
                listen.span(),
                "expected an address and a port, such as \"127.0.0.1:3128\"",
            ));
        }
        let trust = trust::read(file.trust, &file.listeners, folder)?;
        let state = StateDir::at(state);
        let exposed = Exposed::new(writable, &state);
        let machine = registries::Machine::this(exposed.clone());
        let written: digest::Written = toml::from_str(text)?;
        let mut services = service::read_all(file.services, folder, &machine)?;
        (services.iter_mut()).for_each(|service| service.note_table(&written));
        Ok(Self {
            trust,
            tls: file.tls.map(|files| files.read(folder)),
            monitor: file.monitor,
            traces: file.traces.map(|table| table.read(folder)).transpose()?,
            state,
            exposed,
            listen: listen.into_inner(),
            advertise: file
                .advertise
                .map(|text| host_and_port(&text))
                .transpose()?,
            listeners: (file.listeners.into_iter().map(|table| table.read(folder)))
                .collect::<Result<_, _>>()?,
            refuse_on_connect: file.refuse_on_connect,
            ceiling: file.ceiling.map(|path| resolve(folder, &path)),
            parent_proxy: (file.parent_proxy.map(|table| table.read(folder))).transpose()?,
            limits: file.limits,
            store: (file.store.map(|url| StoreSettings::read(&url, folder))).transpose()?,
            webhook: file.webhook.map(|table| table.read(folder)).transpose()?,
            review: file.review.map(|table| table.read(folder)).transpose()?,
            digest: digest::deciding_settings(&written),
            written,
            services,
            passed_over: machine.passed_over(),
        })
    }
}

pub fn read_text(file: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(file).with_context(|| format!("{} can't be read", file.display()))?;
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    text.with_context(|| {
        let name = file.display();
        format!("{name} is not UTF-8 text, but perhaps UTF-16 or Latin-1; save it as UTF-8")
    })
}

fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => folder.join(path),
    }
}

fn host_and_port(text: &Spanned<String>) -> Result<Origin, Mistake> {
    let has_port = text
        .get_ref()
        .rsplit_once(':')
        .is_some_and(|(_, port)| !port.ends_with(']'));
    let origin = Origin::parse(false, text.get_ref())
        .ok()
        .filter(|_| has_port);
    origin.ok_or_else(|| {
        Mistake::at(
            text.span(),
            "expected a host and a port, such as \"127.0.0.1:8443\"",
        )
    })
}
