//! GitLab, against a stand-in.

mod git;
mod glab;
mod reads;
mod writes;

/// Follows a `[repo.push]`. Issue 1 is named; merge request 1 is not.
const RULES: &str = "
[repo.pull_request]
into = 'main'
[repo.comment]
on = [1]
[repo.thread]
[repo.review]
[repo.issue]
[repo.label]
names = ['bug', 'docs']
on = [1]
[repo.reviewers]
names = ['reviewer']
[repo.rerun]
";

/// What a reader sees of a description or a note: all but the marker.
fn visible(text: &serde_json::Value) -> &str {
    let (text, _) = text.as_str().unwrap().rsplit_once("<!--").unwrap();
    text.trim_end()
}
