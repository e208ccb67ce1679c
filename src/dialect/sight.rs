//! What is taken out of GitHub's and Gitea's REST answers: tokens, and what they show of other
//! repositories.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{
    Answer, Asked, Call, Dialect, Edited, Incoming, Lookup, Made, Proof, Route, Usual, Voice,
};
use crate::effect::{Code, Digest, Refusal, RepoName};

/// All that stays of another repository, or of an issue in one: what it is, and where.
const IDENTITY: [&str; 16] = [
    "clone_url",
    "fork",
    "full_name",
    "git_url",
    "html_url",
    "id",
    "name",
    "node_id",
    "number",
    "owner",
    "private",
    "pull_request",
    "repository",
    "repository_url",
    "ssh_url",
    "url",
];

/// The repositories whose contents an answer may show.
#[derive(Clone)]
pub struct Sight(Vec<RepoName>);

impl Sight {
    /// For an answer about `asked`.
    pub fn of(incoming: &Incoming<'_>, asked: &[RepoName]) -> Self {
        let granted = incoming.grant.in_sight(incoming.service, asked);
        Self(granted.chain(asked).cloned().collect())
    }

    pub fn on(incoming: &Incoming<'_>, repo: &RepoName) -> Self {
        Self::of(incoming, std::slice::from_ref(repo))
    }

    pub fn edit(&self, body: &[u8]) -> Result<Edited, Refusal> {
        // Some questions are answered by the status alone.
        if body.is_empty() {
            return Ok(Vec::new().into());
        }
        let mut value = serde_json::from_slice(body)
            .map_err(|_| Refusal::new(Code::UpstreamFailed, "The forge's answer is not JSON."))?;
        self.clean(&mut value);
        Ok(value.to_string().into_bytes().into())
    }

    /// Has the answer to every write that `route` leads to cleaned.
    pub fn over(self, dialect: &'static dyn Dialect, route: Route) -> Route {
        match route {
            Route::Call(call) if call.voice.is_none() => {
                let usual = Usual {
                    dialect,
                    effect: call.effect.clone(),
                };
                Call::voiced(call, Cleaned { usual, sight: self }).into()
            }
            Route::Ask(repo, ask) => Route::ask(repo, move |forge| {
                Box::pin(async move { Ok(self.over(dialect, ask(forge).await?)) })
            }),
            route => route,
        }
    }

    fn clean(&self, value: &mut Value) {
        match value {
            Value::Array(entries) => entries.iter_mut().for_each(|entry| self.clean(entry)),
            Value::Object(object) => {
                if self.is_foreign(object) {
                    object.retain(|key, _| IDENTITY.contains(&key.as_str()));
                }
                // Both tokens open a private repository to whoever holds them.
                object.shift_remove("temp_clone_token");
                if let Some(Value::String(url)) = object.get_mut("download_url") {
                    url.truncate(url.find('?').unwrap_or(url.len()));
                }
                // Rendering spells out the titles of the issues that a text links to, anywhere.
                object.shift_remove("body_html");
                object.shift_remove("body_text");
                self.drop_foreign_results(object);
                object.values_mut().for_each(|inner| self.clean(inner));
            }
            _ => {}
        }
    }

    /// Of a search's result, even the name or the count would tell what is in a repository.
    fn drop_foreign_results(&self, search: &mut Map<String, Value>) {
        let Some(Value::Array(found)) = search.get_mut("items") else {
            return;
        };
        let before = found.len();
        found.retain(|item| !item.as_object().is_some_and(|item| self.is_foreign(item)));
        let shown = found.len();
        if let Some(count) = search.get_mut("total_count").filter(|_| shown < before) {
            *count = shown.into();
        }
    }

    fn is_foreign(&self, object: &Map<String, Value>) -> bool {
        let text = |key| object.get(key).and_then(Value::as_str);
        let homes = [
            // On Gitea a person has a full name too.
            text("full_name").filter(|name| name.contains('/') && !object.contains_key("login")),
            object
                .get("repository")
                .and_then(|repo| repo["full_name"].as_str()),
            object
                .get("base")
                .and_then(|base| base["repo"]["full_name"].as_str()),
            text("repository_url").and_then(|url| Some(url.split_once("/repos/")?.1)),
        ];
        let is_seen = |home: &str| {
            self.0
                .iter()
                .any(|repo| repo.as_str().eq_ignore_ascii_case(home))
        };
        !homes.into_iter().flatten().all(is_seen)
    }

    fn answer(&self, answer: Answer) -> Answer {
        let body: Bytes = self
            .edit(&answer.body)
            .map_or(answer.body, |edited| edited.body);
        Answer { body, ..answer }
    }
}

struct Cleaned {
    usual: Usual,
    sight: Sight,
}

impl Voice for Cleaned {
    fn form(&self) -> Option<Digest> {
        self.usual.form()
    }

    fn proof(&self, answer: &Answer) -> Proof {
        self.usual.proof(answer)
    }

    fn present(&self, answer: Answer, _: bool) -> Answer {
        self.sight.answer(answer)
    }

    fn recall<'a>(&'a self, forge: &'a dyn Lookup, made: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async {
            let answer = self.usual.recall(forge, made).await?;
            Ok(answer.map(|answer| self.sight.answer(answer)))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_what_is_elsewhere_only_its_identity_stays() {
        let sight = Sight(vec!["acme/app".parse().unwrap()]);
        let pull = |home| json!({"number": 1, "title": "T", "base": {"repo": {"full_name": home}}});
        let file = |home| json!({"name": "a.rs", "repository": {"full_name": home}});
        for (mut given, expected) in [
            (
                json!([pull("Acme/App"), pull("acme/other")]),
                json!([pull("Acme/App"), {"number": 1}]),
            ),
            (
                json!({"total_count": 7, "items": [file("acme/other"), file("acme/app")]}),
                json!({"total_count": 1, "items": [file("acme/app")]}),
            ),
            (
                json!({"body": "a", "body_html": "b", "body_text": "c"}),
                json!({"body": "a"}),
            ),
        ] {
            sight.clean(&mut given);
            assert_eq!(given, expected);
        }
    }
}
