//! `import`: a file into the store, or a cluster into the state.

use std::path::Path;

use kw_lifecycle::{Environment, Origin, import_cluster};
use kw_packages::{Builder, CrioBundle, Supply};
use kw_spec::{Login, Secret};
use miette::Result;

use super::files::ClusterFile;
use crate::cli::{ImportCluster, Output};
use crate::ui::{self, Ui, count};

pub async fn file(ui: &Ui, env: &Environment, path: &Path, dry_run: bool, output: Output) -> Result<()> {
    let bundle = CrioBundle::open(path)?;
    let (version, architecture) = (bundle.version, bundle.architecture);
    if let Some(newer) = env.store.crio(version, architecture).ok().filter(|kept| kept.version > version) {
        ui.warn(&format!("this takes the place of CRI-O {} in the store; nodes that have that keep it", newer.version));
    }
    if !dry_run {
        let builder = Builder::if_any(&env.home.root().display().to_string()).await;
        Supply { store: env.store.clone(), builder, progress: ui.progress_line() }.import_crio(bundle).await?;
    }
    ui.tell(&format!("the store {} CRI-O {version} for {architecture}", if dry_run { "would have" } else { "has" }));
    ui.report(
        output,
        &serde_json::json!([{ "software": "cri-o", "version": version, "architecture": architecture }]),
        String::new,
    )
}

pub async fn cluster(ui: &Ui, env: &Environment, arguments: ImportCluster) -> Result<()> {
    let ImportCluster { host, file, container, user, port, key_file, jump, ask_password, dry_run, output } = arguments;
    let given = std::env::var("KUBEWRIGHT_SSH_PASSWORD").ok().filter(|text| !text.is_empty()).map(Secret::new);
    let password = if ask_password { ui::ask_secret("SSH password") } else { given };
    let key_file = key_file.and_then(|path| std::path::absolute(path).ok());
    let mut login = Login { user, port, key_file, jump, password, ..Login::default() };

    let origin = match (container, file.map(|path| ClusterFile::open(&path, None)).transpose()?) {
        (Some(name), _) => Origin::Container(name),
        (None, None) => Origin::Hosts { hosts: Vec::from_iter(host), login, file: None },
        (None, Some(file)) if file.is_cluster_storage() => {
            let config = file.lima_config()?;
            (login.user, login.password) =
                (login.user.or(config.master_user), login.password.or(config.master_password));
            Origin::Hosts { hosts: file.stored_masters()?, login, file: None }
        }
        (None, Some(file)) => {
            let spec = file.read()?;
            Origin::Hosts {
                hosts: spec.control_planes().filter_map(|node| node.host.clone()).collect(),
                login,
                file: Some(spec.into()),
            }
        }
    };
    let spec = import_cluster(env, origin, dry_run).await?.spec;
    let verb = if dry_run { "would be imported" } else { "is imported" };
    ui.tell(&format!(
        "cluster {} {verb}: Kubernetes {}, {}",
        spec.name,
        spec.kubernetes_version,
        count(spec.nodes.len(), "node")
    ));
    ui.report(output, &spec, String::new)
}
