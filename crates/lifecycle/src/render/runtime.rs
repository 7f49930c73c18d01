//! A node's container runtime.

use std::collections::BTreeSet;

use kw_host::File;
use kw_spec::RegistryName;
use serde_json::json;

use super::node::NodeView;
use super::{Component, proxy, template};

/// Others edit this file too. CRI-O has a folder for their settings, /etc/crio/crio.conf.d.
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

const AUTHORITIES: &str = "/etc/kubewright/authorities";

/// In the kernel's order.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE \
    SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL \
    SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

impl NodeView<'_> {
    /// A runtime reads its authorities and its proxy's settings only as it starts, so they are part of it.
    pub(super) fn runtime(&self, mut values: serde_json::Value) -> Component {
        let registries = &self.record.registries;
        values["authorities"] = json!((!registries.trusted.is_empty()).then_some(AUTHORITIES));
        values["proxyFile"] = json!(registries.proxy_revision.as_ref().map(|_| proxy::FILE));
        let mut component = self.runtime_itself(values);
        if !registries.trusted.is_empty() {
            component.files.push(File::public(format!("{AUTHORITIES}/trusted.crt"), registries.trusted.as_str()));
        }
        if let Some(revision) = &registries.proxy_revision {
            (component.made, component.inputs) = (&[proxy::FILE], json!(revision));
        }
        component
    }

    fn runtime_itself(&self, mut values: serde_json::Value) -> Component {
        let all = self.record.spec.registries.iter().chain(self.node.system.registries.iter().flatten());
        let insecure: BTreeSet<&RegistryName> =
            all.filter(|registry| registry.insecure).map(|registry| &registry.name).collect();
        let Some(crio) = &self.payload.crio else {
            // A patch may hold a registry's password.
            let config = File::private(CONTAINERD_CONFIG, self.containerd_config(&values));
            return Component::new("containerd", vec![config])
                .service("containerd", template!("containerd.service", &values));
        };
        (values["crio"], values["insecure"]) = (json!(crio.folder()), json!(insecure));
        values["needsVersionFile"] = json!(crio.version < crate::release::CRIO_WITHOUT_VERSION_FILE);
        let confined = self.facts.shares_kernel || !self.facts.may_raise_limits;
        let lacked =
            CAPABILITIES.split(' ').enumerate().filter(|(bit, _)| self.facts.lacked_capabilities >> bit & 1 == 1);
        (values["confined"], values["lacked"]) = (json!(confined), lacked.map(|(_, name)| name).collect());
        let mut files = vec![
            File::public("/etc/kubewright/crio/crio.conf", template!("crio.conf", &values)),
            File::public("/etc/kubewright/crio/registries.conf", template!("crio-registries.conf", &values)),
            File::public("/etc/kubewright/crio/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#),
        ];
        if confined {
            files.push(File::executable("/etc/kubewright/crio/crun", template!("crun.sh.j2", &values)));
        }
        Component::new("crio", files).service("crio", template!("crio.service", &values))
    }
}
