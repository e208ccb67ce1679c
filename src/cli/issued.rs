//! Prints a new grant, for `grant issue` and `exchange` alike.

use std::io::Write;

use crate::{
    admin::api::IssuedGrant,
    effect::{quoted, shell_word},
};

/// As shell exports, unless there is `json` to print instead.
pub fn print_issued(
    issued: &IssuedGrant,
    json: Option<&impl serde::Serialize>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    if let Some(json) = json {
        warn(issued);
        return super::print_json(json, out);
    }
    // No `#` comment: an unquoted `eval $(...)` would make the rest one line with it.
    for (name, value) in variables(issued) {
        writeln!(out, "export {name}={}", shell_word(&value))?;
    }
    announce(issued);
    Ok(())
}

pub fn variables(issued: &IssuedGrant) -> Vec<(String, String)> {
    let mut variables = vec![("EFFECTGATE_GRANT".to_owned(), issued.grant.to_string())];
    if !issued.base_urls.is_empty() {
        variables.push(("EFFECTGATE_TOKEN".into(), issued.token.clone()));
    }
    for (service, url) in &issued.base_urls {
        // A host that only the grant names is called by its origin.
        let name = service.rsplit("://").next().unwrap_or_default();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        variables.push((
            format!("EFFECTGATE_URL_{}", name.to_ascii_uppercase()),
            url.clone(),
        ));
    }
    variables.extend(issued.env.clone());
    variables
}

pub fn announce(issued: &IssuedGrant) {
    warn(issued);
    let task = quoted(issued.task.as_str());
    eprintln!(
        "Issued {} for attempt {} of {task}, until {:.0}.",
        issued.grant, issued.attempt, issued.expires_at
    );
    if !issued.base_urls.is_empty() {
        eprintln!("Base URLs, with $EFFECTGATE_TOKEN as the key:");
    }
    for (service, url) in &issued.base_urls {
        eprintln!("  {service}: {url}");
    }
}

fn warn(issued: &IssuedGrant) {
    for warning in &issued.warnings {
        eprintln!("warning: {warning}");
    }
}
