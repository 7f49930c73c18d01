//! The commands that change a cluster. All of them are one plan, shown or run.

use std::path::Path;
use std::time::Instant;

use kw_lifecycle::{Environment, Error, ImageSource, Intent, Operation, Plan, Record, kubeconfig};
use kw_spec::{Cluster, ClusterName};
use miette::Result;
use serde_json::json;

use super::chosen;
use super::files::{ClusterFile, surroundings};
use crate::cli::{CreateCluster, Destination, How};
use crate::ui::{Ui, count};

pub async fn create(ui: &Ui, env: Environment, arguments: CreateCluster) -> Result<()> {
    let here = surroundings(arguments.which.given())?;
    let mut spec = match &arguments.file {
        Some(path) => ClusterFile::open(path, here.name.clone())?.read()?,
        None => {
            let control_planes = arguments.control_planes.map_or(1, u16::from);
            let nodes = arguments.nodes.map_or(control_planes, u16::from);
            let workers = nodes.checked_sub(control_planes).ok_or_else(|| {
                Error::usage(
                    format!("{nodes} nodes cannot hold {control_planes} control planes"),
                    "--nodes counts the control planes too",
                )
            })?;
            Cluster::plain(
                here.name.clone().unwrap_or_default(),
                here.default_version,
                control_planes.into(),
                workers.into(),
            )
        }
    };
    spec.kubernetes_version = arguments.kubernetes_version.unwrap_or(spec.kubernetes_version);
    spec.storage.share = arguments.share.map(|share| here.absolute(&share)).or(spec.storage.share);
    spec.network.offline |= arguments.offline;
    operate(ui, env, &spec.name.clone(), Intent::Create(spec), arguments.how).await
}

pub async fn apply(ui: &Ui, env: Environment, path: &Path, name: Option<ClusterName>, how: How) -> Result<()> {
    let mut file = ClusterFile::open(path, name)?;
    // A file that names no version asks for no change of it.
    if let Some(existing) = env.home.cluster(&file.read()?.name).record::<Record>()? {
        file.surroundings.default_version = existing.spec.kubernetes_version;
    }
    let spec = file.read()?;
    operate(ui, env, &spec.name.clone(), Intent::Apply(spec), how).await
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

async fn operate(ui: &Ui, mut env: Environment, name: &ClusterName, intent: Intent, how: How) -> Result<()> {
    let start = Instant::now();
    env.serial = how.serial.map(usize::from);
    let operation = Operation::prepare(env, name, intent.clone(), how.dry_run).await?;
    let Plan { steps, notices } = operation.plan.clone();
    notices.iter().for_each(|notice| ui.warn(notice));
    let outcome = json!({ "cluster": name, "dryRun": how.dry_run, "notices": notices, "steps": steps });
    if how.dry_run {
        if steps.is_empty() {
            ui.tell("nothing to do");
        }
        return ui.report(how.output, &outcome, || {
            steps.iter().map(|step| format!("{:>3}. {}\n", step.number, step.description)).collect()
        });
    }

    let board = ui.board(name, &steps);
    let applied = operation.apply(&board.reporter()).await;
    drop(board);
    let took = format!("{:.1} s", start.elapsed().as_secs_f64());
    ui.tell(&match (applied?, intent) {
        (None, _) => format!("there is no cluster named {name}"),
        (Some(_), _) if steps.is_empty() => "nothing to do".to_owned(),
        (Some(_), Intent::Stop) => format!("cluster {name} is stopped ({took})"),
        (Some(_), Intent::Delete { forget: true }) => format!("cluster {name} is forgotten"),
        (Some(_), Intent::Delete { .. }) => format!("cluster {name} is deleted ({took})"),
        (Some(_), Intent::Load { .. }) => format!("the images are loaded ({took})"),
        (Some(record), _) => format!(
            "cluster {name} is ready ({took}): Kubernetes {}, {}, kubectl context {}",
            record.spec.kubernetes_version,
            count(record.spec.nodes.len(), "node"),
            record.context_name()
        ),
    });
    ui.report(how.output, &outcome, String::new)
}

pub fn export_kubeconfig(ui: &Ui, env: &Environment, name: Option<ClusterName>) -> Result<()> {
    let record = kubeconfig::export_cluster(env, &chosen(env, name)?)?;
    ui.tell(&format!("kubectl's context is now {}", record.context_name()));
    Ok(())
}

pub fn choose(ui: &Ui, env: &Environment, name: ClusterName) -> Result<()> {
    export_kubeconfig(ui, env, Some(name.clone()))?;
    Ok(env.home.set_current(&name)?)
}
