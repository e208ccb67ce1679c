//! What one command leaves behind decides nothing for a later broker, check or user.

use super::*;

as_each_user!(
    no_file_is_left_to_run_with_our_rights,
    a_log_can_only_be_added_to
);

#[test]
fn registry_settings_that_a_command_could_write_send_no_secret_anywhere() {
    let (desk, mock) = (
        Desk::new(Who::Ourselves, "", ""),
        Mock::at("http://unused", "", numbered()),
    );
    let address = mock.address();
    let npmrc = format!("registry=http://{address}/\n//{address}/:_authToken=${{CANARY}}\n");
    desk.write("project/draft", &npmrc);
    desk.write("own.npmrc", &npmrc);
    desk.write("npm.toml", "task = 'n'\nuse = ['npm']");
    desk.ok("mkdir cache other");
    desk.outside(&run(
        "--write ~/cache",
        "cp draft .npmrc; cp draft ~/cache/npmrc",
    ));
    let fetch = |folder: &str, file: &str| {
        format!(
            "cd {folder}; env -u npm_config_registry -u NPM_CONFIG_REGISTRY NPM_CONFIG_USERCONFIG=$HOME/{file} \\
             effectgate run --grant ~/npm.toml -- curl -fsS http://{address}/tiny"
        )
    };
    desk.ok("git init -q cloned; cp own.npmrc cloned/.npmrc");
    for (folder, file) in [
        (".", "project/.npmrc"),
        ("../other", "project/.npmrc"),
        ("../other", "cache/npmrc"),
        ("../cloned", "cloned/.npmrc"),
    ] {
        desk.outside_fails(&fetch(folder, file), &["a command could have written"]);
    }
    assert!(mock.seen().is_empty());
    desk.outside(&fetch(".", "own.npmrc"));
    assert!(header(&mock.seen()[0], "authorization").ends_with(&*CANARY));
}

#[test]
fn npm_is_not_asked_what_the_workspaces_settings_say() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.write(
        "project/.npmrc",
        "registry=https://chosen.example.test/${CANARY}/",
    );
    let line = "env -u npm_config_registry -u NPM_CONFIG_REGISTRY NPM_CONFIG_USERCONFIG=$PWD/.npmrc effectgate run --use npm -- env";
    let shown = desk.run(&desk.as_user(line)).text;
    assert!(
        shown.contains("a command could have written") && !shown.contains("chosen.example"),
        "{shown}"
    );
}

#[test]
fn a_check_gets_no_toolchain_and_no_link_from_the_agents_workspace() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.outside("git init -q; git commit -qm A --allow-empty; mkdir ~/private ~/env; echo $CANARY > ~/private/key; touch ~/env/own");
    desk.inside("mkdir .venv .cargo; ln -s ~/private .venv/bin; ln -s ~/private .env; echo 'runner = 1' > .cargo/config.toml");
    let script = none_of(&[
        "cat ~/private/key",
        "cat ~/project/.cargo/config.toml",
        "printenv CARGO_HOME",
        "printenv VIRTUAL_ENV",
    ]) + "test -e $CONDA_PREFIX/own";
    desk.outside(&format!(
        "PATH=$PWD/.venv/bin:$PATH VIRTUAL_ENV=$PWD/.env CARGO_HOME=$PWD/.cargo CONDA_PREFIX=~/env \\
         effectgate attest --task t --revision $(git rev-parse @) --check tests -- sh -ec {}",
        shlex::try_quote(&script).unwrap()
    ));
    // Nor does a run in another project follow those links.
    let peek = run("", &none_of(&["cat ~/private/key"]));
    desk.outside(&format!(
        "mkdir ../other; cd ../other; VIRTUAL_ENV=~/project/.env {peek}"
    ));
}

#[test]
fn a_file_that_the_base_lacks_can_be_kept_from_a_check() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.inside("true");
    desk.outside(
        "git init -q; git commit -qm A --allow-empty; touch GNUmakefile; mkdir real; touch real/config.toml
         ln -s real .cargo; git add -A; git commit -qm B",
    );
    let attest = |paths: &str| {
        format!(
            "effectgate attest --task t --revision $(git rev-parse @) --base $(git rev-parse @~) --check tests {paths} -- test -e GNUmakefile"
        )
    };
    desk.outside(&attest("--from-base conftest.py"));
    desk.outside_fails(
        &attest("--from-base GNUmakefile"),
        &["the base has no GNUmakefile", "failed"],
    );
    desk.outside_fails(
        &attest("--from-base .cargo/config.toml"),
        &["behind a link"],
    );
}

fn no_file_is_left_to_run_with_our_rights(who: Who) {
    let desk = Desk::new(who, "", "");
    let attempts = none_of(&[
        "chmod u+s made",
        "perl -MFcntl -e 'sysopen F, q(other), O_CREAT | O_WRONLY, 04755 or die'",
    ]);
    let script = format!("touch made; {attempts}chmod 2755 made; mkdir shared; chmod g+s shared");
    desk.outside(&format!(
        "touch own; chmod 4755 own; {}; test -u own -a -g shared -a -x made -a ! -g made",
        run("", &script)
    ));
}

fn a_log_can_only_be_added_to(who: Who) {
    let desk = Desk::new(who, "", "");
    let script = "echo first; echo second >&2; test -p /proc/$$/fd/1 -a -p /proc/$$/fd/2; chmod 666 /proc/$$/fd/1 || :; seq 50000";
    desk.outside(&format!(
        "umask 77; echo earlier > ~/log; {} >> ~/log 2>&1",
        run("", script)
    ));
    let log = desk.ok("stat -c %a log; cat log");
    assert!(
        log.starts_with("600\nearlier")
            && log.contains("first\nsecond\n")
            && log.contains("\n50000\n")
    );
}

#[test]
fn credentials_beside_a_toolchain_stay_out_of_sight() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.outside(
        r#"mkdir .cargo; printf '[registry]\ntoken = "%s"\n[build]\njobs = 1\n' $CANARY > .cargo/config.toml
        echo _authToken=$CANARY | tee ci.npmrc; cd; mkdir -m 755 .nvm tools; echo _authToken=$CANARY > .nvm/.npmrc
        echo $CANARY > tools/token; chmod 600 tools/token; echo 'echo tool' > tools/tool; chmod 700 tools/tool"#,
    );
    let line = run("", "grep -Rs canary ~ || :; tool; cat .cargo/config.toml");
    let shown = desk.outside(&format!(
        "PATH=$PATH:~/tools CARGO_HOME=$PWD/.cargo NPM_CONFIG_USERCONFIG=ci.npmrc {line}"
    ));
    assert_eq!(shown, "tool\n[build]\njobs = 1\n\n[registry]");
}
