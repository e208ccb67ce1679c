//! The mirrors, repositories and servers of Maven's `settings.xml`.

use super::{Found, Machine, basic};

pub fn find(machine: &Machine) -> Vec<Found> {
    let files = [
        machine.home.join(".m2/settings.xml"),
        machine.etc.join("maven/settings.xml"),
    ];
    let text = without_comments(&files.map(|file| machine.read(file)).concat());
    let field = |element, name| {
        let written = elements(element, name).next()?.trim();
        let written = written
            .replace("&lt;", "<")
            .replace("&gt;", ">")
            .replace("&amp;", "&");
        Some(machine.expand(&written, "env."))
    };
    let found = |element| {
        let id = field(element, "id");
        let server = elements(&text, "server").find(|server| field(server, "id") == id);
        let login = |server| {
            Some(basic(
                &field(server, "username")?,
                &field(server, "password")?,
            ))
        };
        Some(Found {
            secret: server.and_then(login),
            ..Found::at(&field(element, "url")?, true)
        })
    };
    let all = ["mirror", "repository", "pluginRepository"].into_iter();
    // Maven's own settings block plain HTTP with a mirror that leads nowhere.
    all.flat_map(|name| elements(&text, name))
        .filter(|element| field(element, "blocked").is_none_or(|it| it != "true"))
        .filter_map(found)
        .collect()
}

/// The text inside each `<name>`. The format gives these elements no attributes and no nesting.
fn elements<'t>(text: &'t str, name: &str) -> impl Iterator<Item = &'t str> + use<'t> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let starts = text.split(&open).skip(1);
    let inside = starts.filter_map(|rest| Some(rest.split_once(&close)?.0));
    inside.collect::<Vec<_>>().into_iter()
}

fn without_comments(text: &str) -> String {
    let mut pieces = text.split("<!--");
    let start = pieces.next();
    let rest = pieces.filter_map(|piece| Some(piece.split_once("-->")?.1));
    start.into_iter().chain(rest).collect()
}
