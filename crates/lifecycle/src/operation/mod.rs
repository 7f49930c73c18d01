//! A command that changes a cluster: prepared without changing anything, approved, and then applied.

mod approved;
mod config;
mod import;
mod install;
mod intent;
mod left_out;
mod make;
mod nfs;
mod remove;
mod restore;
mod roll_back;
mod rollout;
mod upkeep;

use kw_host::Provider;
use kw_spec::ClusterName;
use kw_state::Lock;

use crate::observe::workloads::{Gap, admins_are_revoked};
use crate::plan::losses::Records;
use crate::plan::{self, Action, ImageSource};
use crate::render::kubeadm::ApiPhase;
use crate::{ClusterState, Context, Environment, Error, Loss, Plan, Result, Stage, observe};

pub use approved::ApprovedOperation;
pub use config::{ConfigChange, change_config, change_labels};
pub use import::{Origin, import_cluster};
pub use intent::{Intent, NewNodes};
pub use left_out::with_left_out;
pub(crate) use make::{nowhere, taken};

pub struct Operation {
    pub plan: Plan,
    losses: Vec<Loss>,
    /// The record as it was stored, if it could be read.
    before: Option<ClusterState>,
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
            before: env.whole_record(name).ok().flatten(),
            intent,
            preview,
            context: None,
            allocations: None,
            _scratch: None,
        };
        operation.context = Box::pin(operation.context_for(env, name)).await?;
        if let Some(context) = &mut operation.context {
            context.writer = writer;
            if needs_admin_access(context, &operation.intent, &operation.plan).await? {
                operation.plan.begin_with(plan::restore_admin_access());
            }
            let planned = context.record();
            let records = Records { before: operation.before.as_ref(), planned: &planned };
            let stops = matches!(operation.intent, Intent::Stop);
            let contents = observe::contents(context, &operation.plan.reach(records), stops).await?;
            operation.losses = operation.plan.losses(records, &contents);
            let wants = operation.plan.wants(&context.record())?;
            if !preview && !wants.is_empty() {
                context.supply()?.check_reach(&wants, context.record().architecture).await?;
            }
        }
        Ok(operation)
    }

    /// What the plan would destroy.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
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
            Intent::Restore { backup, onto, is_undo } => {
                self.restore(env, backup, onto.map(|spec| *spec), is_undo).await?
            }
            Intent::RemoveNode { node, delete_data, forget } => {
                self.remove_node(open().await?, &node, delete_data, forget).await?
            }
            Intent::Delete { forget, delete_data } => return self.delete(env, name, forget, delete_data).await,
            Intent::Load { source, nodes } => self.load(open().await?, &source, &nodes).await?,
        }))
    }

    async fn stop(&mut self, context: Context) -> Result<Context> {
        let record = context.record();
        if record.local.is_none() {
            return Err(Error::usage(
                format!("cluster {} is on hosts, which kubewright does not switch off", record.spec.name),
                "`stop` is for local clusters",
            ));
        }
        // The API knows which volumes are in memory. A cluster whose key is lost can be stopped without asking it.
        let observed = match context.secrets() {
            Ok(_) => observe::nodes_and_api(&context, None).await?,
            Err(_) => observe::nodes(&context).await?,
        };
        self.plan = plan::stop(&record, &observed);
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

/// `apply` and `renew cert` repair the admins' binding. Other commands bring it back only where kubeadm would.
async fn needs_admin_access(context: &Context, intent: &Intent, plan: &Plan) -> Result<bool> {
    let record = context.record();
    let (Stage::Created, Ok(client)) = (record.stage, context.api()) else { return Ok(false) };
    let mut is_needed = matches!(intent, Intent::Apply(_) | Intent::RenewCertificates)
        || plan.has(&Action::AdoptPayload)
        || plan.has(&Action::RestoreWorkload(Gap::NoKubeProxy));
    let phases = ApiPhase::all(&record).filter(|phase| plan.has(&Action::Kubeadm(*phase)));
    for phase in phases {
        let (key, digest) = phase.mark(&record, record.payload()?);
        is_needed = is_needed || observe::phases(&client).await?.get(&key) != Some(&digest);
    }
    Ok(is_needed && admins_are_revoked(&client).await?)
}
