//! The two tools, each run as its own users run it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::docker;
use crate::process::Run;

const VERSION: &str = "1.34.3";
const NAME: &str = "rival";
const OFFICIAL: &str = "kindest/node:v1.34.3";
const STAND_IN: &str = "kind-stand-in:v1.34.3";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Ours,
    Kind,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Ours { "kubewright" } else { "kind" }
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub control_planes: usize,
    pub workers: usize,
}

pub struct Contestant {
    pub side: Side,
    program: PathBuf,
    home: tempfile::TempDir,
}

pub fn given(variable: &str) -> Result<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).with_context(|| format!("scripts/bench sets {variable}"))
}

fn beside_us(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/rival").join(name)
}

/// An archive of kind's own images, if those could be pulled.
pub fn official_images() -> Option<PathBuf> {
    given("KUBEWRIGHT_BENCH_OFFICIAL").ok()
}

pub fn kind_image() -> &'static str {
    if official_images().is_some() { OFFICIAL } else { STAND_IN }
}

/// The store's note of the payload in our node image, and that image's name.
fn payload() -> Result<(Value, String)> {
    let image = docker("images --format {{.Repository}}:{{.Tag}} kubewright/node")?.trim().to_owned();
    let id = docker(&format!("run --rm --network none --entrypoint ls {image} /opt/kubewright"))?;
    let notes =
        given("KUBEWRIGHT_CACHE")?.join("made").read_dir()?.flatten().flat_map(|note| std::fs::read(note.path()));
    let mut notes = notes.flat_map(|bytes| serde_json::from_slice::<Value>(&bytes));
    Ok((notes.find(|note| note["id"] == id.trim()).context("the store lacks the node image's payload")?, image))
}

impl Contestant {
    fn new(side: Side, program: PathBuf) -> Result<Self> {
        Ok(Self { side, program, home: tempfile::tempdir_in(given("KUBEWRIGHT_LAB")?)? })
    }

    /// Its first cluster leaves the node image on the engine.
    pub fn ours() -> Result<Self> {
        let ours = Self::new(Side::Ours, given("KUBEWRIGHT_BENCH_PROGRAM")?)?;
        ours.create(Shape { control_planes: 1, workers: 0 })?;
        ours.delete().map(|()| ours)
    }

    /// After `ours`, from whose packages the stand-ins are made.
    pub fn kind() -> Result<Self> {
        let kind = Self::new(Side::Kind, given("KUBEWRIGHT_BENCH_KIND")?.join("bin/kind"))?;
        let (payload, base) = payload()?;
        let archives = kind.home.path().join("images");
        std::fs::create_dir(&archives)?;
        for image in payload["images"].as_array().context("the payload has no images")? {
            let [archive, role, tag] =
                ["archive", "role", "tag"].map(|field| image[field].as_str().unwrap_or_default());
            std::fs::copy(
                given("KUBEWRIGHT_CACHE")?.join("blobs").join(archive),
                archives.join(format!("{role}.tar")),
            )?;
            if role == "etcd" {
                std::fs::write(kind.home.path().join("etcd-version"), tag)?;
            }
        }
        docker("network create --subnet 172.30.0.0/24 kind")?;
        match official_images() {
            Some(archive) => Command::new("docker").args(["load", "--input"]).arg(archive).ok()?,
            None => kind.command(&beside_us("stand-in/build")).args([&base, STAND_IN]).arg(archives).ok()?,
        };
        Ok(kind)
    }

    fn command(&self, program: &Path) -> Command {
        let (mut command, home) = (Command::new(program), self.home.path());
        command.current_dir(home).env("HOME", home).env("KUBECONFIG", home.join("kubeconfig"));
        command.env("KUBEWRIGHT_HOME", home.join("state")).env("KUBEWRIGHT_KEY_FILE", home.join("key"));
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{}:{path}", beside_us("wrapper").display()));
        command
    }

    pub fn run(&self, arguments: &str) -> Result<String> {
        self.command(&self.program).args(arguments.split_whitespace()).args(["--name", NAME]).ok()
    }

    pub fn kubectl(&self, arguments: &str) -> Result<Command> {
        let mut command = self.command(&given("KUBEWRIGHT_BENCH_KIND")?.join("bin/kubectl"));
        command.args(arguments.split_whitespace());
        Ok(command)
    }

    /// Returns the time that the clock is to leave out.
    pub fn create(&self, Shape { control_planes, workers }: Shape) -> Result<Duration> {
        if self.side == Side::Ours {
            let nodes = control_planes + workers;
            self.run(&format!(
                "create cluster --nodes {nodes} --control-planes {control_planes} --kubernetes-version {VERSION}"
            ))?;
            return Ok(Duration::ZERO);
        }
        let roles =
            [vec![json!({ "role": "control-plane" }); control_planes], vec![json!({ "role": "worker" }); workers]];
        let mut file = json!({ "kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": roles.concat() });
        if official_images().is_none() {
            // kubeadm chooses etcd's flags by this tag.
            let etcd =
                json!({ "local": { "imageTag": std::fs::read_to_string(self.home.path().join("etcd-version"))? } });
            file["kubeadmConfigPatches"] = json!([json!({ "kind": "ClusterConfiguration", "etcd": etcd }).to_string()]);
        }
        std::fs::write(self.home.path().join("kind.yaml"), file.to_string())?;
        self.run(&format!("create cluster --retain --config kind.yaml --image {}", kind_image()))?;
        let start = Instant::now();
        if official_images().is_some() {
            self.run("load image-archive images/busybox.tar")?;
        }
        Ok(start.elapsed())
    }

    /// Their containers' names.
    pub fn nodes(&self) -> Result<Vec<String>> {
        Ok(self.run("get nodes")?.lines().map(str::to_owned).collect())
    }

    pub fn delete(&self) -> Result<()> {
        self.run("delete cluster").map(drop)
    }
}
