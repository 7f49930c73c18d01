//! A command that changes a cluster: prepared without changing anything, and then applied.

mod config;
mod import;
mod install;
mod intent;
mod losses;
mod make;
mod nfs;
mod remove;
mod restore;
mod rollout;
mod upkeep;

use std::sync::Arc;

use kw_host::Provider;
use kw_spec::ClusterName;
use kw_state::Lock;

use crate::plan::{self, ImageSource};
use crate::{Context, Environment, Error, Plan, Record, Reporter, Result, Stage, apply, observe, resolve};

pub use config::{ConfigChange, change_config, change_labels};
pub use import::{Origin, import_cluster};
pub use intent::{Intent, NewNodes};
pub use losses::with_left_out;
pub(crate) use make::nowhere;

pub struct Operation {
    pub plan: Plan,
    /// The data in nodes that the plan would lose, a sentence for each node.
    pub losses: Vec<String>,
    intent: Intent,
    preview: bool,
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
        let writer =
            if preview || intent.needs_no_lock() { None } else { Some(env.home.cluster(name).lock(intent.command())?) };
        let mut operation = Self {
            plan: Plan::default(),
            losses: Vec::new(),
            intent,
            preview,
            context: None,
            allocations: None,
            _scratch: None,
        };
        operation.context = Box::pin(operation.context_for(env, name)).await?;
        if let Some(context) = &mut operation.context {
            context.writer = writer;
            if !matches!(operation.intent, Intent::Delete { .. }) {
                operation.losses.extend(losses::of_plan(context, &operation.plan).await?);
            }
            let wants = operation.plan.wants(&context.record())?;
            if !preview && !wants.is_empty() {
                context.supply()?.check_reach(&wants, context.record().architecture).await?;
            }
        }
        Ok(operation)
    }

    async fn context_for(&mut self, env: Environment, name: &ClusterName) -> Result<Option<Context>> {
        let open = || Context::open(env.clone(), name);
        Ok(Some(match self.intent.clone() {
            Intent::Create(spec) | Intent::Apply(spec) => self.make(env, *spec).await?,
            Intent::AddNodes(nodes) => self.add_nodes(env, name, nodes).await?,
            Intent::InstallNetwork(plugin, parameters) => self.install_network(env, name, plugin, parameters).await?,
            Intent::InstallRegistry(addon) => self.install_registry(env, name, addon).await?,
            Intent::InstallIngress(addon) => self.install_ingress(env, name, addon).await?,
            Intent::CreateExport(export) => self.create_export(env, name, *export).await?,
            Intent::DeleteExport { export, force } => self.delete_export(open().await?, &export, force).await?,
            Intent::InstallClass(class) => self.install_class(env, name, class).await?,
            Intent::ChangeAuditLog(on) => self.change_audit_log(open().await?, on).await?,
            Intent::Start => self.converge(open().await?, None).await?,
            Intent::Stop => self.stop(open().await?).await?,
            Intent::Upgrade { version, step, reinstall } => {
                self.upgrade(open().await?, version, step, reinstall).await?
            }
            Intent::ChangeRuntime(runtime) => self.change_runtime(open().await?, runtime).await?,
            Intent::RenewCertificates => self.renew(open().await?).await?,
            Intent::Update(update) => self.update(open().await?, &update).await?,
            Intent::Backup { to, seal } => self.back_up(open().await?, &to, seal).await?,
            Intent::Restore { backup, onto } => self.restore(env, backup, onto.map(|spec| *spec)).await?,
            Intent::RemoveNode { node, delete_data, forget } => {
                self.remove_node(open().await?, &node, delete_data, forget).await?
            }
            Intent::Delete { forget, delete_data } => return self.delete(env, name, forget, delete_data).await,
            Intent::Load { source, nodes } => self.load(open().await?, &source, &nodes).await?,
        }))
    }

    /// Runs the plan, and returns the cluster's record, if there was a cluster.
    pub async fn apply(mut self, reporter: &Reporter) -> Result<Option<Arc<Record>>> {
        let Some(context) = self.context.take() else { return Ok(None) };
        if !self.intent.needs_no_lock() && !matches!(self.intent, Intent::Delete { forget: true, .. }) {
            context.take_lease(self.intent.command()).await?;
        }
        let outcome = self.run(&context, reporter).await;
        // Even after a failure, the control planes get the record as it now is.
        let carried = context.check_lease().await;
        context.release_lease().await;
        outcome.and(carried).map(|()| Some(context.record()))
    }

    async fn run(&mut self, context: &Context, reporter: &Reporter) -> Result<()> {
        if self.intent.converges() {
            begin(context, &self.plan, self.intent.has_file())?;
        } else if let Intent::Update(_) = self.intent {
            context.amend(|_| ())?;
        } else if matches!(self.intent, Intent::Delete { forget: false, .. }) && !context.record().nodes.is_empty() {
            // On a full disk this fails, and deleting is just what the user needs then.
            let _ = context.amend(|record| record.stage = Stage::Deleting);
        }
        self.allocations = None;

        let outcome = apply::run(context, &self.plan, self.intent.command(), reporter).await;
        if outcome.as_ref().is_err_and(Error::left_old_settings) {
            context.amend(Record::go_back_to_proven)?;
        }
        outcome?;
        if self.intent.converges() {
            context.amend(|record| {
                (record.stage, record.unverified) = (Stage::Created, false);
                record.proven.take_if(|_| self.intent.scope() != plan::Scope::Newcomers);
                record.note_joined(self.intent.scope());
            })?;
        }
        Ok(())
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
        let in_memory = crate::render::kubeadm::other_etcd_folder(&record).filter(|folder| folder.starts_with("/tmp/"));
        self.losses.extend(
            in_memory.map(|folder| format!("etcd's data in {folder} is in memory, so all the cluster's objects go")),
        );
        Ok(context)
    }

    async fn load(&mut self, mut context: Context, source: &ImageSource, names: &[String]) -> Result<Context> {
        let record = context.record();
        let mut nodes = names.iter().map(|name| record.find_node(name)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            nodes = record.spec.nodes.iter().collect();
        }
        futures::future::try_join_all(nodes.iter().map(|node| context.reach(node))).await?;
        let source = &match source {
            ImageSource::Engine(images) => find_images(&mut context, images).await?,
            archives => archives.clone(),
        };
        let scratch =
            tempfile::NamedTempFile::new().map_err(kw_state::Error::io("create a file in", &std::env::temp_dir()))?;
        self.plan = plan::load(source, &nodes, scratch.path());
        self._scratch = Some(scratch);
        Ok(context)
    }
}

