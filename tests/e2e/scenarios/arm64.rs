//! The builds for arm64, under QEMU's emulation of single programs.

use anyhow::{Context, Result};

use crate::lab::csi::Driver;
use crate::lab::upstream::Upstream;
use crate::lab::{Run, User, built, eventually, scratch, tool};
use crate::mentions;

const QEMU: &str = "qemu-aarch64 -cpu cortex-a72";

/// The arm64 program assembles a node's packages, from Debian's arm64 builds. Upstream's own are stood in for by those.
pub fn node() -> Result<()> {
    let (mut user, upstream) = (User::with_own_cache()?, Upstream::start()?);
    let gather = r#"mkdir bin cni debian
        for root in own-cache/blobs/*; do
            [ "$(head -c 2 "$root")" = ./ ] && tar -tf "$root" | grep -q aarch64-linux-gnu/ganesha && break || continue
        done
        tar -xf "$root" -C debian --wildcards './usr/bin/containerd*' ./usr/bin/ctr './usr/bin/etcd*' ./usr/bin/busybox
        cp debian/usr/bin/* bin
        for name in kubeadm kubectl kubelet crictl; do cp bin/busybox "bin/$name"; done
        for name in host-local loopback macvlan portmap ptp static tuning; do cp bin/busybox "cni/$name"; done"#;
    tool("sh -ec").arg(gather).current_dir(user.home()).ok()?;
    upstream.publish_arm64(&user)?;
    upstream.serve(&mut user);
    let programs = built("cross/aarch64-unknown-linux-gnu/debug");
    let file = "apiVersion: kubewright/v1\nkind: Cluster\nkubernetesVersion: 1.34.3\nnodes: [{role: control-plane, host: a}]\n";
    let emulated = format!("-cpu cortex-a72 -L /usr/aarch64-linux-gnu {}", programs.join("kubewright").display());
    let mut export = user
        .command("qemu-aarch64".as_ref(), &format!("{emulated} export bundle -f - --to b.tar --architecture arm64"));
    export.given(file)?;

    // The programs find their loader and their libraries under this root, as they would under a host's.
    tool("tar -xf b.tar").current_dir(user.home()).ok()?;
    let index: serde_json::Value = serde_json::from_str(&user.read("kubewright-bundle.json")?)?;
    let [id, archive] = ["id", "programs"].map(|key| index["payloads"][0][key].as_str().unwrap_or_default());
    let directory = user.path(&format!("root/opt/kubewright/{id}"));
    std::fs::create_dir_all(&directory)?;
    tool("tar -xf").arg(user.path(&format!("blobs/{archive}"))).current_dir(&directory).ok()?;
    // crun would run a copy of itself, which takes the kernel's help, unless it is read-only and told that it is that copy.
    tool("mount --bind -o ro").args([&directory; 2]).ok()?;
    let run = |line: &str| {
        tool(&format!(
            "env _LIBCONTAINER_CLONED_BINARY=1 {QEMU} -L {} {}/bin/{line}",
            user.path("root").display(),
            directory.display()
        ))
    };
    for (line, words) in [
        ("containerd --version", "containerd"),
        ("containerd-shim-runc-v2 -v", "Version"),
        ("ctr --version", "ctr"),
        ("crun --version", "crun version"),
        ("etcdctl version", "etcdctl version"),
        ("etcdutl version", "etcdutl version"),
        ("haproxy -v", "HAProxy version"),
        ("ip -o address show lo", "127.0.0.1"),
        ("rpc.statd --version", "rpc.statd version"),
        ("kubewright-agent --version", "kubewright-agent"),
    ] {
        let (printed, said) = run(line).ends(0, b"").context(line)?;
        mentions!(String::from_utf8(printed)? + &said, words);
    }
    // QEMU passes on no netfilter socket, so these get only as far as asking for one.
    for line in ["nft list ruleset", "iptables --list"] {
        mentions!(String::from_utf8(run(line).finish(b"")?.stderr)?, "Protocol not supported");
    }

    let socket = scratch().join("arm64-csi.sock");
    let process = run(&format!(
        "kubewright-agent csi --endpoint unix://{} --node-id arm --nfs-server nas:/share",
        socket.display()
    ))
    .background()?;
    let driver = Driver::at(socket, process)?;
    mentions!(String::from_utf8_lossy(&eventually("it answers", || driver.call("Node/NodeGetInfo", &[]))?), "arm");
    mentions!(driver.create("", &[]).err().context("a volume needs a name")?.to_string(), "code 3");
    tool("umount --lazy").arg(&directory).ok().map(drop)
}
