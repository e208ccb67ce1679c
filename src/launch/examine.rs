//! Asks each service whether it takes its credential, and what the credential can reach.

use std::fmt;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    broker::Probe,
    dialect::Answer,
    effect::{Refusal, Service, ServiceKind},
};

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Good,
    /// Not proved either way, or broader than it need be.
    Note,
    Bad,
}

/// `None` for a service with no credential, or an `is_optional` one that nobody has set.
pub async fn credential(
    service: &Service,
    probe: Result<Option<Probe>, Refusal>,
    is_optional: bool,
) -> Option<Finding> {
    let found = match probe {
        Ok(probe) => ask(service, &probe?).await,
        Err(_) if is_optional => return None,
        Err(refusal) => Err(refusal),
    };
    let (verdict, text) = found.unwrap_or_else(|refusal| (Verdict::Bad, refusal.message));
    Some(verdict.of(format!("{}: {text}", service.name)))
}

async fn ask(service: &Service, probe: &Probe) -> Result<(Verdict, String), Refusal> {
    use ServiceKind::{Anthropic, Gemini, GitHub, GitLab, Gitea, Jira, OpenAi};
    if probe.is_for_one_repo {
        let Some(repo) = &probe.repo else {
            let text = "its key can be read; with --repo NAME a token is minted and tried";
            return Ok((Verdict::Note, text.into()));
        };
        let path = match service.kind {
            GitLab => format!("/projects/{}", repo.as_str().replace('/', "%2F")),
            _ => format!("/repos/{repo}"),
        };
        let breadth = "each token is minted for one grant".into();
        return Ok(judge(&probe.get(&path).await?, (Verdict::Good, breadth)));
    }
    let path = match service.kind {
        GitHub => "/user/repos?per_page=1",
        Gitea => "/repos/search?limit=1&private=true",
        GitLab => "/projects?membership=true&simple=true&per_page=1",
        Anthropic | OpenAi if service.prefix.ends_with("/v1") => "/models",
        Anthropic | OpenAi => "/v1/models",
        Gemini => "/v1beta/models",
        Jira => "/rest/api/2/myself",
        _ => "/",
    };
    let mut answer = probe.get(path).await?;
    // An App's token, such as that of GitHub Actions, has no user.
    if service.kind == GitHub && answer.status == StatusCode::FORBIDDEN {
        answer = probe.get("/installation/repositories?per_page=1").await?;
    }
    let breadth = match service.kind {
        GitHub | Gitea | GitLab => breadth(service.kind, &answer, probe).await,
        _ if path == "/" && answer.status != StatusCode::UNAUTHORIZED => {
            let status = answer.status.as_u16();
            let text = format!("the credential can be read, and GET / with it gives {status}");
            return Ok((Verdict::Note, text));
        }
        _ => (
            Verdict::Good,
            "the service does not say how broad it is".into(),
        ),
    };
    Ok(judge(&answer, breadth))
}

fn judge(answer: &Answer, (verdict, breadth): (Verdict, String)) -> (Verdict, String) {
    match answer.status.as_u16() {
        200..300 => (verdict, format!("the credential works; {breadth}")),
        status @ (401 | 403) => (
            Verdict::Bad,
            format!("the service rejects the credential ({status}); replace it"),
        ),
        status => (
            Verdict::Note,
            format!("the service answered {status}, which proves nothing"),
        ),
    }
}

/// From a list of the credential's repositories, one to a page, and from what it says of itself.
async fn breadth(kind: ServiceKind, list: &Answer, probe: &Probe) -> (Verdict, String) {
    let header = |name: &str| list.headers.get(name)?.to_str().ok();
    let json = |answer: &Answer| serde_json::from_slice::<Value>(&answer.body).unwrap_or_default();
    let about = async |path| probe.get(path).await.as_ref().map(json).unwrap_or_default();
    let last_page = header("link").and_then(|links| {
        let last = links.split(',').find(|link| link.contains("\"last\""))?;
        last.rsplit_once("&page=")?.1.split(['>', '&']).next()
    });
    let listed = json(list);
    let count = (header("x-total-count").or(header("x-total")).or(last_page))
        .and_then(|count| count.parse().ok())
        .or(listed["total_count"].as_u64())
        .or(listed.as_array().map(|page| page.len() as u64));
    let scopes = match kind {
        ServiceKind::GitLab => {
            serde_json::from_value(about("/personal_access_tokens/self").await["scopes"].take())
                .map(|scopes: Vec<String>| scopes.join(", "))
                .ok()
        }
        _ => header("x-oauth-scopes").map(Into::into),
    };
    let is_admin = kind != ServiceKind::GitHub && about("/user").await["is_admin"] == true;
    let mut parts = vec![match count {
        Some(1) => "it reaches 1 repository".to_owned(),
        Some(count) => format!("it reaches {count} repositories"),
        None => "the forge does not say how many repositories it reaches".into(),
    }];
    parts.extend(
        scopes
            .filter(|it| !it.is_empty())
            .map(|it| format!("with the scopes {it}")),
    );
    parts.extend(is_admin.then(|| "as an administrator".into()));
    match is_admin || count > Some(1) {
        true => (
            Verdict::Note,
            parts.join(", ") + ". Only grants narrow it; minted tokens would too",
        ),
        false => (Verdict::Good, parts.join(", ")),
    }
}

impl Verdict {
    pub fn of(self, text: impl Into<String>) -> Finding {
        Finding {
            verdict: self,
            text: text.into(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.verdict {
            Verdict::Good => "ok",
            Verdict::Note => "note",
            Verdict::Bad => "FAIL",
        };
        write!(f, "{word:<5} {}", self.text.replace(char::is_control, " "))
    }
}
