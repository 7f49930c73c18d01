//! The directories whose files a snapshot holds. None is the user's, or the node's own.

use std::path::{Path, PathBuf};

use kw_agent::node::Locate;

use super::store::Snapshot;
use crate::prelude::*;
use crate::storage;

/// Where the StorageClass `standard` keeps a node's volumes.
const STANDARD: &str = "/var/lib/kubewright/volumes";
/// A PersistentVolume may name any path. One in or above these shows the node's own files.
const THE_NODES_OWN: &str = "/bin /boot /dev /etc /lib /lib64 /opt/cni /opt/kubewright /proc /run /sbin /sys /usr /var/run \
    /var/log /var/lib/cni /var/lib/containerd /var/lib/containers /var/lib/etcd /var/lib/kubelet /var/lib/kubewright \
    /var/lib/kubewright-agent";

pub struct Place {
    /// Where it is read and written.
    pub node: Node,
    pub is_shared: bool,
    /// In order, and none within another.
    pub roots: Vec<PathBuf>,
}

impl Place {
    /// As a snapshot's part names it.
    pub fn key(&self) -> Option<NodeName> {
        (!self.is_shared).then(|| self.node.name.clone())
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }
}

/// The directories of kubewright's own StorageClasses, and those of the paths that `wanted` gives for a node which are on
/// the node's own disk.
pub async fn places(context: &Context, wanted: impl Fn(&Node) -> Vec<PathBuf>) -> Result<Vec<Place>> {
    let state = context.state();
    let of_node = async |node: &Node| {
        let mut roots = wanted(node);
        roots.retain(|path| !is_the_nodes(&state, node, path));
        let mut roots = on_its_own_disk(context, node, roots).await?;
        roots.push(STANDARD.into());
        roots.retain(|root| !is_the_users(&state.spec, node, root));
        roots.sort();
        roots.dedup_by(|later, first| later.starts_with(first));
        Ok::<_, Error>(Place { node: node.clone(), is_shared: false, roots })
    };
    let mut all = try_join_all(state.spec.nodes.iter().map(of_node)).await?;
    let (node, shared) = (state.first_control_plane(), storage::shared_path(&state.spec));
    if !is_the_users(&state.spec, node, &shared) {
        all.push(Place { node: node.clone(), is_shared: true, roots: vec![shared] });
    }
    Ok(all)
}

/// Those that a reset to this snapshot writes.
pub async fn places_of(context: &Context, snapshot: &Snapshot) -> Result<Vec<Place>> {
    let parts = || snapshot.manifest.volumes.iter();
    places(context, |node| {
        parts().filter(|own| own.node.as_ref() == Some(&node.name)).flat_map(|own| own.roots.clone()).collect()
    })
    .await
}

/// Where the node has the user's mounts and share.
pub fn users_paths<'a>(spec: &'a Cluster, node: &'a Node) -> impl Iterator<Item = &'a PathBuf> {
    node.mounts.iter().map(|mount| &mount.node_path).chain(&spec.storage.share)
}

pub fn is_the_users(spec: &Cluster, node: &Node, path: &Path) -> bool {
    users_paths(spec, node).any(|own| path.starts_with(own))
}

fn is_the_nodes(state: &ClusterState, node: &Node, path: &Path) -> bool {
    let exports = state.exports_on(node.name.as_str()).map(|export| export.path.to_string());
    let etcd = (node.role == Role::ControlPlane).then(|| crate::etcd::DataDir::of(state, node).on_node().to_owned());
    let mut all = THE_NODES_OWN.split_whitespace().map(str::to_owned).chain(exports).chain(etcd);
    !path.is_absolute() || all.any(|own| path.starts_with(&own) || Path::new(&own).starts_with(path))
}

/// A link could lead into a mount, and a pod may have mounted anything.
async fn on_its_own_disk(context: &Context, node: &Node, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if paths.is_empty() {
        return Ok(paths);
    }
    let asked = paths.iter().map(|path| path.display().to_string()).chain(["/", "/var", "/tmp"].map(str::to_owned));
    let found = context.agent(node).call(&Locate { paths: asked.collect() }).await?;
    let (found, own) = found.split_at(paths.len().min(found.len()));
    let kept = paths.into_iter().zip(found).filter(|(path, found)| {
        Path::new(&found.real) == path && own.iter().any(|own| own.file_system == found.file_system)
    });
    Ok(kept.map(|(_, found)| PathBuf::from(&found.real)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_or_above_the_nodes_own_files_is_no_volumes() {
        let state = crate::testing::state(1, 0);
        let is_taken = |path: &str| !is_the_nodes(&state, &state.spec.nodes[0], path.as_ref());
        assert_eq!(["/var/data", "/mnt/a", "/opt/local-path/a", "/tmp/a", "/var/lib/mysql"].map(is_taken), [true; 5]);
        assert_eq!(["/", "/var", "/var/lib", "/etc/ssl", "/var/lib/etcd/a", "/opt", "data"].map(is_taken), [false; 7]);
    }
}
