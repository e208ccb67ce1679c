//! What the page shows, and what its forms do.

use super::*;

#[test]
fn a_form_works_only_from_the_approver_s_own_page() {
    let api = gated_api("");
    api.invoice("-d amount=5").refused("approval_required");
    let path = latest_request(&api.broker);
    let [visitor, other] =
        ["reviewer-1", "reviewer-2"].map(|it| Visitor::approver(&api.broker, it));
    let (form, own) = (visitor.form(&path) + "&verdict=approve", &visitor.url);
    for headers in [
        String::new(),
        "-H 'Origin: null'".into(),
        "-H 'Origin: https://elsewhere.test'".into(),
        "-H 'Origin: http://127.0.0.1:1'".into(),
        format!("-H 'Origin: {own}' -H 'Sec-Fetch-Site: same-site'"),
    ] {
        visitor
            .curl(&format!("{headers} -d '{form}'"), &path)
            .is(403);
    }
    other.post(&path, &form).is(403);
    Visitor::at(&api.broker).post(&path, &form).is(403);
    visitor.post(&path, form.split_once('&').unwrap().1).is(403);
    visitor.get(&format!("{path}?{form}")).is(200);
    api.invoice("-d amount=5").refused("approval_required");

    visitor.post(&path, &form).is(303);
    api.invoice("-d amount=6").refused("approval_required");
    assert_eq!(api.invoice("-d amount=5").code(), None);
    assert_eq!(api.mock.writes(), 1);

    // The same write waits again, and the old form says nothing of that.
    api.invoice("-d amount=5").refused("approval_required");
    visitor.post(&path, &form).is(409).says("asked again");
    api.invoice("-d amount=5").refused("approval_required");
}

#[test]
fn an_approval_can_be_withdrawn_and_a_request_rejected() {
    let api = gated_api("");
    let send = || api.invoice("-d amount=5").refused("approval_required");
    send();
    let path = latest_request(&api.broker);
    let [first, second] = ["reviewer-1", "reviewer-2"].map(|it| Visitor::approver(&api.broker, it));
    first.decide(&path, "approve");
    second.decide(&path, "withdraw");
    first.get(&path).says("Withdraw my approval");
    first.decide(&path, "withdraw");
    send();
    first.decide(&path, "approve");
    second.decide(&path, "reject&why=Too+much");
    send().says("reviewer-2 rejected").says("Too much");
    assert_eq!(api.mock.writes(), 0);
    let timeline = first.get("/task?name=t").says("Approval withdrawn");
    timeline
        .says("By reviewer-2: Too much")
        .says("approval_required");
}

#[test]
fn the_agent_s_text_stays_text() {
    let api = gated_api("");
    let task = "<x-task>\u{202e}&?/..";
    let agent = api.broker.grant_to(task, &format!("{RULES}approve = true"));
    agent.write(
        "body",
        "</pre><x-body a=\"b\">\u{2066}\u{1b}[2J https://bait.test",
    );
    let post = format!(
        "-H 'X-Note: <x-header>' --data-binary @body '{}'",
        url("/v1/invoices")
    );
    agent.curl(&post).refused("approval_required");
    let visitor = Visitor::approver(&api.broker, "reviewer-1");
    let tasks = visitor.get("/tasks").text();
    let link = tasks
        .split('"')
        .find(|it| it.starts_with("/task?"))
        .unwrap();
    let request = latest_request(&api.broker);
    for path in ["/", "/tasks", link, &request] {
        let page = visitor
            .get(path)
            .is(200)
            .says("&#60;x-task&#62;")
            .says("U+202E")
            .text();
        for raw in [
            "<x-",
            "\u{202e}",
            "\u{2066}",
            "\u{1b}",
            "href=\"https://bait",
        ] {
            assert!(!page.contains(raw), "{path} has {raw:?}");
        }
    }
    visitor
        .get(&request)
        .says("&#34;b&#34;&#62;<mark>U+2066</mark><mark>U+001B</mark>[2J");
}

