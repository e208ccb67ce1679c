//! Where the REST API shows what acts have made, whichever API made it.

use super::GitHub;
use crate::{
    dialect::{Made, Objects},
    effect::{Act, RepoName},
};

impl Objects for GitHub {
    fn list(&self, repo: &RepoName, act: &Act) -> Option<String> {
        let list = match act {
            Act::PullRequest { head, .. } => {
                let head = format!("{}:{head}", repo.owner());
                let head: String = form_urlencoded::byte_serialize(head.as_bytes()).collect();
                format!("pulls?state=all&head={head}")
            }
            Act::Issue { .. } => "issues?state=all".to_owned(),
            Act::Comment { on, .. } => format!("issues/{}/comments", on.number()),
            Act::Reply { on, .. } => {
                format!("pulls/{}/comments?sort=created&direction=desc", on.number())
            }
            Act::Review { number, .. } => format!("pulls/{number}/reviews"),
            _ => return None,
        };
        Some(format!("/repos/{repo}/{list}"))
    }

    fn object(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String> {
        let object = match act {
            Act::PullRequest { .. } => format!("pulls/{}", made.number?),
            Act::Issue { .. } => format!("issues/{}", made.number?),
            Act::Comment { .. } => format!("issues/comments/{}", made.number?),
            Act::Reply { .. } => format!("pulls/comments/{}", made.number?),
            Act::Review { number, .. } => format!("pulls/{number}/reviews/{}", made.number?),
            _ => return None,
        };
        Some(format!("/repos/{repo}/{object}"))
    }
}
