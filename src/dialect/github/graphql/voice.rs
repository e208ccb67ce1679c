//! What the answer to a mutation proves. Errors come with status 200, and few of them are definite.

use http::StatusCode;
use serde_json::Value;

use super::{
    Granted, answer, nodes,
    selection::{Field, Operation},
    spelling::Spelling,
};
use crate::{
    dialect::{Answer, Asked, Lookup, Made, Proof, Voice, http::by_status},
    effect::Digest,
};

/// The types of error with which GitHub turns a mutation down. A timeout has no type.
const REJECTIONS: [&str; 8] = [
    "ARCHIVED",
    "FORBIDDEN",
    "INSUFFICIENT_SCOPES",
    "MAX_NODE_LIMIT_EXCEEDED",
    "NOT_FOUND",
    "RATE_LIMITED",
    "STALE_DATA",
    "UNPROCESSABLE",
];

/// One root field, as the client asked for it.
pub struct Mutation {
    pub spelling: &'static Spelling,
    /// Confined, and with no argument.
    pub root: Field,
    /// With no root.
    pub operation: Operation,
    pub granted: Granted,
    /// The `clientMutationId`.
    pub tag: Option<String>,
    /// The id of what it acts on.
    pub subject: Option<String>,
}

impl Voice for Mutation {
    fn form(&self) -> Option<Digest> {
        let asked = Operation {
            roots: vec![self.root.clone()],
            ..self.operation.clone()
        };
        let tag = Value::from(self.tag.clone());
        Some(Digest::of(
            [asked.body("mutation", None), tag].map(|part| part.to_string()),
        ))
    }

    fn proof(&self, answer: &Answer) -> Proof {
        match by_status(answer.status, Made::default) {
            Proof::Applied(_) => {
                let body = serde_json::from_slice(&answer.body).unwrap_or_default();
                proof(&body, &self.root.key, self.spelling.makes.is_some())
            }
            other => other,
        }
    }

    fn present(&self, answer: Answer, _: bool) -> Answer {
        if !answer.status.is_success() {
            return answer;
        }
        match answer::filtered(&answer.body, &self.granted) {
            Ok(body) => Answer { body, ..answer },
            Err(refusal) => {
                let message = serde_json::json!({"message": refusal.message});
                Answer::json(StatusCode::BAD_GATEWAY, &message)
            }
        }
    }

    fn recall<'a>(&'a self, forge: &'a dyn Lookup, made: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(self.answer_from_nodes(forge, made))
    }
}

fn proof(body: &Value, key: &str, makes: bool) -> Proof {
    let payload = &body["data"][key];
    let errors = body["errors"].as_array().map_or(&[][..], Vec::as_slice);
    // An error further down is about reading the result.
    let is_below = |error: &Value| error["path"].get(1).is_some();
    if let Some(made) = made(&payload["effectgateMade"]) {
        return Proof::Applied(made);
    }
    if !makes && payload.is_object() && errors.iter().all(is_below) {
        return Proof::Applied(Made::default());
    }
    let is_definite = |error: &Value| {
        let is_rejection = (error["type"].as_str()).is_some_and(|kind| REJECTIONS.contains(&kind));
        // With no `data` at all, an error that points into the request was found before it ran.
        let is_invalid = body.get("data").is_none() && error["locations"].is_array();
        is_invalid || is_rejection && !is_below(error)
    };
    if !errors.is_empty() && errors.iter().all(is_definite) {
        return Proof::NotApplied;
    }
    Proof::Nothing
}

/// Reads what a spelling's witness selects.
pub fn made(object: &Value) -> Option<Made> {
    let object = object.get("node").unwrap_or(object);
    let text = |key: &str| object[key].as_str().map(str::to_owned);
    let made = Made {
        number: nodes::number(&object["number"]),
        node: text("id"),
        url: text("url"),
        revision: text("oid").and_then(|id| id.parse().ok()),
    };
    (made.number.is_some() || made.revision.is_some()).then_some(made)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_definite_rejection_proves_that_nothing_was_applied() {
        let (rejected, at_root) = ("UNPROCESSABLE", ["m"]);
        let timeout = json!({"message": "Something went wrong while executing your query."});
        let rejection = json!({"type": rejected, "path": at_root});
        let unreadable = json!({"type": "FORBIDDEN", "path": ["m", "issue", "projectItems"]});
        let invalid = json!({"message": "No such field.", "locations": [{"line": 1}]});
        let empty = json!({"m": {"effectgateMade": null}});
        let done = || Proof::Applied(Made::default());
        for (body, if_it_makes, otherwise) in [
            (
                json!({"data": null, "errors": [timeout]}),
                Proof::Nothing,
                Proof::Nothing,
            ),
            (json!({"errors": [timeout]}), Proof::Nothing, Proof::Nothing),
            (
                json!({"data": null, "errors": [invalid]}),
                Proof::Nothing,
                Proof::Nothing,
            ),
            (
                json!({"data": null, "errors": [rejection, timeout]}),
                Proof::Nothing,
                Proof::Nothing,
            ),
            (json!("a login page"), Proof::Nothing, Proof::Nothing),
            (
                json!({"data": empty, "errors": [unreadable]}),
                Proof::Nothing,
                done(),
            ),
            (json!({"data": empty}), Proof::Nothing, done()),
            (
                json!({"errors": [invalid]}),
                Proof::NotApplied,
                Proof::NotApplied,
            ),
            (
                json!({"data": null, "errors": [rejection]}),
                Proof::NotApplied,
                Proof::NotApplied,
            ),
            (
                json!({"data": empty, "errors": [rejection]}),
                Proof::NotApplied,
                Proof::NotApplied,
            ),
            (json!({"data": null}), Proof::Nothing, Proof::Nothing),
        ] {
            assert_eq!(proof(&body, "m", true), if_it_makes, "{body}");
            assert_eq!(proof(&body, "m", false), otherwise, "{body}");
        }
    }

    #[test]
    fn what_was_made_is_applied_whatever_else_failed() {
        let edge = json!({"node": {"id": "IC_1", "number": "4000000000"}});
        let body =
            json!({"data": {"m": {"effectgateMade": edge}}, "errors": [{"type": "FORBIDDEN"}]});
        let expected = Made {
            number: Some(4_000_000_000),
            node: Some("IC_1".into()),
            ..Made::default()
        };
        assert_eq!(proof(&body, "m", true), Proof::Applied(expected));
    }
}
