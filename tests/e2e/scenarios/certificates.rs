//! Certificates, some of which really expire.

use anyhow::{Context, Result, ensure};

use crate::lab::site::{Site, site};
use crate::lab::{Run, common_cluster, docker, eventually};
use crate::{mentions, same};

/// kubeadm's documents, with certificates that last `$life`.
pub const SHORT_LIVED: &str = "sed \"s/^kind: ClusterConfiguration/&\\ncertificateValidityPeriod: $life/\" /etc/kubernetes/kubeadm.yaml >/tmp/short.yaml";

pub fn renewed() -> Result<()> {
    let cluster = common_cluster()?;
    let server = || cluster.on_node("cp1", "pgrep -x kube-apiserver").ok();
    let before = server()?;
    cluster
        .on_node("cp1", &format!("life=240h; {SHORT_LIVED}; kubeadm certs renew all --config /tmp/short.yaml"))
        .ok()?;
    mentions!(
        cluster.kubewright("status").ok()?,
        "warning: the certificate",
        "on main-cp1",
        "like 10 more",
        "renew cert main"
    );
    cluster
        .on_node(
            "cp1",
            "cd /etc/kubernetes/pki; : >front-proxy-client.crt; truncate -s 90 apiserver-kubelet-client.key",
        )
        .ok()?;
    cluster.on_node("worker1", ": >/var/lib/kubelet/pki/kubelet-client-current.pem").ok()?;
    let outcome = cluster.kubewright("renew cert --timings -o json").json()?;
    let path = outcome["criticalPath"].as_array().filter(|path| !path.is_empty()).context("no critical path")?;
    for pair in path.windows(2) {
        let step = &outcome["steps"][pair[1]["step"].as_u64().context("no step")? as usize - 1];
        ensure!(step["after"].as_array().is_some_and(|after| after.contains(&pair[0]["step"])), "no chain: {outcome}");
    }
    ensure!(server()? != before, "the API server was not restarted");
    ensure!(
        !eventually("it is healthy", || cluster.kubewright("status").ok())?.contains("the certificate"),
        "one is still due"
    );
    Ok(())
}

pub fn expired() -> Result<()> {
    let Site { cluster, control_planes, workers } = site()?;
    let user = &cluster.user;
    let shorten = |life: &str| format!("life={life}; {SHORT_LIVED}; kubeadm certs renew all --config /tmp/short.yaml");

    // The API gets one new name, and then another in its place.
    for name in ["old.example", "new.example"] {
        user.write("named.yaml", user.read("site.yaml")? + &format!("api: {{extraNames: [{name}]}}\n"))?;
        user.kubewright("apply -f named.yaml").ok()?;
    }

    // As if the site had been switched off for a year.
    for host in control_planes.iter().chain(&workers) {
        let issue = format!(
            "life=5s; {SHORT_LIVED}; kubeadm kubeconfig user --config /tmp/short.yaml --validity-period 5s --org system:nodes --client-name system:node:{} \
             | sed -n 's/^ *client-.*-data: //p' | while read -r part; do echo $part | base64 -d; done",
            host.name
        );
        let credential = control_planes[0].console(&issue).ok()?;
        host.console("systemctl stop kubelet; cat >/var/lib/kubelet/pki/kubelet-client-current.pem")
            .given(credential)?;
    }
    for host in &control_planes {
        host.console(&shorten("5s")).ok()?;
    }
    let all: Vec<&str> = control_planes.iter().chain(&workers).map(|host| host.name.as_str()).collect();
    docker(&format!("kill {}", all.join(" ")))?;
    std::thread::sleep(std::time::Duration::from_secs(6));
    docker(&format!("start {}", all.join(" ")))?;
    eventually("every host is back, with all but its authorities expired", || {
        let listed = String::from_utf8(user.kubewright("get certs").ends(4, b"")?.0)?;
        same!(listed.matches(" expired").count(), 3 * 12 + 2);
        Ok(())
    })?;
    mentions!(String::from_utf8(user.kubewright("status").ends(4, b"")?.0)?, "expired on", "the API does not answer");

    let before = user.read(".kube/config")?;
    user.kubewright("renew cert site").ok()?;
    ensure!(user.read(".kube/config")? != before, "the kubeconfig has its old certificate");
    cluster.kubectl("--kubeconfig .kube/config --tls-server-name old.example get nodes").ok()?;
    cluster.kubectl("--kubeconfig .kube/config --tls-server-name new.example get nodes").ok()?;
    let listed = user.kubewright("get certs -o json").json()?;
    let days =
        listed["certificates"].as_array().context("no list")?.iter().filter_map(|found| found["daysLeft"].as_i64());
    ensure!(days.min() > Some(360), "some were not renewed: {listed}");
    cluster.deploy("renewed", 1)?;
    cluster.start_pod_on("caller", &workers[1].name)?;
    cluster.call_service("caller", "renewed")?;
    eventually("the cluster is healthy", || user.kubewright("status").ok())?;

    // And now that the API is up, one control plane at a time.
    user.kubewright("renew cert site").ok()?;
    cluster.kubectl("get --raw /readyz").ok().map(drop)
}
