//! Narrows one `[[http]]` rule, and makes rules of what was observed.

use toml::Table;

use super::{
    Lesson,
    sheet::{Sheet, is_plain_name},
    usage::Usage,
    used::{Literals, Used},
};
use crate::{
    effect::{Origin, Service},
    grant::{Grant, HttpRule, Preset, Route},
};

/// False if the rule was not used at all.
pub fn narrow(sheet: &mut Sheet<'_>, grant: &Grant, rule: &HttpRule, usage: &Usage) -> bool {
    // Taking a route out of one rule can hand its requests to a broader one beside it.
    let peers = grant
        .http
        .iter()
        .filter(|peer| peer.service == rule.service);
    let mut peers = peers.filter_map(|peer| usage.rules.get(&*peer.place));
    if usage.entangled.contains(&rule.service.name) {
        sheet.doubt("read", "and `write` stay as they were: the labels or rates of several rules bear on the same requests.");
        return true;
    }
    if peers.any(|used| {
        [&used.reads, &used.writes, &used.websockets]
            .iter()
            .any(|routes| routes.is_partial)
    }) {
        sheet.doubt(
            "read",
            "and `write` stay as they were: the task used too many or too long paths to list.",
        );
        return true;
    }
    let Some(used) = usage.rules.get(&*rule.place) else {
        return false;
    };
    narrow_routes(sheet, "read", "", &used.reads);
    narrow_routes(sheet, "write", "", &used.writes);
    narrow_routes(sheet, "websocket", "GET ", &used.websockets);
    sheet.keep_entries("redirects", |host| {
        let host = Origin::parse(
            true,
            host.trim_start_matches("https://").trim_end_matches('/'),
        );
        host.is_ok_and(|host| usage.followed.contains(host.host()))
    });
    sheet.keep_if("mcp", used.keys.contains("mcp"));
    if let Some(mcp) = &mut sheet.below("mcp") {
        narrow_tools(mcp, used);
    }
    let writes = used.needed("max_writes");
    sheet.table.remove("max_writes");
    sheet
        .table
        .extend((writes > 0).then(|| ("max_writes".into(), writes.into())));
    true
}

/// `method` is that of a list whose entries have none.
fn narrow_routes(sheet: &mut Sheet<'_>, key: &str, method: &str, used: &Literals) {
    let route = |text: &str| format!("{method}{text}").parse::<Route>().ok();
    let exact = Vec::from_iter(used.known.iter().filter_map(|text| route(text)));
    sheet.keep_entries(key, |pattern| {
        route(pattern).is_some_and(|pattern| exact.iter().any(|one| one.is_within(&pattern)))
    });
    sheet.set_list(key, used.known.iter().cloned());
}

fn narrow_tools(mcp: &mut Sheet<'_>, used: &Used) {
    for key in ["prompts", "resources"] {
        mcp.keep_if(key, used.keys.contains(key));
    }
    let lists = [("read", &used.names), ("write", &used.written_tools)];
    let is_plain =
        |tools: &Literals| !tools.is_partial && tools.known.iter().all(|name| is_plain_name(name));
    if lists.iter().all(|(_, tools)| is_plain(tools)) {
        for (key, tools) in lists {
            mcp.keep_entries(key, |tool| {
                tool.contains('*') && !tools.known.is_empty() || tools.known.contains(tool)
            });
            mcp.set_list(key, tools.known.iter().cloned());
        }
    }
}

/// An observed read had no credential and was closed by any label. Its rule must be no wider.
pub fn add_observed(top: &mut Sheet<'_>, lesson: &Lesson<'_>, usage: &Usage, labels: &[String]) {
    for name in &usage.read_public {
        top.add_entry("read_public", name.as_str());
    }
    for (name, (service, routes)) in &usage.observed {
        let closing = Table::from_iter(
            (!labels.is_empty()).then(|| ("deny_after".into(), labels.to_vec().into())),
        );
        if lesson.credentialed.contains(name) {
            let some = Vec::from_iter(routes.known.iter().take(20).map(String::as_str)).join(", ");
            top.notes.doubts.push(format!(
                "{name} was read without its credential. A rule would send it, so none is drafted for: {some}"
            ));
        } else if Preset::of(service.kind).is_some() {
            let name = name.split('+').next().unwrap_or_default();
            top.add_entry("use", name);
            if !closing.is_empty()
                && let toml::Value::Table(all) =
                    top.table.entry("preset").or_insert(Table::new().into())
            {
                all.insert(name.into(), closing.into());
            }
        } else {
            top.add_entry("http", observed_rule(service, routes, closing));
            if routes.is_partial {
                top.notes.doubts.push(format!(
                    "{name} was read at more paths than are listed; write a pattern for them."
                ));
            }
        }
    }
}

fn observed_rule(service: &Service, routes: &Literals, closing: Table) -> Table {
    let mut rule = Table::new();
    match service.declared {
        true => rule.insert("service".into(), (*service.name).into()),
        false => rule.insert("host".into(), service.origin.authority().to_string().into()),
    };
    rule.insert(
        "read".into(),
        Vec::from_iter(routes.known.iter().cloned()).into(),
    );
    rule.extend(closing);
    rule
}
