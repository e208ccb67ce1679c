//! What helps to write a grant: templates, `init`, schemas, completions, and files as people save them.

use std::{fs, path::Path};

use serde_json::Value;

use crate::support::*;

const GRANT: &str = "task = 't'\n[[repo]]\nservice = 'github'\nname = 'acme/parser'\n\
                     [[http]]\nhost = 'docs.example.com'\nread = ['GET /**']\n";

#[test]
fn each_template_passes_its_cases_and_is_within_the_starter_ceiling() {
    let site = Site::new("ceiling = 'ceiling.toml'");
    site.0.ok("effectgate template ceiling > ceiling.toml");
    site.cli("check --strict ceiling.toml");
    let cases = site.cli("template ceiling --cases");
    site.0.write("ceiling.cases.toml", &cases);
    site.cli("check --strict --cases ceiling.cases.toml");
    site.0
        .ok("sed 's,agent/[*][*],**,' ceiling.toml > wide.toml");
    site.cli_fails(
        "check wide.toml --cases ceiling.cases.toml",
        &["\"no push to main\" is not met", "1 of 8"],
    );
    let listed = site.cli("template");
    let names = listed.lines().filter_map(|line| line.split(' ').next());
    let names: Vec<_> = names.filter(|name| *name != "ceiling").collect();
    assert_eq!(names.len(), 5);
    for name in names {
        let (text, cases) = (
            site.cli(&format!("template {name}")),
            format!("{name}.cases.toml"),
        );
        site.0.write(&format!("{name}.toml"), &text);
        site.0
            .write(&cases, site.cli(&format!("template {name} --cases")));
        site.cli(&format!("check --strict --cases {cases}"));
        // As the template's own header says to.
        let values = text.split("--set ").skip(1);
        let values = values.filter_map(|rest| rest.split_whitespace().next());
        let values: String = values.map(|value| format!(" --set {value}")).collect();
        let check = format!("check --strict {name}.toml{values}");
        assert!(site.cli(&check).contains("under the ceiling"));
        site.cli_fails(&check.replace("acme/", "corp/"), &["beyond the ceiling"]);
    }
}

#[test]
fn the_starter_ceilings_exception_is_valid_once_uncommented() {
    let site = Site::new("");
    let text = site.cli("template ceiling");
    let (rules, example) = text.split_at(text.find("# [[exception]]").unwrap());
    let example = example.replace("# ", "").replace("#\n", "\n");
    site.0.write("most.toml", format!("{rules}{example}"));
    assert!(site.cli("check most.toml").contains("a valid ceiling"));
}

#[test]
fn a_ceiling_may_name_a_preset_that_has_no_address_here() {
    let site = Site::new("ceiling = 'most.toml'");
    site.0.write("most.toml", "use = ['anthropic', 'jira']");
    site.0.write("g.toml", "task = 't'\nuse = ['anthropic']");
    site.cli("check --strict g.toml");
    site.cli_fails(
        "check --strict most.toml",
        &["warning: the broker has no address for jira"],
    );
}

fn cloned_from(url: &str) -> Site {
    let site = Site::new("");
    site.0.ok(&format!(
        "rm effectgate.toml; git init -q .; git remote add origin '{url}'
         git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/trunk"
    ));
    site
}

#[test]
fn init_reads_the_remote_and_copies_no_token() {
    let secret = &*CANARY;
    for (url, options, written) in [
        (
            "git@github.com:Acme/parser.git",
            "",
            "service = \"github\"\nname = \"Acme/parser\"",
        ),
        (
            &format!("https://oauth2:{secret}@gitlab.com/a/b/c.git"),
            "",
            "\"gitlab\"\nname = \"a/b/c\"",
        ),
        (
            "ssh://git@gitea.example.com:2222/a/b.git",
            "",
            "\"gitea\"\nurl = \"https://gitea.example.com\"",
        ),
        (
            &format!("https://{secret}@example.com:3000/git/a/b"),
            "--kind Forgejo",
            "\"https://example.com:3000/git\"",
        ),
        (
            &format!("https://example.com/a/b.git?token={secret}"),
            "",
            "kind = \"git\"",
        ),
    ] {
        let site = cloned_from(url);
        let said = site.0.ok(&format!("effectgate init {options}"));
        let files = site.0.ok("cat effectgate.toml grant.toml");
        assert!(
            files.contains(written) && files.contains("base = \"trunk\""),
            "{files}"
        );
        assert!(!format!("{said}{files}").contains(secret));
        site.cli("check --strict effectgate.toml");
        site.cli("check --strict grant.toml");
    }
}

