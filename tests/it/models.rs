//! Model APIs under `use`: routes, metering, and what a body may ask of the provider.

use serde_json::{Value, json};

use crate::support::*;

const MESSAGES: &str = "https://api.anthropic.com/v1/messages";

/// A broker whose built-in service `name` is a mock, with the canary in the service's usual variable.
struct Provider {
    mock: Mock,
    broker: Broker,
}

impl Provider {
    fn anthropic() -> Self {
        Self::start(
            "anthropic",
            "api.anthropic.com",
            &[("ANTHROPIC_API_KEY", &CANARY)],
        )
    }

    fn start(name: &str, host: &str, variables: &[(&str, &str)]) -> Self {
        Self::of(name, Mock::start(host, numbered()), variables)
    }

    fn of(name: &str, mock: Mock, variables: &[(&str, &str)]) -> Self {
        let mut site = Site::new(&format!("[services.{name}]\n{}", mock.dialling()));
        let variables = variables
            .iter()
            .map(|(k, v)| (k.to_string(), v.to_string()));
        site.0.env.extend(variables);
        let broker = Broker::start_at(site);
        Self { mock, broker }
    }

    fn last_header(&self, name: &str) -> Option<String> {
        let request = self.mock.seen().pop().unwrap();
        let value = request.headers().get(name)?;
        Some(value.to_str().unwrap().to_owned())
    }
}

#[track_caller]
fn post(agent: &Agent, url: &str, body: &Value) -> Reply {
    agent.write("body.json", body.to_string());
    agent.curl(&format!("--json @body.json '{url}'"))
}

fn hello() -> Value {
    json!({"model": "claude-small", "messages": [{"role": "user", "content": "Hello"}]})
}

#[test]
fn the_key_comes_from_the_usual_variable_and_the_clients_own_is_dropped() {
    let provider = Provider::anthropic();
    let agent = provider.broker.grant("use = ['anthropic']");
    assert_eq!(agent.env["ANTHROPIC_API_KEY"], "effectgate-placeholder");
    agent.write("body.json", hello().to_string());
    let own = "-H 'x-api-key: own' -H 'Authorization: Bearer own' -H 'Cookie: a=own' -H 'anthropic-workspace-id: own'";
    let url = format!("'{MESSAGES}?beta=true&key=own&%24key=own'");
    agent
        .curl(&format!(
            "{own} -H 'anthropic-beta: a' --json @body.json {url}"
        ))
        .is(200);
    assert_eq!(provider.mock.lines(), ["POST /v1/messages?beta=true"]);
    assert_eq!(provider.last_header("x-api-key").unwrap(), *CANARY);
    assert_eq!(provider.last_header("anthropic-beta").unwrap(), "a");
    let seen = provider.mock.seen().pop().unwrap();
    assert!(
        seen.headers()
            .values()
            .all(|value| !value.to_str().unwrap().ends_with("own"))
    );
    assert_eq!(seen.body(), hello().to_string().as_bytes());
}

#[test]
fn calls_are_counted_across_restarts_attempts_and_children() {
    let Provider { mock, broker } = Provider::anthropic();
    let rules = "use = ['anthropic']\n[preset.anthropic]\nmax_calls = 4";
    let agent = broker.grant(rules);
    // The same request again is a new call.
    assert_eq!(post(&agent, MESSAGES, &hello()).json()["number"], 1);
    assert_eq!(post(&agent, MESSAGES, &hello()).json()["number"], 2);
    post(&agent, &format!("{MESSAGES}/count_tokens"), &hello()).is(200);
    broker.restart();
    let child = broker.grant_to("child", &format!("parent = 't'\n{rules}"));
    post(&child, MESSAGES, &hello()).is(200);

    let again = broker.grant(&rules.replace('4', "40"));
    again.write("body.json", hello().to_string());
    let replies = race(4, |_| again.curl(&format!("--json @body.json {MESSAGES}")));
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        1
    );
    post(&child, MESSAGES, &hello()).refused("budget_exhausted");
    assert_eq!(mock.seen().len(), 5);
    let shown: Value = serde_json::from_str(&broker.cli("task show --task t --json")).unwrap();
    assert_eq!(
        shown["budgets"]["calls of anthropic"],
        json!({"spent": 4, "limit": 4})
    );
    assert!(broker.effects().is_empty());
}
