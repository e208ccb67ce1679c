//! The list of tasks, and one task's page.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::{
    Site,
    describe::{self, Badge},
    frame::{Problem, Shown, show as render},
    login::Reviewer,
    text,
    timeline::Timeline,
};
use crate::{
    effect::TaskName,
    ledger::{EffectId, Page, TaskSummary},
};

const TASKS_A_PAGE: usize = 50;

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default)]
    start: String,
    before: Option<String>,
}

#[derive(Template)]
#[template(path = "tasks.html")]
struct TasksPage {
    reviewer: Reviewer,
    start: String,
    page: Page<TaskSummary>,
}

pub(super) async fn list(
    State(site): State<Arc<Site>>,
    reviewer: Reviewer,
    Query(Search { start, before }): Query<Search>,
) -> Shown {
    let ledger = site.broker.ledger();
    let page = match start.trim() {
        "" => ledger.recent_tasks(before, TASKS_A_PAGE).await?,
        start => (ledger.tasks_starting_with(start.to_owned(), before, TASKS_A_PAGE)).await?,
    };
    render(&TasksPage {
        reviewer,
        start,
        page,
    })
}

#[derive(Deserialize)]
pub(super) struct Place {
    name: TaskName,
    before: Option<EffectId>,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage {
    reviewer: Reviewer,
    summary: TaskSummary,
    timeline: Timeline,
}

pub(super) async fn show(
    State(site): State<Arc<Site>>,
    reviewer: Reviewer,
    Query(Place { name, before }): Query<Place>,
) -> Shown {
    let ledger = site.broker.ledger();
    let summary = ledger.task_summary(name).await?;
    let summary = summary.ok_or(Problem::not_found(
        "No grant was ever issued for that task.",
    ))?;
    render(&TaskPage {
        reviewer,
        timeline: Timeline::of(ledger, &summary, before).await?,
        summary,
    })
}
