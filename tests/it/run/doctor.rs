//! `doctor`

use super::*;

as_each_user!(a_sound_set_up_is_proved_and_a_rejected_credential_is_named);

fn a_sound_set_up_is_proved_and_a_rejected_credential_is_named(who: Who) {
    let mock = Mock::at("https://github.com", "api.github.com", |request| {
        let last = r#"<https://api.github.com/user/repos?per_page=1&page=57>; rel="last""#;
        match header(&request, "authorization").ends_with(&*CANARY) {
            true => answer(
                200,
                &[("x-oauth-scopes", "repo, workflow"), ("link", last)],
                "[{}]",
            ),
            false => answer(401, &[], "{}"),
        }
    });
    let desk = Desk::new(who, &format!("[services.github]\n{}", mock.dialling()), "");
    let shown = desk.outside("GH_TOKEN=$CANARY effectgate doctor");
    for words in [
        "ok    route",
        "ok    secrets",
        "ok    trust",
        "57 repositories",
        "repo, workflow",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    desk.outside_fails(
        "GH_TOKEN=withdrawn effectgate doctor",
        &["FAIL  github", "401"],
    );
}

#[test]
fn in_a_sandbox_of_ones_own_it_finds_what_is_in_reach() {
    let desk = Desk::new(Who::Ourselves, "", "");
    let line = run("--no-isolation", "effectgate doctor --inside");
    assert!(desk.outside(&line).contains("ok    trust"));
    desk.write(".netrc", "machine a password b");
    desk.outside_fails(&line, &["FAIL  secrets", ".netrc"]);
    desk.outside_fails("effectgate doctor --inside", &["HTTPS_PROXY is not set"]);
}

#[test]
fn a_real_forge_says_how_broad_its_token_is() {
    let Some(gitea) = Gitea::find() else { return };
    gitea.repo();
    let shown = Desk::new(Who::Ourselves, &gitea.service(), "").outside("effectgate doctor");
    assert!(
        shown.contains("forge: the credential works; it reaches"),
        "{shown}"
    );
}
