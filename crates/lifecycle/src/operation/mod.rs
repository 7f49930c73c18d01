//! A command that changes a cluster: prepared without changing anything, and then applied.

mod config;
mod make;
mod remove;

use std::sync::Arc;

use kw_spec::{Cluster, ClusterName, NodeList};
use kw_state::Lock;

use crate::plan::{self, ImageSource};
use crate::{Context, Environment, Error, Plan, Record, Reporter, Result, Stage, apply, observe};

pub use config::{ConfigChange, change_config};

#[derive(Debug, Clone)]
pub enum Intent {
    /// Make this cluster, or finish making it.
    Create(Box<Cluster>),
    /// Make the cluster this, whether or not it exists.
    Apply(Box<Cluster>),
    AddNodes(NewNodes),
    /// Give a cluster that has no pod network ours.
    InstallNetwork,
    Start,
    Stop,
    /// With `forget`, its host is taken for dead, and left as it is.
    RemoveNode {
        node: String,
        delete_data: bool,
        forget: bool,
    },
    /// With `forget`, only what this machine keeps of the cluster is removed.
    Delete {
        forget: bool,
        delete_data: bool,
    },
    /// With no `nodes`, into all of them.
    Load {
        source: ImageSource,
        nodes: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub enum NewNodes {
    Hosts(NodeList),
    Containers { control_planes: usize, workers: usize },
}

impl Intent {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Create(_) => "create cluster",
            Self::Apply(_) => "apply",
            Self::AddNodes(_) => "create nodes",
            Self::InstallNetwork => "install overlay",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::RemoveNode { .. } => "delete -n",
            Self::Delete { .. } => "delete cluster",
            Self::Load { .. } => "load",
        }
    }

    fn converges(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Apply(_) | Self::AddNodes(_) | Self::InstallNetwork | Self::Start)
    }
}

pub struct Operation {
    pub plan: Plan,
    intent: Intent,
    preview: bool,
    /// `None` when there is no such cluster, and so nothing to delete.
    context: Option<Context>,
    /// Held from choosing a subnet and ports until the choice is on disk.
    allocations: Option<Lock>,
    /// The nodes that will have joined once the plan has run.
    joining: Vec<kw_spec::NodeName>,
    _scratch: Option<tempfile::NamedTempFile>,
}

impl Operation {
    /// Observes, resolves and plans. A `preview` takes no lock, and is not to be applied.
    pub async fn prepare(env: Environment, name: &ClusterName, intent: Intent, preview: bool) -> Result<Self> {
        if let Intent::Create(spec) | Intent::Apply(spec) = &intent {
            spec.check()?;
        }
        // Loading changes nothing that we keep, and scripts run several loads at once.
        let shared = preview || matches!(intent, Intent::Load { .. });
        let writer = if shared { None } else { Some(env.home.cluster(name).lock(intent.command())?) };
        let mut operation = Self {
            plan: Plan::default(),
            intent: intent.clone(),
            preview,
            context: None,
            allocations: None,
            joining: Vec::new(),
            _scratch: None,
        };
        operation.context = match intent {
            Intent::Create(spec) | Intent::Apply(spec) => Some(operation.make(env, *spec).await?),
            Intent::AddNodes(nodes) => Some(operation.add_nodes(env, name, nodes).await?),
            Intent::InstallNetwork => Some(operation.install_network(env, name).await?),
            Intent::Start => Some(operation.converge(Context::open(env, name).await?).await?),
            Intent::Stop => Some(operation.stop(Context::open(env, name).await?).await?),
            Intent::RemoveNode { node, delete_data, forget } => {
                Some(operation.remove_node(Context::open(env, name).await?, &node, delete_data, forget).await?)
            }
            Intent::Delete { forget, delete_data } => operation.delete(env, name, forget, delete_data).await?,
            Intent::Load { source, nodes } => {
                Some(operation.load(Context::open(env, name).await?, &source, &nodes).await?)
            }
        };
        if let Some(context) = &mut operation.context {
            context.writer = writer;
        }
        Ok(operation)
    }

    /// Runs the plan, and returns the cluster's record, if there was a cluster.
    pub async fn apply(mut self, reporter: &Reporter) -> Result<Option<Arc<Record>>> {
        let Some(context) = self.context.take() else { return Ok(None) };
        if self.intent.converges() {
            begin(&context, &self.plan)?;
        } else if matches!(self.intent, Intent::Delete { forget: false, .. }) && !context.record().nodes.is_empty() {
            // On a full disk this fails, and deleting is just what the user needs then.
            let _ = context.amend(|record| record.stage = Stage::Deleting);
        }
        self.allocations = None;
        apply::run(&context, &self.plan, self.intent.command(), reporter).await?;
        if self.intent.converges() {
            context.amend(|record| {
                record.stage = Stage::Created;
                record.unverified = false;
                for name in self.joining {
                    record.nodes.entry(name).and_modify(|placed| placed.joined = true);
                }
            })?;
        }
        Ok(Some(context.record()))
    }

    async fn stop(&mut self, context: Context) -> Result<Context> {
        let record = context.record();
        if record.local.is_none() {
            return Err(Error::usage(
                format!("cluster {} is on hosts, which kubewright does not switch off", record.spec.name),
                "`stop` is for local clusters",
            ));
        }
        self.plan = plan::stop(&observe::inventory(&context).await?);
        Ok(context)
    }

    async fn load(&mut self, mut context: Context, source: &ImageSource, names: &[String]) -> Result<Context> {
        let record = context.record();
        let mut nodes = names.iter().map(|name| record.find_node(name)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            nodes = record.spec.nodes.iter().collect();
        }
        futures::future::try_join_all(nodes.iter().map(|node| context.reach(node))).await?;
        if matches!(source, ImageSource::Engine(_)) && context.engine.is_none() {
            context.engine = Some(kw_host::docker::Engine::from_env().await?);
        }
        let scratch =
            tempfile::NamedTempFile::new().map_err(kw_state::Error::io("create a file in", &std::env::temp_dir()))?;
        self.plan = plan::load(source, &nodes, scratch.path());
        self._scratch = Some(scratch);
        Ok(context)
    }
}

/// Puts the record on disk before anything is made, so that `delete cluster` can always find it all.
fn begin(context: &Context, plan: &Plan) -> Result<()> {
    let record = context.record();
    if let Some(share) = record.spec.storage.share.as_ref().filter(|_| record.stage == Stage::Creating) {
        std::fs::create_dir_all(share).map_err(kw_state::Error::io("create the shared folder", share))?;
    }
    if let Some(writer) = &context.writer {
        writer.save_secrets(context.secrets()?)?;
    }
    context.amend(|record| record.unverified = !plan.steps.is_empty())
}
