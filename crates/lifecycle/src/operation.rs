//! A command that changes a cluster: prepared without changing anything, and then applied.

use std::net::{Ipv4Addr, TcpListener};

use kw_host::docker::Engine;
use kw_host::{Inventory, Owner, Provider};
use kw_packages::{Architecture, Catalog, Digest};
use kw_spec::{Cluster, ClusterName};
use kw_state::Lock;

use crate::observe::Observed;
use crate::pki::Secrets;
use crate::plan::{self, ImageSource};
use crate::record::Local;
use crate::resolve::{self, Taken};
use crate::{Context, Environment, Error, Plan, Record, Reporter, Result, Stage, apply, observe};

#[derive(Debug, Clone)]
pub enum Intent {
    /// Make this cluster, or finish making it.
    Create(Cluster),
    /// Make the cluster this, whether or not it exists.
    Apply(Cluster),
    Start,
    Stop,
    /// With `forget`, only what this machine keeps of the cluster is removed.
    Delete {
        forget: bool,
    },
    /// With no `nodes`, into all of them.
    Load {
        source: ImageSource,
        nodes: Vec<String>,
    },
}

impl Intent {
    pub fn command(&self) -> &'static str {
        match self {
            Self::Create(_) => "create cluster",
            Self::Apply(_) => "apply",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Delete { .. } => "delete cluster",
            Self::Load { .. } => "load",
        }
    }
}

