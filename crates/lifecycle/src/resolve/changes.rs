//! Which edits of a cluster's file `apply` can carry out.

use kw_spec::Cluster;

use crate::{Error, Record, Result};

pub fn check_change(record: &Record, wanted: &Cluster) -> Result<()> {
    let (current, name) = (&record.spec, &record.spec.name);
    let share =
        |spec: &Cluster| spec.storage.share.as_ref().map_or("none".to_owned(), |share| share.display().to_string());
    let fixed: [(&str, &dyn Fn(&Cluster) -> String, &str); 5] = [
        ("kubernetesVersion", &|spec| spec.kubernetes_version.to_string(), "`apply` does not upgrade"),
        (
            "network.podSubnet",
            &|spec| spec.network.pod_subnet.to_string(),
            "nodes and pods have their addresses from it",
        ),
        (
            "network.serviceSubnet",
            &|spec| spec.network.service_subnet.to_string(),
            "Services have their addresses from it",
        ),
        ("network.maxNodes", &|spec| spec.network.max_nodes.to_string(), "the nodes' pod ranges were cut to fit it"),
        ("storage.share", &share, "existing volumes point into it"),
    ];
    for (field, value, reason) in fixed {
        let (was, is) = (value(current), value(wanted));
        if was != is {
            return Err(Error::refused(
                format!("{field} of cluster {name} cannot change from {was} to {is}: {reason}"),
                format!("`kubewright get cluster {name} -o yaml` prints its current file"),
            ));
        }
    }
    for node in &current.nodes {
        match wanted.node(&node.name) {
            Some(same) if same.role == node.role => {}
            Some(_) => {
                return Err(Error::refused(
                    format!("{} is a {}, and a node's role cannot change", node.name, node.role),
                    "add a node of the other role instead",
                ));
            }
            None => {
                return Err(Error::refused(
                    format!("the file leaves out {}, and `apply` does not remove nodes", node.name),
                    format!("list it again; `kubewright get cluster {name} -o yaml` prints the current file"),
                ));
            }
        }
    }
    Ok(())
}
