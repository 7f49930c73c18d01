//! Hosts: ways to log in, the checks before a change, firewalls, and a kernel of their own.

use anyhow::{Context, Result, ensure};

use crate::lab::hosts::{self, Host, cluster_file, node_file};
use crate::lab::{Cluster, Run, User, eventually, tool};
use crate::{mentions, same};

/// A kubewright cluster file, whose nodes are these entries. The first is its control plane.
pub fn own_file(entries: &[String]) -> String {
    let node =
        |(index, entry)| format!("- {{role: {}, {entry}}}\n", if index == 0 { "control-plane" } else { "worker" });
    format!(
        "apiVersion: kubewright/v1\nkind: Cluster\nnodes:\n{}",
        entries.iter().enumerate().map(node).collect::<String>()
    )
}

/// A dry run logs in, uses sudo, and runs every check.
pub fn logins_and_checks() -> Result<()> {
    let user = User::new()?;
    let [one, two] = hosts::start("")?;
    let plan = |entries: &[String]| {
        user.write("c.yaml", own_file(entries))?;
        anyhow::Ok(user.kubewright("create cluster -f c.yaml --dry-run"))
    };
    let at = |host: &Host, ssh: &str| format!("host: {}, ssh: {{{ssh}}}", host.address);

    tool("ssh-keygen -q -t rsa -N secret -f").arg(user.path("locked")).ok()?;
    for host in [&one, &two] {
        host.console("install -D /dev/stdin /root/.ssh/authorized_keys").given(user.read("locked.pub")?)?;
    }
    mentions!(plan(&[at(&one, "keyFile: locked")])?.says(1)?, "needs its passphrase");
    mentions!(
        plan(&[at(&one, "keyFile: locked")])?.env("KUBEWRIGHT_SSH_PASSPHRASE", "secret").ok()?,
        &format!("reserve {}", one.name)
    );
    plan(&[at(&one, "passwordEnv: WORD")])?.env("WORD", "lab").ok()?;

    // By the agent, through a jump host, under a name from ~/.ssh/config.
    let socket = user.path("agent");
    let _agent = tool("ssh-agent -D -a").arg(&socket).background()?;
    tool("ssh-keygen -q -p -P secret -N").arg("").arg("-f").arg(user.path("locked")).ok()?;
    eventually("the agent has the key", || {
        tool("ssh-add").arg(user.path("locked")).env("SSH_AUTH_SOCK", &socket).ok()
    })?;
    user.write(".ssh/config", format!("Host inner\n  HostName {}\n  ProxyJump root@{}\n", two.address, one.address))?;
    mentions!(plan(&["host: inner".to_owned()])?.env("SSH_AUTH_SOCK", &socket).ok()?, &format!("reserve {}", two.name));
    mentions!(two.console("journalctl -u ssh").ok()?, &format!("from {}", one.address));

    // By a certificate in the agent, on a host that knows only its CA.
    tool("ssh-keygen -q -t ed25519 -N").arg("").arg("-f").arg(user.path("authority")).ok()?;
    tool("ssh-keygen -q -I ops -n root -s").args([user.path("authority"), user.path("locked.pub")]).ok()?;
    tool("ssh-add").arg(user.path("locked")).env("SSH_AUTH_SOCK", &socket).ok()?;
    two.console("sed 's/^/cert-authority /' >/root/.ssh/authorized_keys").given(user.read("authority.pub")?)?;
    plan(&["host: inner".to_owned()])?.env("SSH_AUTH_SOCK", &socket).ok()?;

    let interactive = "printf 'PasswordAuthentication no\\nKbdInteractiveAuthentication yes\\n' >/etc/ssh/sshd_config.d/a.conf; systemctl restart ssh";
    two.console(interactive).ok()?;
    plan(&[at(&two, "password: lab")])?.ok()?;

    for exchange in ["ecdh-sha2-nistp384", "mlkem768x25519-sha256"] {
        two.console(&format!("echo KexAlgorithms {exchange} >/etc/ssh/sshd_config.d/b.conf; systemctl restart ssh"))
            .ok()?;
        plan(&[at(&two, "password: lab")])?.ok()?;
    }

    // The user knows one key of several, and not the one that would be preferred. Then a wrong one.
    let key_of = |host: &Host| host.console("cat /etc/ssh/ssh_host_rsa_key.pub").ok();
    user.write(".ssh/known_hosts", format!("{} {}", one.address, key_of(&one)?))?;
    plan(&[at(&one, "password: lab")])?.ok()?;
    user.write(".ssh/known_hosts", format!("{} {}", one.address, key_of(&two)?))?;
    tool("ssh-keygen -H -f").arg(user.path(".ssh/known_hosts")).ok()?;
    mentions!(plan(&[at(&one, "password: lab")])?.says(1)?, &one.address, "host key has changed");
    user.write(".ssh/known_hosts", "")?;

    two.console("install -D /dev/null /etc/kubernetes/manifests/kube-apiserver.yaml").ok()?;
    let import =
        user.kubewright(&format!("import cluster {}", two.address)).env("KUBEWRIGHT_SSH_PASSWORD", "lab").says(3)?;
    mentions!(import, "another tool made");

    // Every fault is in one report, and a real run changes nothing.
    listen(&one, 6443)?;
    one.console("sysctl net.ipv4.conf.all.arp_ignore=2; ip route add 10.244.7.0/24 dev eth0; mkdir /etc/containerd; touch /etc/containerd/config.toml")
        .ok()?;
    user.write(
        "c.yaml",
        own_file(&[at(&one, "password: lab"), at(&two, "password: wrong"), "host: 10.214.1.99".to_owned()]),
    )?;
    let said = user.kubewright("create cluster -f c.yaml").says(1)?;
    mentions!(
        said,
        "port 6443 is in use",
        "overlaps its route to 10.244.7.0/24",
        "did not install",
        "arp_ignore",
        "cannot reach 10.214.1.99"
    );
    mentions!(said, &format!("cannot log in to {}: root was refused, with the password", two.address));
    one.console("test ! -e /etc/kubewright").ok()?;
    same!(user.kubewright("get clusters").ok()?, "");
    Ok(())
}

