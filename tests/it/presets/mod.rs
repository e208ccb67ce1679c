//! `use`: model APIs, package registries and Jira.

mod bodies;
mod clouds;
mod grants;
mod jira;
mod models;
mod registries;

use serde_json::{Value, json};

use crate::support::*;

const MESSAGES: &str = "https://api.anthropic.com/v1/messages";
const RESPONSES: &str = "https://api.openai.com/v1/responses";
const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/models/gemini-small";

/// A broker whose built-in service `name` is a mock.
struct Provider {
    mock: Mock,
    broker: Broker,
}

impl Provider {
    /// With the canary in the service's usual variable.
    fn named(name: &str) -> Self {
        let (host, variable) = match name {
            "anthropic" => ("api.anthropic.com", "ANTHROPIC_API_KEY"),
            "openai" => ("api.openai.com", "OPENAI_API_KEY"),
            _ => ("generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        };
        Self::of(name, Mock::start(host, numbered()), &[(variable, &CANARY)])
    }

    fn of(name: &str, mock: Mock, variables: &[(&str, &str)]) -> Self {
        let broker = broker_with(
            &format!("[services.{name}]\n{}", mock.dialling()),
            variables,
        );
        Self { mock, broker }
    }
}

fn broker_with(settings: &str, variables: &[(&str, &str)]) -> Broker {
    let mut site = Site::new(settings);
    // The machine's own indexes play no part.
    let variables = variables.iter().chain(&[("PIP_CONFIG_FILE", "/dev/null")]);
    site.0
        .env
        .extend(variables.map(|(k, v)| (k.to_string(), v.to_string())));
    Broker::start_at(site)
}

/// Rules that use one preset, with these options.
fn using(name: &str, options: &str) -> String {
    format!("use = ['{name}']\n[preset.{name}]\n{options}\n")
}

fn last_header(mock: &Mock, name: &str) -> Option<String> {
    let request = mock.seen().pop().unwrap();
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap().to_owned())
}

#[track_caller]
fn post(agent: &Agent, url: &str, body: &Value) -> Reply {
    agent.write("body.json", body.to_string());
    agent.curl(&format!("--json @body.json '{url}'"))
}

fn hello() -> Value {
    json!({"model": "claude-small", "messages": [{"role": "user", "content": "Hello"}]})
}
