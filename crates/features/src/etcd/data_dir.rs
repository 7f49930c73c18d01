//! Where etcd's data is on a node.
//!
//! A patch may name another `dataDir`. Where that would not outlast a restart, as kind files' `/tmp` would not, etcd
//! still uses that path inside its pod, and the directory behind it is the usual one.

use std::path::{Component as Part, Path};

use crate::kubeadm;
use crate::kubeadm::ETCD_DIRECTORY;
use crate::prelude::*;

/// In memory, or emptied by systemd.
const TEMPORARY: [&str; 6] = ["/tmp", "/run", "/dev", "/var/run", "/var/lock", "/var/tmp"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DataDir {
    /// The usual directory, or a patch's that lasts.
    Lasting(String),
    /// A patch's that does not.
    Redirected(String),
}

impl DataDir {
    pub fn of(state: &ClusterState, node: &Node) -> Self {
        let patched = kubeadm::patched_etcd_directory(state).filter(|_| node.role == Role::ControlPlane);
        let Some(directory) = patched else { return Self::Lasting(ETCD_DIRECTORY.to_owned()) };
        let path = Path::new(&directory);
        let is_plain = path.is_absolute() && path.components().all(|part| part != Part::ParentDir);
        let mounted = node.mounts.iter().filter(|mount| !mount.read_only).map(|mount| &mount.node_path);
        let is_mounted = mounted.chain(&state.spec.storage.share).any(|mount| path.starts_with(mount));
        // Of a container, only `/var` is a volume.
        let is_on_disk = (node.host.is_some() || path.starts_with("/var"))
            && !TEMPORARY.iter().any(|temporary| path.starts_with(temporary));
        if is_plain && (is_mounted || is_on_disk) { Self::Lasting(directory) } else { Self::Redirected(directory) }
    }

    /// The directory that holds the data.
    pub fn on_node(&self) -> &str {
        match self {
            Self::Lasting(directory) => directory,
            Self::Redirected(_) => ETCD_DIRECTORY,
        }
    }

    pub fn redirected(&self) -> Option<&str> {
        match self {
            Self::Lasting(_) => None,
            Self::Redirected(directory) => Some(directory),
        }
    }
}

/// The directory that does not last, for a member whose data may still be there. Without facts, it may.
pub fn at_risk(state: &ClusterState, node: &Node, facts: Option<&Facts>) -> Option<String> {
    let has_moved = facts.is_some_and(|facts| facts.files.contains(&format!("{ETCD_DIRECTORY}/member/snap/db")));
    let may_have_data = node.role == Role::ControlPlane && state.placement(node).has_joined() && !has_moved;
    may_have_data.then(|| DataDir::of(state, node).redirected().map(str::to_owned)).flatten()
}

/// In etcd's manifest, the node's directory that is mounted for the data.
pub fn host_path(pod: &mut Value) -> Option<&mut Value> {
    let volumes = pod.pointer_mut("/spec/volumes")?.as_array_mut()?;
    volumes.iter_mut().find(|volume| volume["name"] == "etcd-data")?.pointer_mut("/hostPath/path")
}

/// For whoever looks for the data where the patch put it. etcd does not depend on this.
pub fn link_component(state: &ClusterState, node: &Node) -> Option<Component> {
    let directory = DataDir::of(state, node).redirected()?.to_owned();
    let files = vec![
        File::public("/etc/kubewright/etcd-link", directory),
        File::executable("/etc/kubewright/etcd-link.sh", include_str!("etcd-link.sh")),
    ];
    Some(
        Component::new("etcd-link", files)
            .service("kubewright-etcd-link", include_str!("etcd-link.service").to_owned()),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn only_a_directory_that_outlasts_a_restart_holds_the_data() {
        let holder = |mut state: ClusterState, directory: &str| {
            testing::put_etcd_in(&mut state, directory);
            DataDir::of(&state, &state.spec.nodes[0]).on_node().to_owned()
        };
        let mut local = testing::state(1, 0);
        local.spec.nodes[0].mounts =
            serde_json::from_value(json!([{ "hostPath": "/a", "nodePath": "/tmp/mine" }])).unwrap();
        for directory in ["/tmp/etcd", "/run/etcd", "/dev/shm/etcd", "/var/run/etcd", "/var/../tmp/etcd", "etcd"] {
            assert_eq!(
                [holder(local.clone(), directory), holder(testing::on_hosts(4), directory)],
                [ETCD_DIRECTORY; 2]
            );
        }
        for directory in ["/var/lib/other", "/tmp/mine/etcd"] {
            assert_eq!(holder(local.clone(), directory), directory);
        }
        assert_eq!(
            [holder(local, "/data/etcd"), holder(testing::on_hosts(4), "/data/etcd")],
            [ETCD_DIRECTORY, "/data/etcd"]
        );
    }
}
