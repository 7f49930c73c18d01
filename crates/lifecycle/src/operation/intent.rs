//! What a command asks for.

use std::path::PathBuf;
use std::sync::Arc;

use kw_spec::{
    Cluster, Export, IngressAddon, NfsClass, NodeList, Plugin, PluginParameters, RegistryAddon, Runtime, Version,
};
use kw_state::backup::Seal;

use crate::plan::{ImageSource, Scope, Update};
use crate::{Backup, Listed};

#[derive(Debug, Clone)]
pub enum Intent {
    /// Make this cluster, or finish making it.
    Create(Box<Cluster>),
    /// Make the cluster this, whether or not it exists.
    Apply(Box<Cluster>),
    AddNodes(NewNodes),
    InstallNetwork(Plugin, PluginParameters),
    InstallRegistry(RegistryAddon),
    InstallIngress(IngressAddon),
    CreateExport(Box<Export>),
    /// With `force`, even if volumes use it.
    DeleteExport {
        export: Listed,
        force: bool,
    },
    InstallClass(NfsClass),
    Start,
    Stop,
    /// With `step`, through every minor on the way.
    Upgrade {
        version: Version,
        step: bool,
        reinstall: bool,
    },
    ChangeRuntime(Runtime),
    ChangeAuditLog(bool),
    RenewCertificates,
    Update(Update),
    /// `to` is a file, or a folder for one.
    Backup {
        to: PathBuf,
        seal: Seal,
    },
    /// With no `onto`, onto the nodes that the cluster has.
    Restore {
        backup: Arc<Backup>,
        onto: Option<Box<Cluster>>,
        /// The backup is what an earlier restore replaced.
        is_undo: bool,
    },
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
            Self::InstallNetwork(..) => "install overlay",
            Self::InstallRegistry(_) | Self::InstallIngress(_) => "install addon",
            Self::CreateExport(_) => "create export",
            Self::DeleteExport { .. } => "delete export",
            Self::InstallClass(_) => "install csi",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Upgrade { .. } => "upgrade apply",
            Self::ChangeRuntime(_) => "change runtime",
            Self::ChangeAuditLog(_) => "change auditlog",
            Self::RenewCertificates => "renew cert",
            Self::Update(_) => "update",
            Self::Backup { .. } => "backup",
            Self::Restore { .. } => "restore",
            Self::RemoveNode { .. } => "delete -n",
            Self::Delete { .. } => "delete cluster",
            Self::Load { .. } => "load",
        }
    }

    pub(super) fn converges(&self) -> bool {
        matches!(
            self,
            Self::Create(_)
                | Self::Apply(_)
                | Self::AddNodes(_)
                | Self::InstallNetwork(..)
                | Self::InstallRegistry(_)
                | Self::InstallIngress(_)
                | Self::CreateExport(_)
                | Self::DeleteExport { .. }
                | Self::InstallClass(_)
                | Self::Start
                | Self::ChangeAuditLog(_)
                | Self::Restore { .. }
        )
    }

    pub(super) fn has_file(&self) -> bool {
        matches!(self, Self::Create(_) | Self::Apply(_))
    }

    pub(super) fn scope(&self) -> Scope {
        match self {
            Self::AddNodes(_) => Scope::Newcomers,
            Self::ChangeAuditLog(_) => Scope::ControlPlanes,
            _ => Scope::All,
        }
    }

    /// These change nothing that we keep. Scripts run several loads at once, and backups by the clock.
    pub(super) fn needs_no_lock(&self) -> bool {
        matches!(self, Self::Load { .. } | Self::Backup { .. })
    }
}
