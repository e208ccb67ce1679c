//! A merge is reviewed in Chromium. Screenshots are left in `target/tmp/screenshots`.

use super::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>document.title='taken'</script>";

#[test]
fn a_reviewer_reads_a_merge_and_approves_it() {
    let (Some(gitea), Some(browser)) = (Gitea::find(), Browser::start()) else {
        return;
    };
    let (repo, broker) = (gitea.project(), Broker::start(&(gitea.service() + REVIEW)));
    let rules = "[repo.pull_request]\ninto = 'main'\n[repo.merge]\nchecks = ['tests']";
    let agent = broker.grant(&(repo.rules() + rules));
    agent.clone_repo(&repo);
    agent.write(
        "work/src/lib.rs",
        format!("// \u{202e}{MARKUP}\n{}\n", "x".repeat(300)),
    );
    agent.write("message", format!("Trust me\n\n{MARKUP}"));
    agent.ok(
        "cd work; ln -s ../table src/link; printf '\\377\\0' > src/image; chmod +x table
              git add .; git commit -qF ../message",
    );
    let revision = agent.push_work();
    let post = |path: &str, body: &str| {
        agent.curl(&format!("{JSON} -d '{body}' {}{path}", gitea.api(&repo)))
    };
    post("/pulls", PULL).is(201);
    let merge = || post("/pulls/1/merge", r#"{"Do":"fast-forward-only"}"#);
    broker.cli(&format!(
        "attest --task t --revision {revision} --check tests --result pass"
    ));
    merge().refused("approval_required");

    browser.open(&(page_url(&broker) + "/"));
    browser.photograph("login");
    browser.fill("[name=name]", "reviewer-1");
    browser.fill("[name=key]", &new_key(&broker, "reviewer-1"));
    browser.follow("main button");
    browser.shows("#undecided", "Merge pull request 1 into main");
    browser.photograph("waiting");
    browser.follow("#undecided a");
    let headings = [
        "Exact effect",
        "Checks",
        "Changes",
        "The agent’s own words",
        "Decision",
    ];
    assert_eq!(browser.texts("h2"), headings);
    browser.shows("#effect", &revision);
    browser.shows("#checks", "Passed");
    for words in [
        &format!("// U+202E{MARKUP}"),
        "new symbolic link",
        "file → executable",
        "binary",
    ] {
        browser.shows("#diff", words);
    }
    browser.shows("#words", MARKUP);
    assert_eq!(browser.texts("main img, script"), [""; 0]);
    browser.photograph("request");

    // Neither Enter, nor a click before the gaps in the diff are acknowledged, approves.
    browser.click("[value=approve]");
    browser.click("[type=checkbox]");
    browser.fill("[name=why]", "Read it all\u{e007}");
    merge().refused("approval_required");
    browser.shows("[value=approve]", &revision[..12]);
    browser.follow("[value=approve]");
    browser.shows("#decision", "1 of 1 approval");
    merge().is(200);
    assert_eq!(repo.tip("main"), Some(revision));

    browser.follow(".heading a");
    for words in [
        "Committed",
        "By reviewer-1: Read it all",
        "Refused",
        "Check tests",
    ] {
        browser.shows("#timeline", words);
    }
    browser.shows("#budgets", "1 of 1");
    browser.photograph("task");
    browser.follow("nav [href='/tasks']");
    browser.photograph("tasks");
    browser.follow(".bar button");
    browser.shows("h1", "Log in");
    assert_eq!(browser.complaints(), serde_json::json!([]));
}
