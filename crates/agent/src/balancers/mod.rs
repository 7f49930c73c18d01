//! Services of type LoadBalancer. kube-proxy serves whatever address is in their status, so this mostly chooses one.

mod choice;

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::Patch;
use kube::runtime::events::{EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::net::{TcpListener, TcpStream};

use self::choice::Choice;
use crate::watch::Watches;

#[derive(Debug, Default, clap::Args)]
pub struct Settings {
    /// Addresses that every node answers for. Without them, Services get the nodes' own.
    #[arg(long)]
    pool: Option<Ipv4Net>,
    /// Ports of this node that are published on the user's machine, to be given out in place of addresses.
    #[arg(long, value_delimiter = ',')]
    published: Vec<u16>,
    /// Ports of the nodes' own addresses that no Service may take.
    #[arg(long, value_delimiter = ',')]
    reserved: Vec<i32>,
    /// kube-proxy makes every Service's address each node's own.
    #[arg(long)]
    ipvs: bool,
}

/// Where each published port leads.
type Relays = Arc<Mutex<BTreeMap<u16, SocketAddr>>>;

pub async fn run(settings: Settings) -> Result<()> {
    let watches = Watches::in_cluster()?;
    let (services, nodes) = tokio::try_join!(watches.all::<Service>(), watches.all::<Node>())?;
    let (events, relays) = (Recorder::new(watches.client.clone(), "kubewright-balancers".into()), Relays::default());
    for port in &settings.published {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).await.context(format!("port {port}"))?;
        tokio::spawn(relay(listener, *port, relays.clone()));
    }
    let mut told = HashMap::new();
    loop {
        let choices = choice::choose(&settings, services.state(), &nodes.state());
        *relays.lock().expect("never held across a panic") =
            choices.iter().flat_map(|(_, choice)| choice.iter().flat_map(|choice| choice.relays.clone())).collect();
        told.retain(|uid, _| choices.iter().any(|(service, _)| service.uid() == *uid));
        let mut succeeded = true;
        for (service, choice) in choices {
            let written = write(&watches.client, &service, choice.as_ref().unwrap_or(&Choice::default())).await;
            succeeded &= written.inspect_err(|error| tracing::warn!("{}: {error}", service.name_any())).is_ok();
            let (type_, reason, note) = match choice {
                Ok(choice) => (EventType::Normal, "EnsuredLoadBalancer", choice.note),
                Err(refusal) => (EventType::Warning, "SyncLoadBalancerFailed", refusal),
            };
            if told.insert(service.uid(), note.clone()).as_ref() != Some(&note) {
                crate::events::publish(&events, &service.object_ref(&()), type_, ["Balance", reason], note).await;
            }
        }
        watches.next_round(succeeded).await;
    }
}

async fn write(client: &Client, service: &Service, choice: &Choice) -> kube::Result<()> {
    let Some(patch) = choice.status_patch(service) else { return Ok(()) };
    let api = Api::<Service>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
    api.patch_status(&service.name_any(), &Default::default(), &Patch::Merge(patch)).await.map(drop)
}

async fn relay(listener: TcpListener, port: u16, relays: Relays) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let Some(target) = relays.lock().expect("never held across a panic").get(&port).copied() else { continue };
        tokio::spawn(async move {
            let mut server = TcpStream::connect(target).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