#[test]
fn a_waiting_push_is_shown_from_its_pack() {
    let forge = GitServer::start();
    let (repo, broker) = (forge.project(), Broker::start(&(forge.service() + REVIEW)));
    let agent = broker.grant(&(repo.rules() + "approve = true\nrewrite = true"));
    agent.clone_repo(&repo);
    let push = format!("push origin HEAD:{BRANCH}");
    agent.ok("cd work; sed -i 's/^200$/two hundred/' src/table; git commit -qam 'Spell it out'");
    agent.git_fails(&push, &["approval_required"]);
    broker.restart();
    let (visitor, path) = (
        Visitor::approver(&broker, "reviewer-1"),
        latest_request(&broker),
    );
    let page = visitor.get(&path).says("<td>200<td>+<td><code>two hundred");
    assert!(!page.says("Spell it out").text().contains("not complete"));
    let printed = broker.cli(&format!("approvals show {}", &path["/requests/".len()..]));
    assert!(
        printed.contains("-200\n") && printed.contains("+two hundred\n"),
        "{printed}"
    );
    visitor.decide(&path, "approve");
    agent.git(&push);
    assert_eq!(repo.tip(BRANCH), Some(agent.git("rev-parse @")));

    agent.ok("cd work; printf '\\377\\0' > image; git add .; git commit -qm Draw");
    agent.git_fails(&push, &["approval_required"]);
    let page = visitor
        .get(&latest_request(&broker))
        .says("This diff is not complete");
    assert!(!page.says("binary (2 bytes)").text().contains("two hundred"));

    agent.ok("cd work; git reset -q --hard origin/main; git commit -q --allow-empty -m Afresh");
    agent.git_fails(&format!("{push} -f"), &["approval_required"]);
    let page = visitor.get(&latest_request(&broker));
    page.says("rewrites history").says("−<td><code>two hundred");
}

#[test]
fn a_diff_that_can_t_be_had_is_said_to_be_missing() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, broker) = (gitea.repo(), Broker::start(&(gitea.service() + REVIEW)));
    let agent =
        broker.grant(&(repo.rules() + "[repo.pull_request]\ninto = 'main'\napprove = true"));
    agent.clone_repo(&repo);
    let revision = agent.push_work();
    let open = format!("{JSON} -d '{PULL}' {}/pulls", gitea.api(&repo));
    agent.curl(&open).refused("approval_required");
    let (visitor, path) = (
        Visitor::approver(&broker, "reviewer-1"),
        latest_request(&broker),
    );
    let page = visitor
        .get(&path)
        .says(&revision)
        .says("notes.txt")
        .says("At last.");
    assert!(!page.text().contains("checkbox"));

    gitea.send("DELETE", &format!("/repos/{}", repo.name), Value::Null);
    visitor
        .get(&path)
        .is(200)
        .says("The diff can’t be shown")
        .says("checkbox");
}

#[test]
fn long_lists_come_in_pages_that_miss_nothing() {
    let api = Api::with(REVIEW, RULES, numbered());
    api.mock.fail(Fault::LoseAnswer);
    api.invoice("-d amount=5").stopped(409, "effect_unknown");
    api.mock.mend();
    api.get("/private").refused_somehow();
    api.agent.ok(&format!(
        "curl -sf -X PUT '{}'",
        url("/v1/items/n[100-219]")
    ));
    api.broker
        .0
        .write("many.toml", format!("task = 'many-${{n}}'\n{RULES}"));
    api.broker.0.ok("for n in $(seq 10 64) 64; do
        effectgate grant issue many.toml --set n=$n --config effectgate.toml; done");
    let visitor = Visitor::approver(&api.broker, "reviewer-1");
    let pages = |first: &str| -> Vec<String> {
        let load = |path: &str| visitor.get(path).is(200).text();
        let next = |page: &String| {
            let link = page
                .split_once("rel=\"next\" href=\"")?
                .1
                .split_once('"')?
                .0;
            Some(load(&link.replace("&amp;", "&")))
        };
        std::iter::successors(Some(load(first)), next).collect()
    };
    let count = |pages: &[String], words: &str| pages.concat().matches(words).count();

    let timeline = pages("/task?name=t");
    assert_eq!(
        (timeline.len(), count(&timeline, "PUT /v1/items/n")),
        (3, 120)
    );
    for once in [">Refused<", "A grant was issued"] {
        assert_eq!(count(&timeline, once), 1);
    }
    assert_eq!(count(&timeline[..1], ">Outcome unknown<"), 1);
    assert!(timeline[0].contains("121 of 1000"));
    for (first, expected) in [
        ("/tasks", 55),
        ("/tasks?start=many", 55),
        ("/tasks?start=many-2", 10),
    ] {
        assert_eq!(count(&pages(first), "<strong>many-"), expected);
    }
    visitor.get("/task?name=none").is(404);
}