/// On the engine, or else in the store, where a bundle has put them.
async fn find_images(context: &mut Context, images: &[String]) -> Result<ImageSource> {
    let engine = match context.engine.clone() {
        Some(engine) => Ok(engine),
        None => kw_host::docker::Engine::from_env().await,
    };
    let mut stored = Vec::new();
    for image in images {
        if let Ok(engine) = &engine
            && engine.has_image(image).await?
        {
            break;
        }
        let Ok(name) = image.parse() else { break };
        stored.extend(context.env.store.image_file(&name, context.record().architecture).await?);
    }
    if stored.len() == images.len() {
        return Ok(ImageSource::Archives(stored));
    }
    context.engine = Some(engine?);
    Ok(ImageSource::Engine(images.to_vec()))
}

/// Puts the record on disk before anything is made, so that `delete cluster` can always find it all.
fn begin(context: &Context, plan: &Plan, has_file: bool) -> Result<()> {
    let record = context.record();
    if let Some(share) = record.spec.storage.share.as_ref().filter(|_| record.stage != Stage::Created) {
        std::fs::create_dir_all(share).map_err(kw_state::Error::io("create the shared folder", share))?;
    }
    let is_here = record.local.as_ref().is_some_and(|local| local.endpoint.starts_with("unix://"));
    let folders = resolve::host_folders(&record.spec).into_iter().filter(|folder| !folder.exists());
    for folder in folders.filter(|_| is_here && has_file && record.spec.naming == kw_spec::Naming::Kind) {
        std::fs::create_dir_all(folder).map_err(kw_state::Error::io("create the mounted folder", folder))?;
    }
    if let Some(writer) = &context.writer {
        writer.save_secrets(&*context.secrets()?)?;
    }
    let before = context.env.record(&record.spec.name).ok().map(|before| before.proven_settings());
    context.amend(|record| {
        record.unverified = !plan.steps.is_empty();
        record.proven = None;
        record.proven = before.filter(|before| *before != record.proven_settings());
    })
}
