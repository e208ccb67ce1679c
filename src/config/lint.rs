//! Warnings for settings that are valid, but expose more than they seem to.

use std::net::IpAddr;

use super::{ListenerSettings, Settings};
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
        let dead = self
            .proxy_out_of_jobs_reach()
            .map(|why| places.mistake("trust[0].issuer", why));
        let found = open.into_iter().chain(dead).chain(in_the_clear);
        found.map(|found| found.render(file, text)).collect()
    }

    /// Says so if CI jobs on other machines would be given a proxy on their own loopback.
    pub fn proxy_out_of_jobs_reach(&self) -> Option<&'static str> {
        let is_dead = !self.trust.is_empty()
            && self.advertise.is_none()
            && is_on_loopback(&self.listen)
            && self
                .listeners
                .iter()
                .any(ListenerSettings::is_remote_gateway);
        is_dead.then_some(
            "jobs on other machines would get a proxy on their own loopback; set `listen` and `advertise`, or have them exchange with --no-proxy",
        )
    }
}

pub(super) fn is_on_loopback(address: &str) -> bool {
    (address.rsplit_once(':')).is_some_and(|(host, _)| is_loopback(host))
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
