//! The images in a node's container runtime. containerd is asked through `ctr`. CRI-O cannot import an image, so skopeo
//! works on its storage, which also works while CRI-O is stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use digest_io::HashReader;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::Request;
use super::sys::{self, Run, cmd, fs};

const OWN_REPOSITORY: &str = "kubewright.internal/";
/// The kubelet never collects an image that has this label.
const PINNED: &str = "io.cri-containerd.pinned";
const INSTALLED: &str = "kubewright=installed";
/// Without `--local`, containerd 2 does not say what it imported, and takes no archive that leaves out layers it has.
const IMPORT: [&str; 3] = ["images", "import", "--local"];
const CRIO_STORAGE: &str = "/var/lib/containers/kubewright";
const CRIO_IMAGES: &str = "/var/lib/containers/kubewright/overlay-images/images.json";
pub(crate) const CONTAINERD_BLOBS: &str = "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256";
const SCRATCH: &str = "/var/lib/kubewright";
/// Holds `KEY.tar` and `KEY.name` for each image that is on its way from one runtime to the other.
const PACKED: &str = "/var/lib/kubewright/packed-images";

/// A runtime, by the directory of its programs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Runtime {
    Containerd(String),
    Crio(String),
}

impl Runtime {
    /// `ctr` or skopeo.
    fn tool(&self, arguments: &[&str]) -> Command {
        let (program, options) = match self {
            Self::Containerd(dir) => (format!("{dir}/bin/ctr"), &["--namespace", "k8s.io"][..]),
            Self::Crio(dir) => (format!("{dir}/bin/skopeo"), &["--insecure-policy", "--tmpdir", SCRATCH][..]),
        };
        let mut command = Command::new(program);
        command.args(options).args(arguments);
        command
    }

    /// Images' names, but for those that are only a digest. CRI-O has no labels, so it ignores `filters`.
    fn names(&self, filters: &[&str]) -> Result<Vec<String>> {
        let mut names = match self {
            Self::Containerd(_) => lines(&self.tool(&["images", "list", "--quiet"]).args(filters).run()?),
            Self::Crio(_) => names_in_storage(&sys::text(CRIO_IMAGES))?,
        };
        names.retain(|name| !is_digest(name));
        Ok(names)
    }

    fn pinned(&self) -> Result<Vec<String>> {
        self.names(&[&format!("labels.\"{PINNED}\"==pinned")])
    }

    /// The images that [`InstallImage`] installed. Under CRI-O, only those of kubewright's repository can be told.
    fn installed(&self) -> Vec<String> {
        let is_own = |name: &String| name.starts_with(OWN_REPOSITORY);
        let labelled = matches!(self, Self::Containerd(_)).then(|| self.names(&["labels.kubewright==installed"]));
        let others = labelled.into_iter().flatten().flatten().filter(|name| !is_own(name));
        self.pinned().into_iter().flatten().filter(is_own).chain(others).collect()
    }

    fn remove(&self, name: &str) -> Result<()> {
        if let Self::Crio(_) = self {
            return self.tool(&["delete", &in_crio(name)]).run().map(drop);
        }
        // The runtime's own names for the image would keep its layers.
        let all = ListManifests(self.clone()).run()?;
        let aliases = all.iter().filter(|(alias, digest)| is_digest(alias) && all.get(name) == Some(digest));
        self.tool(&["images", "remove", name]).args(aliases.map(|(alias, _)| alias)).run().map(drop)
    }

    /// `name` is that of an image in the archive.
    fn import(&self, archive: &Path, name: &str) -> Result<()> {
        let archive = archive.display().to_string();
        let copy = |from: String| self.tool(&["copy", "--quiet", &from, &in_crio(name)]).run();
        match self {
            Self::Containerd(_) => self.tool(&IMPORT).arg(&archive).run()?,
            Self::Crio(_) => {
                copy(format!("docker-archive:{archive}:{name}")).or_else(|_| copy(format!("oci-archive:{archive}")))?
            }
        };
        Ok(())
    }

    fn export(&self, name: &str, archive: &str) -> Result<String> {
        let platform = format!("linux/{}", std::env::consts::ARCH);
        match self {
            Self::Containerd(_) => self.tool(&["images", "export", "--platform", &platform, archive, name]).run(),
            Self::Crio(_) => {
                self.tool(&["copy", "--quiet", &in_crio(name), &format!("docker-archive:{archive}:{name}")]).run()
            }
        }
    }
}

