//! Upstream's servers, laid out as the real ones are, and filled with the catalog's programs or with stand-ins.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::registry::{Registry, sha256};
use super::{Run, User, outside, repository, tool};

const SERVERS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

pub struct Upstream {
    pub registry: Registry,
    /// For `KUBEWRIGHT_MIRRORS`.
    pub mirrors: String,
}

/// Other projects' real manifests, which are not part of the repository.
pub fn corpus() -> Option<PathBuf> {
    given_directory("KUBEWRIGHT_TEST_MANIFESTS")
}

/// The same for Weave Net and Multus, with root file systems for their images.
pub fn cni_builds() -> Option<PathBuf> {
    given_directory("KUBEWRIGHT_TEST_CNI")
}

/// Builds of newer programs than the catalog has, which are not part of the repository. docs/testing.md has the layout.
pub fn stand_ins() -> Option<PathBuf> {
    given_directory("KUBEWRIGHT_TEST_UPSTREAM")
}

/// Kubernetes' conformance suite and its images, likewise.
pub fn conformance_suites() -> Option<PathBuf> {
    given_directory("KUBEWRIGHT_TEST_CONFORMANCE")
}

fn given_directory(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|directory| directory.is_dir())
}

impl Upstream {
    pub fn start() -> Result<Self> {
        let registry = Registry::start()?;
        let files = outside::serve_directory(registry.path("files"))?;
        let hosts = ["dl.k8s.io", "github.com", "storage.googleapis.com", "raw.githubusercontent.com"];
        let mirrors =
            hosts.map(|host| format!("{host}={files}/{host},")).concat() + &format!("*=http://{}", registry.open);
        Ok(Self { registry, mirrors })
    }

    /// Where `https://PLACE` is served from.
    pub fn file(&self, place: &str) -> PathBuf {
        self.registry.path("files").join(place)
    }

    /// With `checksum` added to its name for the checksum's file.
    pub fn publish(&self, place: &str, content: &Path, checksum: &str) -> Result<()> {
        tool("install -D").arg(content).arg(self.file(place)).ok()?;
        let name = place.rsplit('/').next().unwrap_or_default();
        let named = if place.starts_with("dl.k8s.io") { String::new() } else { format!("  {name}\n") };
        Ok(std::fs::write(self.file(&format!("{place}{checksum}")), sha256(content)? + &named)?)
    }

    /// Makes it all of upstream for `user`, whose clusters then name no source.
    pub fn serve(&self, user: &mut User) {
        user.set("KUBEWRIGHT_MIRRORS", &self.mirrors);
        user.set("KUBEWRIGHT_SOURCE", "");
    }

    pub fn name_newest(&self, version: &str) -> Result<()> {
        let file = self.file(&format!("dl.k8s.io/release/stable-{}.txt", minor(version)));
        std::fs::create_dir_all(self.file("dl.k8s.io/release"))?;
        Ok(std::fs::write(file, format!("v{version}"))?)
    }

    fn publish_programs(&self, version: &str, directory: &Path, architecture: &str) -> Result<()> {
        ["kubeadm", "kubectl", "kubelet"].into_iter().try_for_each(|name| {
            self.publish(
                &format!("dl.k8s.io/release/v{version}/bin/linux/{architecture}/{name}"),
                &directory.join(name),
                ".sha256",
            )
        })
    }

    /// The releases on GitHub that a line of the table names, each made of a directory's programs.
    fn publish_archives(
        &self,
        maker: &User,
        line: &Value,
        [containerd, etcd, crictl]: [&Path; 3],
        architecture: &str,
    ) -> Result<()> {
        let cni = maker.path("cni");
        for (key, repository, name, inside, from, programs, checksum) in [
            (
                "containerd",
                "containerd/containerd",
                "containerd-static-@-linux-amd64.tar.gz",
                "bin/",
                containerd,
                "containerd containerd-shim-runc-v2 ctr",
                ".sha256sum",
            ),
            ("cniPlugins", "containernetworking/plugins", "cni-plugins-linux-amd64-v@.tgz", "./", &cni, ".", ".sha256"),
            (
                "etcd",
                "etcd-io/etcd",
                "etcd-v@-linux-amd64.tar.gz",
                "etcd-v@-linux-amd64/",
                etcd,
                "etcd etcdctl etcdutl",
                ".sha256",
            ),
            ("crictl", "kubernetes-sigs/cri-tools", "crictl-v@-linux-amd64.tar.gz", "", crictl, "crictl", ".sha256"),
        ] {
            let version = text(&line[key]);
            let [name, inside] = [name, inside].map(|text| text.replace('@', version).replace("amd64", architecture));
            let place = format!("github.com/{repository}/releases/download/v{version}/{name}");
            if self.file(&place).exists() {
                continue;
            }
            let (archive, rename) = (maker.path("release.tgz"), format!("s,^,{inside},"));
            let mut tar = tool(&format!("tar --dereference --transform {rename} --use-compress-program"));
            tar.arg("gzip -1").arg("-cf").arg(&archive).args(programs.split(' ')).current_dir(from).ok()?;
            self.publish(&place, &archive, checksum)?;
            if key == "etcd" {
                let own = self.file(&format!("{place}{checksum}"));
                let others = format!("{}  etcd-v{version}-darwin-amd64.zip\n", "0".repeat(64));
                std::fs::write(own.with_file_name("SHA256SUMS"), others + &std::fs::read_to_string(&own)?)?;
                std::fs::remove_file(own)?;
            }
        }
        Ok(())
    }

