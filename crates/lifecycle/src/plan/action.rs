//! Every kind of step, with its name and its words.

use std::path::PathBuf;

use kw_packages::Manifest;
use kw_spec::{ClassName, HostName, ImageName, NodeName};

use crate::observe::workloads::Gap;
use crate::record::Goal;
use crate::render::kubeadm::ApiPhase;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    FetchPackages,
    /// With `adopt`, these become the releases that the cluster runs.
    FetchOverlay {
        manifests: Vec<Manifest>,
        adopt: bool,
    },
    FetchIngress,
    CreateNetwork,
    CreateVolume(String),
    CreateMachine,
    StartMachine,
    ClaimHost,
    InstallPrograms,
    Firewall,
    UpdateMembers,
    ReloadProxy,
    Configure,
    InstallImages,
    IssueCertificates,
    WriteEtcd,
    JoinEtcd,
    WriteControlPlane,
    StartKubelet,
    AwaitApi,
    AwaitControlPlane,
    RegisterNode,
    Kubeadm(ApiPhase),
    ApplyAddons,
    InstallOverlay,
    InstallRegistry,
    AwaitRegistry,
    InstallIngress,
    AwaitIngress,
    PushImages(Vec<ImageName>),
    HandOverImages,
    Export(HostName, Serving),
    /// Unless it is `required`, a class that does not work is only warned of.
    ProveClass {
        class: ClassName,
        required: bool,
    },
    RemoveClass(ClassName),
    /// Does nothing itself. It stands for the steps before it, so that each node needs one edge and not one to each node.
    AwaitKubelets,
    AwaitNode,
    AwaitNetwork,
    AwaitAccount,
    AwaitStorage,
    ExportKubeconfig,

    FetchVersion(Goal),
    RecordMembers,
    ChoosePayload(Goal),
    StagePayload,
    Backup(PathBuf),
    AwaitOthers,
    RetireRuntime,
    SwitchPayload,
    Uncordon,
    AdoptPayload,
    AwaitAddons,
    Tidy,
    Conclude,
    RenewCertificates,
    RenewKubelet,
    RestartControlPlane,
    RenewAdmin,
    RenderProxy,
    UpdatePackages {
        will_reboot: bool,
    },
    Reboot,
    RepairFiles,
    RestoreWorkload(Gap),
    RestoreAdminAccess,
    MoveEtcdData,
    ChooseRevision,
    StageSnapshot,
    StopControlPlane,
    SaveForUndo,
    RestoreEtcd,
    PutEtcdBack,
    ReconcileNodes,
    Drain(Drain),
    Depart,
    LeaveEtcd,
    ResetHost(Reset),
    UnregisterNode,
    ForgetNode,
    StopMachine(String),
    RemoveMachine(String),
    RemoveVolume(String),
    RemoveNetwork(String),
    RemoveKubeconfig,
    RemoveRecord,

    SaveImages {
        images: Vec<String>,
        /// Layers that all of these have may be left out.
        nodes: Vec<NodeName>,
        to: PathBuf,
    },
    LoadImages(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Serving {
    /// The command is about something else, so a host that fails stops it only over a new export.
    Follow,
    Insist,
    /// The host is to export nothing for the cluster any more.
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    /// The host was in this cluster before. Its volumes stay, and its etcd data is set aside.
    ToRejoin,
    KeepingVolumes,
    WithVolumes,
}

impl Reset {
    pub fn to_leave(delete_data: bool) -> Self {
        if delete_data { Self::WithVolumes } else { Self::KeepingVolumes }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drain {
    /// The node is coming back, so pods that nothing would make again stay on it.
    ForAWhile,
    ForGood,
    /// Its host is dead, so no pod will be seen to end.
    Unseen,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageSource {
    /// Images that the engine has, by name.
    Engine(Vec<String>),
    Archives(Vec<PathBuf>),
}

impl Action {
    /// Its stable name, and its description, where `{node}` stands for the step's node.
    pub fn names(&self) -> (&'static str, String) {
        let (name, words) = match self {
            Self::FetchPackages => ("fetch-packages", "prepare the packages"),
            Self::FetchOverlay { manifests, .. } => {
                let releases: Vec<_> =
                    manifests.iter().map(|own| format!("{} {}", own.project.name(), own.version)).collect();
                return ("fetch-overlay", format!("prepare the packages of {}", releases.join(" and ")));
            }
            Self::FetchIngress => ("fetch-ingress", "prepare the ingress controller's image"),
            Self::InstallIngress => ("install-ingress", "install the ingress controller"),
            Self::AwaitIngress => ("await-ingress", "see the ingress controller ready"),
            Self::CreateNetwork => ("create-network", "create the cluster's network"),
            Self::CreateVolume(name) => return ("create-volume", format!("create volume {name}")),
            Self::CreateMachine => ("create-machine", "create the container of {node}"),
            Self::StartMachine => ("start-machine", "boot {node}"),
            Self::InstallPrograms => ("install-programs", "install programs on {node}"),
            Self::ClaimHost => ("claim-host", "claim {node} for the cluster"),
            Self::Firewall => ("firewall", "set up the firewall of {node}"),
            Self::UpdateMembers => ("update-members", "tell {node} the cluster's members"),
            Self::ReloadProxy => ("reload-proxy", "reload HAProxy on {node}"),
            Self::RecordMembers => ("record-members", "record that the nodes have joined"),
            Self::FetchVersion(Goal { version, .. }) => {
                return ("fetch-packages", format!("prepare the packages of Kubernetes {version}"));
            }
            Self::ChoosePayload(Goal { version, runtime, .. }) => {
                return ("begin-rollout", format!("begin the move to Kubernetes {version} on {runtime}"));
            }
            Self::StagePayload => ("stage-packages", "stage the new packages on {node}"),
            Self::Backup(path) => return ("backup", format!("back up etcd and the keys to {}", path.display())),
            Self::AwaitOthers => ("await-others", "see that the other control planes can do without {node}"),
            Self::RetireRuntime => ("retire-runtime", "stop the old runtime on {node}, and pack its images"),
            Self::SwitchPayload => ("switch-packages", "switch {node} to the new packages"),
            Self::Uncordon => ("uncordon", "uncordon {node}"),
            Self::AdoptPayload => ("adopt-packages", "record what the nodes now run"),
            Self::AwaitAddons => ("await-addons", "see the add-ons updated"),
            Self::Tidy => ("tidy", "remove old packages from {node}"),
            Self::Conclude => ("end-rollout", "record the move as finished"),
            Self::RenewCertificates => ("renew-certificates", "renew the certificates on {node}"),
            Self::RenewKubelet => ("renew-kubelet", "renew the kubelet's certificate on {node}, if it is due"),
            Self::RestartControlPlane => ("restart-control-plane", "restart the control plane on {node}"),
            Self::RenewAdmin => ("renew-admin", "renew the administrator's certificate"),
            Self::RenderProxy => ("render-proxy", "write HAProxy's settings on {node}"),
            Self::UpdatePackages { .. } => ("update-packages", "update the system's packages on {node}"),
            Self::Reboot => ("reboot", "drain and reboot {node}, if it needs that"),
            Self::RepairFiles => ("repair-files", "replace the damaged files on {node}"),
            Self::RestoreWorkload(gap) => return ("restore-workload", gap.repair()),
            Self::RestoreAdminAccess => (
                "restore-admin-access",
                "give every admin kubeconfig its rights again, with ClusterRoleBinding kubeadm:cluster-admins",
            ),
            Self::MoveEtcdData => {
                ("move-etcd-data", "move etcd's data on {node} to a directory that outlasts a restart")
            }
            Self::ChooseRevision => ("choose-revision", "choose an etcd revision that has never been used"),
            Self::StageSnapshot => ("stage-snapshot", "check and unpack the snapshot on {node}"),
            Self::StopControlPlane => ("stop-control-plane", "stop the control plane on {node}"),
            Self::SaveForUndo => ("save-for-undo", "save etcd's present data, for `restore --undo`"),
            Self::RestoreEtcd => ("restore-etcd", "restore etcd on {node}"),
            Self::PutEtcdBack => ("put-etcd-back", "put the control plane on {node} back as it was"),
            Self::ReconcileNodes => ("reconcile-nodes", "delete the Nodes that the cluster no longer has"),
            Self::Drain(_) => ("drain", "drain {node}"),
            Self::Depart => ("depart", "end the membership of {node}"),
            Self::LeaveEtcd => ("leave-etcd", "take {node} out of etcd"),
            Self::ResetHost(_) => ("reset-host", "reset {node}"),
            Self::UnregisterNode => ("unregister-node", "delete Node {node} and its volumes' objects"),
            Self::ForgetNode => ("forget-node", "take {node} out of the record"),
            Self::Configure => ("configure", "configure services on {node}"),
            Self::InstallImages => ("install-images", "install images on {node}"),
            Self::IssueCertificates => ("issue-certificates", "issue certificates on {node}"),
            Self::WriteEtcd => ("write-etcd", "set up etcd on {node}"),
            Self::JoinEtcd => ("join-etcd", "add {node} to etcd"),
            Self::WriteControlPlane => ("write-control-plane", "set up the control plane on {node}"),
            Self::StartKubelet => ("start-kubelet", "start the kubelet on {node}"),
            Self::AwaitApi => ("await-api", "reach the API"),
            Self::AwaitControlPlane => ("await-control-plane", "reach the API server on {node}"),
            Self::RegisterNode => ("register-node", "register {node}"),
            Self::Kubeadm(ApiPhase::Proxy) => ("install-kube-proxy", "install kube-proxy"),
            Self::Kubeadm(ApiPhase::Settings) => ("upload-settings", "store kubeadm's settings in the cluster"),
            Self::Kubeadm(ApiPhase::NodeAccess) => ("allow-node-renewal", "let nodes renew their certificates"),
            Self::ApplyAddons => ("apply-addons", "install DNS, the pod network and the storage classes"),
            Self::InstallOverlay => ("install-overlay", "apply the pod network's manifests"),
            Self::InstallRegistry => ("install-registry", "install the registry"),
            Self::AwaitRegistry => ("await-registry", "see the registry ready on every control plane"),
            Self::PushImages(_) => ("push-images", "push the listed images into the registry"),
            Self::HandOverImages => ("hand-over-images", "see that the registry can do without {node}"),
            Self::Export(host, Serving::End) => return ("end-exports", format!("end the NFS exports of {host}")),
            Self::Export(host, _) => return ("set-exports", format!("set the NFS exports of {host}")),
            Self::ProveClass { class, .. } => return ("await-class", format!("bind a volume claim of class {class}")),
            Self::RemoveClass(class) => return ("remove-class", format!("remove class {class}")),
            Self::AwaitKubelets => ("await-kubelets", "wait until every kubelet has been started"),
            Self::AwaitNode => ("await-node", "see {node} Ready"),
            Self::AwaitNetwork => ("await-network", "reach the cluster's DNS from {node}"),
            Self::AwaitAccount => ("await-account", "find the default service account"),
            Self::AwaitStorage => ("await-storage", "bind a volume claim of each class"),
            Self::ExportKubeconfig => ("export-kubeconfig", "add the cluster to the kubeconfig"),
            Self::StopMachine(name) => return ("stop-machine", format!("stop container {name}")),
            Self::RemoveMachine(name) => return ("remove-machine", format!("remove container {name}")),
            Self::RemoveVolume(name) => return ("remove-volume", format!("remove volume {name}")),
            Self::RemoveNetwork(name) => return ("remove-network", format!("remove network {name}")),
            Self::RemoveKubeconfig => ("remove-kubeconfig", "take the cluster out of the kubeconfig"),
            Self::RemoveRecord => ("remove-record", "remove the cluster's record"),
            Self::SaveImages { images, .. } => {
                return ("save-images", format!("read {} from the engine", images.join(", ")));
            }
            Self::LoadImages(_) => ("load-images", "load images into {node}"),
        };
        (name, words.to_owned())
    }

    /// A step that only waits is dropped as soon as another step fails.
    pub fn only_waits(&self) -> bool {
        self.names().0.starts_with("await-")
    }

    /// A step whose time goes with the size of a transfer, or with users' pods, gets a far longer deadline.
    pub fn is_long(&self) -> bool {
        matches!(
            self,
            Self::FetchPackages
                | Self::FetchOverlay { .. }
                | Self::FetchIngress
                | Self::PushImages(_)
                | Self::HandOverImages
                | Self::Export(..)
                | Self::ProveClass { .. }
                | Self::InstallPrograms
                | Self::InstallImages
                | Self::SaveImages { .. }
                | Self::LoadImages(_)
                | Self::FetchVersion(_)
                | Self::StagePayload
                | Self::Backup(_)
                | Self::RetireRuntime
                | Self::UpdatePackages { .. }
                | Self::Reboot
                | Self::StageSnapshot
                | Self::SaveForUndo
                | Self::MoveEtcdData
                | Self::Drain(_)
                | Self::AwaitAddons
                | Self::WriteControlPlane
        )
    }
}
