//! What goes into a package set: the programs of a host, and the images of its pods.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use kw_spec::Version;
use serde_json::{Value, json};

use crate::archive::Archive;
use crate::content::Content;
use crate::oci::ImageParts;
use crate::tree::{Layout, Tree};
use crate::{CRI_SOCKET, Cache, Digest, Error, IMAGE_REPOSITORY, Image, ImageRole, PackageSet, PackageSetSpec, Result};

/// Raise this with any change to what is assembled, so that caches make their package sets again.
pub const RECIPE: u32 = 9;

pub const NODE_PROGRAMS: [&str; 3] = ["kubeadm", "kubectl", "kubelet"];
pub const CONTAINERD_PROGRAMS: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];
/// `macvlan` and `static` are for the further networks of Multus.
pub const CNI_PLUGINS: [&str; 7] = ["host-local", "loopback", "macvlan", "portmap", "ptp", "static", "tuning"];
pub const ETCD_PROGRAMS: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];
const DEBIAN_PROGRAMS: [&str; 4] = ["/usr/bin/ip", "/usr/sbin/haproxy", "/usr/sbin/nft", "/usr/bin/crun"];
pub const IMAGE_PATH: &str = "PATH=/usr/local/bin:/usr/bin:/bin";

/// The files that come from the catalog or from upstream. The rest are Debian's, or the agent.
pub struct SourceFiles {
    /// By name.
    pub programs: BTreeMap<String, Content>,
    /// Official images, which need no assembly.
    pub images: Vec<Image>,
    pub coredns: Version,
    /// Of containerd, etcd and crictl, which only upstream's files include.
    pub versions: BTreeMap<&'static str, Version>,
}

pub struct Assembly<'a> {
    pub cache: &'a Cache,
    /// A directory on the cache's disk.
    pub scratch: &'a Path,
    pub source_files: SourceFiles,
    pub debian: &'a Archive,
    pub older_nft: Option<&'a Archive>,
    pub agent: &'a (Digest, Content),
    pub id: String,
    pub order: PackageSetSpec,
}

