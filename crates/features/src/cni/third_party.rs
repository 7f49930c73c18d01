//! Other projects' CNI plugins: fetching their manifests, fitting them to the cluster, and applying them.

use k8s_openapi::api::core::v1::Secret;
use kw_cluster::api::has_code;
use kw_cluster::applied::{apply_stale, once};
use kw_cluster::secrets::random_password;
use kw_packages::{Manifest, Overlay, Project};
use kw_spec::yaml::Source;
use kw_spec::{ImageName, ProxyMode};

use crate::prelude::*;

pub struct FetchCni {
    pub manifests: Vec<Manifest>,
    /// These become the releases that the cluster runs.
    pub adopt: bool,
}

impl Step for FetchCni {
    fn info(&self) -> Info {
        let releases: Vec<_> =
            self.manifests.iter().map(|own| format!("{} {}", own.project.name(), own.version)).collect();
        Info::changes("fetch-overlay", format!("prepare the packages of {}", releases.join(" and "))).long()
    }

    fn needs(&self, _: &ClusterState, _: Option<&Node>) -> Result<Downloads> {
        Ok(Some(vec![Artifact::Overlay(self.manifests.clone())]))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (state, fetcher) = (task.context.state(), task.fetcher().await?);
        let cni = fetcher.cni(self.manifests.clone(), state.architecture).await?;
        if let Some(other) = state.other_architecture() {
            fetcher.cni(self.manifests.clone(), other).await?;
        }
        // An earlier part of the same plan may have upgraded it.
        let is_newer =
            |own: &Overlay| own.manifests.iter().zip(&self.manifests).any(|(own, other)| own.version > other.version);
        if !self.adopt || task.context.state().cni.as_ref().is_some_and(is_newer) {
            return Ok(());
        }
        task.context.amend(|state| state.cni = Some(cni))
    }
}

pub struct InstallCni;

impl Step for InstallCni {
    fn info(&self) -> Info {
        Info::changes("install-overlay", "apply the CNI plugin's manifests")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let state = context.state();
        let Some((package, checksum)) = state.cni.as_ref().zip(manifests_checksum(&state)) else { return Ok(()) };
        let work = async {
            let (mut objects, mtu) = (Vec::new(), mtu(context).await?);
            for manifest in &package.manifests {
                let text = manifest.read(&context.env.cache).await?;
                objects.extend(fitted(&state, manifest, &text, mtu)?);
            }
            if state.spec.network.plugin == kw_spec::Plugin::Weave {
                keep_password(context).await?;
            }
            apply_stale(context, &objects).await
        };
        once(context, checksum, work).await
    }
}

/// One for the whole cluster, so the narrowest link decides.
async fn mtu(context: &Context) -> Result<u32> {
    let state = context.state();
    let network = &state.spec.network;
    let reached = state.spec.nodes.iter().filter(|node| context.has_reached(node));
    let narrowest =
        try_join_all(reached.map(|node| context.facts(node))).await?.iter().filter_map(|facts| facts.mtu).min();
    Ok(network.mtu.map_or(narrowest.unwrap_or(1500) - super::traits(network.plugin).overhead, |mtu| mtu.get().into()))
}

/// One that is there stays: nodes with different passwords cannot talk to one another.
async fn keep_password(context: &Context) -> Result<()> {
    let given = context.secrets()?.plugin_password.clone().filter(|password| !password.expose().is_empty());
    let password = given.unwrap_or_else(random_password);
    let secret = json!({ "metadata": { "name": WEAVE_SECRET }, "stringData": { WEAVE_SECRET: password } });
    let secret = serde_json::from_value(secret).expect("it has the fields of a Secret");
    let made = Api::<Secret>::namespaced(context.api()?, "kube-system").create(&Default::default(), &secret).await;
    if has_code(&made, 409) { Ok(()) } else { made.doing(format!("write Secret {WEAVE_SECRET}")).map(drop) }
}

/// The Secret and its key, as Weave Net's own manual names them.
const WEAVE_SECRET: &str = "weave-passwd";

/// The key and the value that note the installed version.
pub fn manifests_checksum(state: &ClusterState) -> Option<(String, String)> {
    let (network, manifests) = (&state.spec.network, &state.cni.as_ref()?.manifests);
    Some(("overlay".to_owned(), Digest::of_value(&(manifests, network.mtu, &state.registries.image_registry)).short()))
}

