//! The filter between the API and Traefik, in the ingress add-on's pod.
//!
//! Traefik serves an Ingress even where it cannot apply the access control that the Ingress asks for. So it is given
//! no access to the API. It reads from this filter, which hands it such an Ingress as one that answers 503.

mod access;
mod annotations;
mod feeds;
mod keys;
mod plan;
mod proxy;
mod status;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use tokio::sync::watch;

use self::feeds::Feeder;
pub use self::keys::Keys;
use self::proxy::Proxy;
pub use self::status::NOT_SERVED;
use self::status::StatusWriter;
use crate::server;
use crate::watch::Watches;

#[derive(Debug, clap::Args)]
pub struct Settings {
    #[arg(long)]
    listen: SocketAddr,
    #[command(flatten)]
    keys: Keys,
    /// The address or host name for the status of Ingresses that are served.
    #[arg(long)]
    publish: String,
    /// The controller that the add-on's IngressClass `nginx` names.
    #[arg(long)]
    nginx_controller: String,
}

pub async fn run(settings: Settings) -> Result<()> {
    let listener = server::listen(settings.listen).await?;
    let watches = Watches::in_cluster()?;
    // Helm's records of its releases are large, and no Ingress names one.
    let (ingresses, classes, secrets) = tokio::try_join!(
        watches.all::<Ingress>(),
        watches.all::<IngressClass>(),
        watches.labelled::<Secret>("owner!=helm")
    )?;
    let mut feeder = Feeder::default();
    let mut round = || {
        let plan = plan::make(&ingresses.state(), &classes.state(), &secrets, &settings.nginx_controller);
        (Arc::new(feeder.next(&plan, &secrets)), Arc::new(plan))
    };

    let (feeds, plan) = round();
    let ((feeds, to_traefik), (plans, mut to_writer)) = (watch::channel(feeds), watch::channel(plan));
    let proxy = Arc::new(Proxy::new(watches.client.clone(), settings.keys.token()?, to_traefik));
    let tls = settings.keys.acceptor()?;
    let judge = async {
        loop {
            watches.next_round(true).await;
            let (next, plan) = round();
            feeds.send_replace(next);
            plans.send_replace(plan);
        }
    };
    // Apart, so that a slow write holds up no change of what is served.
    let write_status = async {
        let writer = StatusWriter::new(watches.client.clone(), &settings.publish);
        loop {
            let plan = to_writer.borrow_and_update().clone();
            writer.write_status(&plan, &ingresses.state()).await;
            to_writer.changed().await?;
        }
    };
    tokio::select! {
        never = server::serve(listener, Some(tls), proxy) => never,
        never = judge => never,
        ended = write_status => ended,
    }
}