    fn publish_own_image(&self, parts: &Parts, role: &str, name: &str, tag: &str) -> Result<()> {
        let name = format!("registry.k8s.io/{name}");
        let (from, to) = (parts.image(role)?, format!("{}/{name}:{tag}", self.registry.open));
        let copy = format!("skopeo --insecure-policy copy --dest-tls-verify=false oci-archive:{from} docker://{to}");
        tool(&copy).current_dir(parts.maker.home()).ok()?;
        self.registry.make_multi_platform(&name, tag).map(drop)
    }

    /// The catalog's 1.34.3, under each of these patch numbers. Images are under `registry.k8s.io/`.
    pub fn publish_kubernetes(&self, versions: &[&str]) -> Result<()> {
        let (parts, mut table) = (Parts::unpack(&["cni-plugins", "kubernetes-client", "kubernetes-node"])?, table()?);
        let (line, bin) = (&*line_of(&mut table, "1.34.3")?, parts.maker.path("bin"));
        // The catalog has no crictl, and nothing here runs it.
        std::fs::copy(bin.join("ctr"), bin.join("crictl"))?;
        self.publish_archives(&parts.maker, line, [&bin; 3], "amd64")?;
        self.publish_own_image(&parts, "core-dns", "coredns/coredns", &format!("v{}", text(&line["coredns"])))?;
        self.publish_own_image(&parts, "pause", "pause", text(&line["pause"]))?;
        for version in versions {
            self.publish_programs(version, &bin, "amd64")?;
            for (role, name) in ["api-server", "controller-manager", "scheduler", "proxy"].into_iter().zip(SERVERS) {
                self.publish_own_image(&parts, role, name, &format!("v{version}"))?;
            }
        }
        Ok(())
    }

    /// 1.34.3 for arm64, from a directory of programs. Its `cni` has the plugins. The images hold no program.
    pub fn publish_arm64(&self, maker: &User) -> Result<()> {
        let (mut table, bin) = (table()?, maker.path("bin"));
        let line = &*line_of(&mut table, "1.34.3")?;
        self.publish_programs("1.34.3", &bin, "arm64")?;
        self.publish_archives(maker, line, [&bin; 3], "arm64")?;
        let others =
            [("coredns/coredns", format!("v{}", text(&line["coredns"]))), ("pause", text(&line["pause"]).to_owned())];
        for (name, tag) in SERVERS.map(|name| (name, "v1.34.3".to_owned())).into_iter().chain(others) {
            self.registry.put(&format!("registry.k8s.io/{name}"), &tag, "arm64", &[self.registry.layer("arm64")?])?;
        }
        Ok(())
    }

    /// The stand-ins of these minors, in images shaped like the official ones. Returns each one's version.
    /// `user` gets a table with their versions of Kubernetes and etcd.
    pub fn publish_stand_ins<const N: usize>(&self, user: &mut User, minors: [&str; N]) -> Result<[String; N]> {
        let (stand_ins, parts) = (stand_ins().context("no stand-ins")?, Parts::unpack(&["cni-plugins"])?);
        let built = |program: &str, minor: &str| {
            let mut names =
                std::fs::read_dir(&stand_ins)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
            let name = names.find(|name| name.starts_with(&format!("{program}-{minor}.")));
            let name = name.with_context(|| format!("KUBEWRIGHT_TEST_UPSTREAM has no {program}-{minor}.PATCH"))?;
            anyhow::Ok((name[program.len() + 1..].to_owned(), stand_ins.join(name)))
        };
        let (mut table, mut versions) = (table()?, Vec::new());
        for wanted in minors {
            let (version, programs) = built("kubernetes", wanted)?;
            let line = line_of(&mut table, &version)?;
            let (etcd_version, etcd) = built("etcd", minor(text(&line["etcd"])))?;
            (line["kubernetes"], line["etcd"]) = (json!(version), json!(etcd_version));
            self.name_newest(&version)?;
            self.publish_programs(&version, &programs, "amd64")?;
            self.publish_archives(&parts.maker, line, [&stand_ins, &etcd, &stand_ins], "amd64")?;
            self.publish_own_image(&parts, "pause", "pause", text(&line["pause"]))?;
            let images = SERVERS.map(|name| (name, format!("v{version}"), programs.join(name)));
            let coredns = ("coredns/coredns", format!("v{}", text(&line["coredns"])), stand_ins.join("coredns"));
            for (name, tag, program) in images.into_iter().chain([coredns]) {
                self.publish_shaped(&parts, name, &tag, &program, &stand_ins)?;
            }
            let floors = table["etcdUpgradesFrom"].as_array_mut().into_iter().flatten();
            floors
                .filter(|floor| minor(text(floor)) == minor(&etcd_version))
                .for_each(|floor| *floor = json!(etcd_version));
            versions.push(version);
        }
        user.write("versions.json", table.to_string())?;
        user.set("KUBEWRIGHT_VERSIONS", user.path("versions.json").display());
        self.serve(user);
        Ok(versions.try_into().expect("one for each minor"))
    }

