//! HAProxy as a reverse proxy to one origin, or as a plain relay. It reads no CONNECT.

use anyhow::Result;

use super::{Passage, Proxy, fixed_front};
use crate::origin::{HOST, Origin};

pub async fn start(origin: &Origin, core: usize, passage: Passage) -> Result<Proxy> {
    let (home, address, mut route) = fixed_front(origin)?;
    let (upstream, credential) = (origin.address, &origin.credential);
    let way = if passage == Passage::Opaque {
        route = origin.end_to_end()?.through(address, &[]);
        format!("mode tcp\noption splice-auto\nbind {address}\nserver origin {upstream}")
    } else {
        format!(
            r#"mode http
option httplog
bind {address} ssl crt front.pem no-tls-tickets
http-request deny unless METH_GET
http-request set-header Authorization "Bearer {credential}"
http-reuse always
server origin {upstream} ssl verify required ca-file origin-ca.pem verifyhost {HOST}"#
        )
    };
    let settings = format!(
        r"
global
nbthread 1
maxconn 10500
no strict-limits
log stdout format raw local0

listen front
log global
timeout connect 10s
timeout client 300s
timeout server 300s
{way}
"
    );
    home.write("haproxy.cfg", settings)?;
    let mut haproxy = home.command(core, "haproxy");
    let mut process = home.spawn(haproxy.args(["-db", "-f", "haproxy.cfg"]))?;
    process.wait_until_listening(address).await?;
    Ok(Proxy::without_ledger(process, route))
}
