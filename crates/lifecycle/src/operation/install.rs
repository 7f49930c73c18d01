//! Preparing to install a pod network or an add-on. Each is a change of the cluster's file.

use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::api::{Api, ListParams};
use kw_spec::{ClusterName, IngressAddon, Plugin, PluginParameters, RegistryAddon};

use super::Operation;
use super::make::finished;
use crate::api::Answer;
use crate::pki::Secrets;
use crate::{Context, Environment, Error, Result};

impl Operation {
    pub(super) async fn install_network(
        &mut self,
        env: Environment,
        name: &ClusterName,
        plugin: Plugin,
        parameters: PluginParameters,
    ) -> Result<Context> {
        let record = finished(&env, name)?;
        let given = parameters.weave_password.as_ref().filter(|password| !password.expose().is_empty());
        let is_installed = record.overlay.is_some() && record.spec.network.plugin == plugin;
        if is_installed
            && given.is_some()
            && given != env.home.cluster(name).secrets::<Secrets>()?.plugin_password.as_ref()
        {
            return Err(Error::refused(
                format!("cluster {name} has {plugin} with another password, and nodes that differ in it cannot talk"),
                "change Secret weave-passwd in kube-system, and then delete all of Weave's pods at once",
            ));
        }
        let mut spec = record.spec;
        parameters.apply(plugin, &mut spec.network);
        self.make(env, spec).await
    }

    pub(super) async fn install_registry(
        &mut self,
        env: Environment,
        name: &ClusterName,
        addon: RegistryAddon,
    ) -> Result<Context> {
        let mut spec = finished(&env, name)?.spec;
        spec.addons.registry = spec.addons.registry.filter(|_| addon.port.is_none()).or(Some(addon));
        self.make(env, spec).await
    }

    pub(super) async fn install_ingress(
        &mut self,
        env: Environment,
        name: &ClusterName,
        addon: IngressAddon,
    ) -> Result<Context> {
        let mut spec = finished(&env, name)?.spec;
        let labels: Vec<_> = addon.node_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        spec.addons.ingress = spec.addons.ingress.filter(|_| labels.is_empty()).or(Some(addon));
        let context = self.make(env, spec).await?;
        if let Ok(client) = context.api() {
            let chosen = ListParams::default().labels(&labels.join(",")).limit(1);
            if Api::<NodeObject>::all(client).list_metadata(&chosen).await.doing("list nodes")?.items.is_empty() {
                let hint = "`kubewright kubectl get nodes --show-labels` shows those that they have";
                return Err(Error::usage(format!("no node has the labels {}", labels.join(",")), hint));
            }
        }
        Ok(context)
    }
}

/// For a cluster to which we have given no pod network, since its user may have.
pub(super) async fn check_for_a_network(context: &Context) -> Result<()> {
    let record = context.record();
    for node in record.spec.nodes.iter().filter(|node| context.has_reached(node)) {
        let is_settings = |path: &&String| {
            path.starts_with("/etc/cni/net.d/") && [".conf", ".conflist", ".json"].iter().any(|end| path.ends_with(end))
        };
        if let Some(path) = context.facts(node).await?.files.iter().find(is_settings) {
            return Err(Error::refused(
                format!(
                    "{} has a pod network already ({path}), and {} cannot be installed over it",
                    node.title(),
                    record.spec.network.plugin
                ),
                "remove that network first, and its file from every node",
            ));
        }
    }
    Ok(())
}
