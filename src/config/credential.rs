//! A service's `credential` table.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{resolve, service::Dialling};
use crate::{
    credential::{
        AwsSettings, Placement, Source,
        mint::{ClientAuth, OAuthClient},
    },
    effect::{Origin, ServiceKind, Target, secrets::Scanner},
    grant::{Mistake, Spanned},
};

#[derive(Clone)]
pub enum CredentialSettings {
    Static(Source, Placement),
    GitHubApp { id: Value, key: Source },
    GitLabToken { personal_token: Source },
    GiteaToken { username: String, password: Source },
    OAuth(Origin, Box<OAuthClient>, Dialling),
    Google(Source, Vec<String>, Dialling),
    Aws(AwsSettings),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct CredentialTable {
    /// The variable of `serve` that holds the secret.
    env: Option<String>,
    /// The file that holds the secret.
    file: Option<PathBuf>,
    /// A program and its arguments, which prints the secret.
    command: Option<Vec<String>>,
    /// Send the secret as the whole value of this header.
    header: Option<String>,
    /// Send the secret as the password of this user.
    username: Option<String>,
    /// Mint tokens of a GitHub App.
    github_app: Option<GitHubAppTable>,
    /// Mint GitLab project access tokens.
    gitlab_token: Option<GitLabTable>,
    /// Mint Gitea access tokens.
    gitea_token: Option<GiteaTable>,
    /// Get tokens from an OAuth 2.0 issuer.
    oauth2: Option<OAuthTable>,
    /// Get tokens for a Google service account.
    google: Option<GoogleTable>,
    /// Sign requests with AWS Signature Version 4.
    aws: Option<AwsTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct SecretTable {
    /// The variable of `serve` that holds the secret.
    env: Option<String>,
    /// The file that holds the secret.
    file: Option<PathBuf>,
    /// A program and its arguments, which prints the secret.
    command: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct GitHubAppTable {
    /// The App's id or its client id.
    id: Value,
    /// The App's private key, as a PEM file.
    key_file: Option<PathBuf>,
    /// Instead of `key_file`: where the key comes from.
    key: Option<SecretTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct GitLabTable {
    /// The token that makes the project access tokens.
    personal_token: SecretTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct GiteaTable {
    /// The user whose tokens are made.
    username: String,
    /// Where that user's password comes from.
    password: SecretTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct OAuthTable {
    /// The issuer's token endpoint.
    token_url: String,
    /// Its revocation endpoint, on the same host.
    revocation_url: Option<String>,
    /// The client's id at the issuer.
    client_id: String,
    /// Where the client's secret comes from.
    client_secret: Option<SecretTable>,
    /// Where the client's secret goes in the request.
    #[serde(default)]
    client_auth: ClientAuth,
    /// Where the refresh token comes from.
    refresh_token: Option<SecretTable>,
    /// The scopes to ask for.
    #[serde(default)]
    scopes: Vec<String>,
    /// The audience to ask for.
    audience: Option<String>,
    /// Dial this "host:port" instead. Names and certificates are checked as usual.
    connect_to: Option<Spanned<String>>,
    /// Trust the authorities in this PEM file, instead of the system's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct GoogleTable {
    /// The service account's JSON key.
    key_file: Option<PathBuf>,
    /// Instead of `key_file`: where the key comes from.
    key: Option<SecretTable>,
    /// The scopes to ask for.
    #[serde(default)]
    scopes: Vec<String>,
    /// Dial this "host:port" instead. Names and certificates are checked as usual.
    connect_to: Option<Spanned<String>>,
    /// Trust the authorities in this PEM file, instead of the system's.
    ca_file: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct AwsTable {
    /// Such as "eu-west-1".
    region: String,
    /// The signing name, such as "s3".
    service: String,
    /// The default is the variable AWS_ACCESS_KEY_ID.
    access_key_id: Option<SecretTable>,
    /// The default is the variable AWS_SECRET_ACCESS_KEY.
    secret_access_key: Option<SecretTable>,
    /// For temporary keys.
    session_token: Option<SecretTable>,
}

/// A fault of the whole table.
type Read<T> = Result<T, String>;

impl CredentialTable {
    pub fn read(
        table: Spanned<Self>,
        kind: ServiceKind,
        folder: &Path,
    ) -> Result<CredentialSettings, Mistake> {
        let span = table.span();
        let read = table.into_inner().read_one(kind, folder);
        read.map_err(|why| Mistake::at(span, why).hidden())
    }

    fn read_one(self, kind: ServiceKind, folder: &Path) -> Read<CredentialSettings> {
        use ServiceKind::{Bedrock, GitHub, GitLab, Gitea, Http, Vertex};
        let http_or = |own| if kind == own { own } else { Http };
        let placed = self.header.is_some() || self.username.is_some();
        let made = [
            (
                GitHub,
                "github_app",
                self.github_app.map(|table| table.read(folder)),
            ),
            (
                GitLab,
                "gitlab_token",
                self.gitlab_token.map(|table| table.read(folder)),
            ),
            (
                Gitea,
                "gitea_token",
                self.gitea_token.map(|table| table.read(folder)),
            ),
            (kind, "oauth2", self.oauth2.map(|table| table.read(folder))),
            (
                http_or(Vertex),
                "google",
                self.google.map(|table| table.read(folder)),
            ),
            (
                http_or(Bedrock),
                "aws",
                self.aws.map(|table| table.read(folder)),
            ),
        ];
        let mut made = (made.into_iter()).filter_map(|(fits, key, made)| Some((fits, key, made?)));
        let is_static = self.env.is_some() || self.file.is_some() || self.command.is_some();
        match (made.next(), made.next()) {
            (None, _) => {
                let (env, file, command) = (self.env, self.file, self.command);
                let source = SecretTable { env, file, command }.read(folder)?;
                let placement = placement(kind, self.header, self.username)?;
                Ok(CredentialSettings::Static(source, placement))
            }
            (Some((fits, key, _)), _) if fits != kind => {
                let fits = format!("{fits:?}").to_lowercase();
                Err(format!("`{key}` is for a service of kind \"{fits}\""))
            }
            (Some((.., made)), None) if !placed && !is_static => made,
            (Some((_, key, _)), _) => Err(format!("`{key}` must stand alone in `credential`")),
        }
    }
}

impl SecretTable {
    pub fn read(self, folder: &Path) -> Read<Source> {
        let is_variable = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
                && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                // A token of Gitea's, pasted in place of its variable.
                && !(name.len() >= 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
                && Scanner::new([]).find(name.as_bytes()).next().is_none()
        };
        match (self.env, self.file, self.command.as_deref()) {
            (Some(name), None, None) if is_variable(&name) => Ok(Source::Variable(name)),
            (Some(_), None, None) => {
                Err("`env` must be the name of a variable, such as \"GITEA_TOKEN\"".into())
            }
            (None, Some(path), None) => Ok(Source::File(resolve(folder, &path))),
            (None, None, Some([program, arguments @ ..])) => Ok(Source::Command {
                program: match program.contains('/') {
                    true => resolve(folder, program.as_ref()),
                    false => program.into(),
                },
                arguments: arguments.into(),
                folder: folder.into(),
            }),
            _ => Err("a secret needs either `env` or `file` or `command`".into()),
        }
    }
}

impl GitHubAppTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        if !self.id.is_u64() && !self.id.is_string() {
            return Err("`id` must be the App's id or its client id".into());
        }
        let number = self.id.as_str().and_then(|id| id.parse::<u64>().ok());
        Ok(CredentialSettings::GitHubApp {
            id: number.map_or(self.id, Value::from),
            key: key(self.key_file, self.key, folder)?,
        })
    }
}

impl GitLabTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        let personal_token = self.personal_token.read(folder)?;
        Ok(CredentialSettings::GitLabToken { personal_token })
    }
}

impl GiteaTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        let (username, password) = (self.username, self.password.read(folder)?);
        Ok(CredentialSettings::GiteaToken { username, password })
    }
}

impl OAuthTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        let (origin, token_path) = url(&self.token_url).ok_or("`token_url` must be a URL")?;
        let revocation_path = self.revocation_url.map(|text| match url(&text) {
            Some((same, path)) if same == origin => Ok(path),
            _ => Err("`revocation_url` must be a URL on the host of `token_url`"),
        });
        if self.client_secret.is_none() && self.refresh_token.is_none() {
            return Err("`oauth2` needs a `client_secret`, a `refresh_token` or both".into());
        }
        let scope = (!self.scopes.is_empty()).then(|| ("scope", self.scopes.join(" ")));
        let audience = self.audience.map(|audience| ("audience", audience));
        let client = OAuthClient {
            token_path,
            revocation_path: revocation_path.transpose()?,
            id: self.client_id,
            secret: optional(self.client_secret, folder)?,
            auth: self.client_auth,
            refresh_token: optional(self.refresh_token, folder)?,
            fields: scope.into_iter().chain(audience).collect(),
        };
        let dialling = dialling(self.connect_to, self.ca_file, folder)?;
        Ok(CredentialSettings::OAuth(origin, client.into(), dialling))
    }
}