fn in_crio(name: &str) -> String {
    format!("containers-storage:[overlay@{CRIO_STORAGE}+/run/containers/kubewright]{name}")
}

fn is_digest(name: &str) -> bool {
    name.starts_with("sha256:") || name.contains('@')
}

fn lines(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn names_in_storage(list: &str) -> Result<Vec<String>> {
    Ok(in_storage(list)?.into_iter().map(|(name, _)| name).collect())
}

/// Each name and its image's ID, from the `images.json` of containers/storage, which is absent until there is an image.
fn in_storage(list: &str) -> Result<Vec<(String, String)>> {
    #[derive(Deserialize)]
    struct Image {
        #[serde(default)]
        id: String,
        names: Option<Vec<String>>,
    }
    let images: Option<Vec<Image>> = serde_json::from_str(if list.trim().is_empty() { "null" } else { list })
        .context("could not read CRI-O's list of images")?;
    let named = |Image { id, names }| names.into_iter().flatten().map(move |name| (name, id.clone()));
    Ok(images.into_iter().flatten().flat_map(named).collect())
}

/// From what `skopeo list-tags` prints of a `docker save` archive, or from an OCI archive's `index.json`.
fn names_in_archive(document: &str) -> Result<Vec<String>> {
    let document: Value = serde_json::from_str(document).context("could not read the archive's list of images")?;
    let list = |key| document[key].as_array().into_iter().flatten();
    let tags = list("Tags").filter_map(Value::as_str).filter(|tag| tag.contains(':'));
    let annotated = list("manifests").filter_map(|entry| entry["annotations"]["io.containerd.image.name"].as_str());
    Ok(tags.chain(annotated).map(str::to_owned).collect())
}

/// For a program that cannot read from a pipe.
fn save(input: &mut impl io::Read) -> Result<NamedTempFile> {
    fs::create_dir_all(SCRATCH)?;
    let mut file = tempfile::Builder::new().prefix(".image.").tempfile_in(SCRATCH)?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, input), &mut file)?;
    Ok(file)
}

/// The names of the images that the kubelet cannot collect. Under CRI-O, of all images.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListImages(pub Runtime);

impl Request for ListImages {
    const NAME: &'static str = "list-images";
    type Response = BTreeSet<String>;

    fn run(self) -> Result<Self::Response> {
        Ok(self.0.pinned()?.into_iter().collect())
    }
}

/// The digest of each image's manifest, by the image's name. Only for containerd.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListManifests(pub Runtime);

impl Request for ListManifests {
    const NAME: &'static str = "list-manifests";
    type Response = BTreeMap<String, String>;

    fn run(self) -> Result<Self::Response> {
        Ok(manifests(self.0.tool(&["images", "list"]).run()?.lines()))
    }
}

/// From `ctr`'s table.
fn manifests<'a>(table: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    let row = |line: &str| Some((line.split_whitespace().next()?.into(), line.split_whitespace().nth(2)?.into()));
    table.skip(1).filter_map(row).collect()
}

/// The tagged images that kubewright did not install. Each name comes with a digest that changes when its image does.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListUserImages(pub Runtime);

impl Request for ListUserImages {
    const NAME: &'static str = "list-user-images";
    type Response = BTreeMap<String, String>;

    fn run(self) -> Result<Self::Response> {
        let mut all: Self::Response = match self.0 {
            Runtime::Containerd(_) => {
                manifests(self.0.tool(&["images", "list"]).run()?.lines().filter(|row| !row.contains(INSTALLED)))
            }
            Runtime::Crio(_) => in_storage(&sys::text(CRIO_IMAGES))?.into_iter().collect(),
        };
        all.retain(|name, _| !is_digest(name) && !name.starts_with(OWN_REPOSITORY));
        Ok(all)
    }
}

/// Prints an archive of the image.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportImage {
    pub runtime: Runtime,
    pub name: String,
}

impl Request for ExportImage {
    const NAME: &'static str = "export-image";
    type Response = ();

