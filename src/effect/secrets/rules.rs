//! The built-in rules: fixed prefixes, the pattern that follows each, and what a placeholder is.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A 16,384-bit RSA key fits. A longer secret is reported by its first part.
pub const LONGEST_TAIL: usize = 16 * 1024;
/// The longest escape that may stand before a token: `\u0022`.
pub const LOOK_BEHIND: usize = 6;

/// `{"typ":"JWT","alg":"HS256"}`, a dot, and `{"iss":"effectgate`, as a JWT spells them.
const TASK_TOKEN: &str = "eyJ0eXAiOiJKV1QiLCJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJlZmZlY3RnYXRl";

/// Name, shape, prefixes, and the pattern of the rest. Lengths are loose where a vendor does not
/// promise one.
#[rustfmt::skip]
const TOKENS: &[(&str, Shape, &[&str], &str)] = &[
    ("task_token", Shape::Token, &[TASK_TOKEN], r"Ii[w-z][\w-]*\.[\w-]{43}"),
    ("github_token", Shape::Token, &["ghp_", "gho_", "ghu_", "ghr_"], "[[:alnum:]]{36,}"),
    ("github_token", Shape::Token, &["ghs_"], r"[[:alnum:]]{36,}|(\d+_)?eyJ[\w-]{8,200}\.[\w-]{8,1000}\.[\w-]{16,}"),
    ("github_token", Shape::Token, &["github_pat_"], r"\w{70,}"),
    ("gitlab_token", Shape::Word, &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-", "gloas-", "glagent-"], r"[\w-]{20,}(\.[0-9a-z]{2}\.?[0-9a-z]{9}|\.[0-9a-z]{9})?"),
    ("aws_access_key", Shape::Word, &["AKIA", "ASIA"], "[A-Z0-9]{16}"),
    ("aws_secret_key", Shape::Word, &["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY"], r#"[\\"' ]{0,16}[=:][\\"' ]{0,16}[[:alnum:]+/]{40}"#),
    ("google_api_key", Shape::Word, &["AIza"], r"[\w-]{35}"),
    ("google_oauth_secret", Shape::Token, &["GOCSPX-"], r"[\w-]{28,}"),
    ("google_access_token", Shape::Word, &["ya29."], r"([a-z]\.)?[\w-]{60,}"),
    ("slack_token", Shape::Token, &["xox"], r"[abeprs]-(\d{1,14}-){1,4}[[:alnum:]]{20,}"),
    ("slack_token", Shape::Word, &["xapp-"], r"\d-[A-Z0-9]{8,16}-\d{8,16}-[[:alnum:]]{32,}"),
    ("slack_webhook", Shape::Token, &["hooks.slack.com/services/"], "T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[[:alnum:]]{24,}"),
    ("stripe_key", Shape::Word, &["sk_live_", "rk_live_"], "[[:alnum:]]{24,}"),
    ("anthropic_key", Shape::Token, &["sk-ant-"], r"[a-z]{3,8}\d\d-[\w-]{40,}"),
    ("openai_key", Shape::Word, &["sk-"], r"(proj|svcacct|admin)-[\w-]{40,}|[[:alnum:]]{20}T3BlbkFJ[[:alnum:]]{20}"),
    ("openrouter_key", Shape::Token, &["sk-or-v1-"], "[0-9a-f]{64}"),
    ("npm_token", Shape::Word, &["npm_"], "[[:alnum:]]{36}"),
    ("pypi_token", Shape::Token, &["pypi-AgE"], r"[\w-]{60,}"),
    ("rubygems_token", Shape::Token, &["rubygems_"], "[0-9a-f]{48}"),
    ("hugging_face_token", Shape::Word, &["hf_"], "[[:alnum:]]{34}"),
    ("docker_token", Shape::Token, &["dckr_"], r"[po]at_[\w-]{27,}"),
    ("digitalocean_token", Shape::Token, &["dop_v1_"], "[0-9a-f]{64}"),
    ("sendgrid_key", Shape::Word, &["SG."], r"[\w-]{22}\.[\w-]{43}"),
    ("shopify_token", Shape::Token, &["shpat_"], "[[:xdigit:]]{32}"),
    ("vault_token", Shape::Word, &["hvs."], r"[\w-]{90,}"),
    ("private_key", Shape::Token, &["AGE-SECRET-KEY-1"], "[A-Z0-9]{58}"),
];

/// What lies between a key's lines once it is indented, quoted, escaped or commented out.
const GAP: &str = r#"([^[:alnum:]]|\\[nrt]|\\u000[aAdD]|&#x?[[:xdigit:]]{1,2};|[bur]["'])"#;
/// A base64 character, also as JSON encoders escape it.
const BASE64: &str = r"([[:alnum:]+/=]|\\/|\\u00[23][bBdD])";
/// The value of a header. It stops at two dashes, which bounds the work on a run of false keys.
const VALUE: &str = r"(-?[^\r\n\\-])*";

static PLACEHOLDER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let marks = "(?i:x{8}|example|placeholder|redacted|your[_-]?(api|token|key|secret))|0{16}$";
    compile(&format!("{marks}|^([a-z]+[_-]){{2,}}[a-z]+$"))
});
/// A key's comment may well say `example`, so only a blanked-out body counts.
static BLANKED_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| compile("x{32}|X{32}"));
static ENDS_IN_ESCAPE: LazyLock<Option<Regex>> =
    LazyLock::new(|| compile(r"(\\[nrt]|(%|\\x|\\u00)[[:xdigit:]]{2}|\[[0-9;]{0,4}m)$"));

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Distinctive wherever it stands.
    Token,
    /// Could occur by chance inside a longer run of letters and digits, so it must stand alone.
    Word,
    Key,
}

