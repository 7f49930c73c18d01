//! etcd: a member's static pod, its data, and its membership.

mod data_dir;
mod members;
mod relocation;

use kw_cluster::render::edits;

use crate::control_plane::{Inheritance, Manifests};
use crate::prelude::*;
use crate::{control_plane, kubeadm};

pub use self::data_dir::{DataDir, at_risk, host_path, link_component};
pub use self::members::{JoinEtcd, LeaveEtcd, client, database, peer_url, revision, stored_revision};
pub use self::relocation::MoveEtcdData;

pub const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

pub fn component(view: &NodeView) -> Component {
    let own = kubeadm::cluster_without_names(view.state, view.packages)["etcd"]["local"].clone();
    let is_patched = own.as_object().is_some_and(|fields| fields.len() > 1);
    Component {
        made: &[ETCD_MANIFEST],
        inputs: if is_patched { own } else { json!(view.packages.image(ImageRole::Etcd).tag) },
        ..Component::new("etcd", Vec::new())
    }
}

/// The manifest of a founder, or of one that has its data and has lost only that file.
pub struct WriteEtcd(pub Inheritance);

impl Step for WriteEtcd {
    fn info(&self) -> Info {
        Info::changes("write-etcd", "set up etcd on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        let component = component(&session.view()?);
        MoveEtcdData.run(task).await?;
        if !session.needs(&component) {
            return Ok(());
        }
        if session.state.stage != Stage::Creating && !has_data(session).await? {
            let directory = DataDir::of(&session.state, &session.node);
            return Err(Error::refused(
                format!(
                    "{} has no etcd data in {}, and would start an empty cluster",
                    session.node.name,
                    directory.on_node()
                ),
                "put the data back, restore a backup, or delete the node and add it again",
            ));
        }
        let founders = session.state.spec.control_planes().filter(|node| session.state.founds(node));
        match &Vec::from_iter(
            founders.map(|node| format!("{}={}", node.name, members::peer_url(session.context, node))),
        )[..]
        {
            [] | [_] => write_manifest(session, &self.0, &[]).await,
            several => write_manifest(session, &self.0, &[("--initial-cluster", &several.join(","))]).await,
        }
    }
}

/// `flags` then count as edits, and so stay when the manifest is made again.
async fn write_manifest(session: &NodeSession<'_>, inheritance: &Inheritance, flags: &[(&str, &str)]) -> Result<()> {
    let view = session.view()?;
    let mut found = Manifests::read(&session.agent, &kubeadm::phase(view.packages, &["etcd", "local"])).await?;
    let directory = DataDir::of(&session.state, &session.node);
    found.0.new.values_mut().try_for_each(|manifest| relocation::redirect(&directory, manifest))?;
    let mut wanted = control_plane::merge_manifests(&found, &inheritance.for_node(session).await?, session)?;
    for (name, text) in &mut wanted {
        control_plane::edit_manifest(name, text, |pod| {
            flags.iter().for_each(|(flag, value)| edits::set_flag(pod, flag, value))
        })?;
    }
    control_plane::install_manifests(session, &found, &wanted, Vec::new()).await?;
    session.write_checksums(&[&component(&view)]).await
}

async fn has_data(session: &NodeSession<'_>) -> Result<bool> {
    relocation::is_in(session, DataDir::of(&session.state, &session.node).on_node()).await
}
