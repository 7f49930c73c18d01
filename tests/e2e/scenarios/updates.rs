//! `update`: the hosts' own packages, reboots, and the load balancers.

use anyhow::{Result, ensure};

use super::hosts::TEMPLATE;
use crate::lab::site::{Site, site};
use crate::lab::{Run, docker};
use crate::{mentions, same};

/// Installs version 1 of `probe` and of a `kubelet` of the distribution's, and offers version 2 of both.
const OFFER: &str = r#"cd /srv/repository
for name in probe kubelet; do for version in 1 2; do
    mkdir -p /tmp/p/DEBIAN
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' $name $version >/tmp/p/DEBIAN/control
    printf '#!/bin/sh\n[ -z "$2" ] || touch /run/reboot-required\n' >/tmp/p/DEBIAN/postinst; chmod +x /tmp/p/DEBIAN/postinst
    file=${name}_$version.deb; dpkg-deb -b /tmp/p $file
    [ $version = 2 ] || dpkg -i $file
    { dpkg-deb -f $file; printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' $file $(wc -c <$file) $(sha256sum <$file | cut -c 1-64); } >>Packages
done; done"#;

pub fn packages_and_proxies() -> Result<()> {
    let Site { cluster, control_planes, workers: [patched, other] } = site()?;
    let user = &cluster.user;
    let started = |name: &str| docker(&format!("inspect -f {{{{.State.StartedAt}}}} {name}"));
    let before = [started(&patched.name)?, started(&other.name)?];

    patched.console(OFFER).ok()?;
    let said = user.kubewright("update site").says(0)?;
    mentions!(said, &format!("{} needs a reboot", patched.address));
    same!(said.matches("needs a reboot").count(), 1);
    same!(patched.console("dpkg-query -W kubelet probe").ok()?, "kubelet\t1\nprobe\t2\n");

    cluster.deploy("web", 2)?;
    user.kubewright("update --reboot --no-packages").ok()?;
    ensure!(
        started(&patched.name)? != before[0] && started(&other.name)? == before[1],
        "the wrong hosts were rebooted"
    );
    same!(cluster.field("nodes", ".items[*].spec.unschedulable")?, "");
    cluster.kubewright("status").ok()?;

    let settings = || other.console("cat /etc/kubewright/haproxy.cfg").ok();
    let (ours, file) = (settings()?, user.kubewright("get cluster -o yaml").ok()?);
    user.write("bad.cfg", TEMPLATE.replace("mode tcp", "mode pigeon"))?;
    mentions!(user.kubewright("update -b -t bad.cfg").says(2)?, "nothing was changed", "pigeon");
    same!((settings()?, user.kubewright("get cluster -o yaml").ok()?), (ours.clone(), file));
    user.write("good.cfg", TEMPLATE)?;
    user.kubewright("update -b -t good.cfg --no-packages -s 2").ok()?;
    mentions!(settings()?, &format!("server mine{}", control_planes[2].address));
    crate::lab::eventually("the API answers through it", || {
        control_planes[0].console("kubectl get --raw /readyz").ok()
    })?;

    // The user's file has no template.
    user.kubewright("apply -f site.yaml").ok()?;
    same!(settings()?, ours);
    Ok(())
}
