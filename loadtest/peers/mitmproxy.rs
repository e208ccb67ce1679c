//! mitmproxy's `mitmdump`, streaming large bodies.

use anyhow::Result;

use super::Proxy;
use crate::client::Route;
use crate::origin::{Origin, authority};
use crate::process::{Home, free_address};

pub async fn start(origin: &Origin, core: usize) -> Result<Proxy> {
    let (home, address, ca) = (Home::new()?, free_address()?, authority("mitmproxy CA")?);
    home.write("mitmproxy-ca.pem", ca.key().serialize_pem() + &ca.pem())?;
    home.write("origin-ca.pem", &origin.ca_pem)?;
    let mut mitmdump = home.command(core, "mitmdump");
    for setting in [
        "confdir=.".into(),
        format!("listen_host={}", address.ip()),
        format!("listen_port={}", address.port()),
        "ssl_verify_upstream_trusted_ca=origin-ca.pem".into(),
        "connection_strategy=lazy".into(),
        "stream_large_bodies=64k".into(),
        "block_list=/!~m GET/403".into(),
        format!(
            "modify_headers=/~q/Authorization/Bearer {}",
            origin.credential
        ),
    ] {
        mitmdump.args(["--set", &setting]);
    }
    let mut process = home.spawn(&mut mitmdump)?;
    process.wait_until_listening(address).await?;
    let route = Route::new(origin.address, ca.pem().as_bytes())?;
    let route = route.through(address, &[String::new()]);
    Ok(Proxy::without_ledger(process, route))
}