/// In the manner of LIMA's own: on every address, and slow to try a server again.
pub const TEMPLATE: &str = "\
global\n    daemon\n    stats socket /var/run/haproxy.sock mode 755 expose-fd listeners level user
defaults\n    timeout connect 10s\n    timeout client 30s\n    timeout server 30s
frontend api\n    bind *:7443\n    mode tcp\n    option tcplog\n    default_backend servers
backend servers\n    mode tcp\n    option ssl-hello-chk
    {% for ip in masterIPs %}
    server mine{{ ip }} {{ ip }}:{{ apiEndpointPort }} check inter 1s downinter 30s fall 1 rise 4
    {% endfor %}
";

pub fn listen(host: &Host, port: u16) -> Result<()> {
    host.console(&format!("systemd-run systemd-socket-activate --accept --listen {port} true")).ok()?;
    eventually("it listens", || host.console(&format!(": <>/dev/tcp/127.0.0.1/{port}")).ok()).map(drop)
}

/// This machine plays a stranger on the link, who routes the pod's address to its `home`.
pub fn only_nodes_reach(cluster: &Cluster, pod: &str, home: &Host, node: &Host) -> Result<()> {
    let address = cluster.field(&format!("pod {pod}"), ".status.podIP")?;
    eventually("a node reaches the pod", || node.console(&format!(": <>/dev/tcp/{address}/8080")).ok())?;
    tool(&format!("ip route add {address} via {}", home.address)).ok()?;
    ensure!(!Host { address, ..home.clone() }.accepts(8080), "a stranger reaches the pod {pod}");
    Ok(())
}

/// A control plane under firewalld, which must be installed first, and a worker under iptables.
pub fn firewalls() -> Result<()> {
    let user = User::new()?;
    let ([master], [worker]) = (hosts::start("")?, hosts::start("--subnet 2")?);
    for host in [&master, &worker] {
        listen(host, 9999)?;
        ensure!(host.accepts(9999), "the port was closed to begin with");
    }
    worker.console("echo 'MaxSessions 2' >/etc/ssh/sshd_config.d/a.conf; systemctl restart ssh").ok()?;
    user.write("template.cfg", TEMPLATE)?;
    user.write("c.yaml", cluster_file("walled", &master, "  firewall: firewalld\n  pluginNetwork: {type: builtin}\n"))?;
    user.kubewright("create cluster -f c.yaml -t template.cfg").ok()?;
    let cluster = Cluster { user: user.clone(), name: "walled" };
    cluster.start_pod_on("one", &master.name)?;
    only_nodes_reach(&cluster, "one", &master, &master)?;
    user.kubewright("change config --firewall iptables walled").ok()?;
    user.write("n.yaml", node_file("walled", "", &worker.entry()))?;
    user.kubewright("create nodes -f n.yaml").ok()?;

    cluster.start_pod_on("two", &worker.name)?;
    cluster.call_service("one", "two")?;
    cluster.call_service("two", "one")?;
    mentions!(worker.console("cat /etc/kubewright/haproxy.cfg").ok()?, &format!("server mine{}", master.address));
    same!([6443, 9999, 2379, 10250, 7443].map(|port| master.accepts(port)), [true, false, false, false, false]);
    same!([22, 9999, 10250].map(|port| worker.accepts(port)), [true, false, false]);

    only_nodes_reach(&cluster, "two", &worker, &master)?;
    cluster.kubectl("expose pod two --name open --type NodePort --port 8080").ok()?;
    let port = cluster.field("service open", ".spec.ports[0].nodePort")?.parse()?;
    eventually("the node port answers", || worker.accepts(port).then_some(()).context("it is closed"))?;

    // The rules outlast a reboot.
    crate::lab::docker(&format!("restart {}", worker.name))?;
    eventually("the worker is back", || worker.console("systemctl is-active kubelet").ok())?;
    listen(&worker, 9999)?;
    ensure!(!worker.accepts(9999), "the port is open after a reboot");

    // A recorded key that changes stops everything, until the user accepts the new one.
    worker.console("rm /etc/ssh/ssh_host_*; systemctl restart ssh").ok()?;
    for command in ["start walled", "delete cluster walled --yes"] {
        mentions!(user.kubewright(command).says(1)?, &worker.address, "host key has changed", "--accept-host-key");
    }
    user.kubewright(&format!("delete cluster walled --yes --accept-host-key {}", worker.address)).ok()?;
    ensure!(master.accepts(9999) && worker.accepts(9999), "a firewall of ours was left behind");

    // Rules that would lock kubewright out are undone. Here the operator's own zone drops SSH from this machine.
    let zone = "firewall-offline-cmd --new-policy=mine; firewall-offline-cmd --policy=mine --add-ingress-zone=ANY; \
                firewall-offline-cmd --policy=mine --add-egress-zone=HOST; firewall-offline-cmd --policy=mine --set-priority=-100; \
                firewall-offline-cmd --policy=mine --add-rich-rule='rule service name=ssh reject'";
    master.console(zone).ok()?;
    mentions!(user.kubewright("create cluster -f c.yaml").says(1)?, "a fresh SSH login failed, so it was undone");
    user.kubewright("delete cluster walled --yes").ok()?;
    Ok(())
}

