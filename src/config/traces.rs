//! The `[traces]` table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Commons, credential::url, service::Dialling};
use crate::{
    effect::{Origin, Target},
    evidence::Tracer,
    grant::{Mistake, Spanned},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `url`")]
pub struct TracesTable {
    /// A collector's OTLP/HTTP endpoint, such as "http://127.0.0.1:4318/v1/traces".
    url: Spanned<String>,
    /// The share of traces to keep, from 0 to 1 (default: 1).
    sample: Option<Spanned<f64>>,
    /// Dial this "host:port" instead.
    connect_to: Option<Spanned<String>>,
    /// Trust these certificates instead of the system's.
    ca_file: Option<PathBuf>,
}

#[cfg_attr(
    not(feature = "otlp"),
    expect(dead_code, reason = "only the exporter reads them")
)]
pub struct TracesSettings {
    origin: Origin,
    target: Target,
    sample: f64,
    dialling: Dialling,
}

impl TracesTable {
    pub fn read(self, folder: &Path) -> Result<TracesSettings, Mistake> {
        let parsed = url(self.url.get_ref()).filter(|(_, target)| target.path() != "/");
        let (origin, target) = parsed.ok_or_else(|| {
            let message =
                "expected a URL with its path, such as \"http://127.0.0.1:4318/v1/traces\"";
            Mistake::at(self.url.span(), message).hidden()
        })?;
        let sample = self.sample.unwrap_or(Spanned::new(0..0, 1.0));
        if !(0.0..=1.0).contains(sample.get_ref()) {
            return Err(Mistake::at(
                sample.span(),
                "expected a share from 0 to 1, such as 0.1",
            ));
        }
        Ok(TracesSettings {
            origin,
            target,
            sample: sample.into_inner(),
            dialling: Dialling::read(self.connect_to, self.ca_file, folder)?,
        })
    }
}

impl TracesSettings {
    #[cfg(feature = "otlp")]
    pub fn open(&self, commons: &Commons) -> anyhow::Result<Box<dyn Tracer>> {
        let upstream = self.dialling.clone().upstream(&self.origin, commons)?;
        let started = crate::evidence::Otlp::start(upstream, &self.target, self.sample);
        Ok(Box::new(started.map_err(anyhow::Error::from_boxed)?))
    }

    #[cfg(not(feature = "otlp"))]
    pub fn open(&self, _: &Commons) -> anyhow::Result<Box<dyn Tracer>> {
        anyhow::bail!(
            "this build has no exporter; build it with `--features otlp`, or remove the table"
        )
    }
}
