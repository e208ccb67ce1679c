//! Warnings for settings that are valid, but expose more than they seem to.

use std::net::IpAddr;

use super::Settings;
use crate::grant::Places;

impl Settings {
    /// `file` and `text` are those that the settings were read from.
    pub fn warnings(&self, file: &str, text: &str) -> Vec<String> {
        let places = Places::in_text(text);
        let host = self.listen.rsplit_once(':').map_or("", |(host, _)| host);
        let open = (!is_loopback(host) && self.tls.is_none()).then(|| {
            let message = "other machines can reach this, and task tokens come to it in plain HTTP";
            (places.mistake("listen", message)).help("set `tls`, or keep the network to it private")
        });
        let in_the_clear = self.services.iter().filter(|settings| {
            let origin = &settings.service.origin;
            settings.credential.is_some() && !origin.tls() && !is_loopback(origin.host())
        });
        let in_the_clear = in_the_clear.map(|settings| {
            let place = format!("services.{}.url", settings.service.name);
            let message = "this service's credential is sent unencrypted";
            (places.mistake(&place, message)).help("use an https:// URL")
        });
        let found = open.into_iter().chain(in_the_clear);
        found.map(|found| found.render(file, text)).collect()
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
