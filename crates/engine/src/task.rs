//! What a step has to work with while it runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use kw_agent::node::ActivateServices;
use kw_cluster::render::{Change, Component, NodeView};
use kw_cluster::{ClusterState, Context, Facts, Result};
use kw_host::{File, Host};
use kw_packages::{Builder, Fetcher, NodeAgent, NodeImage, PackageSet, Progress};
use kw_spec::Node;

#[derive(Debug, Clone)]
pub enum Event {
    Started,
    Progress(Progress),
    Warning(String),
    Done(Duration),
    Failed,
}

pub struct Task<'a> {
    pub context: &'a Context,
    pub node: Option<Node>,
    pub report: Arc<dyn Fn(Event) + Send + Sync>,
    /// The step has said what it takes from the cache.
    pub may_download: bool,
}

/// A running node, for a step to work on.
pub struct NodeSession<'a> {
    pub task: &'a Task<'a>,
    pub context: &'a Context,
    pub state: Arc<ClusterState>,
    pub node: Node,
    pub facts: Arc<Facts>,
    pub host: Arc<dyn Host>,
    pub agent: NodeAgent,
}

impl Task<'_> {
    pub fn node(&self) -> &Node {
        self.node.as_ref().expect("the plan gives this kind of step a node")
    }

    pub fn warn(&self, message: String) {
        (self.report)(Event::Warning(message));
    }

    pub async fn session(&self) -> Result<NodeSession<'_>> {
        self.session_on(self.node()).await
    }

    pub async fn session_on(&self, node: &Node) -> Result<NodeSession<'_>> {
        let (context, facts) = (self.context, self.context.facts(node).await?);
        Ok(NodeSession {
            task: self,
            context,
            state: context.state(),
            node: node.clone(),
            facts,
            host: context.host(node),
            agent: context.agent(node),
        })
    }

    /// The cache, with the means to fill it. A step that has not said what it needs would leave that out of bundles.
    pub async fn fetcher(&self) -> Result<Fetcher> {
        assert!(self.may_download, "a step that downloads implements `Step::needs`");
        let (context, report) = (self.context, self.report.clone());
        let builder = match context.state().containers() {
            Some(local) => context.engine.clone().map(|engine| Builder { engine, owner: local.owner.clone() }),
            None => context.env.builder().await,
        };
        Ok(Fetcher {
            builder,
            meter: kw_packages::Meter::new(Arc::new(move |progress| report(Event::Progress(progress)))),
            ..context.fetcher()?
        })
    }
}

impl NodeSession<'_> {
    pub fn view(&self) -> Result<NodeView<'_>> {
        Ok(NodeView {
            state: &self.state,
            packages: self.state.packages_of(&self.node)?,
            node: &self.node,
            facts: &self.facts,
        })
    }

    pub fn needs(&self, component: &Component) -> bool {
        component.change(&self.facts) == Change::Write
    }

    /// Enables the services and starts them. Those whose files changed take them up.
    pub async fn activate(&self, components: &[&Component]) -> Result<()> {
        let mut request = ActivateServices::default();
        for component in components {
            let units = if self.needs(component) { &mut request.renew } else { &mut request.start };
            units.extend(component.unit.map(|unit| format!("{unit}.service")));
            request.obsolete.extend(component.obsolete(&self.facts).into_iter().map(str::to_owned));
        }
        Ok(self.agent.call(&request).await?)
    }

    pub async fn write_checksums(&self, components: &[&Component]) -> Result<()> {
        let checksums: Vec<File> = components.iter().map(|component| component.checksum_file()).collect();
        Ok(self.host.write(&checksums).await?)
    }

    /// Installs those of `images` that are not among the `installed`.
    pub async fn install_images(
        &self,
        packages: &PackageSet,
        images: Vec<NodeImage>,
        installed: Option<BTreeSet<String>>,
    ) -> Result<()> {
        let agent = &self.agent;
        let installed = match installed {
            Some(installed) => installed,
            None => packages.installed_images(agent).await?,
        };
        let missing = images.into_iter().filter(|image| !image.is_among(&installed));
        try_join_all(missing.map(async |image| packages.install_image(&image, agent).await)).await?;
        Ok(())
    }
}