pub fn dnf_and_zypper() -> Result<()> {
    let user = User::new()?;
    let ([rhel], [suse]) = (hosts::start("--family rhel")?, hosts::start("--family suse")?);
    let entry =
        |host: &Host| format!("host: {}, ssh: {{password: lab}}, system: {{firewall: firewalld}}", host.address);
    user.write("c.yaml", own_file(&[entry(&rhel), entry(&suse)]))?;
    user.kubewright("apply -f c.yaml").ok()?;
    mentions!(
        rhel.console("cat /var/log/dnf.rpm.log; firewall-cmd --get-policies").ok()?,
        "firewalld-1-1",
        "kubewright-in"
    );
    mentions!(
        suse.console("cat /var/log/zypp/history; firewall-cmd --get-policies").ok()?,
        "|firewalld|",
        "kubewright-in"
    );
    same!(user.kubewright("apply -f c.yaml --dry-run").ok()?, "");

    // Version 1 of `probe` and of a `kubelet` of the distribution's is installed, and version 2 of both is on offer.
    let offer = r#"cd /srv/repository; for name in probe kubelet; do for version in 1 2; do
        printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: lab\nLicense: none\nBuildArch: noarch\n%%description\nlab\n%%files\n' $name $version >/tmp/p.spec
        rpmbuild --quiet -bb --define '_rpmdir /srv/repository' /tmp/p.spec
    done; rpm -i noarch/$name-1-1.noarch.rpm; done; rm -r repodata; createrepo_c --quiet ."#;
    for host in [&rhel, &suse] {
        host.console(offer).ok()?;
    }
    user.kubewright("update").ok()?;
    for host in [&rhel, &suse] {
        same!(host.console("rpm -q kubelet probe").ok()?, "kubelet-1-1.noarch\nprobe-2-1.noarch\n");
    }
    Ok(())
}

/// A kernel of its own: cgroup v2, swap, modules, and a real reboot.
pub fn virtual_machine() -> Result<()> {
    let user = User::new()?;
    let ([master], [vm]) = (hosts::start("")?, hosts::start("--vm")?);
    user.write("c.yaml", cluster_file("mixed", &master, "  pluginNetwork: {type: builtin}\n"))?;
    user.kubewright("create cluster -f c.yaml").ok()?;
    user.write("n.yaml", node_file("mixed", "", &vm.entry()))?;
    user.kubewright("create nodes -f n.yaml --timeout-factor 4").ok()?;

    let cluster = Cluster { user: user.clone(), name: "mixed" };
    let swaps = || anyhow::Ok(cluster.on_node(&vm.address, "tail -n +2 /proc/swaps").ok()?.lines().count());
    cluster.start_pod_on("guest", &vm.name)?;
    cluster.start_pod_on("client", &master.name)?;
    cluster.call_service("client", "guest")?;
    mentions!(cluster.on_node(&vm.address, "stat -fc %T /sys/fs/cgroup; cat /etc/fstab").ok()?, "cgroup2fs", "/swap");
    same!(swaps()?, 0);

    vm.reboot()?;
    cluster.kubectl(&format!("wait --for=condition=Ready --timeout=300s node/{}", vm.name)).ok()?;
    cluster.call_service("client", "guest")?;
    same!(swaps()?, 0);
    Ok(())
}
