//! What a host's other software must be told, so that it leaves Kubernetes alone.

use crate::prelude::*;

/// Pods' links under the built-in network, its tunnel, and Calico's and Weave Net's links.
const LINKS: [&str; 7] = ["veth????????", "kubewright0", "cali*", "tunl0", "weave", "vethwe*", "vxlan-6784"];
const HEAD: &str = "# Written by kubewright.";

/// No service is restarted for these: the network's agent puts back any route that goes before they are read.
pub fn component(view: &NodeView) -> Option<Component> {
    let runs = |unit| view.facts.active_units.contains(unit);
    let mut files = Vec::new();
    if !view.facts.shares_kernel {
        // containerd takes one for each container. The file comes early, so that the operator's own value stands.
        files.push(File::public(
            "/etc/sysctl.d/20-kubewright.conf",
            format!("{HEAD}\nfs.inotify.max_user_instances = 8192\n"),
        ));
    }
    if runs("systemd-networkd") {
        let routes = format!("{HEAD}\n[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n");
        let links = format!("{HEAD}\n[Match]\nName={}\n\n[Link]\nUnmanaged=yes\n", LINKS.join(" "));
        files.push(File::public("/etc/systemd/networkd.conf.d/kubewright.conf", routes));
        files.push(File::public("/etc/systemd/network/05-kubewright.network", links));
    }
    if runs("NetworkManager") {
        let names = LINKS.map(|name| format!("interface-name:{name}")).join(";");
        let links = format!("{HEAD}\n[device-kubewright]\nmatch-device={names}\nmanaged=0\n");
        files.push(File::public("/etc/NetworkManager/conf.d/kubewright.conf", links));
    }
    (!files.is_empty()).then(|| Component::new("host-settings", files))
}

/// containerd loads its own profile for pods only if there is none of this name. CRI-O has another.
pub fn apparmor_component(view: &NodeView) -> Option<Component> {
    (view.facts.has_apparmor && !view.facts.shares_kernel && view.packages.crio.is_none()).then(|| {
        Component::new(
            "apparmor",
            vec![File::public("/etc/kubewright/apparmor.profile", include_str!("apparmor.profile"))],
        )
        .service("kubewright-apparmor", include_str!("apparmor.service").to_owned())
    })
}
