//! The keys in the state folder, and their rotation.
//!
//! A key is first staged, as `NAME.next.key`: trusted, but signing nothing. It can then reach every
//! sandbox and node before one rename makes it the key that signs.

use std::{fmt, fs, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    read_text,
    state::{PRIVATE, PUBLIC, StateDir},
};
use crate::{
    broker::Keys,
    credential::TokenKey,
    effect::Digest,
    evidence::record::{PublicKey, RecordKey},
    ingress::Authority,
    upstream::{Trust, pem_of},
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum KeyKind {
    /// Signs the certificates of intercepted hosts
    Ca,
    /// Signs task tokens
    Token,
    /// Signs task records
    Record,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyStep {
    Stage,
    Switch,
    Retire,
}

/// With short digests of the keys' files, by which nodes can be compared.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyStatus {
    pub kind: KeyKind,
    pub signing: String,
    pub staged: Option<String>,
    /// How many that sign no more are still trusted.
    pub earlier: usize,
}

const CA_ADVICE: &str =
    "restore both, or remove both to make a new authority, which sandboxes must then be given";

impl StateDir {
    /// Makes those that are missing.
    pub fn open_keys(&self) -> anyhow::Result<(Authority, Keys)> {
        let signing = self.secret(self.signing(KeyKind::Token), "voids every task token")?;
        let mut others = Vec::new();
        for path in self
            .earlier_token_keys()?
            .into_iter()
            .chain(self.staged(KeyKind::Token))
        {
            others.push(self.secret(path, "voids the task tokens that it signed")?);
        }
        let (tokens, record) = (TokenKey::new(&signing, &others)?, self.record_key()?);
        Ok((self.authority()?, Keys { tokens, record }))
    }

    /// Most clients' variables replace the system's roots, so the bundle has those too.
    pub fn write_bundle(&self, authority: &Authority, system: &Trust) -> anyhow::Result<()> {
        let bundle = system.bundle_with(authority.certificates());
        self.save(&self.bundle(), bundle.as_bytes(), PUBLIC)
    }

    /// For the secrets that the ledger has to hold.
    pub fn seal_key(&self) -> anyhow::Result<[u8; 32]> {
        let cost = "loses the refresh tokens that issuers have rotated";
        self.secret(self.path().join("seal.key"), cost)
    }

    /// An earlier key's public half is kept under another name, for the records that it signed.
    pub fn record_key(&self) -> anyhow::Result<RecordKey> {
        let cost = "signs later records with another key";
        let key = RecordKey::new(&self.secret(self.signing(KeyKind::Record), cost)?)?;
        let path = self.record_public_key();
        let saved = fs::read_to_string(&path).ok();
        let saved = saved.and_then(|text| PublicKey::from_pem(&text));
        if let Some(earlier) = saved.filter(|saved| saved != key.public()) {
            let name = format!("record-{}.pub", earlier.fingerprint());
            self.save(&self.path().join(name), earlier.pem().as_bytes(), PUBLIC)?;
        }
        self.save(&path, key.public().pem().as_bytes(), PUBLIC)?;
        Ok(key)
    }

    /// With no kind named, every kind that the step fits. One that fails half-way can be run again.
    pub fn rotate(&self, step: KeyStep, named: &[KeyKind]) -> anyhow::Result<()> {
        self.open_keys()?;
        let mut kinds = Vec::from(KeyKind::ALL);
        kinds.retain(|kind| named.is_empty() || named.contains(kind));
        kinds.retain(|kind| match step {
            KeyStep::Stage => self.staged(*kind).is_none(),
            KeyStep::Switch => self.staged(*kind).is_some(),
            KeyStep::Retire => true,
        });
        ensure!(
            step != KeyStep::Switch || kinds.len() >= named.len().max(1),
            "there is no staged key to switch to; run `effectgate keys stage` first"
        );
        kinds.into_iter().try_for_each(|kind| match step {
            KeyStep::Stage => self.stage(kind),
            KeyStep::Switch => self.switch(kind),
            KeyStep::Retire => self.retire(kind),
        })
    }

    pub fn key_status(&self) -> anyhow::Result<Vec<KeyStatus>> {
        let status = |kind| {
            let staged = self.staged(kind).map(fingerprint).transpose()?;
            let earlier = match kind {
                KeyKind::Ca => {
                    let all = self.authority()?.certificates().len();
                    all.saturating_sub(1 + staged.iter().len())
                }
                KeyKind::Token => self.earlier_token_keys()?.len(),
                KeyKind::Record => 0,
            };
            Ok(KeyStatus {
                kind,
                signing: fingerprint(self.signing(kind))?,
                staged,
                earlier,
            })
        };
        KeyKind::ALL.into_iter().map(status).collect()
    }

    fn stage(&self, kind: KeyKind) -> anyhow::Result<()> {
        if kind != KeyKind::Ca {
            return self.secret(self.next(kind), "stages another").map(drop);
        }
        let (certificate, key) = Authority::generate()?;
        let trusted = pem_of(self.authority()?.certificates()) + &certificate;
        self.save(&self.ca_certificate(), trusted.as_bytes(), PUBLIC)?;
        self.save(&self.next(kind), key.as_bytes(), PRIVATE)
    }

    fn switch(&self, kind: KeyKind) -> anyhow::Result<()> {
        let (next, signing) = (self.next(kind), self.signing(kind));
        match kind {
            KeyKind::Ca => drop(self.authority_of(&next)?),
            KeyKind::Record => drop(self.secret(next.clone(), "stages another")?),
            KeyKind::Token => {
                let name = format!("token.earlier-{}.key", fingerprint(signing.clone())?);
                self.save(&self.path().join(name), &fs::read(&signing)?, PRIVATE)?;
            }
        }
        fs::rename(next, signing)?;
        Ok(fs::File::open(self.path())?.sync_all()?)
    }

    fn retire(&self, kind: KeyKind) -> anyhow::Result<()> {
        match kind {
            KeyKind::Ca => {
                let mut trusted = String::new();
                for key in std::iter::once(self.signing(kind)).chain(self.staged(kind)) {
                    trusted += &pem_of([self.authority_of(&key)?.signer()]);
                }
                self.save(&self.ca_certificate(), trusted.as_bytes(), PUBLIC)
            }
            KeyKind::Token => Ok(self
                .earlier_token_keys()?
                .iter()
                .try_for_each(fs::remove_file)?),
            // Its secret half went with the switch, and old records need the other.
            KeyKind::Record => Ok(()),
        }
    }

    fn authority(&self) -> anyhow::Result<Authority> {
        let (certificate, key) = (self.ca_certificate(), self.signing(KeyKind::Ca));
        match (certificate.try_exists()?, key.try_exists()?) {
            (true, true) => {}
            (false, false) => {
                let (certificate_pem, key_pem) = Authority::generate()?;
                self.save(&key, key_pem.as_bytes(), PRIVATE)?;
                self.save(&certificate, certificate_pem.as_bytes(), PUBLIC)?;
            }
            _ => bail!(
                "{} has only one of ca.pem and ca.key; {CA_ADVICE}",
                self.path().display()
            ),
        }
        self.authority_of(&key)
    }

    fn authority_of(&self, key: &std::path::Path) -> anyhow::Result<Authority> {
        Authority::new(&read_text(&self.ca_certificate())?, &read_text(key)?).map_err(|error| {
            let (name, folder) = (key.file_name().unwrap_or_default(), self.path().display());
            let name = name.display();
            anyhow!("ca.pem and {name} in {folder} can't be used ({error}); {CA_ADVICE}")
        })
    }

    fn secret(&self, path: PathBuf, cost_of_loss: &str) -> anyhow::Result<[u8; 32]> {
        if !path.try_exists()? {
            let mut secret = [0; 32];
            getrandom::fill(&mut secret)?;
            self.save(&path, &secret, PRIVATE)?;
        }
        let shown = path.display();
        let secret = fs::read(&path).with_context(|| format!("{shown} can't be read"))?;
        let damaged =
            |_| anyhow!("{shown} is damaged; remove it to make a new one, which {cost_of_loss}");
        secret.try_into().map_err(damaged)
    }

    fn signing(&self, kind: KeyKind) -> PathBuf {
        self.path().join(format!("{kind}.key"))
    }

    fn next(&self, kind: KeyKind) -> PathBuf {
        self.path().join(format!("{kind}.next.key"))
    }

    /// Copying a node's keys after its switch leaves this node's staged file behind, and spent.
    fn staged(&self, kind: KeyKind) -> Option<PathBuf> {
        let next = fs::read(self.next(kind)).ok()?;
        (fs::read(self.signing(kind)).ok() != Some(next)).then(|| self.next(kind))
    }

    fn earlier_token_keys(&self) -> anyhow::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(self.path())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.starts_with("token.earlier-") && name.ends_with(".key") {
                paths.push(self.path().join(name));
            }
        }
        Ok(paths)
    }
}

impl KeyKind {
    const ALL: [Self; 3] = [Self::Ca, Self::Token, Self::Record];
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for KeyStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn fingerprint(path: PathBuf) -> anyhow::Result<String> {
    let key = fs::read(&path).with_context(|| format!("{} can't be read", path.display()))?;
    Ok(hex::encode(&Digest::sha256(key).as_ref()[..6]))
}
