//! What goes into a payload: the programs of a host, and the images of its pods.

pub mod elf;
mod oci;
pub mod tree;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use kw_spec::Version;
use serde_json::{Value, json};

use self::tree::{Layout, Tree};
use crate::debian::Root;
use crate::{Architecture, Digest, Error, IMAGE_REPOSITORY, Image, ImageRole, Payload, Result, Store};

/// Raise this with any change to what is assembled, so that stores make their payloads again.
pub const RECIPE: u32 = 3;

const IMAGE_PATH: &str = "PATH=/usr/local/bin:/usr/bin:/bin";
const DEBIAN_PROGRAMS: [&str; 9] = [
    "/usr/bin/containerd",
    "/usr/bin/containerd-shim-runc-v2",
    "/usr/bin/ctr",
    "/usr/bin/etcdctl",
    "/usr/bin/etcdutl",
    "/usr/bin/ip",
    "/usr/sbin/haproxy",
    "/usr/sbin/nft",
    "/usr/bin/crun",
];

pub struct Assembly<'a> {
    pub store: &'a Store,
    /// An empty folder on the store's disk, but for `conda`.
    pub scratch: &'a Path,
    /// Where the conda packages were unpacked.
    pub conda: &'a Path,
    pub debian: &'a Root,
    pub agent: &'a [u8],
    pub id: String,
    pub kubernetes: Version,
    pub coredns: Version,
    pub architecture: Architecture,
}

impl Assembly<'_> {
    pub fn run(self) -> Result<Payload> {
        let etcd = self.debian.version_of("etcd-server")?;
        let mut images = Vec::new();
        for role in ImageRole::ALL {
            images.push(self.image(role, &etcd)?);
        }
        Ok(Payload {
            programs: self.programs()?,
            containerd: self.debian.version_of("containerd")?,
            id: self.id,
            kubernetes: self.kubernetes,
            architecture: self.architecture,
            images,
            crio: None,
        })
    }

    fn programs(&self) -> Result<Digest> {
        let mut tree = Tree::new(self.debian, self.architecture, Layout::Private(Payload::folder_of(&self.id)));
        for name in ["kubeadm", "kubectl", "kubelet"] {
            tree.program(&format!("bin/{name}"), self.conda(&format!("bin/{name}"))?)?;
        }
        for name in ["host-local", "loopback", "portmap", "ptp"] {
            tree.program(&format!("cni/{name}"), self.conda(&format!("lib/cni/{name}"))?)?;
        }
        self.add_debian(&mut tree, "bin", &DEBIAN_PROGRAMS)?;
        self.add_iptables(&mut tree, "bin")?;
        tree.program("bin/kubewright-agent", self.agent.to_vec())?;
        // Last in the archive, so it shows that nothing was cut off.
        tree.file("whole", Vec::new());
        self.keep(|out| tree.write(out))
    }

    fn image(&self, role: ImageRole, etcd: &str) -> Result<Image> {
        const BIN: &str = "/usr/local/bin";
        let mut tree = Tree::new(self.debian, self.architecture, Layout::Debian);
        let name = role.name();
        let own = format!("{BIN}/{name}");
        let (tag, start): (String, Value) = match role {
            ImageRole::ApiServer | ImageRole::ControllerManager | ImageRole::Scheduler | ImageRole::Proxy => {
                tree.program(&own, self.conda(&format!("bin/{name}"))?)?;
                if role == ImageRole::Proxy {
                    self.add_debian(&mut tree, BIN, &["/usr/sbin/conntrack", "/usr/sbin/nft"])?;
                    self.add_iptables(&mut tree, BIN)?;
                }
                (format!("v{}", self.kubernetes), json!({ "Cmd": [own] }))
            }
            ImageRole::Etcd => {
                self.add_debian(&mut tree, BIN, &["/usr/bin/etcd", "/usr/bin/etcdctl", "/usr/bin/etcdutl"])?;
                (etcd.to_owned(), json!({ "Cmd": [own] }))
            }
            ImageRole::CoreDns => {
                tree.program(&own, self.conda("bin/coredns")?)?;
                (format!("v{}", self.coredns), json!({ "Entrypoint": [own] }))
            }
            ImageRole::Pause => {
                tree.program(&own, self.debian.read("/usr/bin/catatonit")?)?;
                ("1".to_owned(), json!({ "Entrypoint": [own, "-P"], "User": "65535:65535" }))
            }
            ImageRole::Agent => {
                tree.program(&own, self.agent.to_vec())?;
                (Digest::of(self.agent).short(), json!({ "Entrypoint": [own] }))
            }
            ImageRole::Busybox => {
                tree.program("/bin/busybox", self.debian.read("/usr/bin/busybox")?)?;
                for applet in include_str!("busybox-applets.txt").split_whitespace() {
                    tree.link(&format!("/bin/{applet}"), "busybox");
                }
                tree.file("/etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n".into());
                tree.file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n".into());
                ("1".to_owned(), json!({ "Cmd": ["sh"] }))
            }
        };
        let mut config = start;
        config["Env"] = json!([IMAGE_PATH]);
        let reference = format!("{IMAGE_REPOSITORY}/{name}:{tag}");
        let archive = self.keep(|out| oci::write(&tree, &reference, self.architecture, config, out))?;
        Ok(Image { role, tag, archive })
    }

    fn add_debian(&self, tree: &mut Tree, folder: &str, programs: &[&str]) -> Result<()> {
        programs.iter().try_for_each(|path| {
            let name = path.rsplit('/').next().unwrap_or_default();
            tree.program(&format!("{folder}/{name}"), self.debian.read(path)?)
        })
    }

    fn add_iptables(&self, tree: &mut Tree, folder: &str) -> Result<()> {
        self.add_debian(tree, folder, &["/usr/sbin/xtables-nft-multi"])?;
        for family in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                tree.link(&format!("{folder}/{family}{suffix}"), "xtables-nft-multi");
            }
        }
        let extensions = self.debian.list(&format!("{}/xtables", self.architecture.library_folder()));
        extensions.iter().try_for_each(|name| tree.library(&format!("xtables/{name}")))
    }

    fn conda(&self, path: &str) -> Result<Vec<u8>> {
        let path = self.conda.join(path);
        std::fs::read(&path).map_err(Error::io("read", &path))
    }

    fn keep(&self, write: impl FnOnce(BufWriter<File>) -> io::Result<()>) -> Result<Digest> {
        let path = self.scratch.join("archive");
        File::create(&path).and_then(|file| write(BufWriter::new(file))).map_err(Error::io("write", &path))?;
        self.store.keep(&path)
    }
}
