//! The PersistentVolumes whose data a node holds.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{
    Node as NodeObject, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeSpec,
};
use kube::Client;
use kube::api::ObjectMeta;
use kw_agent::node::Locate;

use super::server::Listed;
use crate::prelude::*;

/// File systems whose data is on another machine.
const REMOTE: [&str; 7] = ["nfs", "cifs", "smb", "ceph", "fuse.glusterfs", "fuse.ceph", "lustre"];

pub async fn all_volumes(client: &Client) -> Result<Vec<PersistentVolume>> {
    Ok(Api::<PersistentVolume>::all(client.clone()).list(&Default::default()).await.doing("list volumes")?.items)
}

fn terms(volume: &PersistentVolume) -> Option<&[NodeSelectorTerm]> {
    Some(&volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms)
}

/// Whether its affinity names this node and no other, whoever made it.
pub fn is_pinned_to(volume: &PersistentVolume, node: &Node) -> bool {
    let pins = |term: &NodeSelectorTerm| {
        let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
        rules.any(|rule| {
            rule.operator == "In" && rule.values.as_deref().is_some_and(|values| values == [node.name.as_str()])
        })
    };
    // Terms are alternatives, so a replicated volume has one for each of its nodes.
    terms(volume).is_some_and(|terms| terms.iter().all(pins))
}

fn admits(volume: &PersistentVolume, node: &NodeObject) -> bool {
    let holds = |rule: &NodeSelectorRequirement, value: Option<&String>| {
        let is_listed = value.is_some_and(|value| rule.values.iter().flatten().any(|own| own == value));
        match rule.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "DoesNotExist" => value.is_none(),
            _ => value.is_some(),
        }
    };
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().all(|rule| holds(rule, node.labels().get(&rule.key)))
            && term.match_fields.iter().flatten().all(|rule| holds(rule, node.metadata.name.as_ref()))
    };
    terms(volume).is_none_or(|terms| terms.iter().any(matches))
}

pub fn path_of(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    spec.host_path.as_ref().map(|own| own.path.as_str()).or(spec.local.as_ref().map(|own| own.path.as_str()))
}

/// A cluster's volumes and Nodes.
#[derive(Serialize, Deserialize)]
pub struct Volumes {
    all: Vec<PersistentVolume>,
    nodes: Vec<NodeObject>,
}

impl Volumes {
    pub async fn list(client: &Client) -> Result<Self> {
        let all = all_volumes(client).await?;
        let nodes = match all.iter().any(|volume| terms(volume).is_some()) {
            true => Api::all(client.clone()).list(&Default::default()).await.doing("list nodes")?.items,
            false => Vec::new(),
        };
        Ok(Self { all, nodes })
    }

    /// Only what says where the data is, since a driver's settings may hold a password.
    pub fn locations(&self) -> Self {
        let named =
            |own: &ObjectMeta| ObjectMeta { name: own.name.clone(), labels: own.labels.clone(), ..Default::default() };
        let volume = |own: &PersistentVolume| {
            let PersistentVolumeSpec { claim_ref, host_path, local, nfs, node_affinity, .. } =
                own.spec.clone().unwrap_or_default();
            let spec = PersistentVolumeSpec { claim_ref, host_path, local, nfs, node_affinity, ..Default::default() };
            PersistentVolume { metadata: named(&own.metadata), spec: Some(spec), status: None }
        };
        let node = |own: &NodeObject| NodeObject { metadata: named(&own.metadata), ..Default::default() };
        Self { all: self.all.iter().map(volume).collect(), nodes: self.nodes.iter().map(node).collect() }
    }

    /// Each one's title, and where on the node it is. A `hostPath` volume names no node, so the node is asked what it has
    /// at that path. One that does not run is taken to have the data: on its `layer`, if that shows it.
    pub async fn held_by(&self, context: &Context, node: &Node, layer: &[PathBuf]) -> Result<Vec<(String, Place)>> {
        let object = self.nodes.iter().find(|own| own.name_any() == node.name.as_str());
        let is_only_here = |volume: &PersistentVolume| {
            if volume.spec.as_ref().is_some_and(|spec| spec.nfs.is_some()) {
                return false;
            }
            let is_the_one = |own: &NodeObject| admits(volume, own) == (own.name_any() == node.name.as_str());
            is_pinned_to(volume, node)
                || terms(volume).is_some() && object.is_some() && self.nodes.iter().all(is_the_one)
        };
        let shared = node.host.is_none().then(|| super::shared_path(&context.state().spec));
        let is_mounted = |path: &str| {
            node.mounts.iter().map(|own| &own.node_path).chain(&shared).any(|at| Path::new(path).starts_with(at))
        };

        let (mut held, mut doubtful) = (Vec::new(), Vec::new());
        for volume in &self.all {
            let (only_here, path) = (is_only_here(volume), path_of(volume).filter(|path| !is_mounted(path)));
            match path {
                Some(path) if only_here || object.is_none_or(|own| admits(volume, own)) => {
                    doubtful.push((volume, path, only_here))
                }
                _ => held.extend(only_here.then(|| (volume_title(volume), Place::Disk))),
            }
        }
        let mut answers = Vec::new().into_iter();
        if context.has_reached(node) && !doubtful.is_empty() {
            let paths = doubtful.iter().map(|(_, path, _)| (*path).to_owned()).collect();
            answers = context.agent(node).call(&Locate { paths }).await?.into_iter();
        }
        for (volume, path, only_here) in doubtful {
            let place = match answers.next() {
                None if layer.iter().any(|file| file.starts_with(path)) => Some(Place::Layer),
                Some(found) if !found.has_data || REMOTE.iter().any(|kind| found.file_system.starts_with(kind)) => None,
                Some(found) if found.is_in_memory() => Some(Place::Memory),
                Some(found) if found.is_on_root() && node.host.is_none() => Some(Place::Layer),
                _ => Some(Place::Disk),
            };
            held.extend(place.or(only_here.then_some(Place::Disk)).map(|place| (volume_title(volume), place)));
        }
        Ok(held)
    }
}

