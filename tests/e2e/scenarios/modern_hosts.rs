//! Workers as today's distributions ship them, in virtual machines.

use anyhow::{Result, ensure};

use super::hosts::{listen, only_nodes_reach, own_file};
use crate::lab::hosts::{self, Host};
use crate::lab::{Cluster, Run, User, eventually};
use crate::{mentions, same};

/// A cluster of `master`, whose file `c.yaml` then names `worker` too.
fn cluster_for(master: &Host, worker: &Host, login: &str) -> Result<Cluster> {
    let user = User::of_virtual_machines()?;
    let entries = [(master, "root"), (worker, login)]
        .map(|(host, user)| format!("host: {}, ssh: {{user: {user}, password: lab}}", host.address));
    user.write("c.yaml", own_file(&entries[..1]))?;
    user.kubewright("apply -f c.yaml").ok()?;
    user.write("c.yaml", own_file(&entries)).map(|()| Cluster { user, name: "dev" })
}

/// With ufw, AppArmor, systemd-networkd, uutils and sudo-rs, and a login whose shell is tcsh.
pub fn like_ubuntu() -> Result<()> {
    let ([master], [vm]) = (hosts::start("")?, hosts::start("--vm --debian 14")?);
    mentions!(vm.console("ufw allow 22; ufw --force enable; df --version; sudo --version").ok()?, "uutils", "sudo-rs");
    vm.slacken_timers()?;
    let cluster = cluster_for(&master, &vm, "dev")?;
    let apply = || cluster.user.kubewright("apply -f c.yaml");

    // The list of controllers is what a kernel shows that has booted with `cgroup_disable=memory`.
    let hide = "mkdir /root/aside; mv /lib/modules/*/kernel/net/{bridge/br_netfilter,netfilter/xt_statistic}.ko* /root/aside; \
                echo cpuset cpu io pids >/run/controllers; mount --bind /run/controllers /sys/fs/cgroup/cgroup.controllers";
    vm.console(hide).ok()?;
    mentions!(
        apply().says(1)?,
        "nothing was changed",
        "br_netfilter, xt_statistic",
        "linux-image-$(uname -r)",
        "no cgroup for memory",
        "cgroup_disable"
    );
    let show = "test ! -e /etc/kubewright; umount /sys/fs/cgroup/cgroup.controllers; cd /lib/modules/*/kernel/net; \
                mv /root/aside/br_* bridge; mv /root/aside/xt_* netfilter";
    vm.console(show).ok()?;

    apply().ok()?;
    same!(apply().arg("--dry-run").ok()?, "");
    cluster.start_pod_on("guest", &vm.name)?;
    cluster.start_pod_on("client", &master.name)?;
    let serves = || cluster.call_service("client", "guest").and_then(|()| cluster.call_service("guest", "client"));
    serves()?;
    only_nodes_reach(&cluster, "guest", &vm, &master)?;
    listen(&vm, 9999)?;
    ensure!(!vm.accepts(9999), "ufw no longer closes the other ports");

    // The profile confines a pod, and leaves it its own processes.
    mentions!(cluster.in_pod("guest", "cat /proc/1/attr/current").ok()?, "cri-containerd.apparmor.d", "(enforce)");
    ensure!(
        cluster.pod_can("guest", "kill -CONT 1 && cat /proc/1/environ")?,
        "a pod cannot signal or read its own process"
    );

    let route = || vm.console("ip route show proto 107 | grep -c via").ok();
    vm.console("ufw reload; systemctl restart systemd-networkd; networkctl reconfigure eth0").ok()?;
    same!(eventually("the route is there", route)?, "1\n");
    serves()?;
    cluster.kubectl("logs guest").ok()?;

    vm.reboot()?;
    serves()?;
    same!(vm.console("cat /proc/sys/fs/inotify/max_user_instances").ok()?, "8192\n");
    cluster.user.kubewright(&format!("delete -n {} dev", vm.address)).ok()?;
    same!(vm.console("iptables -S | grep KUBE || find /etc /opt -name '*kubewright*'").ok()?, "");
    mentions!(vm.console("ufw status").ok()?, "Status: active");
    Ok(())
}

/// Debian's policy is not Red Hat's, so this shows only that nothing of kubewright's is denied outright.
pub fn selinux() -> Result<()> {
    let ([master], [vm]) = (hosts::start("")?, hosts::start("--vm --selinux")?);
    let cluster = cluster_for(&master, &vm, "root")?;
    mentions!(cluster.user.kubewright("apply -f c.yaml").says(0)?, "SELinux stays enforcing");
    cluster.start_pod_on("guest", &vm.name)?;
    cluster.start_pod_on("client", &master.name)?;
    cluster.call_service("client", "guest")?;
    same!(vm.console("getenforce").ok()?, "Enforcing\n");
    Ok(())
}
