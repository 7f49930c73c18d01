//! Moving etcd's data out of a directory that would not outlast a restart.

use kw_agent::node::MoveEtcd;

use super::data_dir;
use super::data_dir::DataDir;
use crate::control_plane::{ETCD, Manifests};
use crate::prelude::*;
use crate::{control_plane, kubeadm};

pub async fn is_in(session: &NodeSession<'_>, directory: &str) -> Result<bool> {
    let test = Command::new("test").args(["-e", &format!("{directory}/member/snap/db")]);
    Ok(session.host.output(&test, &mut tokio::io::empty()).await?.status == 0)
}

/// Points a manifest at the directory that lasts. One that the operator has pointed elsewhere stays as it is.
pub fn redirect(directory: &DataDir, manifest: &mut String) -> Result<()> {
    control_plane::edit_manifest(ETCD, manifest, |pod| {
        if let Some(path) = data_dir::host_path(pod).filter(|path| path.as_str() == directory.redirected()) {
            *path = directory.on_node().into();
        }
    })
}

pub struct MoveEtcdData;

impl Step for MoveEtcdData {
    fn info(&self) -> Info {
        Info::changes("move-etcd-data", "move etcd's data on {node} to a directory that outlasts a restart").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        let directory = DataDir::of(&session.state, &session.node);
        let Some(from) = directory.redirected() else { return Ok(()) };
        if is_in(session, kubeadm::ETCD_DIRECTORY).await? || !is_in(session, from).await? {
            return Ok(());
        }
        let (mut found, mut files) = (Manifests::read(&session.agent, &[]).await?.0, Vec::new());
        let live = found.live.remove(ETCD).or(found.base.get(ETCD).cloned());
        for (name, manifest) in [("live", live), ("base", found.base.remove(ETCD))] {
            if let Some(mut manifest) = manifest {
                redirect(&directory, &mut manifest)?;
                files.push(File::private(format!("{}/.moving/{name}.yaml", kubeadm::ETCD_DIRECTORY), manifest));
            }
        }
        session.host.write(&files).await?;
        let moved = async {
            control_plane::stop(session).await?;
            Ok(session.agent.call(&MoveEtcd { from: from.into() }).await?)
        };
        let moved = moved.await;
        control_plane::start(session).await?;
        session.context.forget_facts(&session.node);
        moved
    }
}
