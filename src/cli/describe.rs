//! The flags with which an operator describes a run, for its record.

use clap::Args;

use crate::ledger::{Isolation, Run};

#[derive(Args)]
#[command(next_help_heading = "For the task's record")]
pub struct RunArgs {
    /// The model that the agent uses
    #[arg(long, value_name = "TEXT", env = "EFFECTGATE_MODEL")]
    model: Option<String>,
    /// The program that drives the model
    #[arg(long, value_name = "TEXT", env = "EFFECTGATE_HARNESS")]
    harness: Option<String>,
    /// The CI job that this is part of [default: its URL, from the CI system's variables]
    #[arg(long, value_name = "TEXT", env = "EFFECTGATE_CI_JOB")]
    ci_job: Option<String>,
}

impl RunArgs {
    pub fn describe(self, isolation: Isolation) -> Run {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let variable = |name: &str| given(std::env::var(name).ok());
        Run {
            isolation,
            model: given(self.model),
            harness: given(self.harness),
            ci_job: given(self.ci_job).or_else(|| ci_job(variable)),
        }
    }
}

fn ci_job(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    // GitLab, CircleCI, Buildkite, Woodpecker and Jenkins each give the whole URL.
    const URLS: [&str; 5] = [
        "CI_JOB_URL",
        "CIRCLE_BUILD_URL",
        "BUILDKITE_BUILD_URL",
        "CI_PIPELINE_URL",
        "BUILD_URL",
    ];
    let actions = || {
        let (server, repo) = (
            variable("GITHUB_SERVER_URL")?,
            variable("GITHUB_REPOSITORY")?,
        );
        let run = variable("GITHUB_RUN_ID")?;
        Some(format!("{server}/{repo}/actions/runs/{run}"))
    };
    actions().or_else(|| URLS.into_iter().find_map(&variable))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_is_found_from_the_usual_variables() {
        let found = |set: &[(&str, &str)]| {
            ci_job(|name| Some(set.iter().find(|(known, _)| *known == name)?.1.into()))
        };
        let actions = [
            ("GITHUB_SERVER_URL", "https://github.com"),
            ("GITHUB_REPOSITORY", "acme/parser"),
            ("GITHUB_RUN_ID", "7"),
        ];
        let run = "https://github.com/acme/parser/actions/runs/7";
        assert_eq!(found(&actions).unwrap(), run);
        assert_eq!(found(&actions[1..]), None);
        let gitlab = [("CI_PIPELINE_URL", "pipeline"), ("CI_JOB_URL", "job")];
        assert_eq!(found(&gitlab).unwrap(), "job");
    }
}
