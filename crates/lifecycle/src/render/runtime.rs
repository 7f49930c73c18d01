//! A node's container runtime.

use std::collections::BTreeSet;

use kw_host::File;
use kw_spec::RegistryName;
use serde_json::json;

use super::node::NodeView;
use super::{Component, template};

/// Others edit this file too. CRI-O has a folder for their settings, /etc/crio/crio.conf.d.
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

impl NodeView<'_> {
    /// The service, and its registries.
    pub(super) fn runtime(&self) -> [Component; 2] {
        let all = self.record.spec.registries.iter().chain(self.node.system.registries.iter().flatten());
        let insecure: BTreeSet<&RegistryName> =
            all.filter(|registry| registry.insecure).map(|registry| &registry.name).collect();
        let mut values = self.values();
        let Some(crio) = &self.payload.crio else {
            let config = File::public(CONTAINERD_CONFIG, template!("containerd.toml", &values));
            let hosts = |name| {
                File::public(
                    format!("/etc/containerd/certs.d/{name}/hosts.toml"),
                    template!("hosts.toml", &json!({ "name": name })),
                )
            };
            return [
                Component::new("containerd", vec![config])
                    .service("containerd", template!("containerd.service", &values)),
                Component::new("registries", insecure.into_iter().map(hosts).collect()),
            ];
        };
        (values["crio"], values["insecure"]) = (json!(crio.folder()), json!(insecure));
        let mut files = vec![
            File::public("/etc/kubewright/crio/crio.conf", template!("crio.conf", &values)),
            File::public("/etc/kubewright/crio/registries.conf", template!("crio-registries.conf", &values)),
            File::public("/etc/kubewright/crio/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#),
        ];
        if !self.facts.may_raise_limits {
            files.push(File::executable("/etc/kubewright/crio/crun", template!("crun.sh.j2", &values)));
        }
        [
            Component::new("crio", files).service("crio", template!("crio.service", &values)),
            Component::new("registries", Vec::new()),
        ]
    }
}
