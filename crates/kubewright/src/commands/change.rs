//! The commands that make, grow and remove a cluster.

use std::path::{Path, PathBuf};

use kw_cluster::{Environment, Error};
use kw_engine::Named;
use kw_features::kubeconfig::{self, Reach};
use kw_features::snapshots;
use kw_spec::{Cluster, ClusterName, Content, Precision};
use kw_workflows::{AddNodes, Create, CreateClone, Delete, ImageSource, Load, RemoveNode, Workflow};
use miette::Result;

use super::cluster_file::{ClusterFile, surroundings};
use super::operate::{self, operate};
use super::{chosen, named, runtime_named};
use crate::cli::{Change, CreateCluster, CreateNodes, Destination, How, kind};
use crate::ui::Ui;

/// `create -f`, where the file says what is meant.
pub async fn create_either(ui: &Ui, env: Environment, path: &Path, template: Option<PathBuf>, how: How) -> Result<()> {
    match ClusterFile::open(path, None)?.content()? {
        Content::Cluster(spec) => {
            create(ui, env, CreateCluster { template, how, ..Default::default() }, Some(*spec)).await
        }
        Content::Nodes(_) if template.is_some() => {
            Err(Error::usage("a template is for a new cluster", "leave out -t").into())
        }
        Content::Nodes(list) => operate(ui, env, &list.cluster.clone(), &AddNodes::Hosts(list), how).await,
    }
}

pub async fn add_nodes(ui: &Ui, env: Environment, arguments: CreateNodes) -> Result<()> {
    let (name, nodes) = match &arguments.file {
        Some(path) => {
            let list = ClusterFile::open(path, None)?.nodes()?;
            (arguments.which.given().or(Some(list.cluster.clone())), AddNodes::Hosts(list))
        }
        None => {
            let [control_planes, workers] =
                [arguments.control_planes, arguments.workers].map(|count| count.unwrap_or(0).into());
            (arguments.which.given(), AddNodes::Containers { control_planes, workers })
        }
    };
    existing(ui, env, name, &nodes, arguments.how).await
}

/// A cluster on hosts goes only by its name, and with consent.
pub async fn delete(ui: &Ui, env: Environment, Change { which, how }: Change, forget: bool) -> Result<()> {
    let given = which.given();
    let name = chosen(&env, given.clone())?;
    let is_on_hosts = env.state(&name).is_ok_and(|state| !state.spec.is_local());
    if is_on_hosts && given.is_none() && !how.dry_run {
        let message = format!("cluster {name} is on hosts, so deleting it takes its name and a confirmation");
        return Err(Error::refused(message, format!("run `kubewright delete cluster {name} --yes`")).into());
    }
    let is_meant = named(given)?.is_some() || env.home.clusters()? == [name.clone()];
    let consent = how.consent(if is_meant && !is_on_hosts { Named::LocalCluster } else { Named::Nothing });
    let workflow = Delete { forget, delete_data: how.delete_data };
    operate::show(ui, &operate::run_with(ui, env, &name, &workflow, how, &consent).await?, how)
}

pub async fn delete_node(
    ui: &Ui,
    env: Environment,
    name: Option<ClusterName>,
    node: String,
    forget: bool,
    how: How,
) -> Result<()> {
    let (name, workflow) = (chosen(&env, name)?, RemoveNode { node, delete_data: how.delete_data, forget });
    operate::show(ui, &operate::run_with(ui, env, &name, &workflow, how, &how.consent(Named::Node)).await?, how)
}

pub async fn create(ui: &Ui, env: Environment, arguments: CreateCluster, read: Option<Cluster>) -> Result<()> {
    let here = surroundings(arguments.which.given())?;
    let mut file = arguments.file.map(|path| ClusterFile::open(&path, here.name.clone())).transpose()?;
    file.iter_mut().for_each(|file| file.is_for_creation = true);
    let from_file = file.map(|file| file.read()).transpose()?;
    let snapshot = arguments.from_snapshot.map(|given| super::snapshots::open(&env, &given)).transpose()?;
    let name = || {
        let given = here.name.clone().map_or_else(kind::name_from_environment, |name| Ok(Some(name)))?;
        Ok::<_, miette::Report>(given.unwrap_or_else(|| here.naming.cluster()))
    };
    let mut spec = match (from_file.or(read), &snapshot) {
        (Some(spec), _) => spec,
        (None, Some(snapshot)) => snapshots::clone_of(&snapshot.manifest.spec, name()?),
        (None, None) => {
            let control_planes = arguments.control_planes.map_or(1, u16::from);
            let nodes = arguments.nodes.map_or(control_planes, u16::from);
            let workers = nodes.checked_sub(control_planes).ok_or_else(|| {
                Error::usage(
                    format!("{nodes} nodes cannot hold {control_planes} control planes"),
                    "--nodes counts the control planes too",
                )
            })?;
            let plain =
                Cluster::named(here.naming, name()?, here.default_version, control_planes.into(), workers.into());
            Cluster { precision: Precision::Unnamed, ..plain }
        }
    };
    let image = arguments.kind.image.map(|image| image.0.into());
    spec.request_version(arguments.kubernetes_version.or(image).or(spec.requested_version()));
    spec.source = arguments.source.or(spec.source);
    spec.storage.share = arguments.share.map(|share| here.absolute(&share)).or(spec.storage.share);
    if let Some(path) = &arguments.template {
        spec.api.proxy_template = Some(ClusterFile::open(path, None)?.text()?);
    }
    spec.runtime = arguments.runtime.as_deref().map_or(spec.runtime, runtime_named);
    arguments.label.into_iter().for_each(|label| label.apply(&mut spec.labels));
    spec.network.offline |= arguments.offline;
    spec.ca_files.extend(arguments.ca_file.iter().map(|path| here.absolute(path)));
    let Some(snapshot) = snapshot else {
        return super::kind::create(ui, env, &Create { spec }, &arguments.kind, arguments.how).await;
    };
    snapshots::fit_file(&snapshot, &mut spec);
    super::kind::create(ui, env, &CreateClone { spec, snapshot: snapshot.into() }, &arguments.kind, arguments.how).await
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
    existing(ui, env, into.cluster.name, &Load { source, nodes: into.nodes }, into.how).await
}

pub async fn existing(
    ui: &Ui,
    env: Environment,
    name: Option<ClusterName>,
    workflow: &dyn Workflow,
    how: How,
) -> Result<()> {
    let name = chosen(&env, name)?;
    operate(ui, env, &name, workflow, how).await
}

pub fn export_kubeconfig(ui: &Ui, env: &Environment, name: Option<ClusterName>, reach: Reach) -> Result<()> {
    let state = kubeconfig::export_cluster(env, &chosen(env, name)?, reach)?;
    ui.tell(&format!("kubectl's context is now {}", state.context_name()));
    Ok(())
}

pub fn choose(ui: &Ui, env: &Environment, name: ClusterName) -> Result<()> {
    export_kubeconfig(ui, env, Some(name), Reach::FromHere)
}
