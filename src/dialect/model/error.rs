//! A refusal as each provider's own error object, which is all that its clients print.

use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::{
    dialect::Answer,
    effect::{Refusal, ServiceKind},
};

/// The fields of `problem` stay, but for those that the provider's object has too.
pub fn reshape(kind: ServiceKind, refusal: &Refusal, mut problem: Value) -> Answer {
    let (status, next) = (
        refusal.code.status(),
        Vec::from_iter(refusal.steps()).join(" "),
    );
    let message = format!("effectgate: {refusal} {next}")
        .trim_end()
        .to_owned();
    let (error, google, amazon) = match status {
        StatusCode::TOO_MANY_REQUESTS => (
            "rate_limit_error",
            "RESOURCE_EXHAUSTED",
            "ThrottlingException",
        ),
        _ if status.is_server_error() => {
            ("api_error", "UNAVAILABLE", "ServiceUnavailableException")
        }
        _ => (
            "permission_error",
            "PERMISSION_DENIED",
            "AccessDeniedException",
        ),
    };
    problem["error"] = match kind {
        ServiceKind::Gemini | ServiceKind::Vertex => {
            json!({"code": status.as_u16(), "message": message, "status": google})
        }
        ServiceKind::OpenAi => {
            json!({"message": message, "type": error, "param": null, "code": refusal.code})
        }
        _ => json!({"type": error, "message": message}),
    };
    problem["message"] = message.into();
    if kind == ServiceKind::Anthropic {
        problem["type"] = "error".into();
    }
    let mut answer = Answer::json(status, &problem);
    if kind == ServiceKind::Bedrock {
        (answer.headers).insert("x-amzn-errortype", HeaderValue::from_static(amazon));
    }
    answer
}
