//! What each step does. Every one can be run again, and looks before it acts.

mod addons;
mod backup;
mod certificates;
mod component;
mod configure;
mod control_plane;
mod drain;
mod etcd;
mod etcd_data;
mod exports;
mod firewall;
mod host;
mod images;
mod ingress;
mod kubelet;
mod machine;
mod overlay;
mod packages;
mod readiness;
mod register;
mod registry;
mod repair;
mod restore;
mod rollout;
mod static_pods;
mod storage;
mod update;

use std::sync::Arc;

use kw_host::Host;
use kw_spec::Node;

pub(crate) use self::host::install_package;
use crate::observe::Facts;
use crate::observe::customs::ControlPlaneOverrides;
use crate::plan::Action;
use crate::render::node::NodeView;
use crate::{ClusterState, Context, Event, Reporter, Result, Step, kubeconfig};

pub use etcd::client as etcd_client;

/// A running node, for a step to work on.
struct NodeSession<'a> {
    context: &'a Context,
    record: Arc<ClusterState>,
    node: Node,
    facts: Arc<Facts>,
    host: Arc<dyn Host>,
}

impl<'a> NodeSession<'a> {
    async fn open(context: &'a Context, node: &Node) -> Result<Self> {
        let facts = context.facts(node).await?;
        Ok(Self { context, record: context.record(), node: node.clone(), facts, host: context.host(node) })
    }

    async fn kubeadm(&self, words: &[&str]) -> Result<()> {
        let line = crate::render::kubeadm::phase(self.view()?.payload, words);
        self.host.run(&kw_host::Command::new(&line[0]).args(&line[1..])).await?;
        Ok(())
    }

    /// What the operator has added to the control planes, for one that has none of it yet.
    async fn inheritance(&self) -> Result<ControlPlaneOverrides> {
        match (&self.context.restoring, self.context.serving()) {
            (Some(restoring), _) => Ok(restoring.backup.contents.customs.clone()),
            (None, Ok(other)) if other.name != self.node.name && !self.record.placement(&self.node).joined => {
                ControlPlaneOverrides::gather(self.context, &other).await
            }
            _ => Ok(ControlPlaneOverrides::default()),
        }
    }

    fn view(&self) -> Result<NodeView<'_>> {
        Ok(NodeView {
            record: &self.record,
            payload: self.record.payload_of(&self.node)?,
            node: &self.node,
            facts: &self.facts,
        })
    }
}