impl GoogleTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        let key = key(self.key_file, self.key, folder)?;
        let dialling = dialling(self.connect_to, self.ca_file, folder)?;
        Ok(CredentialSettings::Google(key, self.scopes, dialling))
    }
}

impl AwsTable {
    fn read(self, folder: &Path) -> Read<CredentialSettings> {
        if self.service == "sts" {
            return Err("STS answers with credentials, which no agent may be given".into());
        }
        let usual = |name: &str| Source::Variable(name.into());
        let keys = (self.access_key_id, self.secret_access_key);
        let mut session_token = optional(self.session_token, folder)?;
        let (access_key_id, secret_access_key) = match keys {
            (Some(id), Some(secret)) => (id.read(folder)?, secret.read(folder)?),
            (None, None) => {
                session_token = session_token.or(Source::first_set(&["AWS_SESSION_TOKEN"]));
                (usual("AWS_ACCESS_KEY_ID"), usual("AWS_SECRET_ACCESS_KEY"))
            }
            _ => return Err("`access_key_id` and `secret_access_key` go together".into()),
        };
        Ok(CredentialSettings::Aws(AwsSettings {
            region: self.region,
            service: self.service,
            access_key_id,
            secret_access_key,
            session_token,
        }))
    }
}

fn placement(kind: ServiceKind, header: Option<String>, user: Option<String>) -> Read<Placement> {
    match (header, user) {
        (Some(name), None) => (name.parse().map(Placement::Header))
            .map_err(|_| "`header` must be a header's name".into()),
        (None, Some(username)) => Ok(Placement::Basic { username }),
        (None, None) => Ok(Placement::usual(kind)),
        (Some(_), Some(_)) => Err("a credential takes `header` or `username`, not both".into()),
    }
}

fn key(file: Option<PathBuf>, table: Option<SecretTable>, folder: &Path) -> Read<Source> {
    match (file, table) {
        (Some(path), None) => Ok(Source::File(resolve(folder, &path))),
        (None, Some(table)) => table.read(folder),
        _ => Err("this credential needs either `key_file` or `key`".into()),
    }
}

fn optional(table: Option<SecretTable>, folder: &Path) -> Read<Option<Source>> {
    table.map(|table| table.read(folder)).transpose()
}

fn dialling(to: Option<Spanned<String>>, ca: Option<PathBuf>, folder: &Path) -> Read<Dialling> {
    Dialling::read(to, ca, folder).map_err(|mistake| format!("`connect_to`: {mistake}"))
}

pub fn url(text: &str) -> Option<(Origin, Target)> {
    let url: http::Uri = text.trim().parse().ok()?;
    let target = Target::parse(url.path_and_query()?).ok()?;
    Some((Origin::of(&url).ok()?, target))
}
