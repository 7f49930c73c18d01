//! The commands that make, grow and remove a cluster.

use std::path::{Path, PathBuf};

use kw_lifecycle::kubeconfig::{self, Reach};
use kw_lifecycle::{Environment, Error, ImageSource, Intent, NewNodes};
use kw_spec::{Cluster, ClusterName, Content};
use miette::Result;

use super::cluster_file::{ClusterFile, surroundings};
use super::operate::operate;
use super::{chosen, runtime_named};
use crate::cli::{Change, CreateCluster, CreateNodes, Destination, How, kind};
use crate::ui::{self, Ui};

/// `create -f`, where the file says what is meant.
pub async fn create_either(ui: &Ui, env: Environment, path: &Path, template: Option<PathBuf>, how: How) -> Result<()> {
    match ClusterFile::open(path, None)?.content()? {
        Content::Cluster(spec) => {
            create(ui, env, CreateCluster { template, how, ..Default::default() }, Some(*spec)).await
        }
        Content::Nodes(_) if template.is_some() => {
            Err(Error::usage("a template is for a new cluster", "leave out -t").into())
        }
        Content::Nodes(list) => {
            operate(ui, env, &list.cluster.clone(), Intent::AddNodes(NewNodes::Hosts(list)), how).await
        }
    }
}

pub async fn add_nodes(ui: &Ui, env: Environment, arguments: CreateNodes) -> Result<()> {
    let (name, nodes) = match &arguments.file {
        Some(path) => {
            let list = ClusterFile::open(path, None)?.nodes()?;
            (arguments.which.given().or(Some(list.cluster.clone())), NewNodes::Hosts(list))
        }
        None => {
            let [control_planes, workers] =
                [arguments.control_planes, arguments.workers].map(|count| count.unwrap_or(0).into());
            (arguments.which.given(), NewNodes::Containers { control_planes, workers })
        }
    };
    existing(ui, env, name, Intent::AddNodes(nodes), arguments.how).await
}

/// A cluster on hosts goes only by its name, and with consent.
pub async fn delete(ui: &Ui, env: Environment, change: Change, intent: Intent, yes: bool) -> Result<()> {
    let given = change.which.given();
    let name = chosen(&env, given.clone())?;
    if env.record(&name).is_ok_and(|record| !record.spec.is_local()) && !change.how.dry_run {
        let confirmed = || {
            ui::ask_line(&format!("type {name} to delete that cluster"))
                .is_some_and(|typed| typed.trim() == name.as_str())
        };
        if given.is_none() || !(yes || confirmed()) {
            let message = format!("cluster {name} is on hosts, so deleting it takes its name and a confirmation");
            return Err(Error::refused(message, format!("run `kubewright delete cluster {name} --yes`")).into());
        }
    }
    operate(ui, env, &name, intent, change.how).await
}

pub async fn create(ui: &Ui, env: Environment, arguments: CreateCluster, read: Option<Cluster>) -> Result<()> {
    let here = surroundings(arguments.which.given())?;
    let mut file = arguments.file.map(|path| ClusterFile::open(&path, here.name.clone())).transpose()?;
    file.iter_mut().for_each(|file| file.is_for_creation = true);
    let from_file = file.map(|file| file.read()).transpose()?;
    let mut spec = match from_file.or(read) {
        Some(spec) => spec,
        None => {
            let control_planes = arguments.control_planes.map_or(1, u16::from);
            let nodes = arguments.nodes.map_or(control_planes, u16::from);
            let workers = nodes.checked_sub(control_planes).ok_or_else(|| {
                Error::usage(
                    format!("{nodes} nodes cannot hold {control_planes} control planes"),
                    "--nodes counts the control planes too",
                )
            })?;
            let name = here.name.clone().map_or_else(kind::name_from_environment, |name| Ok(Some(name)))?;
            Cluster::named(
                here.naming,
                name.unwrap_or_else(|| here.naming.cluster()),
                here.default_version,
                control_planes.into(),
                workers.into(),
            )
        }
    };
    spec.kubernetes_version =
        arguments.kubernetes_version.or(arguments.kind.image.map(|image| image.0)).unwrap_or(spec.kubernetes_version);
    spec.source = arguments.source.unwrap_or(spec.source);
    spec.storage.share = arguments.share.map(|share| here.absolute(&share)).or(spec.storage.share);
    if let Some(path) = &arguments.template {
        spec.api.proxy_template = Some(ClusterFile::open(path, None)?.text()?);
    }
    spec.runtime = arguments.runtime.as_deref().map_or(spec.runtime, runtime_named);
    arguments.label.into_iter().for_each(|label| label.apply(&mut spec.labels));
    spec.network.offline |= arguments.offline;
    spec.ca_files.extend(arguments.ca_file.iter().map(|path| here.absolute(path)));
    super::kind::create(ui, env, spec, &arguments.kind, arguments.how).await
}

pub async fn load(ui: &Ui, env: Environment, mut source: ImageSource, into: Destination) -> Result<()> {
    // Each node reads an archive for itself, and a pipe can be read only once.
    let mut copies = Vec::new();
    if let ImageSource::Archives(archives) = &mut source {
        for archive in archives.iter_mut().filter(|archive| !archive.is_file()) {
            let copy = || {
                let mut copy = tempfile::NamedTempFile::new()?;
                let path = if archive == Path::new("-") { Path::new("/dev/stdin") } else { archive.as_path() };
                std::io::copy(&mut std::fs::File::open(path)?, &mut copy).map(|_| copy)
            };
            let copy = copy().map_err(kw_state::Error::io("read", archive))?;
            *archive = copy.path().to_owned();
            copies.push(copy);
        }
    }
    existing(ui, env, into.cluster.name, Intent::Load { source, nodes: into.nodes }, into.how).await
}

pub async fn existing(ui: &Ui, env: Environment, name: Option<ClusterName>, intent: Intent, how: How) -> Result<()> {
    let name = chosen(&env, name)?;
    operate(ui, env, &name, intent, how).await
}

pub fn export_kubeconfig(ui: &Ui, env: &Environment, name: Option<ClusterName>, reach: Reach) -> Result<()> {
    let record = kubeconfig::export_cluster(env, &chosen(env, name)?, reach)?;
    ui.tell(&format!("kubectl's context is now {}", record.context_name()));
    Ok(())
}

pub fn choose(ui: &Ui, env: &Environment, name: ClusterName) -> Result<()> {
    export_kubeconfig(ui, env, Some(name.clone()), Reach::FromHere)?;
    Ok(env.home.set_current(&name)?)
}
