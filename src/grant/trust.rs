//! Trust rules: which CI jobs get a grant, and what is filled into it.

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use serde_json::{Map, Value};

use super::GrantSource;
use crate::effect::quoted;

/// An identity token's claims.
pub type Claims = Map<String, Value>;

#[derive(Clone)]
pub struct TrustRule {
    pub place: Arc<str>,
    pub audience: String,
    /// Each claim must match one of its patterns.
    pub claims: BTreeMap<String, Vec<ClaimPattern>>,
    pub template: String,
    /// The template's values, in which `${NAME}` stands for a claim.
    pub set: BTreeMap<String, String>,
    /// The template's values that the job gives, each with the pattern that all of it must match.
    pub inputs: BTreeMap<String, Regex>,
}

/// `*` stays within a segment, and `**` spans segments.
#[derive(Clone)]
pub struct ClaimPattern {
    text: String,
    regex: Regex,
}

impl TrustRule {
    /// The grant for a job. The error says which part does not fit, but not what would.
    pub fn grant_for(
        &self,
        claims: &Claims,
        inputs: &BTreeMap<String, String>,
    ) -> Result<GrantSource, String> {
        let audience = claims.get("aud").unwrap_or(&Value::Null);
        let audiences = (audience.as_array()).map_or(std::slice::from_ref(audience), Vec::as_slice);
        if !audiences.iter().any(|audience| *audience == self.audience) {
            return Err(format!(
                "the audience is {}",
                quoted(&text(claims, "aud").unwrap_or(audience.to_string()))
            ));
        }
        let claim = |name: &str| text(claims, name).ok_or(format!("the token has no claim {name}"));
        for (name, patterns) in &self.claims {
            let value = claim(name)?;
            if !patterns
                .iter()
                .any(|pattern| pattern.regex.is_match(&value))
            {
                return Err(format!("the claim {name} is {}", quoted(&value)));
            }
        }
        self.check_inputs(inputs)?;
        let mut values = inputs.clone();
        for (name, value) in &self.set {
            let mut filled = String::new();
            for (before, name) in pieces(value) {
                filled += before;
                filled += &name.map_or(Ok(String::new()), claim)?;
            }
            values.insert(name.clone(), filled);
        }
        let text = self.template.clone();
        Ok(GrantSource { text, values })
    }

    /// Whether only one owner's repositories can match. A workflow's or a branch's name is anyone's.
    pub fn names_an_owner(&self) -> bool {
        let mut claims = self.claims.iter();
        claims.any(|(name, patterns)| patterns.iter().all(|pattern| pattern.fixes_owner(name)))
    }

    fn check_inputs(&self, inputs: &BTreeMap<String, String>) -> Result<(), String> {
        if let Some(name) = inputs.keys().find(|name| !self.inputs.contains_key(*name)) {
            return Err(format!("the job may not set {}", quoted(name)));
        }
        for (name, pattern) in &self.inputs {
            let value = inputs.get(name);
            let value = value.ok_or(format!("the job must give --set {name}=VALUE"))?;
            if !pattern.is_match(value) {
                return Err(format!("{name} may not be {}", quoted(value)));
            }
        }
        Ok(())
    }
}

impl ClaimPattern {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        let escaped = text.split("**").map(|part| {
            let literals = part.split('*').map(regex::escape);
            Vec::from_iter(literals).join("[^/]*")
        });
        Ok(Self {
            regex: whole(&Vec::from_iter(escaped).join(".*"))?,
            text: text.into(),
        })
    }

    /// GitLab's `job_project_*` claims are left out: in a merge request from a fork they name the target.
    fn fixes_owner(&self, claim: &str) -> bool {
        let literal = self.text.split('*').next().unwrap_or_default();
        let is_exact = literal == self.text;
        match claim {
            "repository_id"
            | "repository_owner"
            | "repository_owner_id"
            | "enterprise"
            | "enterprise_id"
            | "project_id"
            | "namespace_id" => is_exact,
            "repository" | "workflow_ref" | "project_path" | "namespace_path" => {
                is_exact || literal.contains('/')
            }
            // Its form is the repository's own choice, so only the usual start says whose it is.
            "sub" => (literal.split_once(':')).is_some_and(|(kind, rest)| {
                matches!(kind, "repo" | "project_path") && rest.contains('/')
            }),
            _ => false,
        }
    }
}

/// A regular expression that matches only all of a text.
pub fn whole(pattern: &str) -> Result<Regex, regex::Error> {
    // By itself first, so that no stray bracket can close the group.
    Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")))
}

/// A claim as text. Issuers give ids and flags as strings or as JSON's own.
pub fn text(claims: &Claims, name: &str) -> Option<String> {
    match claims.get(name)? {
        Value::String(text) => Some(text.clone()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
        _ => None,
    }
}

/// Each stretch of plain text, with the `${NAME}` that follows it.
pub fn pieces(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    text.split_inclusive('}').map(|piece| {
        let named = piece
            .strip_suffix('}')
            .and_then(|open| open.split_once("${"));
        named.map_or((piece, None), |(before, name)| (before, Some(name)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_literal_owner_narrows_a_public_issuer() {
        for (claim, pattern, narrows) in [
            ("repository", "acme/*", true),
            ("repository", "acme*", false),
            ("repository", "*/parser", false),
            ("repository_owner", "acme", true),
            ("repository_owner_id", "1*", false),
            ("project_path", "acme/**", true),
            ("namespace_path", "acme**", false),
            ("sub", "repo:acme@1/**", true),
            ("sub", "project_path:acme/**", true),
            ("sub", "repo:**", false),
            ("sub", "job_workflow_ref:acme/ci/a.yml@main", false),
            ("job_workflow_ref", "acme/ci/a.yml@main", false),
            ("job_project_path", "acme/parser", false),
            ("ref", "refs/heads/main", false),
        ] {
            let pattern = ClaimPattern::new(pattern).unwrap();
            assert_eq!(pattern.fixes_owner(claim), narrows, "{}", pattern.text);
        }
    }

    #[test]
    fn a_pattern_has_no_special_character_but_the_star() {
        for (pattern, value, matches) in [
            ("acme/*", "acme/parser", true),
            ("acme/*", "acme/tools/parser", false),
            ("acme/**", "acme/tools/parser", true),
            ("acme/parser", "acme/parser\n", false),
            ("acme/parser", "not-acme/parser", false),
            ("a.b|c", "c", false),
        ] {
            let found = ClaimPattern::new(pattern).unwrap().regex.is_match(value);
            assert_eq!(found, matches, "{pattern} {value}");
        }
        assert!(whole("1)|(.*").is_err());
    }
}
