//! Which of a cluster's nodes cannot mount NFS.

use crate::prelude::*;

/// Of the nodes that take workloads. One that did not answer counts as able.
#[derive(Debug, Default)]
pub struct NfsClients {
    /// Those whose kernel has no NFS client.
    pub unable: Vec<NodeName>,
    /// No other node is left.
    pub are_none: bool,
    is_local: bool,
}

impl NfsClients {
    pub fn fault(&self) -> Option<String> {
        let mut names = Vec::from_iter(self.unable.iter().take(10).map(NodeName::to_string));
        names.extend(self.unable.get(10).map(|_| format!("{} more", self.unable.len() - 10)));
        let lack = format!("the kernel of {} has no NFS client", names.join(", "));
        match self.are_none {
            _ if names.is_empty() => None,
            true => Some(format!("no pod of this cluster can mount NFS: {lack}")),
            false => Some(format!("{lack}, so pods there cannot mount NFS")),
        }
    }

    pub fn alternative(&self) -> &'static str {
        match self.is_local {
            true => "to share files between pods, use a PVC with `storageClassName: shared`, which needs no NFS",
            false => {
                "for NFS volumes and StorageClass `shared`, give the nodes a kernel with the module `nfs`; \
                 until then, use StorageClass `standard`"
            }
        }
    }
}

/// Among the nodes that have answered this command.
pub async fn nfs_clients(context: &Context) -> NfsClients {
    let state = context.state();
    let spec = &state.spec;
    let has_workers = spec.nodes.iter().any(|node| node.role == Role::Worker);
    let takes_pods = |node: &&Node| node.role == Role::Worker || !has_workers || spec.control_planes_take_workloads();
    let nodes = Vec::from_iter(spec.nodes.iter().filter(takes_pods));
    let lacks = async |node: &Node| {
        context.has_reached(node) && context.facts(node).await.is_ok_and(|facts| facts.lacks_nfs_client)
    };
    let mut lacking = join_all(nodes.iter().map(|node| lacks(node))).await;
    // Containers share one kernel.
    if spec.is_local() && lacking.contains(&true) {
        lacking.fill(true);
    }
    let unable = nodes.iter().zip(&lacking).filter(|(_, lacks)| **lacks).map(|(node, _)| node.name.clone());
    NfsClients { unable: unable.collect(), are_none: !lacking.contains(&false), is_local: spec.is_local() }
}
