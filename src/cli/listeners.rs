//! Opens the settings' `[[listeners]]` for `serve`.

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use crate::{
    admin::{Environment, exchange::Desk},
    config::Settings,
    ingress::Proxy,
};

/// Serves them until the result is dropped, and tells `environment` of the first reverse one.
pub async fn open(
    settings: &Settings,
    proxy: &Arc<Proxy>,
    proxy_address: SocketAddr,
    environment: &mut Environment,
) -> anyhow::Result<JoinSet<()>> {
    let opened = try_join_all(settings.listeners.iter().map(|listener| listener.open())).await?;
    environment.gateway = opened.iter().find_map(|opened| opened.gateway.clone());
    if let Some(why) = settings.proxy_out_of_jobs_reach() {
        eprintln!("warning: {why}");
    }
    let is_anywhere = proxy_address.ip().is_unspecified() && settings.advertise.is_none();
    let desk = Desk {
        proxy: proxy.clone(),
        environment: environment.clone(),
        proxy_port: is_anywhere.then_some(proxy_address.port()),
    };
    let (desk, mut accepting) = (desk.open(), JoinSet::new());
    for (listener, opened) in settings.listeners.iter().zip(opened) {
        let door = listener.door(&desk)?;
        eprintln!(
            "effectgate has a listener at {} ({listener})",
            opened.address
        );
        accepting.spawn(proxy.clone().serve(opened.listener, door));
    }
    Ok(accepting)
}