    fn run(self) -> Result<()> {
        let scratch = tempfile::Builder::new().prefix(".image.").tempdir_in(SCRATCH)?;
        let path = format!("{}/image.tar", scratch.path().display());
        self.runtime.export(&self.name, &path)?;
        let (mut archive, mut out) = (fs::File::open(path)?, sys::output()?);
        drop(scratch);
        io::copy(&mut archive, &mut out)?;
        Ok(io::Write::flush(&mut out)?)
    }
}

/// The digests of the layers and documents that the runtime has. CRI-O takes only whole images, so it lists none.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListBlobs(pub Runtime);

impl Request for ListBlobs {
    const NAME: &'static str = "list-blobs";
    type Response = Vec<String>;

    fn run(self) -> Result<Self::Response> {
        match self.0 {
            Runtime::Containerd(_) => Ok(lines(&self.0.tool(&["content", "list", "--quiet"]).run()?)),
            Runtime::Crio(_) => Ok(Vec::new()),
        }
    }
}

/// Installs and pins the OCI archive that follows the request.
#[derive(Debug, Serialize, Deserialize)]
pub struct InstallImage {
    pub runtime: Runtime,
    /// The first is the one in the archive.
    pub names: Vec<String>,
}

impl Request for InstallImage {
    const NAME: &'static str = "install-image";
    type Response = ();

    fn run(self) -> Result<()> {
        let Self { runtime, names } = self;
        if let Runtime::Crio(_) = runtime {
            let archive = save(&mut sys::input())?;
            let from = format!("oci-archive:{}", archive.path().display());
            return names
                .iter()
                .try_for_each(|name| runtime.tool(&["copy", "--quiet", &from, &in_crio(name)]).run().map(drop));
        }
        runtime.tool(&IMPORT).arg("-").feed(sys::input())?;
        for name in &names {
            if *name != names[0] {
                runtime.tool(&["images", "tag", "--force", &names[0], name]).run()?;
            }
            runtime.tool(&["images", "label", name, &format!("{PINNED}=pinned"), INSTALLED]).run()?;
        }
        Ok(())
    }
}

/// Removes the images that [`InstallImage`] installed, but for `kept`.
#[derive(Debug, Serialize, Deserialize)]
pub struct PruneImages {
    pub runtime: Runtime,
    pub kept: BTreeSet<String>,
}

impl Request for PruneImages {
    const NAME: &'static str = "prune-images";
    type Response = ();

    fn run(self) -> Result<()> {
        for name in self.runtime.installed().iter().filter(|name| !self.kept.contains(*name)) {
            // One that is still in use goes next time.
            let _ = self.runtime.remove(name);
        }
        Ok(())
    }
}

/// Gives containerd the large blob that follows the request. Its API takes several times the work of a copy, but asks
/// for no byte of a blob that is in its directory already.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlaceBlob {
    pub runtime: Runtime,
    pub sha256: String,
}

impl Request for PlaceBlob {
    const NAME: &'static str = "place-blob";
    type Response = ();

    fn run(self) -> Result<()> {
        let (mut input, digest) = (HashReader::<Sha256, _>::new(sys::input()), format!("sha256:{}", self.sha256));
        let blob = save(&mut input)?;
        ensure!(hex::encode(input.finalize()) == self.sha256, "the layer {digest} is damaged");
        blob.as_file().set_permissions(PermissionsExt::from_mode(0o444))?;
        blob.as_file().sync_all()?;
        // Without the link, containerd reads the blob from its input.
        let _ = fs::hard_link(&blob, Path::new(CONTAINERD_BLOBS).join(&self.sha256));
        let size = blob.as_file().metadata()?.len().to_string();
        let upload = format!("kubewright-{}-{}", self.sha256, std::process::id());
        let arguments = ["content", "ingest", "--expected-digest", &digest, "--expected-size", &size, &upload];
        self.runtime.tool(&arguments).stdin(std::fs::File::open(&blob)?).run().map(drop)
    }
}

/// Imports the user's archive that follows the request, and answers with the names of its images.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoadImages(pub Runtime);

impl Request for LoadImages {
    const NAME: &'static str = "load-images";
    type Response = Vec<String>;

