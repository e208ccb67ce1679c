//! Narrows a search to the issues that the grant names.

use crate::effect::{IssueKey, Refusal};

/// A condition that holds for just these. Keys have no character that JQL treats specially.
pub fn any_of(projects: &[String], issues: &[IssueKey]) -> String {
    let issues: Vec<_> = issues.iter().map(ToString::to_string).collect();
    let lists = [("project", projects), ("issuekey", &issues)].into_iter();
    let clauses = lists
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(field, keys)| format!("{field} in (\"{}\")", keys.join("\", \"")));
    clauses.collect::<Vec<_>>().join(" OR ")
}

/// `(scope) AND (the client's condition)`, then the client's order.
pub fn confine(jql: &str, scope: &str) -> Result<String, Refusal> {
    let (condition, order) = split(jql).ok_or_else(|| {
        Refusal::ambiguous(
            "The search's quotes or parentheses do not match, so it can't be confined.",
        )
    })?;
    let confined = match condition.trim() {
        "" => format!("({scope}) {order}"),
        condition => format!("({scope}) AND ({condition}) {order}"),
    };
    Ok(confined.trim_end().to_owned())
}

/// At `ORDER BY`. `None` if the condition could break out of parentheses put around it.
fn split(jql: &str) -> Option<(&str, &str)> {
    let (mut depth, mut quote, mut order) = (0_usize, None, None);
    let mut characters = jql.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()?),
            (Some(open), _) if open == character => quote = None,
            (Some(_), '\n' | '\r') | (None, '\\') => return None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.checked_sub(1)?,
            (None, _) if depth == 0 && order.is_none() && starts_order(jql, at) => order = Some(at),
            (None, _) => {}
        }
    }
    (depth == 0 && quote.is_none()).then(|| jql.split_at(order.unwrap_or(jql.len())))
}

fn starts_order(jql: &str, at: usize) -> bool {
    let (before, rest) = jql.split_at(at);
    let after = |text: &'_ str, word: &str| {
        let (start, rest) = text.split_at_checked(word.len())?;
        let fits = start.eq_ignore_ascii_case(word)
            && rest.starts_with(|next: char| next.is_ascii_whitespace());
        fits.then(|| text.len() - rest.trim_ascii_start().len())
    };
    !before.ends_with(|last: char| last.is_alphanumeric() || last == '_')
        && after(rest, "order").is_some_and(|by| after(&rest[by..], "by").is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_stays_inside_its_parentheses() {
        for (jql, expected) in [
            ("", Some("(S)")),
            ("a = 1 OR b = 2", Some("(S) AND (a = 1 OR b = 2)")),
            ("order by key", Some("(S) order by key")),
            (
                "(a = 1)ORDER  BY b DESC",
                Some("(S) AND ((a = 1)) ORDER  BY b DESC"),
            ),
            (
                r#"a ~ "order by \") x""#,
                Some(r#"(S) AND (a ~ "order by \") x")"#),
            ),
            ("reorder by = 1", Some("(S) AND (reorder by = 1)")),
            ("a = 1) OR (b = 2", None),
            (r#"a = \") OR (b = \""#, None),
            ("a = ')", None),
            ("(a = 1", None),
        ] {
            assert_eq!(confine(jql, "S").ok().as_deref(), expected, "{jql}");
        }
    }
}