/// What must follow a prefix for it to be a secret.
#[derive(Clone)]
pub struct Tail {
    pub rule: &'static str,
    shape: Shape,
    /// Without one the prefix alone is a finding, so a pattern that fails to compile fails closed.
    pattern: Option<Regex>,
}

pub fn built_in() -> Vec<(Vec<u8>, Tail)> {
    let mut rules = Vec::new();
    for &(rule, shape, prefixes, pattern) in TOKENS {
        let tail = Tail::new(rule, shape, pattern);
        rules.extend(prefixes.iter().map(|&prefix| (prefix.into(), tail.clone())));
    }

    // A logged `Proxy-Authorization` header holds the task token in base64.
    let wrapped = Tail::new("task_token", Shape::Token, "[[:alnum:]+/]{40,}");
    let forms = super::base64_forms(TASK_TOKEN.as_bytes());
    rules.extend(forms.into_iter().map(|form| (form, wrapped.clone())));

    let label = "[A-Z0-9 ]{0,24}PRIVATE KEY( BLOCK)? ?-{4,5}";
    let header = format!("(Proc-Type|DEK-Info|Version|Comment|Charset):{VALUE}");
    let lines = format!("({GAP}*[[:alnum:]]{BASE64}{{39,}})+");
    let last_lines = format!("(({GAP}*{BASE64}+){{1,2}}{GAP}*-- ?END {label})?");
    let armoured = format!("{label}({GAP}*{header}){{0,6}}{lines}{last_lines}");
    let putty = format!(r"\d+{GAP}+({GAP}*{BASE64}{{20,}})+({GAP}*{BASE64}+{GAP}+Private-MAC)?");
    for (prefix, pattern) in [("BEGIN ", armoured), ("Private-Lines: ", putty)] {
        rules.push((
            prefix.into(),
            Tail::new("private_key", Shape::Key, &pattern),
        ));
    }
    rules
}

impl Tail {
    /// For one of the broker's credentials, where the prefix is the whole secret.
    pub fn known() -> Self {
        Self {
            rule: "known_credential",
            shape: Shape::Token,
            pattern: None,
        }
    }

    fn new(rule: &'static str, shape: Shape, pattern: &str) -> Self {
        let pattern = compile(&format!("^({pattern})"));
        Self {
            rule,
            shape,
            pattern,
        }
    }

    /// The whole secret that begins with `prefix`, if one does.
    pub fn extend(&self, bytes: &[u8], prefix: Range<usize>) -> Option<Range<usize>> {
        let Some(pattern) = &self.pattern else {
            return Some(prefix);
        };
        let alone = self.shape == Shape::Word;
        let before = &bytes[prefix.start.saturating_sub(LOOK_BEHIND)..prefix.start];
        let joined = |byte: Option<&u8>| alone && byte.is_some_and(u8::is_ascii_alphanumeric);
        if joined(before.last()) && !matches(&ENDS_IN_ESCAPE, before) {
            return None;
        }
        let rest = &bytes[prefix.end..bytes.len().min(prefix.end + LONGEST_TAIL)];
        let length = pattern.find(rest)?.end();
        (!joined(rest.get(length))).then_some(prefix.start..prefix.end + length)
    }

    pub fn is_placeholder(&self, tail: &[u8]) -> bool {
        match self.shape {
            Shape::Token | Shape::Word => matches(&PLACEHOLDER, tail),
            Shape::Key => matches(&BLANKED_KEY, tail),
        }
    }
}

fn compile(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u){pattern}")).ok()
}

fn matches(pattern: &Option<Regex>, bytes: &[u8]) -> bool {
    pattern.as_ref().is_some_and(|it| it.is_match(bytes))
}
