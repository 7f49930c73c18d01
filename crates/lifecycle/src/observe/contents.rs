//! What the nodes that a plan reaches have to lose.

use std::path::Path;

use futures::future::try_join_all;

use super::volumes::Volumes;
use super::workloads::admins_are_revoked;
use crate::plan::losses::{Contents, Reach};
use crate::render::machines::container_name;
use crate::{Context, Result};

/// What a node writes outside its volume, and writes again at each boot.
const OURS: &str = "/.dockerenv /dev /proc /run /sys /tmp /etc/.updated /etc/hostname /etc/hosts /etc/machine-id /etc/mtab \
    /etc/resolv.conf /etc/systemd/system /etc/containers/certs.d /etc/containers/registries.conf.d/50-kubewright.conf \
    /opt/containerd /opt/kubewright /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap /opt/cni/bin/ptp \
    /opt/cni/bin/tuning /opt/cni/bin/kubewright-policy /root/.bash_history /root/.kube/cache /root/.kube/config /usr/lib/modules /usr/libexec/kubernetes \
    /usr/local/bin/ctr /usr/local/bin/etcdctl /usr/local/bin/kubeadm /usr/local/bin/kubectl /usr/sbin/mount.nfs";

/// While the API is down no volume is known, and its files count as any others.
pub async fn contents(context: &Context, reach: &Reach<'_>) -> Result<Contents> {
    let (record, mut contents) = (context.record(), Contents::default());
    if !reach.containers.is_empty() {
        let machines = super::inventory(context).await?.machines;
        let is_node = |name: &&&str| machines.get(**name).is_some_and(|found| !found.fingerprint.is_empty());
        for &name in reach.containers.iter().filter(is_node) {
            let mut files = context.provider().changed_files(name).await?;
            files.retain(|path| {
                OURS.split_whitespace().all(|own| !path.starts_with(own) && !Path::new(own).starts_with(path))
            });
            contents.files.insert(name.to_owned(), files);
        }
    }
    if let (false, Ok(client)) = (reach.nodes.is_empty(), context.api()) {
        let volumes = context.env.wait("the list of volumes", 60).on(Volumes::list(&client)).await??;
        let held = try_join_all(reach.nodes.values().map(async |(node, _)| {
            let layer = contents.files.get(&container_name(&record.spec.name, &node.name));
            let held = volumes.held_by(context, node, layer.map_or(&[], Vec::as_slice)).await?;
            Ok::<_, crate::Error>((node.name.clone(), held))
        }));
        contents.volumes = held.await?.into_iter().collect();
    }
    if let Some(restoring) = &context.restoring {
        contents.backup_time = restoring.backup.time();
        if let Some(node) = context.reached_control_planes().first().filter(|_| restoring.api_worked) {
            let asked = context.env.wait("the API", 10).on(admins_are_revoked(&context.api_on(node)?)).await;
            contents.admins_are_revoked = matches!(asked, Ok(Ok(true)));
        }
    }
    Ok(contents)
}