#[test]
fn init_overwrites_nothing_and_says_why_it_cannot_start() {
    let site = cloned_from("https://gitea.example.com/a/b");
    site.0.write("effectgate.toml", "# mine");
    assert!(site.0.ok("effectgate init").contains("[services.forge]"));
    site.0.write("grant.toml", "# mine too");
    site.0
        .fails("effectgate init", &["Kept", "nothing was written"]);
    assert_eq!(
        site.0.ok("cat effectgate.toml grant.toml"),
        "# mine# mine too"
    );

    let init = |site: Site, words| site.0.fails("effectgate init", words);
    init(Site::new(""), &["inside a git repository"]);
    init(
        cloned_from("/srv/git/a.git"),
        &["not an HTTPS or SSH address"],
    );
    site.0.ok("git remote remove origin");
    init(site, &["no remote"]);
}

#[test]
fn what_init_writes_lets_an_agent_push() {
    let server = GitServer::start();
    let repo = server.repo();
    let broker = Broker::start(&server.service());
    broker
        .0
        .ok(&format!("git init -q .; git remote add up {}", repo.url));
    broker.cli("init");
    let agent = broker.issue("grant.toml");
    agent.clone_repo(&repo);
    let id = agent.commit();
    agent.git_fails("push origin HEAD:main", &["ref_not_granted"]);
    agent.git("push origin HEAD:agent/first-task");
    assert_eq!(repo.tip("agent/first-task"), Some(id));
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let site = Site::new("ceiling = 'most.toml'");
    let ceiling = GRANT
        .replace("task = 't'", "\u{feff}")
        .replace("acme/parser", "ACME/*");
    site.0.write("most.toml", ceiling.replace('\n', "\r\n"));
    for (plain, saved) in [
        ("task", "\u{feff}task"),
        ("\n", "\r\n"),
        ("GET", "get"),
        ("docs.example.com", "HTTPS://Docs.Example.COM/"),
        ("acme/parser", "Acme/Parser"),
        ("acme/parser", "https://GitHub.com/Acme/Parser.git/"),
        ("acme/parser", "git@github.com:acme/parser.git"),
        ("acme/parser", "ssh://git@github.com:22/acme/parser"),
    ] {
        site.0.write("g.toml", GRANT.replace(plain, saved));
        site.cli("check --strict g.toml");
        for url in ["api.github.com/repos/acme/parser", "docs.example.com/a"] {
            let said = site.cli(&format!("explain --grant g.toml GET https://{url}"));
            assert!(said.contains("allowed"), "{saved}: {said}");
        }
    }
    site.0.write("g.toml", GRANT.replace('\n', "\r"));
    site.cli_fails("check g.toml", &["bare CR"]);
    let units = "\u{feff}task = 't'".encode_utf16();
    site.0.write(
        "g.toml",
        units.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    site.cli_fails("check g.toml", &["UTF-16", "save it as UTF-8"]);
}

#[test]
fn the_committed_schemas_are_current_and_describe_every_key() {
    fn assert_described(schema: &Value) {
        for (key, value) in schema["properties"].as_object().into_iter().flatten() {
            assert!(value["description"].is_string(), "`{key}` needs a /// line");
        }
        match schema {
            Value::Object(parts) => parts.values().for_each(assert_described),
            Value::Array(parts) => parts.iter().for_each(assert_described),
            _ => {}
        }
    }
    let site = Site::new("");
    for kind in ["grant", "ceiling", "settings"] {
        let (printed, file) = (
            site.cli(&format!("schema {kind}")),
            format!("policy/schemas/{kind}.json"),
        );
        assert_described(&serde_json::from_str(&printed).unwrap());
        let committed = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&file));
        let is_current = committed.is_ok_and(|text| text.trim() == printed);
        assert!(is_current, "run: cargo run -- schema {kind} > {file}");
    }
}

#[test]
fn every_preset_file_is_built_in() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("policy/presets");
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(effectgate::grant::Preset::named(name).is_some(), "{name}");
    }
}

#[test]
fn bash_completes_commands_and_their_options() {
    let site = Site::new("");
    site.0.ok("effectgate completions bash > completions");
    let completed = site.0.ok(
        "bash -c '. ./completions; COMP_WORDS=(effectgate check --str); COMP_CWORD=2
         _effectgate effectgate --str check; echo $COMPREPLY'",
    );
    assert_eq!(completed, "--strict");
}
