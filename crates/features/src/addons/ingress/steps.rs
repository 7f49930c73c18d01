//! Fetching and installing the ingress add-on.

use futures::future::try_join_all;
use k8s_openapi::api::networking::v1::IngressClass;
use kube::Api;
use kw_cluster::api::{Answer, Object};
use kw_cluster::applied::{apply_stale, once, rolled_out};
use kw_cluster::evidence::with_evidence;
use kw_cluster::{ClusterState, Result};
use kw_engine::{Downloads, Info, Step, Task};
use kw_packages::{Artifact, Image};
use kw_spec::Node;

use super::{Fetched, Ingress, TRAEFIK, render};
use crate::addons::Addon;

pub struct Fetch;

impl Step for Fetch {
    fn info(&self) -> Info {
        Info::changes("fetch-ingress", "prepare the ingress controller's image").long()
    }

    fn needs(&self, _: &ClusterState, _: Option<&Node>) -> Result<Downloads> {
        Ok(Some(vec![Artifact::AddonImage(TRAEFIK)]))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (record, supply) = (task.context.record(), task.supply().await?);
        let mut fetched =
            Fetched { traefik: Some(supply.addon_image(TRAEFIK, record.architecture).await?), filter: None };
        if let Some(payload) = record.payload.as_ref().filter(|payload| !payload.has_ingress_filter) {
            let known = record.addons.get::<Fetched>().filter;
            fetched.filter = Some(supply.agent_image(known, payload.order(), |other| other.has_ingress_filter).await?);
        }
        task.context.amend(|record| record.addons.set(&fetched))
    }
}

pub struct Install;

impl Step for Install {
    fn info(&self) -> Info {
        Info::changes("install-ingress", "install the ingress controller")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let record = context.record();

        // Starting a cluster takes nothing from the cache.
        if render::filter_image(&record).is_none() {
            let name = &record.spec.name;
            task.warn(format!(
            "the ingress add-on serves Ingresses whose access control it cannot apply; update it with `kubewright install addon ingress --name {name}`"
        ));
            return Ok(());
        }
        let work = async {
            if let Some(image) = render::extra_filter_image(&record) {
                spread_filter(task, &image).await?;
            }
            let class =
                Api::<IngressClass>::all(context.api()?).get_opt("nginx").await.doing("read IngressClass nginx")?;
            let other = class.and_then(|class| class.spec?.controller).filter(|name| name != render::NGINX_CONTROLLER);
            other.iter().for_each(|name| {
                task.warn(format!("IngressClass nginx is {name}'s, so only IngressClass traefik is served"))
            });
            apply_stale(context, &render::objects(&record, other.is_none())).await
        };
        once(context, Ingress.mark(&record), work).await
    }
}

/// The nodes that the command is not about run the add-on too.
async fn spread_filter(task: &Task<'_>, image: &Image) -> Result<()> {
    let record = task.context.record();
    let nodes =
        record.spec.nodes.iter().filter(|node| record.placement(node).has_joined() && task.context.has_reached(node));
    let give = async |node| {
        let (site, image) = (task.session_on(node).await?, image.on_node(record.registries.site.as_ref()));
        site.install_images(site.view()?.payload, vec![image], None).await
    };
    try_join_all(nodes.map(give)).await.map(drop)
}

pub struct AwaitReady;

impl Step for AwaitReady {
    fn info(&self) -> Info {
        Info::waits("await-ingress", "wait for the ingress controller to be ready")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let record = context.record();
        let mut objects = render::objects(&record, true);
        objects.retain(Object::is_workload);
        let ready = rolled_out(context, "the ingress controller", &objects).await;
        match render::nodes(&record).first() {
            Some(node) => with_evidence(context, node, ready).await,
            None => ready,
        }
    }
}
