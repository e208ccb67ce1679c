use super::*;

/// Each registry as `NAME URL`, then how its secret is sent and the secret.
fn found(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Vec<String> {
    use secrecy::ExposeSecret;
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let machine = Machine {
        variables: variables
            .iter()
            .map(|(k, v)| (k.to_string(), v.to_string()))
            .collect(),
        home: root.path().join("home"),
        etc: root.path().join("etc"),
        exposed: Exposed::default(),
        passed_over: RefCell::default(),
    };
    let line = |settings: ServiceSettings| {
        let secret = match settings.credential {
            Some(CredentialSettings::Static(Source::Found(secret), placement)) => {
                let how = match placement {
                    Placement::Basic { username } => username,
                    Placement::Bearer => "bearer".into(),
                    _ => "header".into(),
                };
                format!(" {how} {}", secret.expose_secret())
            }
            _ => String::new(),
        };
        format!(
            "{} {}{secret}",
            settings.service.name,
            settings.service.url()
        )
    };
    machine.registries(|_| true).into_iter().map(line).collect()
}

#[test]
fn pip_takes_variables_over_the_users_file_over_the_systems() {
    let files = [
        (
            "etc/pip.conf",
            "[global]\nindex-url = https://system.test/simple\nextra-index-url =\n  https://a.test/\n  https://token@b.test/x\n",
        ),
        (
            "home/.config/pip/pip.conf",
            "[global]\n# index-url = https://old.test\nindex_url: https://ci:p%40ss@user.test/simple/",
        ),
    ];
    let further = [
        "pip+2 https://a.test",
        "pip+3 https://b.test/x header Basic dG9rZW46",
    ];
    assert_eq!(
        found(&[], &files),
        [
            "pip https://user.test/simple ci p@ss",
            further[0],
            further[1]
        ]
    );
    assert_eq!(
        found(&[("PIP_INDEX_URL", "http://own.test")], &files)[0],
        "pip http://own.test"
    );
    assert!(found(&[("PIP_CONFIG_FILE", "/dev/null")], &files).is_empty());
    assert!(found(&[("PIP_INDEX_URL", "file:///wheels")], &[]).is_empty());
}

#[test]
fn npm_has_scopes_and_a_token_for_each_address() {
    let npmrc = "@acme:registry=https://b.test/npm/acme/\n//b.test/npm/:_authToken=${NPM_TOKEN}\n;registry=https://old.test";
    let (files, token) = ([("home/.npmrc", npmrc)], ("NPM_TOKEN", "secret"));
    assert_eq!(
        found(&[token], &files),
        ["npm+1 https://b.test/npm/acme bearer secret"]
    );
    assert_eq!(
        found(&[token, ("NPM_CONFIG_REGISTRY", "https://b.test/")], &files),
        [
            "npm https://b.test",
            "npm+2 https://b.test/npm/acme bearer secret"
        ]
    );
}

#[test]
fn cargo_follows_replacements_to_a_sparse_index() {
    let config = "source.crates-io.replace-with = 'a'\nsource.a.replace-with = 'the-mirror'\n[registries]\nthe-mirror.index = 'sparse+https://m.test/i/'\nold.index = 'https://git.test/index'";
    let files = [
        ("home/.cargo/config.toml", config),
        (
            "home/.cargo/credentials.toml",
            "registries.the-mirror.token = 'secret'",
        ),
    ];
    assert_eq!(
        found(
            &[("CARGO_REGISTRIES_OWN_INDEX", "sparse+https://own.test/")],
            &files
        ),
        [
            "cargo https://m.test/i header secret",
            "cargo+2 https://own.test"
        ]
    );
}

#[test]
fn go_has_proxies_and_a_checksum_database() {
    let files = [(
        "home/.config/go/env",
        "GOPROXY=https://a.test|b.test,direct\nGOSUMDB=sums.test+0+key",
    )];
    assert_eq!(
        found(&[], &files),
        [
            "go https://a.test",
            "go+2 https://b.test",
            "go+3 https://sums.test"
        ]
    );
    assert_eq!(
        found(&[("GOPROXY", "a.test"), ("GOSUMDB", "off")], &files),
        ["go https://a.test"]
    );
}

#[test]
fn maven_and_apt_skip_what_is_switched_off() {
    let settings = "<settings><!-- <mirror><url>https://old.test</url></mirror> -->
        <mirrors><mirror><id>m</id><url> https://m.test/all </url></mirror>
          <mirror><url>http://blocker.test/</url><blocked>true</blocked></mirror></mirrors>
        <servers><server><id>m</id><username>ci</username><password>${env.PASS}</password></server></servers>";
    let files = [
        ("home/.m2/settings.xml", settings),
        (
            "etc/apt/sources.list",
            "# deb http://old.test/ x\ndeb [arch=amd64] http://a.test/debian x main\ndeb-src http://a.test/debian/ x main",
        ),
        (
            "etc/apt/sources.list.d/b.sources",
            "URIs: http://b.test/x\n\nURIs: http://c.test\nEnabled: no",
        ),
    ];
    assert_eq!(
        found(&[("PASS", "secret")], &files),
        [
            "maven https://m.test/all ci secret",
            "apt http://a.test/debian",
            "apt+2 http://b.test/x"
        ]
    );
}
