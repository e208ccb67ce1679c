//! Writing `use`: its mistakes, and what a ceiling or a parent allows of it.

use super::*;

const JIRA: &str = "[services.jira]\nurl = 'https://jira.test'\n";

#[test]
fn a_mistake_says_what_to_write() {
    let site = Site::new(JIRA);
    for (rules, words) in [
        ("use = ['antropic']".into(), "did you mean `anthropic`?"),
        ("use = ['github']".into(), "name it in [[repo]]"),
        ("use = ['sumdb']".into(), "set `url` in [services.sumdb]"),
        (
            "use = ['vertex']".into(),
            "set `project` in [preset.vertex]",
        ),
        ("use = ['bedrock']".into(), "or AWS_REGION"),
        ("use = ['jira']".into(), "set `issues` or `projects`"),
        (
            "[preset.openai]\nmax_calls = 1".into(),
            "add \"openai\" to `use`",
        ),
        ("[[http]]\nservice = 'openai'".into(), "name it in `use`"),
        (using("openai", "issues = ['A-1']"), "no option `issues`"),
        (
            using("openai", "urls = ['docs.test/only/this']"),
            "expected a host",
        ),
        (using("openai", "models = ['*-mini']"), "its start and `*`"),
        (
            using("bedrock", "regions = ['s3']"),
            "is none of the regions",
        ),
        (using("jira", "issues = ['12']"), "is not an issue's key"),
    ] {
        site.0.write("grant.toml", format!("task = 't'\n{rules}"));
        site.cli_fails("check grant.toml", &[words]);
    }
    let broker = Broker::start_at(site);
    broker.0.write("grant.toml", "task = 't'\nuse = ['openai']");
    broker.cli_fails("grant issue grant.toml", &["OPENAI_API_KEY is not set"]);
}

#[test]
fn a_ceiling_bounds_every_option() {
    let site = Site::new(&format!("ceiling = 'ceiling.toml'\n{JIRA}"));
    let ceiling = "use = ['openai', 'jira']
        [preset.openai]\nmax_calls = 1000\nmodels = ['gpt-*']\ntools = ['web_search']\nurls = ['a.test']
        [preset.jira]\nprojects = ['A']\nissues = ['A-1']\ncomment = true\nlabel = 'private'
        [[exception]]\ntasks = ['t']\nowner = 'security'\nreason = 'trial'\nexpires = 2999-01-01\nuse = ['gemini']";
    site.0.write("ceiling.toml", ceiling);
    let openai = |options: &str| using("openai", &format!("models = ['gpt-5*']\n{options}"));
    let jira = |options: &str| using("jira", &format!("label = 'private'\n{options}"));
    for (rules, excess) in [
        (openai("tools = ['web_search']\nurls = ['a.test']"), None),
        (jira("issues = ['A-2']"), None),
        (jira("issues = ['A-1']\ncomment = true"), None),
        (using("gemini", ""), None),
        (
            using("gemini", "tools = ['url_context']"),
            Some("preset.gemini"),
        ),
        ("use = ['anthropic']".into(), Some("preset.anthropic")),
        (using("openai", ""), Some("preset.openai.models")),
        (
            using("openai", "models = ['g*']"),
            Some("preset.openai.models[0]"),
        ),
        (openai("max_calls = 1001"), Some("preset.openai.max_calls")),
        (openai("tools = ['mcp']"), Some("preset.openai.tools[0]")),
        (openai("urls = ['*']"), Some("preset.openai.urls[0]")),
        (openai("stored = true"), Some("preset.openai.stored")),
        (jira("projects = ['B']"), Some("preset.jira.projects[0]")),
        (
            jira("issues = ['A-2']\ncomment = true"),
            Some("preset.jira.issues[0]"),
        ),
        (
            jira("issues = ['A-1']\ntransitions = ['1']"),
            Some("preset.jira.transitions[0]"),
        ),
        (
            jira("projects = ['A']\nwrite_projects = true"),
            Some("preset.jira.write_projects"),
        ),
        (using("jira", "issues = ['A-1']"), Some("preset.jira.label")),
    ] {
        site.0.write("grant.toml", format!("task = 't'\n{rules}"));
        match excess {
            None => drop(site.cli("check grant.toml")),
            Some(key) => site.cli_fails("check grant.toml", &[&format!("{key} goes beyond")]),
        }
    }
}
