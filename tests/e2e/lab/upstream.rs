//! Upstream's servers, laid out as the real ones are, and filled with the catalog's programs and images.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::registry::{Registry, sha256};
use super::{Run, User, outside, repository, tool};

pub struct Upstream {
    pub registry: Registry,
    /// For `KUBEWRIGHT_MIRRORS`.
    pub mirrors: String,
}

/// Other projects' real manifests, which are not part of the repository.
pub fn corpus() -> Option<PathBuf> {
    std::env::var_os("KUBEWRIGHT_TEST_MANIFESTS").map(PathBuf::from).filter(|directory| directory.is_dir())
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

    /// The catalog's 1.34.3, under each of these patch numbers. Images are under `registry.k8s.io/`.
    pub fn publish_kubernetes(&self, versions: &[&str]) -> Result<()> {
        let maker = User::new()?;
        let inside = |line: &str| tool(line).current_dir(maker.home()).ok();
        maker.kubewright("export bundle -f - --to b.tar").given("apiVersion: kubewright/v1\nkind: Cluster\n")?;
        inside("tar -xf b.tar")?;
        let index: Value = serde_json::from_str(&maker.read("kubewright-bundle.json")?)?;
        let blob = |digest: &Value| format!("blobs/{}", digest.as_str().unwrap_or_default());
        let package_set = &index["payloads"][0];
        // A package set's programs are tied to its directory, so these come from what it was made of.
        let catalog: Value =
            serde_json::from_slice(&std::fs::read(repository().join("crates/packages/catalog.json"))?)?;
        let is_meant = |package: &&Value| {
            package["platform"] == "linux-64" && (package["version"] == "1.34.3" || package["name"] == "cni-plugins")
        };
        let packages = catalog["packages"].as_array().into_iter().flatten().filter(is_meant);
        let unpack = r#"blobs=$KUBEWRIGHT_CACHE/blobs
            for package; do unzip -p "$blobs/$package" 'pkg-*' | tar -x --zstd; done
            for file in "$blobs"/*; do [ -e bin/ctr ] || tar -xf "$file" --strip-components 2 --wildcards './usr/bin/containerd*' ./usr/bin/ctr || true; done
            tar -czf containerd.tgz bin/containerd bin/containerd-shim-runc-v2 bin/ctr
            tar -czf cni.tgz -C "$(dirname "$(find . -name portmap -type f)")" host-local loopback portmap ptp tuning"#;
        let mut shell = maker.command("sh".as_ref(), "-ec");
        shell.args([unpack, "unpack"]).args(packages.filter_map(|package| package["sha256"].as_str())).ok()?;

        let table: Value = serde_json::from_slice(&std::fs::read(repository().join("crates/packages/upstream.json"))?)?;
        let line = table["lines"].as_array().and_then(|lines| lines.last()).context("no lines")?;
        let [containerd, cni, etcd, coredns, pause] =
            [&table["containerd"], &table["cniPlugins"], &table["etcd"], &line["coredns"], &line["pause"]]
                .map(|text| text.as_str().unwrap_or_default());
        let place = format!(
            "github.com/containerd/containerd/releases/download/v{containerd}/containerd-static-{containerd}-linux-amd64.tar.gz"
        );
        self.publish(&place, &maker.path("containerd.tgz"), ".sha256sum")?;
        let place = format!(
            "github.com/containernetworking/plugins/releases/download/v{cni}/cni-plugins-linux-amd64-v{cni}.tgz"
        );
        self.publish(&place, &maker.path("cni.tgz"), ".sha256")?;

        let mut images = vec![
            ("etcd", "etcd", etcd.to_owned()),
            ("core-dns", "coredns/coredns", format!("v{coredns}")),
            ("pause", "pause", pause.to_owned()),
        ];
        for version in versions {
            for name in ["kubeadm", "kubectl", "kubelet"] {
                self.publish(
                    &format!("dl.k8s.io/release/v{version}/bin/linux/amd64/{name}"),
                    &maker.path(&format!("bin/{name}")),
                    ".sha256",
                )?;
            }
            let parts = [
                ("api-server", "kube-apiserver"),
                ("controller-manager", "kube-controller-manager"),
                ("scheduler", "kube-scheduler"),
                ("proxy", "kube-proxy"),
            ];
            images.extend(parts.map(|(role, name)| (role, name, format!("v{version}"))));
        }
        for (role, name, tag) in images {
            let image = package_set["images"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|image| image["role"] == role)
                .context(role)?;
            let (archive, name) = (blob(&image["archive"]), format!("registry.k8s.io/{name}"));
            inside(&format!(
                "skopeo --insecure-policy copy --dest-tls-verify=false oci-archive:{archive} docker://{}/{name}:{tag}",
                self.registry.open
            ))?;
            self.registry.make_multi_platform(&name, &tag)?;
        }
        Ok(())
    }
}