pub struct Operation {
    pub plan: Plan,
    intent: Intent,
    /// `None` when there is no such cluster, and so nothing to delete.
    context: Option<Context>,
    /// Held from choosing a subnet and ports until the choice is on disk.
    allocations: Option<Lock>,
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
        let mut operation =
            Self { plan: Plan::default(), intent: intent.clone(), context: None, allocations: None, _scratch: None };
        operation.context = match intent {
            Intent::Delete { forget } => operation.delete(env, name, forget).await?,
            Intent::Create(spec) | Intent::Apply(spec) => Some(operation.make(env, spec, preview).await?),
            Intent::Start => Some(operation.converge(Context::open(env, name).await?).await?),
            Intent::Stop => {
                let context = Context::open(env, name).await?;
                operation.plan = plan::stop(&observe::inventory(context.provider(), &context.record()).await?);
                Some(context)
            }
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
    pub async fn apply(mut self, reporter: &Reporter) -> Result<Option<std::sync::Arc<Record>>> {
        let Some(context) = self.context.take() else { return Ok(None) };
        let converges = matches!(self.intent, Intent::Create(_) | Intent::Apply(_) | Intent::Start);
        if converges {
            begin(&context, &self.plan)?;
        } else if matches!(self.intent, Intent::Delete { forget: false }) && !context.record().nodes.is_empty() {
            // On a full disk this fails, and deleting is just what the user needs then.
            let _ = context.amend(|record| record.stage = Stage::Deleting);
        }
        self.allocations = None;
        apply::run(&context, &self.plan, self.intent.command(), reporter).await?;
        if converges {
            context.amend(|record| {
                record.stage = Stage::Created;
                record.unverified = false;
                record.nodes.values_mut().for_each(|placed| placed.joined = true);
            })?;
        }
        Ok(Some(context.record()))
    }

    async fn make(&mut self, env: Environment, spec: Cluster, preview: bool) -> Result<Context> {
        let name = spec.name.clone();
        let existing: Option<Record> = env.home.cluster(&name).record()?;
        match (&existing, &self.intent) {
            (None, _) => Catalog::builtin().check(spec.kubernetes_version)?,
            (Some(record), _) if record.stage == Stage::Deleting => return Err(record.unfinished()),
            (Some(record), Intent::Create(_)) if record.stage == Stage::Created => {
                let hint = format!(
                    "change it with `kubewright apply -f FILE`, start it with `kubewright start {name}`, or choose another name"
                );
                return Err(Error::failed(format!("cluster {name} already exists"), hint));
            }
            (Some(record), Intent::Create(_)) if record.spec != spec => {
                let hint = format!(
                    "finish that one with `kubewright start {name}`, change it with `kubewright apply -f FILE`, or run `kubewright delete cluster {name}`"
                );
                return Err(Error::failed(format!("an unfinished cluster {name} exists, with other settings"), hint));
            }
            (Some(record), _) => resolve::check_change(record, &spec)?,
        }

        let engine = Engine::from_env().await?;
        let owner = existing.as_ref().map_or_else(|| default_owner(&env, &name), |record| record.local.owner.clone());
        if existing.is_none() && !engine.inventory(&owner).await?.is_empty() {
            let hint = format!("remove them with `kubewright delete cluster {name}`, or choose another name");
            return Err(Error::failed(
                format!("the engine has containers or volumes of a cluster {name} whose record is gone"),
                hint,
            ));
        }
        resolve::check_host(existing.as_ref(), &spec, engine.endpoint())?;
        if existing.is_none() {
            crate::kubeconfig::check(&env)?;
        }
        let chooses =
            existing.as_ref().is_none_or(|record| spec.control_planes().count() > record.spec.control_planes().count());
        self.allocations = if chooses && !preview { Some(env.home.lock_allocations()?) } else { None };
        let taken = taken(&env, &engine, &owner).await?;
        let context = match existing {
            Some(mut record) => {
                record.spec = spec;
                resolve::place_nodes(&mut record, &taken)?;
                Context::on_engine(env, record, engine)
            }
            None => {
                let record = resolve::new_record(spec, owner, engine.endpoint(), &taken)?;
                let context = Context::on_engine(env, record, engine);
                context.secrets.set(Secrets::generate()?).expect("the context is new");
                context
            }
        };
        self.converge(context).await
    }

    async fn converge(&mut self, context: Context) -> Result<Context> {
        if context.record().stage == Stage::Deleting {
            return Err(context.record().unfinished());
        }
        context.secrets()?;
        let observed: Observed = observe::everything(&context).await?;
        let mut record = Record::clone(&context.record());
        let mut notices = resolve::account_for_losses(&mut record, &observed.inventory)?;
        let count = record.spec.control_planes().count();
        if count % 2 == 0 && record.spec.control_planes().any(|node| !record.placement(node).joined) {
            notices.push(format!(
                "{count} control planes survive no more failures than {}: etcd needs a majority",
                count - 1
            ));
        }
        self.plan = Plan { notices, ..plan::converge(&record, &observed) };
        // The context has no writer yet, so this stays in memory until the plan is applied.
        context.amend(|kept| *kept = record)?;
        Ok(context)
    }

    async fn delete(&mut self, env: Environment, name: &ClusterName, forget: bool) -> Result<Option<Context>> {
        let record = match env.home.cluster(name).record() {
            Err(kw_state::Error::Damaged { .. }) if forget => Some(stand_in(&env, name)),
            Err(kw_state::Error::Damaged { path, reason }) => {
                let hint = format!(
                    "run `kubewright delete cluster {name} --forget` to drop the record, and then this command again"
                );
                return Err(Error::failed(format!("{} is damaged: {reason}", path.display()), hint));
            }
            record => record?,
        };
        let (context, inventory) = match record {
            Some(record) if forget => (Context::detached(env, record), Inventory::default()),
            Some(record) => {
                let context = Context::on_engine(env, record, Engine::from_env().await?);
                let inventory = observe::inventory(context.provider(), &context.record()).await?;
                (context, inventory)
            }
            // The record may be lost while the containers are not.
            None => {
                let (false, Ok(engine)) = (forget, Engine::from_env().await) else { return Ok(None) };
                let record = stand_in(&env, name);
                let inventory = engine.inventory(&record.local.owner).await?;
                if inventory.is_empty() {
                    return Ok(None);
                }
                (Context::on_engine(env, record, engine), inventory)
            }
        };
        self.plan = plan::delete(&inventory);
        Ok(Some(context))
    }

    async fn load(&mut self, context: Context, source: &ImageSource, names: &[String]) -> Result<Context> {
        let record = context.record();
        let mut nodes = names.iter().map(|name| record.find_node(name)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            nodes = record.spec.nodes.iter().collect();
        }
        futures::future::try_join_all(nodes.iter().map(|node| context.reach(node))).await?;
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
    if let Some(share) = &record.spec.storage.share
        && record.stage == Stage::Creating
    {
        std::fs::create_dir_all(share).map_err(kw_state::Error::io("create the shared folder", share))?;
    }
    if let Some(writer) = context.writer.as_ref().filter(|writer| !writer.exists()) {
        writer.save_secrets(context.secrets()?)?;
    }
    context.amend(|record| record.unverified = !plan.steps.is_empty())
}

fn default_owner(env: &Environment, name: &ClusterName) -> Owner {
    // Jobs in containers that share an engine have the same home, but not the same host name.
    let place =
        [rustix::system::uname().nodename().to_bytes(), env.home.root().as_os_str().as_encoded_bytes()].concat();
    Owner { cluster: name.to_string(), keeper: Digest::of(place).short() }
}

/// Enough of a record to delete a cluster that has none. It places no node, and is never saved.
fn stand_in(env: &Environment, name: &ClusterName) -> Record {
    let spec = Cluster::plain(name.clone(), Catalog::builtin().default_kubernetes, 1, 0);
    let local = Local {
        endpoint: String::new(),
        owner: default_owner(env, name),
        subnet: Default::default(),
        node_image: None,
    };
    let mut record = Record::new(spec, Architecture::Amd64, local);
    record.kubeconfigs = env.kubeconfigs.iter().cloned().collect();
    record
}

async fn taken(env: &Environment, provider: &dyn Provider, owner: &Owner) -> Result<Taken<'static>> {
    let mut taken = Taken {
        survey: provider.survey(owner).await?,
        subnets: kw_host::local_subnets()?,
        ports: Default::default(),
        port_is_free: &|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
    };
    // A stopped cluster holds no port, and a pruned one no network, but each will want its own back.
    for other in env.home.clusters()?.iter().filter_map(|name| env.record(name).ok()) {
        taken.subnets.push(other.local.subnet);
        taken.ports.extend(other.nodes.values().filter_map(|placed| placed.api_port));
    }
    Ok(taken)
}
