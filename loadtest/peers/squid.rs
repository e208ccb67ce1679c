//! squid with `ssl_bump`, tuned as far as is fair.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;

use super::{Passage, Proxy};
use crate::client::Route;
use crate::origin::{HOST, Origin, authority};
use crate::process::{Home, free_address, output_of};

const CERTGEN: &str = "/usr/lib/squid/security_file_certgen";

pub async fn start(origin: &Origin, core: usize, passage: Passage) -> Result<Proxy> {
    let address = free_address()?;
    let ca = authority("squid CA")?;
    let mut home = Home::new()?;
    home.give_up_root()?;
    home.write("ca.pem", ca.pem() + &ca.key().serialize_pem())?;
    home.write("origin-ca.pem", &origin.ca_pem)?;
    home.write("hosts", format!("127.0.0.1 {HOST}\n"))?;
    home.write(
        "squid.conf",
        settings(home.path(), address, origin, passage),
    )?;

    let mut create_store = home.command(core, CERTGEN);
    create_store.args(["-c", "-s", "certificates", "-M", "4MB"]);
    output_of(create_store).await?;

    // The name keeps its shared memory apart from that of any other squid.
    let name = format!("loadtest{}", std::process::id());
    let mut squid = home.command(core, "squid");
    squid.args(["-N", "-d1", "-n", &name, "-f", "squid.conf"]);
    let mut process = home.spawn(&mut squid)?;
    process.wait_for("Accepting SSL bumped").await?;
    let route = match passage {
        Passage::Opaque => origin.end_to_end()?,
        _ => Route::new(origin.address, ca.pem().as_bytes())?,
    };
    let route = route.through(address, &[String::new()]);
    Ok(Proxy::without_ledger(process, route))
}

fn settings(home: &Path, address: SocketAddr, origin: &Origin, passage: Passage) -> String {
    let bump = if passage == Passage::Opaque {
        "none"
    } else {
        "bump"
    };
    let (home, port, credential) = (home.display(), origin.address.port(), &origin.credential);
    format!(
        r#"
http_port {address} ssl-bump tls-cert={home}/ca.pem generate-host-certificates=on dynamic_cert_mem_cache_size=16MB
sslcrtd_program {CERTGEN} -s {home}/certificates -M 4MB
sslcrtd_children 1 startup=1
tls_outgoing_options cafile={home}/origin-ca.pem default-ca=off
# Peeking first would cost a second handshake with the origin for each client.
ssl_bump {bump} all

acl origin dstdomain -n {HOST}
acl origin_port port {port}
http_access allow origin origin_port
http_access deny all
request_header_add Authorization "Bearer {credential}" origin

cache deny all
read_ahead_gap 256 KB
access_log stdio:{home}/access.log buffer-size=64KB
buffered_logs on
cache_log {home}/cache.log
pid_filename none
netdb_filename none
shutdown_lifetime 0 seconds

visible_hostname loadtest
hosts_file {home}/hosts
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
pinger_enable off
"#
    )
}