    fn publish_shaped(&self, parts: &Parts, name: &str, tag: &str, program: &Path, stand_ins: &Path) -> Result<()> {
        let mut shape = Command::new(repository().join("tests/e2e/lab/official-layers.sh"));
        shape.arg(program).arg(parts.image("proxy")?).arg(stand_ins.join("iptables-wrapper"));
        let layers =
            Vec::from_iter(shape.current_dir(parts.maker.home()).ok()?.lines().map(|name| parts.maker.path(name)));
        let mut config = json!({ "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"] });
        if program.ends_with("coredns") {
            (config["User"], config["Entrypoint"]) = (json!("nonroot:nonroot"), json!(["/coredns"]));
        }
        let name = format!("registry.k8s.io/{name}");
        self.registry.put_with(&name, tag, &layers, json!({ "architecture": "amd64", "config": config }))?;
        self.registry.make_multi_platform(&name, tag).map(drop)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn minor(version: &str) -> &str {
    version.rsplit_once('.').map_or(version, |(minor, _)| minor)
}

fn read(file: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(repository().join("crates/packages").join(file))?)?)
}

pub fn table() -> Result<Value> {
    read("upstream.json")
}

pub fn line_of<'a>(table: &'a mut Value, version: &str) -> Result<&'a mut Value> {
    let mut lines = table["lines"].as_array_mut().into_iter().flatten();
    lines.find(|line| minor(text(&line["kubernetes"])) == minor(version)).context("the table has no such line")
}

/// The catalog's 1.34.3, taken apart in a directory: `bin`, `cni`, `debian`, and a bundle's `blobs`.
struct Parts {
    maker: User,
    package_set: Value,
}

impl Parts {
    /// A package set's programs are tied to its directory, so these come from what it was made of.
    fn unpack(packages: &[&str]) -> Result<Self> {
        let maker = User::new()?;
        maker.kubewright("export bundle -f - --to b.tar").given("apiVersion: kubewright/v1\nkind: Cluster\n")?;
        let catalog = read("catalog.json")?;
        let is_meant = |package: &&Value| {
            let name = text(&package["name"]);
            package["platform"] == "linux-64"
                && packages.contains(&name)
                && (package["version"] == "1.34.3" || name == "cni-plugins")
        };
        let files =
            catalog["packages"].as_array().into_iter().flatten().filter(is_meant).map(|own| text(&own["sha256"]));
        let unpack = r#"blobs=$KUBEWRIGHT_CACHE/blobs; tar -xf b.tar; mkdir -p debian bin
            for package; do unzip -p "$blobs/$package" 'pkg-*' | tar -x --zstd; done
            for file in "$blobs"/*; do
                [ -e debian/usr/bin/ctr ] || [ "$(head -c 2 "$file")" != ./ ] || tar -xf "$file" -C debian --wildcards \
                    './usr/bin/containerd*' ./usr/bin/ctr './usr/bin/etcd*' './usr/sbin/xtables-*' '*/libip?tc.so*' || true
            done
            cp debian/usr/bin/* bin; ln -s "$(dirname "$(find . -name portmap -type f)")" cni"#;
        maker.command("sh".as_ref(), "-ec").args([unpack, "unpack"]).args(files).ok()?;
        let index: Value = serde_json::from_str(&maker.read("kubewright-bundle.json")?)?;
        Ok(Self { maker, package_set: index["payloads"][0].clone() })
    }

    /// The path of its OCI archive.
    fn image(&self, role: &str) -> Result<String> {
        let image = self.package_set["images"].as_array().into_iter().flatten().find(|image| image["role"] == role);
        Ok(format!("blobs/{}", text(&image.context("no such image")?["archive"])))
    }
}
