//! `effectgate exchange`

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use http::{Request, Uri, header, request::Builder};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::{
    grant::assignment,
    issued::{announce, print_issued, variables},
    runner::{self, variable},
};
use crate::{
    admin::{
        api::IssuedGrant,
        exchange::{ExchangeIdentity, Exchanged},
    },
    effect::{Origin, quoted},
    ingress::reverse::EXCHANGE_PATH,
    upstream::{Trust, Upstream},
};

const ID_TOKEN: &str = "EFFECTGATE_ID_TOKEN";
/// Issuing reads each repository's branches, and may mint credentials first.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
#[command(
    after_help = "The identity token comes from EFFECTGATE_ID_TOKEN, or else from GitHub Actions."
)]
pub struct Command {
    /// The gateway's reverse listener, such as https://gateway.example.com
    #[arg(env = "EFFECTGATE_URL", value_parser = origin)]
    url: Origin,
    /// The audience to ask GitHub Actions for [default: URL]
    #[arg(long)]
    audience: Option<String>,
    /// Give a value that the trust rule lists in `inputs`
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
    /// Where to keep the gateway's CA certificate [default: a new temporary folder]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Give only the token and the base URLs: no proxy variables and no CA
    #[arg(long, conflicts_with = "folder")]
    no_proxy: bool,
    /// Fail if the job can connect to this URL's host without the gateway
    #[arg(long, value_name = "URL", value_parser = host_of)]
    out_of_reach: Option<Origin>,
    /// Print JSON instead of shell exports
    #[arg(long)]
    json: bool,
    /// Set the variables for a GitHub Actions job's later steps, and mask the token in its log
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    github_env: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        // All that can fail here comes before the token is spent.
        let open = |path: &PathBuf| {
            let file = File::options().create(true).append(true).open(path);
            file.with_context(|| format!("{} can't be written", path.display()))
        };
        let github_env = self.github_env.as_ref().map(open).transpose()?;
        if let Some(forge) = &self.out_of_reach {
            runner::check_out_of_reach(forge).await?;
        }
        let (token, folder) = (self.identity_token().await?, self.folder()?);
        let asked = ExchangeIdentity {
            token,
            set: self.values.into_iter().collect(),
            folder: folder.as_ref().map(|folder| folder.display().to_string()),
        };
        let gateway = runner::directly(&self.url)?;
        let answer = ask(
            gateway,
            &self.url,
            Request::post(EXCHANGE_PATH),
            Some(json!(asked)),
        )
        .await?;
        let mut exchanged: Exchanged = serde_json::from_value(answer)
            .with_context(|| format!("{} is not an effectgate reverse listener", self.url))?;
        check_printable(&exchanged.issued)?;
        let warning = runner::proxy_warning(&self.url, &exchanged.issued);
        exchanged.issued.warnings.extend(warning);
        if let Some(folder) = folder {
            save_authority(&folder, &exchanged.ca)?;
        }
        let issued = &exchanged.issued;
        let Some(mut file) = github_env else {
            return print_issued(issued, self.json.then_some(&exchanged), out);
        };
        writeln!(out, "::add-mask::{}", issued.token)?;
        // Random, so that no value can end itself and set another variable.
        let end = format!("END{:x}", fastrand::u128(..));
        for (name, value) in variables(issued) {
            writeln!(file, "{name}<<{end}\n{value}\n{end}")?;
        }
        announce(issued);
        Ok(())
    }

    fn folder(&self) -> anyhow::Result<Option<PathBuf>> {
        if self.no_proxy {
            return Ok(None);
        }
        let Some(folder) = &self.folder else {
            return Ok(Some(tempfile::TempDir::with_prefix("effectgate-")?.keep()));
        };
        fs::create_dir_all(folder)
            .with_context(|| format!("{} can't be made", folder.display()))?;
        Ok(Some(std::path::absolute(folder)?))
    }

    async fn identity_token(&self) -> anyhow::Result<String> {
        if let Some(token) = variable(ID_TOKEN) {
            return Ok(token.trim().into());
        }
        let actions = variable("ACTIONS_ID_TOKEN_REQUEST_URL");
        let Some((url, bearer)) = actions.zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN")) else {
            bail!(
                "this job has no identity token; on GitHub give it `permissions: id-token: write`, and on GitLab name {ID_TOKEN} under `id_tokens`"
            );
        };
        let url: Uri = url.parse().context("ACTIONS_ID_TOKEN_REQUEST_URL")?;
        let audience = self.audience.clone().unwrap_or(self.url.to_string());
        let query = url.query().unwrap_or_default().to_owned();
        let query = form_urlencoded::Serializer::new(query)
            .append_pair("audience", &audience)
            .finish();
        let request = Request::get(format!("{}?{query}", url.path()));
        let request = request.header(header::AUTHORIZATION, format!("Bearer {bearer}"));
        let origin = Origin::of(&url)?;
        let answer = ask(runner::as_configured(&origin)?, &origin, request, None).await?;
        Ok(answer["value"]
            .as_str()
            .context("GitHub Actions gave no token")?
            .into())
    }
}

async fn ask(
    upstream: Upstream,
    origin: &Origin,
    request: Builder,
    body: Option<Value>,
) -> anyhow::Result<Value> {
    let asked = upstream.ask(request, body, PATIENCE).await;
    let (status, json) = asked.map_err(|why| anyhow!(why))?;
    if let (Some(code), Some(detail)) = (json["code"].as_str(), json["detail"].as_str()) {
        ensure!(
            code != "token_required",
            "{origin} is the proxy; give the URL of a reverse listener"
        );
        bail!("{code}: {}", detail.replace('\n', "\n  "));
    }
    ensure!(status.is_success(), "{origin} answered {status}");
    Ok(json)
}

/// A shell or a runner acts on what is printed. Values are quoted there, but these can't be.
fn check_printable(issued: &IssuedGrant) -> anyhow::Result<()> {
    for (name, _) in variables(issued) {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(
            is_name,
            "the answer sets {}, which is no variable's name",
            quoted(&name)
        );
    }
    let is_token = issued.token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_token, "the answer's token is not a task token");
    Ok(())
}

fn save_authority(folder: &Path, pem: &str) -> anyhow::Result<()> {
    let own: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    let bundle = Trust::system(&own).bundle_with(&own);
    let saved = fs::write(folder.join("ca.pem"), pem)
        .and_then(|()| fs::write(folder.join("bundle.pem"), bundle));
    saved.with_context(|| format!("the CA can't be saved in {}", folder.display()))
}

fn origin(text: &str) -> Result<Origin, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| url.path() == "/");
    (url.and_then(|url| Origin::of(&url).ok()))
        .ok_or("expected a URL with no path, such as https://gateway.example.com")
}

fn host_of(text: &str) -> Result<Origin, &'static str> {
    (text.parse::<Uri>().ok())
        .and_then(|url| Origin::of(&url).ok())
        .ok_or("expected a URL, such as https://gitlab.example.com")
}