pub async fn run(context: &Context, step: &Step, reporter: &Reporter) -> Result<()> {
    let record = context.record();
    let node =
        || step.node.as_ref().and_then(|name| record.any_node(name)).expect("the plan gives this kind of step a node");
    let site = || NodeSession::open(context, node());
    let (provider, owner) = (|| context.provider(), || &record.local().owner);
    let warn = |message| reporter(step, Event::Warning(message));
    match &step.action {
        Action::FetchPackages => packages::fetch(context, step, reporter).await,
        Action::FetchOverlay { manifests, adopt } => {
            packages::fetch_overlay(context, manifests, *adopt, step, reporter).await
        }
        Action::FetchIngress => ingress::fetch(context, packages::supply(context, step, reporter).await?).await,
        Action::InstallIngress => ingress::install(context, warn).await,
        Action::AwaitIngress => ingress::await_ready(context).await,
        Action::CreateNetwork => machine::create_network(context).await,
        Action::CreateVolume(name) => Ok(provider().create_volume(owner(), name).await?),
        Action::CreateMachine => machine::create(context, node()).await,
        Action::StartMachine => machine::start(context, node()).await,
        Action::InstallPrograms => packages::install_programs(&site().await?).await,
        Action::ClaimHost => host::claim(&site().await?).await,
        Action::Firewall => firewall::run(&site().await?, warn).await,
        Action::UpdateMembers => configure::members(&site().await?).await,
        Action::ReloadProxy => configure::reload_proxy(&site().await?).await,
        Action::RecordMembers => context.amend(|record| record.note_joined(crate::plan::Scope::All)),
        Action::FetchVersion(goal) => packages::fetch_version(context, *goal, step, reporter).await,
        Action::ChoosePayload(goal) => rollout::choose(context, *goal, warn),
        Action::StagePayload => rollout::stage(&site().await?).await,
        Action::Backup(to) => backup::write(context, to, warn).await,
        Action::AwaitOthers => readiness::others(context, node()).await,
        Action::RetireRuntime => rollout::retire_runtime(&site().await?, warn).await,
        Action::SwitchPayload => rollout::switch(context, node()),
        Action::Uncordon => rollout::settle(context, node()).await,
        Action::AdoptPayload => context.amend(ClusterState::adopt_target),
        Action::AwaitAddons => readiness::addons(context).await,
        Action::Tidy => rollout::tidy(&site().await?).await,
        Action::Conclude => context.amend(|record| record.target = None),
        Action::RenewCertificates => certificates::renew(&site().await?).await,
        Action::RenewKubelet => kubelet::renew(context, node()).await,
        Action::RestartControlPlane => control_plane::restart(&site().await?).await,
        Action::RenewAdmin => certificates::renew_admin(context),
        Action::RenderProxy => configure::proxy(&site().await?).await,
        Action::UpdatePackages { will_reboot } => update::packages(context, node(), *will_reboot, warn).await,
        Action::Reboot => update::reboot(context, node()).await,
        Action::RepairFiles => repair::files(&site().await?, warn).await,
        Action::RestoreWorkload(gap) => repair::workload(context, gap).await,
        Action::RestoreAdminAccess => repair::admin_access(context).await,
        Action::MoveEtcdData => etcd_data::move_to_disk(&site().await?).await,
        Action::ChooseRevision => restore::choose_revision(context).await,
        Action::StageSnapshot => restore::stage(&site().await?).await,
        Action::StopControlPlane => restore::stop(&site().await?).await,
        Action::SaveForUndo => restore::save_for_undo(context, warn).await,
        Action::RestoreEtcd => restore::swap(&site().await?).await,
        Action::PutEtcdBack => restore::put_back(&site().await?).await,
        Action::ReconcileNodes => restore::reconcile_nodes(context, warn).await,
        Action::Drain(how) => drain::run(context, node(), *how).await,
        Action::Depart => context.serving().and_then(|heir| context.amend(|record| record.depart(node(), &heir))),
        Action::LeaveEtcd => etcd::leave(context, node()).await,
        Action::ResetHost(how) => host::reset(context, node(), *how).await,
        Action::UnregisterNode => register::remove(context, node()).await,
        Action::ForgetNode => register::forget(context, node()),
        Action::Configure => configure::run(&site().await?, warn).await,
        Action::InstallImages => packages::install_images(&site().await?, warn).await,
        Action::IssueCertificates => certificates::issue(&site().await?).await,
        Action::WriteEtcd => etcd::write(&site().await?, warn).await,
        Action::JoinEtcd => etcd::join(&site().await?, warn).await,
        Action::WriteControlPlane => control_plane::write(&site().await?, warn).await,
        Action::StartKubelet => kubelet::start(&site().await?).await,
        Action::AwaitApi => readiness::api(context).await,
        Action::AwaitControlPlane => readiness::control_plane(context, node()).await,
        Action::RegisterNode => register::run(context, node()).await,
        Action::Kubeadm(phase) => {
            addons::once(context, phase.mark(&record, record.payload()?), repair::kubeadm_phase(context, *phase)).await
        }
        Action::ApplyAddons => addons::apply(context).await,
        Action::InstallOverlay => overlay::install(context).await,
        Action::InstallRegistry => registry::install(context).await,
        Action::AwaitRegistry => registry::await_ready(context).await,
        Action::PushImages(names) => {
            registry::push(context, packages::supply(context, step, reporter).await?, names, warn).await
        }
        Action::HandOverImages => registry::hand_over(context, node()).await,
        Action::Export(host, how) => {
            exports::serve(context, packages::supply(context, step, reporter).await?, host, *how, warn).await
        }
        Action::ProveClass { class, required } => match storage::prove(context, class).await {
            Err(error) if !required => {
                warn(format!("class {class} does not work yet: {error}"));
                Ok(())
            }
            proved => proved,
        },
        Action::RemoveClass(class) => storage::remove_class(context, class).await,
        Action::AwaitKubelets => Ok(()),
        Action::AwaitNode => readiness::node(context, node()).await,
        Action::AwaitNetwork => readiness::network(context, node()).await,
        Action::AwaitAccount => readiness::account(context).await,
        Action::AwaitStorage => storage::probe(context).await,
        Action::ExportKubeconfig => {
            readiness::from_here(context, warn).await;
            kubeconfig::export(context)
        }
        Action::StopMachine(name) => Ok(provider().stop_machine(name).await?),
        Action::RemoveMachine(name) => Ok(provider().remove_machine(name).await?),
        Action::RemoveVolume(name) => Ok(provider().remove_volume(name).await?),
        Action::RemoveNetwork(name) => Ok(provider().remove_own_network(owner(), name).await?),
        Action::RemoveKubeconfig => {
            kubeconfig::withdraw(&record, warn);
            Ok(())
        }
        Action::RemoveRecord => Ok(context.writer.as_ref().map_or(Ok(()), |writer| writer.remove())?),
        Action::SaveImages { images, nodes, to } => images::save(context, images, nodes, to).await,
        Action::LoadImages(archive) => images::load(context, node(), archive).await,
    }
}
