//! Every secret here is assembled at run time, so that the source holds none.

use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::*;

const ALNUM: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcdefghijklmnopqrstuvwxyz";

fn draw(alphabet: &str, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    let pick = |_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())]);
    (0..length).map(pick).collect()
}

fn found(text: &str) -> Vec<(&'static str, &str)> {
    Scanner::new([])
        .find(text.as_bytes())
        .map(|found| (found.rule, &text[found.range]))
        .collect()
}

fn task_token(issuer: &str) -> String {
    let payload = format!(r#"{{"iss":"{issuer}","jti":"7","exp":1800000000}}"#);
    let parts = [r#"{"typ":"JWT","alg":"HS256"}"#, &payload, &draw(ALNUM, 32)];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

#[rustfmt::skip]
fn tokens() -> Vec<(&'static str, String)> {
    let any = |length| draw(ALNUM, length);
    let upper = |length| draw(&ALNUM[..36], length);
    let digits = |length| draw(&ALNUM[26..36], length);
    let hex = |length| draw(&ALNUM[26..42], length);
    vec![
        ("task_token", task_token("effectgate")),
        ("github_token", format!("ghp_{}", any(36))),
        ("github_token", format!("ghp_{}", "a".repeat(36))),
        ("github_token", format!("ghs_{}", &ALNUM[26..])),
        ("github_token", format!("ghs_15368_eyJ{}.eyJ{}.{}-_", any(33), any(340), any(84))),
        ("github_token", format!("github_pat_{}_{}", any(22), any(59))),
        ("gitlab_token", format!("glpat-{}", any(20))),
        ("gitlab_token", format!("glpat-{}.01.{}", any(43), hex(9))),
        ("aws_access_key", format!("AKIA{}", upper(16))),
        ("aws_secret_key", format!("aws_secret_access_key = {}/", any(39))),
        ("google_api_key", format!("AIza{}", any(35))),
        ("google_oauth_secret", format!("GOCSPX-{}", any(28))),
        ("google_access_token", format!("ya29.{}", any(180))),
        ("slack_token", format!("xoxb-{}-{}-{}", digits(12), digits(13), any(24))),
        ("slack_token", format!("xapp-1-{}-{}-{}", upper(11), digits(13), hex(64))),
        ("slack_webhook", format!("hooks.slack.com/services/T{0}/B{0}/{1}", upper(8), any(24))),
        ("stripe_key", format!("sk_live_{}", any(99))),
        ("anthropic_key", format!("sk-ant-api03-{}AA", any(93))),
        ("openai_key", format!("sk-proj-{}", any(156))),
        ("openai_key", format!("sk-{0}T3BlbkFJ{0}", any(20))),
        ("openrouter_key", format!("sk-or-v1-{}", hex(64))),
        ("npm_token", format!("npm_{}", any(36))),
        ("pypi_token", format!("pypi-AgEIcHlwaS5vcmc{}", any(150))),
        ("rubygems_token", format!("rubygems_{}", hex(48))),
        ("hugging_face_token", format!("hf_{}", any(34))),
        ("docker_token", format!("dckr_pat_{}", any(27))),
        ("digitalocean_token", format!("dop_v1_{}", hex(64))),
        ("sendgrid_key", format!("SG.{}.{}", any(22), any(43))),
        ("shopify_token", format!("shpat_{}", hex(32))),
        ("vault_token", format!("hvs.{}", any(95))),
        ("private_key", format!("AGE-SECRET-KEY-1{}", upper(58))),
    ]
}

fn key_lines() -> Vec<String> {
    let line = |length| format!("+{}/{}", draw(ALNUM, length), draw(ALNUM, 62 - length));
    vec![draw(ALNUM, 64), line(20), line(35), draw(ALNUM, 10) + "=="]
}

fn armoured(label: &str, headers: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{headers}{body}\n-----END {label}-----\n")
}

#[test]
fn each_token_is_found_whole_wherever_it_stands() {
    for (rule, token) in tokens() {
        for (before, after) in [("", ""), ("a=\"", "\"\n"), (r"a\n", r"\n"), ("u%3A", "@h")] {
            let text = format!("{before}{token}{after}");
            assert_eq!(found(&text), [(rule, &*token)]);
        }
        assert_eq!(found(&token[..token.len().min(42) / 2]), []);
    }
}

#[test]
fn placeholders_and_lookalikes_pass() {
    for text in [
        format!("ghp_{}", "x".repeat(36)),
        format!("ghp_{}", "0".repeat(36)),
        format!("AKIA{}EXAMPLE", draw(&ALNUM[..36], 9)),
        format!("QmAKIA{}", draw(&ALNUM[..36], 16)),
        format!("AKIA{}", draw(&ALNUM[..36], 17)),
        format!("sk_test_{}", draw(ALNUM, 24)),
        format!("task-proj-{}", draw(ALNUM, 48)),
        format!("glpat-{}", "put-the-real-thing-in-here"),
        task_token("effectgates"),
        armoured("CERTIFICATE", "", &key_lines().join("\n")),
        armoured("PUBLIC KEY", "", &key_lines().join("\n")),
        armoured("PRIVATE KEY", "", "MIIEvQ..."),
        armoured("PRIVATE KEY", "", &"X".repeat(64)),
        format!("\"-----BEGIN PRIVATE KEY-----\";\n{}\n", "/".repeat(80)),
    ] {
        assert_eq!(found(&text), [], "{text}");
    }
}

#[test]
fn a_private_key_is_found_with_its_whole_body_however_it_is_embedded() {
    let lines = key_lines();
    let body = lines.join("\n");
    let encrypted = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n";
    let comment = "Comment: A <a@example.com>\n\n";
    for key in [
        armoured("PRIVATE KEY", "", &body),
        armoured("OPENSSH PRIVATE KEY", "", &body),
        armoured("RSA PRIVATE KEY", encrypted, &body),
        armoured("PGP PRIVATE KEY BLOCK", comment, &format!("{body}\n=Ab1c")),
        format!("Private-Lines: 4\n{body}\nPrivate-MAC: 0a1b\n"),
    ] {
        for newline in [
            "\n",
            "\r\n",
            r"\n",
            r"\\n",
            "\n    ",
            " ",
            "\n// ",
            "\\n\" +\n\t\"",
        ] {
            for slash in ["/", r"\/"] {
                let text = key.replace('/', slash).replace('\n', newline);
                let [("private_key", secret)] = found(&text)[..] else {
                    panic!("not found once: {text}");
                };
                let holds = |line: &String| secret.contains(&line.replace('/', slash));
                assert!(lines.iter().all(holds), "{secret}");
            }
        }
    }
}

#[test]
fn a_generated_key_is_found_and_its_public_half_is_not() {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    assert_eq!(found(&pair.serialize_pem()).len(), 1);
    assert_eq!(found(&pair.public_key_pem()), []);
}

#[test]
fn credentials_and_task_tokens_are_found_in_base64_at_every_offset() {
    let credential = "hunter2???>>>~~~example";
    let scanner = Scanner::new([credential.into(), b"short".to_vec(), Vec::new()]);
    let rules = |text: &str| Vec::from_iter(scanner.find(text.as_bytes()).map(|it| it.rule));
    let token = task_token("effectgate");
    for (rule, secret) in [("known_credential", credential), ("task_token", &token)] {
        for user in ["", "a:", "ab:", "abc:"] {
            let plain = format!("{user}{secret}\n");
            for text in [STANDARD.encode(&plain), URL_SAFE.encode(&plain), plain] {
                assert_eq!(rules(&text), [rule], "{text}");
            }
        }
    }
    assert!(rules("a short hunter2???").is_empty());
}

#[test]
fn every_one_of_many_credentials_is_found() {
    let credentials = Vec::from_iter((20..70).map(|length| draw(ALNUM, length)));
    let scanner = Scanner::new(credentials.iter().map(|it| it.clone().into()));
    let text = credentials.join(" ");
    assert_eq!(scanner.find_in(text.as_bytes()).unwrap().len(), 50);
    assert!(scanner.searches().all(|it| it.rules.len() <= MOST_PREFIXES));
}

#[test]
fn a_stream_gives_the_findings_of_a_slice_across_a_chunk_boundary() {
    let credential = draw(ALNUM, 40);
    let scanner = Scanner::new([credential.clone().into()]);
    let mut secrets: Vec<_> = tokens().into_iter().map(|(_, token)| token).collect();
    secrets.push(armoured("PRIVATE KEY", "", &key_lines().join("\n")));
    secrets.push(credential);
    secrets.push(format!("Qhf_{}", draw(&ALNUM[..36], 34)));
    let distinct = secrets.len() - 1;
    let secrets = secrets.join(" ");
    let mut random = fastrand::Rng::with_seed(1);
    for edge in [CHUNK, CHUNK + BUILT_IN.reach()] {
        for back in [37, 38, 39, random.usize(..2000), random.usize(..2000)] {
            let lead = " ".repeat(edge + back - secrets.len());
            let text = [&*lead, &secrets, &lead].concat().into_bytes();
            let whole = scanner
                .find(&text)
                .map(|it| (it.rule, text[it.range].to_vec()));
            let whole = Vec::from_iter(whole.collect::<BTreeSet<_>>());
            assert_eq!(whole.len(), distinct);
            assert_eq!(scanner.find_in(&text[..]).unwrap(), whole);
        }
    }
}

#[test]
fn a_flood_of_old_secrets_cannot_hide_a_new_one() {
    let line = |number| format!("ghp_{}{number:06}\n", draw(ALNUM, 30));
    let scan = |text: String| Scanner::new([]).find_in(text.as_bytes()).unwrap();
    let flood: String = (0..MOST_FINDINGS + 50).map(line).collect();
    let base = scan(flood.clone());
    assert_eq!(base.len(), MOST_FINDINGS + 1);
    assert_eq!(scan(format!("an edit\n{flood}")), base);
    assert_ne!(scan(flood + &line(999_999)), base);
    assert_eq!(scan(line(1).repeat(MOST_FINDINGS + 50)).len(), 1);
}