impl Assembly<'_> {
    pub fn run(self) -> Result<PackageSet> {
        let ready = |role| self.source_files.images.iter().find(|image| image.role == role).cloned();
        let images = ImageRole::ALL.iter().copied().map(|role| ready(role).map_or_else(|| self.image(role), Ok));
        let mut busybox = self.debian.content("/usr/bin/busybox")?;
        let copy_busybox = |mut out: BufWriter<File>| std::io::copy(&mut busybox, &mut out).and(out.flush());
        Ok(PackageSet {
            images: images.collect::<Result<_>>()?,
            programs: self.programs()?,
            unpacker: Some(self.cache.write(self.scratch, copy_busybox)?),
            containerd: self.version_of("containerd", "containerd")?,
            crictl: self.source_files.versions.get("crictl").copied(),
            id: self.id,
            source: self.order.source,
            ..PackageSet::stand_in(self.order.version, self.order.architecture)
        })
    }

    fn version_of(&self, program: &str, debian_package: &str) -> Result<String> {
        let upstreams = self.source_files.versions.get(program);
        upstreams.map_or_else(|| self.debian.version_of(debian_package), |version| Ok(version.to_string()))
    }

    fn programs(&self) -> Result<Digest> {
        let mut tree = Tree::new(self.debian, self.order.architecture, Layout::Private(PackageSet::dir_of(&self.id)));
        let etcd_tools = &ETCD_PROGRAMS[1..];
        for (dir, names) in
            [("bin", &NODE_PROGRAMS[..]), ("bin", &CONTAINERD_PROGRAMS), ("bin", etcd_tools), ("cni", &CNI_PLUGINS)]
        {
            names.iter().try_for_each(|name| tree.program(&format!("{dir}/{name}"), self.program(name)?))?;
        }
        if self.source_files.versions.contains_key("crictl") {
            tree.program("bin/crictl", self.program("crictl")?)?;
            tree.file("bin/crictl.yaml", format!("runtime-endpoint: unix://{CRI_SOCKET}\n").as_bytes().into());
        }
        self.add_debian(&mut tree, "bin", &DEBIAN_PROGRAMS)?;
        self.add_iptables(&mut tree, "bin")?;
        tree.nfs_client("bin")?;
        tree.program("bin/kubewright-agent", self.agent.1.clone())?;
        // Last in the archive, so it shows that nothing was cut off.
        tree.file("whole", Content::default());
        self.cache.write(self.scratch, |out| tree.write(out))
    }

    fn image(&self, role: ImageRole) -> Result<Image> {
        const BIN: &str = "/usr/local/bin";
        let mut tree = Tree::new(self.debian, self.order.architecture, Layout::Debian);
        let name = role.name();
        let own = format!("{BIN}/{name}");
        let (tag, mut config): (String, Value) = match role {
            ImageRole::ApiServer | ImageRole::ControllerManager | ImageRole::Scheduler | ImageRole::Proxy => {
                tree.program(&own, self.program(name)?)?;
                if role == ImageRole::Proxy {
                    self.add_debian(&mut tree, BIN, &["/usr/sbin/conntrack", "/usr/sbin/ipset"])?;
                    let older = self.older_nft.expect("it is fetched for a set that has no official images");
                    let library = format!("{}/libnftables.so.1", self.order.architecture.library_dir());
                    tree.program(&library, older.content(&library)?)?;
                    tree.program(&format!("{BIN}/nft"), older.content("/usr/sbin/nft")?)?;
                    self.add_iptables(&mut tree, BIN)?;
                }
                (format!("v{}", self.order.version), json!({ "Cmd": [own] }))
            }
            ImageRole::Etcd => {
                ETCD_PROGRAMS
                    .iter()
                    .try_for_each(|name| tree.program(&format!("{BIN}/{name}"), self.program(name)?))?;
                (self.version_of("etcd", "etcd-server")?, json!({ "Cmd": [own] }))
            }
            ImageRole::CoreDns => {
                tree.program(&own, self.program(name)?)?;
                (format!("v{}", self.source_files.coredns), json!({ "Entrypoint": [own] }))
            }
            ImageRole::Pause => {
                tree.program(&own, self.debian.content("/usr/bin/catatonit")?)?;
                ("1".to_owned(), json!({ "Entrypoint": [own, "-P"], "User": "65535:65535" }))
            }
            ImageRole::Agent => {
                tree.program(&own, self.agent.1.clone())?;
                self.add_debian(&mut tree, BIN, &["/usr/sbin/nft"])?;
                tree.nfs_client(BIN)?;
                (self.agent.0.short(), json!({ "Entrypoint": [own] }))
            }
            ImageRole::Registry => {
                tree.program(&own, self.debian.content("/usr/bin/docker-registry")?)?;
                (self.debian.version_of("docker-registry")?, json!({ "Entrypoint": [own] }))
            }
            ImageRole::Busybox => {
                tree.program("/bin/busybox", self.debian.content("/usr/bin/busybox")?)?;
                for applet in include_str!("busybox-applets.txt").split_whitespace() {
                    tree.link(&format!("/bin/{applet}"), "busybox");
                }
                tree.file("/etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"[..].into());
                tree.file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n"[..].into());
                ("1".to_owned(), json!({ "Cmd": ["sh"] }))
            }
        };
        config["Env"] = json!([IMAGE_PATH]);
        let reference = format!("{IMAGE_REPOSITORY}/{name}:{tag}");
        let write =
            |out| ImageParts::of_tree(&tree, self.order.architecture, config, self.scratch)?.write(&reference, out);
        Ok(Image { role, tag, archive: self.cache.write(self.scratch, write)?, origin: None, common_tag: None })
    }

    fn add_debian(&self, tree: &mut Tree, dir: &str, programs: &[&str]) -> Result<()> {
        programs.iter().try_for_each(|path| {
            let name = path.rsplit('/').next().unwrap_or_default();
            tree.program(&format!("{dir}/{name}"), self.debian.content(path)?)
        })
    }

    fn add_iptables(&self, tree: &mut Tree, dir: &str) -> Result<()> {
        self.add_debian(tree, dir, &["/usr/sbin/xtables-nft-multi"])?;
        for family in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                tree.link(&format!("{dir}/{family}{suffix}"), "xtables-nft-multi");
            }
        }
        let extensions = self.debian.list(&format!("{}/xtables", self.order.architecture.library_dir()));
        extensions.iter().try_for_each(|name| tree.library(&format!("xtables/{name}")))
    }

    fn program(&self, name: &str) -> Result<Content> {
        match self.source_files.programs.get(name) {
            Some(content) => Ok(content.clone()),
            None if CONTAINERD_PROGRAMS.contains(&name) || ETCD_PROGRAMS.contains(&name) => {
                self.debian.content(format!("/usr/bin/{name}"))
            }
            None => Err(Error::unusable(format!("Kubernetes {}", self.order.version), format!("it has no {name}"))),
        }
    }
}