    fn run(self) -> Result<Self::Response> {
        if let Runtime::Containerd(_) = self.0 {
            let said = self.0.tool(&IMPORT).arg("-").feed(sys::input())?;
            let name = |line: &str| Some(line.strip_prefix("unpacking ")?.split(' ').next()?.to_owned());
            return Ok(said.lines().filter_map(name).collect());
        }
        let archive = save(&mut sys::input())?;
        let tags = self.0.tool(&["list-tags", &format!("docker-archive:{}", archive.path().display())]).run();
        let path = std::env::var("PATH").unwrap_or_default() + ":/opt/kubewright/tools";
        let index = |_| cmd!("tar", "-x", "-O", "-f", archive.path(), "index.json").env("PATH", path).run();
        let names = names_in_archive(&tags.or_else(index)?)?;
        names.iter().try_for_each(|name| self.0.import(archive.path(), name)).map(|()| names)
    }
}

/// Moves users' images out of the runtime into files, for another runtime. Answers with those that it could not export.
#[derive(Debug, Serialize, Deserialize)]
pub struct PackImages(pub Runtime);

impl Request for PackImages {
    const NAME: &'static str = "pack-images";
    type Response = Vec<String>;

    fn run(self) -> Result<Self::Response> {
        fs::create_dir_all(PACKED)?;
        let (installed, mut failed) = (self.0.installed(), Vec::new());
        for name in self.0.names(&[])?.into_iter().filter(|name| !installed.contains(name)) {
            let key = hex::encode(&Sha256::digest(format!("{name}\n"))[..8]);
            let [label, archive] = ["name", "tar"].map(|extension| format!("{PACKED}/{key}.{extension}"));
            sys::remove(&label).and_then(|()| sys::remove(&archive))?;
            if self.0.export(&name, &archive).is_ok() {
                fs::write(label, format!("{name}\n"))?;
            } else {
                sys::remove(archive)?;
                failed.push(name);
            }
        }
        // Only now, since CRI-O's storage removes an image with all its names.
        for label in sys::list(PACKED, "*.name") {
            let _ = self.0.remove(sys::text(label).trim());
        }
        Ok(failed)
    }
}

/// Imports what [`PackImages`] wrote. Answers with the images that the runtime refused, whose files stay.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnpackImages(pub Runtime);

impl Request for UnpackImages {
    const NAME: &'static str = "unpack-images";
    type Response = Vec<String>;

    fn run(self) -> Result<Self::Response> {
        let mut refused = Vec::new();
        for label in sys::list(PACKED, "*.name") {
            let (name, archive) = (fs::read_to_string(&label)?, label.with_extension("tar"));
            match self.0.import(&archive, name.trim()) {
                Ok(()) => fs::remove_file(label).and_then(|()| fs::remove_file(archive))?,
                Err(_) => refused.push(format!("{} (kept as {})", name.trim(), archive.display())),
            }
        }
        let _ = fs::remove_dir(PACKED);
        Ok(refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crios_storage_lists_every_name_of_every_image() {
        let list = r#"[
            {"id": "1a", "names": ["docker.io/library/app:1", "app@sha256:1a"], "names-history": ["old:1"]},
            {"id": "2b", "metadata": "{\"names\":[\"decoy:1\"]}"},
            {"id": "3c", "names": ["kubewright.internal/pause:1"]}
        ]"#;
        let names = names_in_storage(list).unwrap();
        assert_eq!(names, ["docker.io/library/app:1", "app@sha256:1a", "kubewright.internal/pause:1"]);
        assert_eq!(Vec::from_iter(names.iter().map(|name| is_digest(name))), [false, true, false]);
        assert_eq!(["", "null", "[]"].map(|list| names_in_storage(list).unwrap().len()), [0; 3]);
        insta::assert_snapshot!(format!("{:#}", names_in_storage("[{").unwrap_err()), @"could not read CRI-O's list of images: EOF while parsing an object at line 1 column 2");
    }

    #[test]
    fn an_archives_names_come_from_its_tags_or_its_index() {
        let tags = r#"{"Repository": "", "Tags": ["docker.io/library/app:1", "@1"]}"#;
        assert_eq!(names_in_archive(tags).unwrap(), ["docker.io/library/app:1"]);
        let index = r#"{"manifests": [{"size": 1}, {"annotations": {"io.containerd.image.name": "a.example/b:2"}}]}"#;
        assert_eq!(names_in_archive(index).unwrap(), ["a.example/b:2"]);
    }
}