pub fn volume_title(volume: &PersistentVolume) -> String {
    let claim = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
    let claim = claim.and_then(|claim| Some(format!(" (PVC {}/{})", claim.namespace.as_ref()?, claim.name.as_ref()?)));
    format!("volume {}{}", volume.name_any(), claim.unwrap_or_default())
}

/// Where on a node a volume's data is. Each place is emptied by whatever empties the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Memory,
    /// A container's own layer.
    Layer,
    Disk,
}

pub async fn volumes_in(context: &Context, export: &Listed) -> Result<Vec<String>> {
    let is_in = |volume: &&PersistentVolume| {
        let spec = volume.spec.as_ref();
        let plain = spec.and_then(|spec| spec.nfs.as_ref()).map(|nfs| (&nfs.server, &nfs.path));
        let attributes = spec.and_then(|spec| spec.csi.as_ref()?.volume_attributes.as_ref());
        plain.or(attributes.and_then(|all| all.get("server").zip(all.get("share")))).is_some_and(|(server, path)| {
            [export.server.to_string(), export.host.to_string()].contains(server) && export.path.holds(path)
        })
    };
    let all = all_volumes(&context.api()?).await?;
    Ok(all.iter().filter(is_in).map(volume_title).collect())
}

#[cfg(test)]
mod tests {
    use kw_agent::node::{Location, Request};
    use kw_host::fake::Fake;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing;

    #[tokio::test]
    async fn a_volume_counts_wherever_its_data_is() {
        let on = |key: &str, values: Value| json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [{ "key": key, "operator": "In", "values": values }] }] } });
        let specs = [
            (
                "csi-by-label",
                json!({ "csi": { "driver": "d", "volumeHandle": "h" }, "nodeAffinity": on("disk", json!(["1"])) }),
            ),
            ("csi-anywhere", json!({ "csi": { "driver": "d", "volumeHandle": "h" } })),
            ("elsewhere", json!({ "local": { "path": "/var/a" }, "nodeAffinity": on("disk", json!(["2"])) })),
            ("shared", json!({ "hostPath": { "path": "/var/lib/kubewright/shared/a" } })),
            ("on-disk", json!({ "hostPath": { "path": "/var/data" } })),
            ("on-layer", json!({ "local": { "path": "/mnt/a" }, "nodeAffinity": on("disk", json!(["1", "2"])) })),
            ("in-memory", json!({ "hostPath": { "path": "/tmp/a" } })),
            ("unused-here", json!({ "hostPath": { "path": "/var/b" } })),
            ("on-nfs", json!({ "hostPath": { "path": "/nas/a" } })),
        ];
        let volume =
            |(name, spec)| serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
        let object = |disk| json!({ "metadata": { "name": format!("dev-worker{disk}"), "labels": { "disk": disk } } });
        let nodes = ["1", "2"].map(|disk| serde_json::from_value(object(disk)).unwrap());
        let volumes = Volumes { all: specs.map(volume).into(), nodes: nodes.into() }.locations();

        let (fake, state) = (Fake::default(), testing::healthy(1, 2));
        fake.serve(Locate::NAME, |_, request: Locate, _| {
            let mounts = [("/var", "ext4"), ("/tmp", "tmpfs"), ("/nas", "nfs4"), ("/", "overlay")];
            Vec::from_iter(request.paths.iter().map(|path| {
                let (point, kind) = mounts.into_iter().find(|own| path.starts_with(own.0)).unwrap();
                let (file_system, mount_point) = (kind.into(), point.into());
                Location { file_system, mount_point, has_data: path != "/var/b", ..Location::default() }
            }))
        });
        let (context, node) = (testing::context(state.clone(), &fake), &state.spec.nodes[1]);
        let held = async |layer: &[PathBuf]| {
            let held = volumes.held_by(&context, node, layer).await.unwrap();
            held.iter().map(|(title, place)| format!("{} {place:?}", &title[7..])).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(
            held(&["/mnt/a/file".into()]).await,
            "csi-by-label Disk, on-disk Disk, on-layer Layer, in-memory Disk, unused-here Disk, on-nfs Disk"
        );
        context.facts(node).await.unwrap();
        assert_eq!(held(&[]).await, "csi-by-label Disk, on-disk Disk, on-layer Layer, in-memory Memory");
    }
}
