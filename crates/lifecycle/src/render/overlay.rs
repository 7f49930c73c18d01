//! Other projects' pod networks: what we change in their manifests, and what they need of a host.

use kw_packages::{Digest, Manifest, Project};
use kw_spec::yaml::Source;
use kw_spec::{ImageName, Plugin, PortRange};
use serde_json::{Value, json};

use crate::api::Object;
use crate::{ClusterState, Error, Result};

/// The Secret and its key, as Weave Net's own manual names them.
pub const WEAVE_SECRET: &str = "weave-passwd";

/// What a pod network needs, besides its manifests.
pub struct Traits {
    /// To be open between nodes.
    pub ports: &'static [PortRange],
    /// IP protocols, likewise.
    pub protocols: &'static [u8],
    /// What it adds to a packet, in bytes.
    pub overhead: u32,
    pub daemons: &'static [&'static str],
}

pub fn traits(plugin: Plugin) -> Traits {
    const VXLAN: &[PortRange] = &[PortRange::udp(4789, 4789)];
    const BGP: &[PortRange] = &[PortRange::tcp(179, 179)];
    const WEAVE: &[PortRange] = &[PortRange::tcp(6783, 6783), PortRange::udp(6783, 6784)];
    const IP_IN_IP: u8 = 4;
    const ESP: u8 = 50;
    let calico = Traits { ports: BGP, protocols: &[IP_IN_IP], overhead: 20, daemons: &["calico-node"] };
    match plugin {
        Plugin::None => Traits { ports: &[], protocols: &[], overhead: 0, daemons: &[] },
        Plugin::Builtin => Traits { ports: VXLAN, protocols: &[], overhead: 50, daemons: &[] },
        Plugin::Calico => calico,
        Plugin::Multus => Traits { daemons: &["calico-node", "kube-multus-ds"], ..calico },
        Plugin::Weave => Traits { ports: WEAVE, protocols: &[ESP], overhead: 124, daemons: &["weave-net"] },
    }
}

/// The key and the value that record it as installed.
pub fn mark(record: &ClusterState) -> Option<(String, String)> {
    let (network, manifests) = (&record.spec.network, &record.overlay.as_ref()?.manifests);
    Some(("overlay".to_owned(), Digest::of_value(&(manifests, network.mtu, &record.registries.site)).short()))
}

/// The objects of `text`, which is that manifest, as this cluster needs them.
pub fn objects(record: &ClusterState, manifest: &Manifest, text: &str, mtu: u32) -> Result<Vec<Object>> {
    let name = format!("the manifest of {} {}", manifest.project.name(), manifest.version);
    let unusable = |reason: &str| Error::failed(format!("{name} {reason}"), "this is a fault in kubewright");
    let mut documents = Vec::new();
    for part in text.split("\n---\n") {
        let source = Source::new(&name, part.as_bytes())?;
        match if source.is_blank() { Value::Null } else { source.parse()? } {
            Value::Null => {}
            mut list if list["kind"] == "List" => {
                documents.append(list["items"].as_array_mut().unwrap_or(&mut Vec::new()))
            }
            document => documents.push(document),
        }
    }
    let patch = |mut document: Value| {
        if document["kind"] == "ConfigMap" && document["metadata"]["name"] == "calico-config" {
            document["data"]["veth_mtu"] = json!(mtu.to_string());
        }
        if let Some(pod) = document.pointer_mut("/spec/template/spec") {
            patch_pod(record, manifest, pod, mtu).ok_or_else(|| unusable("runs an image that we do not know"))?;
        }
        serde_json::from_value(document).map(Object::new).map_err(|error| unusable(&format!("has no object: {error}")))
    };
    documents.into_iter().map(patch).collect()
}

fn push(list: &mut Value, entry: Value) {
    let others = list.as_array().into_iter().flatten().filter(|other| other["name"] != entry["name"]).cloned();
    *list = others.chain([entry.clone()]).collect();
}

fn patch_pod(record: &ClusterState, manifest: &Manifest, pod: &mut Value, mtu: u32) -> Option<()> {
    let subnet = record.spec.network.pod_subnet.to_string();
    // On a local node, /etc/cni is a link to this folder, which is out of sight of a pod that mounts only /etc.
    let linked = "/var/lib/kubewright/etc/cni";
    let follows_link = manifest.project == Project::Weave && record.local.is_some();
    if follows_link {
        push(&mut pod["volumes"], json!({ "name": "cni-link", "hostPath": { "path": linked } }));
    }
    let lists =
        pod.as_object_mut()?.iter_mut().filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
    for container in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
        let written: ImageName = container["image"].as_str()?.parse().ok()?;
        let pinned = manifest.images().into_iter().find(|image| image.repository == written.repository)?;
        container["image"] =
            json!(record.registries.site.as_ref().map_or(pinned.clone(), |site| site.copy_of(&pinned)));
        container["imagePullPolicy"] = json!("IfNotPresent");

        // Our kube-proxy writes its rules through nftables, and the network's must be beside them.
        let settings: &[(&str, &str)] = match container["name"].as_str()? {
            "calico-node" => &[
                ("CALICO_IPV4POOL_CIDR", &subnet),
                ("IP_AUTODETECTION_METHOD", "kubernetes-internal-ip"),
                ("FELIX_IPTABLESBACKEND", "NFT"),
            ],
            "weave" => {
                let password = json!({ "secretKeyRef": { "name": WEAVE_SECRET, "key": WEAVE_SECRET } });
                push(&mut container["env"], json!({ "name": "WEAVE_PASSWORD", "valueFrom": password }));
                &[
                    ("IPALLOC_RANGE", &subnet),
                    // It takes only a multiple of four.
                    ("WEAVE_MTU", &(mtu / 4 * 4).to_string()),
                    ("IPTABLES_BACKEND", "nft"),
                    // It would otherwise tell its makers' server of every start.
                    ("CHECKPOINT_DISABLE", "1"),
                ]
            }
            "weave-npc" => &[("IPTABLES_BACKEND", "nft")],
            "weave-init" if follows_link => {
                push(
                    &mut container["volumeMounts"],
                    json!({ "name": "cni-link", "mountPath": format!("/host{linked}") }),
                );
                &[]
            }
            _ => &[],
        };
        settings.iter().for_each(|(name, value)| push(&mut container["env"], json!({ "name": name, "value": value })));
    }
    Some(())
}