/// The objects of `text`, which is that manifest, as this cluster needs them.
fn fitted(state: &ClusterState, manifest: &Manifest, text: &[u8], mtu: u32) -> Result<Vec<Object>> {
    let name = format!("the manifest of {} {}", manifest.project.name(), manifest.version);
    let unusable = |reason: &str| Error::failed(format!("{name} {reason}"), "this is a fault in kubewright");
    let mut documents = Vec::new();
    for document in Source::of_manifests(&name, text)?.parse_manifests()? {
        match document {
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
        if state.spec.network.plugin == Plugin::BuiltinMultus {
            put_multus_over_builtin(&mut document);
        }
        if let Some(pod) = document.pointer_mut("/spec/template/spec") {
            patch_pod(state, manifest, pod, mtu)
                .ok_or_else(|| unusable("runs an image that kubewright does not know"))?;
        }
        serde_json::from_value(document).map(Object::new).map_err(|error| unusable(&format!("has no object: {error}")))
    };
    documents.into_iter().map(patch).collect()
}

/// Left to itself, Multus copies the default network's file as it starts, and would miss our later changes to it.
fn put_multus_over_builtin(document: &mut Value) {
    if document["kind"] == "ConfigMap" {
        let settings = json!({
            "cniVersion": "0.4.0",
            "name": "multus-cni-network",
            "type": "multus",
            "capabilities": { "portMappings": true },
            // By name: given the file's path, 4.3.0 loses the addresses' ranges, and then no pod can be deleted.
            "clusterNetwork": super::builtin::NAME,
            "confDir": "/etc/cni/net.d",
            "kubeconfig": "/etc/cni/net.d/multus.d/multus.kubeconfig",
        });
        document["data"] = json!({ "00-multus.conf": settings.to_string() });
    } else if let Some(pod) = document.pointer_mut("/spec/template/spec") {
        push(&mut pod["volumes"], json!({ "name": "multus-cfg", "configMap": { "name": "multus-cni-config" } }));
        pod["containers"][0]["args"] =
            json!(["--multus-conf-file=/tmp/multus-conf/00-multus.conf", "--cni-conf-dir=/host/etc/cni/net.d"]);
    }
}

fn push(list: &mut Value, entry: Value) {
    let others = list.as_array().into_iter().flatten().filter(|other| other["name"] != entry["name"]).cloned();
    *list = others.chain([entry.clone()]).collect();
}

fn patch_pod(state: &ClusterState, manifest: &Manifest, pod: &mut Value, mtu: u32) -> Option<()> {
    let subnet = state.spec.network.pod_subnet.to_string();
    // On a local node, /etc/cni is a link to this directory, which is out of sight of a pod that mounts only /etc.
    let linked = "/var/lib/kubewright/etc/cni";
    let follows_link = manifest.project == Project::Weave && state.is_local();
    if follows_link {
        push(&mut pod["volumes"], json!({ "name": "cni-link", "hostPath": { "path": linked } }));
    }
    let lists =
        pod.as_object_mut()?.iter_mut().filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
    for container in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
        let written: ImageName = container["image"].as_str()?.parse().ok()?;
        let pinned = manifest.images().into_iter().find(|image| image.repository == written.repository)?;
        container["image"] = json!(
            state
                .registries
                .image_registry
                .as_ref()
                .map_or(pinned.clone(), |image_registry| image_registry.copy_of(&pinned))
        );
        container["imagePullPolicy"] = json!("IfNotPresent");

        // Our kube-proxy writes its rules through nftables, and the network's must be beside them.
        let settings: &[(&str, &str)] = match container["name"].as_str()? {
            "calico-node" => {
                // Calico 3.30 does not follow kube-proxy's mode by itself, and earlier releases ignore this.
                if state.spec.network.kube_proxy_mode == ProxyMode::Nftables {
                    push(&mut container["env"], json!({ "name": "FELIX_NFTABLESMODE", "value": "Enabled" }));
                }
                &[
                    ("CALICO_IPV4POOL_CIDR", &subnet),
                    ("IP_AUTODETECTION_METHOD", "kubernetes-internal-ip"),
                    ("FELIX_IPTABLESBACKEND", "NFT"),
                ]
            }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn calico_uses_nftables_where_kube_proxy_does() {
        let with = |mode| {
            let mut state = testing::with_calico(testing::state(1, 0));
            state.spec.network.kube_proxy_mode = mode;
            let mut pod = json!({ "containers": [{ "name": "calico-node", "image": "quay.io/calico/node:latest" }] });
            patch_pod(&state, &state.cni.as_ref().unwrap().manifests[0], &mut pod, 1480).unwrap();
            let mut settings = pod["containers"][0]["env"].as_array().unwrap().iter();
            settings.find(|setting| setting["name"] == "FELIX_NFTABLESMODE").map(|setting| setting["value"].clone())
        };
        assert_eq!([with(ProxyMode::Nftables), with(ProxyMode::Iptables)], [Some(json!("Enabled")), None]);
    }
}
