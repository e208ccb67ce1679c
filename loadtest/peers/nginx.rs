//! nginx as a reverse proxy to one origin. It reads no CONNECT, so it has less to do than the others.

use std::net::SocketAddr;

use anyhow::Result;

use super::{Proxy, fixed_front};
use crate::origin::{HOST, NGINX_BASICS, Origin, start_nginx};

pub async fn start(origin: &Origin, core: usize) -> Result<Proxy> {
    let (home, address, route) = fixed_front(origin)?;
    let process = start_nginx(home, Some(core), &settings(address, origin)).await?;
    Ok(Proxy::without_ledger(process, route))
}

fn settings(address: SocketAddr, origin: &Origin) -> String {
    let (upstream, credential) = (origin.address, &origin.credential);
    format!(
        r#"{NGINX_BASICS}
    access_log access.log combined buffer=64k;
    upstream origin {{ server {upstream}; keepalive 128; keepalive_requests 100000000; }}
    server {{
        listen {address} ssl backlog=4096;
        ssl_protocols TLSv1.3;
        ssl_certificate front.pem;
        ssl_certificate_key front.pem;
        ssl_session_tickets off;
        location / {{
            limit_except GET {{ deny all; }}
            proxy_pass https://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Authorization "Bearer {credential}";
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_name {HOST};
            proxy_ssl_verify on;
            proxy_ssl_trusted_certificate origin-ca.pem;
            proxy_buffers 8 64k;
            proxy_max_temp_file_size 0;
        }}
    }}
}}
"#
    )
}
