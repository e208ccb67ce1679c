//! The review page, by curl and in Chromium.

mod browser;
mod decisions;
mod login;

use serde_json::Value;

use crate::support::*;

/// More keys of the table can be appended.
const REVIEW: &str = "[review]\nlisten = '127.0.0.1:0'\n";

fn page_url(broker: &Broker) -> String {
    let log = broker.log();
    let rest = log.split_once("review page is at ").unwrap().1;
    rest.split_once(';').unwrap().0.to_owned()
}

fn new_key(broker: &Broker, name: &str) -> String {
    let added = broker.cli(&format!("approver add {name} --json"));
    fields(&serde_json::from_str(&added).unwrap(), &["key"])
}

/// The page of the request that a task made last.
fn latest_request(broker: &Broker) -> String {
    let all: Vec<Value> = serde_json::from_str(&broker.cli("approvals list --json")).unwrap();
    format!("/requests/{}", fields(all.last().unwrap(), &["id"]))
}

/// A service whose writes need approval, and the page.
fn gated_api(review: &str) -> Api {
    let (settings, rules) = (
        format!("{REVIEW}{review}"),
        format!("{RULES}approve = true"),
    );
    Api::with(&settings, &rules, numbered())
}

/// Someone with curl and a cookie jar.
struct Visitor {
    url: String,
    shell: Shell,
}

impl Visitor {
    fn at(broker: &Broker) -> Self {
        let (url, shell) = (page_url(broker), Shell::new());
        Self { url, shell }
    }

    #[track_caller]
    fn approver(broker: &Broker, name: &str) -> Self {
        let visitor = Self::at(broker);
        visitor.log_in(name, &new_key(broker, name)).is(303);
        visitor
    }

    fn log_in(&self, name: &str, key: &str) -> Reply {
        self.post("/login", &format!("name={name}&key={key}"))
    }

    fn get(&self, path: &str) -> Reply {
        self.curl("", path)
    }

    /// As a browser posts one of the page's own forms.
    fn post(&self, path: &str, form: &str) -> Reply {
        self.curl(&format!("-H 'Origin: {}' -d '{form}'", self.url), path)
    }

    fn curl(&self, options: &str, path: &str) -> Reply {
        let url = &self.url;
        (self.shell).curl(&format!("-b jar -c jar {options} '{url}{path}'"))
    }

    /// The hidden fields of a request's form, as they are now.
    #[track_caller]
    fn form(&self, path: &str) -> String {
        let page = self.get(path).is(200).text();
        let [token, asked_at] = ["token", "asked_at"].map(|name| {
            let rest = page.split_once(&format!("name=\"{name}\" value=\""));
            rest.unwrap().1.split_once('"').unwrap().0
        });
        format!("token={token}&asked_at={asked_at}")
    }

    #[track_caller]
    fn decide(&self, path: &str, verdict: &str) {
        let form = format!("{}&verdict={verdict}", self.form(path));
        self.post(path, &form).is(303);
    }
}
