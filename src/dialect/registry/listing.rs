//! Which page of a registry would link to a file that is served from elsewhere, and whether it does.
//!
//! The file's own name leads to the page. So an install from a lockfile or a cache needs no
//! earlier request, and the pages that clients read are streamed untouched.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;
use serde::Deserialize;

use crate::effect::{Origin, Service, ServiceKind, Target, decoded, resolve};

/// An anchor's or a `<base>`'s address, in any of HTML's three kinds of quoting.
static HREF: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?i-u:<(a|base)\s)(?:[^<>"']|"[^"]*"|'[^']*')*?(?i-u:\bhref\s*=\s*)(?:"([^"]*)"|'([^']*)'|([^ \t\r\n>]+))"#).ok()
});

pub struct Listing {
    kind: ServiceKind,
    /// On the service's origin.
    pub page: Target,
    pub accept: &'static str,
    file: (Origin, Target),
}

#[derive(Deserialize)]
struct PythonPage {
    files: Vec<PythonFile>,
}

#[derive(Deserialize)]
struct PythonFile {
    url: String,
}

#[derive(Deserialize)]
struct Packument {
    versions: HashMap<String, Version>,
}

#[derive(Deserialize)]
struct Version {
    #[serde(default)]
    dist: Dist,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dist {
    tarball: String,
}

#[derive(Deserialize)]
struct CargoConfig {
    dl: String,
}

impl Listing {
    /// `None` if no page of this registry could list such a file.
    pub fn of(service: &Service, origin: &Origin, target: &Target) -> Option<Self> {
        let path = decoded(target.path());
        let (page, accept) = match service.kind {
            ServiceKind::Pip => (
                format!("{}/", python_project(path.rsplit('/').next()?)?),
                "application/vnd.pypi.simple.v1+json, text/html;q=0.1",
            ),
            ServiceKind::Npm => (
                npm_package(&path)?.replace('/', "%2f"),
                "application/vnd.npm.install-v1+json, application/json;q=0.8",
            ),
            ServiceKind::Cargo => ("config.json".into(), "application/json"),
            _ => return None,
        };
        Some(Self {
            kind: service.kind,
            page: Target::from_text(&format!("{}/{page}", service.prefix)).ok()?,
            accept,
            file: (origin.clone(), target.clone()),
        })
    }

    /// The file's target with the query that the page gives it, which may be a fresh signature.
    /// `at` is where the page was found.
    pub fn find(&self, at: &(Origin, Target), page: &[u8]) -> Option<Target> {
        let page = String::from_utf8_lossy(page);
        match self.kind {
            ServiceKind::Pip if page.trim_start().starts_with('{') => {
                let files = serde_json::from_str::<PythonPage>(&page).ok()?.files;
                files
                    .iter()
                    .find_map(|file| self.python_file(at, &file.url))
            }
            ServiceKind::Pip => self.in_html(at.clone(), &page),
            ServiceKind::Npm => {
                let versions = serde_json::from_str::<Packument>(&page).ok()?.versions;
                (versions.values()).find_map(|it| self.same(resolve(at, &it.dist.tarball)?))
            }
            _ => self.by_template(&serde_json::from_str::<CargoConfig>(&page).ok()?.dl),
        }
    }

    fn in_html(&self, mut base: (Origin, Target), page: &str) -> Option<Target> {
        HREF.as_ref()?.captures_iter(page).find_map(|tag| {
            let link = tag.iter().skip(2).flatten().next()?.as_str();
            let link = link.replace("&#43;", "+").replace("&amp;", "&");
            if tag[1].eq_ignore_ascii_case("a") {
                return self.python_file(&base, &link);
            }
            base = resolve(&base, &link)?;
            None
        })
    }

    /// Beside each file may stand its metadata (PEP 658).
    fn python_file(&self, at: &(Origin, Target), link: &str) -> Option<Target> {
        let (origin, mut target) = resolve(at, link)?;
        if self.file.1.path().ends_with(".metadata") {
            let beside = Target::from_text(&format!("{}.metadata", target.path())).ok()?;
            target = beside.with_query(target.query().unwrap_or_default()).ok()?;
        }
        self.same((origin, target))
    }

    /// Clients differ in what they escape, such as the `+` of a local version.
    fn same(&self, (origin, target): (Origin, Target)) -> Option<Target> {
        (origin == self.file.0 && decoded(target.path()) == decoded(self.file.1.path()))
            .then_some(target)
    }

    /// Cargo's index gives one pattern for the addresses of all its crates.
    fn by_template(&self, template: &str) -> Option<Target> {
        const MARKERS: [(&str, &str); 5] = [
            ("{crate}", "[A-Za-z0-9_-]{1,64}"),
            ("{version}", "[0-9](?:[A-Za-z0-9.+-]|%2B){0,127}"),
            ("{prefix}", "[A-Za-z0-9_-]{1,2}(?:/[A-Za-z0-9_-]{1,2})?"),
            ("{lowerprefix}", "[a-z0-9_-]{1,2}(?:/[a-z0-9_-]{1,2})?"),
            ("{sha256-checksum}", "[0-9a-f]{64}"),
        ];
        let (origin, target) = &self.file;
        let start = template
            .match_indices('/')
            .nth(2)
            .map_or(template.len(), |(at, _)| at);
        let (host, path) = template.split_at(start);
        let path = match MARKERS.iter().any(|(marker, _)| path.contains(marker)) {
            true => path.to_owned(),
            false => format!(
                "{}/{{crate}}/{{version}}/download",
                path.trim_end_matches('/')
            ),
        };
        if Origin::of(&host.parse().ok()?).ok()? != *origin {
            return None;
        }
        let pattern = MARKERS
            .iter()
            .fold(regex::escape(&path), |pattern, (marker, stands_for)| {
                pattern.replace(&regex::escape(marker), stands_for)
            });
        // With a final slash in the template, cargo sends two.
        let asked = target.to_string().replace("//", "/");
        let fits = Regex::new(&format!("^{pattern}$")).ok()?.is_match(&asked);
        fits.then(|| target.clone())
    }
}

/// The normalised name (PEP 503) that a wheel's or a source archive's file name starts with.
fn python_project(file: &str) -> Option<String> {
    let file = file.strip_suffix(".metadata").unwrap_or(file);
    let name = match file.strip_suffix(".whl") {
        Some(wheel) => wheel.split_once('-')?.0,
        None => {
            let endings = [".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz", ".tar"];
            let stem = endings.iter().find_map(|end| file.strip_suffix(end))?;
            let starts_version =
                |at: &usize| stem[at + 1..].starts_with(|it: char| it.is_ascii_digit());
            &stem[..stem
                .rmatch_indices('-')
                .map(|(at, _)| at)
                .find(starts_version)?]
        }
    };
    let words: Vec<_> = name
        .split(['-', '_', '.'])
        .filter(|word| !word.is_empty())
        .collect();
    let is_plain = words
        .iter()
        .all(|word| word.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    (is_plain && !words.is_empty()).then(|| words.join("-").to_ascii_lowercase())
}

/// From `…/NAME/-/FILE.tgz`, or from the `/download/@SCOPE/NAME/VERSION/HASH` of a forge's registry.
fn npm_package(path: &str) -> Option<String> {
    let name = match path.rsplit_once("/-/") {
        Some((package, _)) => {
            let mut segments = package.rsplit('/');
            let (name, scope) = (segments.next()?, segments.next());
            scope
                .filter(|scope| scope.starts_with('@'))
                .map_or(name.into(), |scope| format!("{scope}/{name}"))
        }
        None => {
            let (scope, rest) = path.split_once("/download/@")?.1.split_once('/')?;
            format!("@{scope}/{}", rest.split('/').next()?)
        }
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"@/-_.".contains(&byte);
    let is_name = !name.is_empty() && name != "-" && name.bytes().all(is_plain);
    is_name.then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The page that is asked for, and what is then sent.
    fn listed(kind: ServiceKind, path: &str, page: &str) -> Option<(String, Option<String>)> {
        let origin = |host| Origin::parse(true, host).unwrap();
        let service = Service::declared("r", kind, origin("index.test"), "/i".into());
        let listing = Listing::of(
            &service,
            &origin("files.test"),
            &Target::from_text(path).unwrap(),
        )?;
        let found = listing.find(&(service.origin, listing.page.clone()), page.as_bytes());
        Some((listing.page.to_string(), found.map(|it| it.to_string())))
    }

    #[test]
    fn a_files_name_leads_to_its_page() {
        use ServiceKind::{Npm, Pip};
        for (kind, path, page) in [
            (
                Pip,
                "/a/Foo_Bar-1.0-py3-none-any.whl.metadata",
                Some("/i/foo-bar/"),
            ),
            (Pip, "/zope.a-2to3-1.0.tar.gz", Some("/i/zope-a-2to3/")),
            (Pip, "/a/notes.txt", None),
            (Pip, "/a%3Fb-1.0.zip", None),
            (Npm, "/r/@a/b/-/@a/b-1.0.0.tgz", Some("/i/@a%2fb")),
            (Npm, "/r/b/-/b-1.0.0.tgz", Some("/i/b")),
            (Npm, "/download/@a/b/1.0.0/9f", Some("/i/@a%2fb")),
            (Npm, "/-/-/x", None),
        ] {
            assert_eq!(
                listed(kind, path, "").map(|(page, _)| page).as_deref(),
                page,
                "{path}"
            );
        }
    }

    #[test]
    fn only_what_the_page_links_to_is_found() {
        use ServiceKind::{Cargo, Pip};
        let html = r#"<base href="//files.test/d/e/"><A data-requires-python=">=3" HREF='../a-1%2Bx.zip?s=1&amp;t=2#sha256=0'>"#;
        let json = r#"{"files": [{"url": "https://files.test/a-1.zip"}, {"url": "/a-2.zip"}]}"#;
        let plain = r#"{"dl": "https://files.test/c"}"#;
        let marked = r#"{"dl": "https://files.test/{lowerprefix}/{crate}-{version}.crate"}"#;
        for (kind, path, page, sent) in [
            (
                Pip,
                "/d/a-1+x.zip?s=mine",
                html,
                Some("/d/a-1%2Bx.zip?s=1&t=2"),
            ),
            (Pip, "/d/e/a-1+x.zip", html, None),
            (Pip, "/a-1.zip.metadata", json, Some("/a-1.zip.metadata")),
            (Pip, "/a-2.zip", json, None),
            (
                Cargo,
                "/c/a/1.0.0/download",
                plain,
                Some("/c/a/1.0.0/download"),
            ),
            (Cargo, "/c/a/1.0.0/download?x", plain, None),
            (Cargo, "/other/a/1.0.0/download", plain, None),
            (
                Cargo,
                "/se/rd/serde-1.0.0.crate",
                marked,
                Some("/se/rd/serde-1.0.0.crate"),
            ),
            (
                Cargo,
                "/c/a/1.0.0/download",
                r#"{"dl": "https://other.test/c"}"#,
                None,
            ),
        ] {
            assert_eq!(
                listed(kind, path, page).unwrap().1.as_deref(),
                sent,
                "{path}"
            );
        }
    }
}
