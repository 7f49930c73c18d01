//! Putting a backup's data in place of a cluster's own.

use std::fs::File;
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::{Node as NodeObject, Pod};
use kube::api::{DeleteParams, ListParams};
use kw_agent::node;
use kw_agent::node::RestoreStage;
use kw_state::backup::Encryption;
use kw_state::snapshot;

use super::{Backup, take};
use crate::control_plane::ControlPlaneOverrides;
use crate::etcd::DataDir;
use crate::prelude::*;
use crate::{control_plane, etcd};

/// A restore that is under way.
pub struct Restoring {
    pub backup: Arc<Backup>,
    /// It takes an earlier restore back, so it leaves that one's saved data as it is.
    pub is_undo: bool,
    /// Whether the cluster's API answered before the restore.
    pub api_worked: bool,
    /// What etcd held when it was stopped.
    pub replaced: OnceLock<Arc<Backup>>,
    /// The last restore's undo backup, held open because this one's takes its name.
    pub earlier_undo: Option<Arc<File>>,
}

/// More revisions than a cluster can use between being asked for its revision and being stopped. As microseconds it is
/// less than a restore takes, so restores in a row never get ahead of the clock.
const MARGIN: u64 = 5_000_000;

fn request(session: &NodeSession<'_>, stage: RestoreStage) -> node::RestoreEtcd {
    let data = DataDir::of(&session.state, &session.node).on_node().into();
    node::RestoreEtcd { stage, data, command_id: session.context.command_id.clone() }
}

async fn members<'a>(task: &'a Task<'a>) -> Result<Vec<NodeSession<'a>>> {
    try_join_all(task.context.state().spec.control_planes().map(|node| task.session_on(node))).await
}

/// A client that has seen a revision ignores all events up to it, so none may be used twice.
///
/// etcd makes fewer than a million a second, so the time in microseconds is past every revision of every earlier restore,
/// even with the control planes and the state all lost. What the members and the state know covers a wrong clock.
fn unused_revision(now: time::OffsetDateTime, known: impl Iterator<Item = u64>) -> u64 {
    let by_the_clock = u64::try_from(now.unix_timestamp_nanos() / 1000).unwrap_or_default();
    known.map(|revision| revision.saturating_add(MARGIN)).fold(by_the_clock, u64::max)
}

pub struct ChooseRevision;

impl Step for ChooseRevision {
    fn info(&self) -> Info {
        Info::changes("choose-revision", "choose an etcd revision that has never been used")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let seen = try_join_all(members(task).await?.iter().map(etcd::revision)).await?;
        let known = seen.into_iter().flatten().chain(context.state().restored_revision);
        let revision = unused_revision(time::OffsetDateTime::now_utc(), known);
        context.amend(|state| state.restored_revision = Some(revision))
    }
}

/// Every member gets the same snapshot, and the same list of members.
pub struct StageSnapshot(pub Arc<Restoring>);

impl Step for StageSnapshot {
    fn info(&self) -> Info {
        Info::changes("stage-snapshot", "check and unpack the snapshot on {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        let context = session.context;
        let members: Vec<_> = session
            .state
            .spec
            .control_planes()
            .map(|node| format!("{}={}", node.name, etcd::peer_url(context, node)))
            .collect();
        let flags = vec![
            format!("--name={}", session.node.name),
            format!("--initial-cluster={}", members.join(",")),
            format!("--initial-advertise-peer-urls={}", etcd::peer_url(context, &session.node)),
            // A member from before that comes back is then another cluster's, and is turned away.
            format!("--initial-cluster-token={}", context.command_id),
        ];
        let least_revision = session.state.restored_revision.expect("the plan chooses the revision first");
        let stage =
            RestoreStage::Prepare { least_revision, etcdutl: session.view()?.packages.program("etcdutl"), flags };
        session.agent.feed(&request(session, stage), &mut self.0.backup.snapshot()).await?;
        Ok(())
    }
}

pub struct StopControlPlane;

impl Step for StopControlPlane {
    fn info(&self) -> Info {
        Info::changes("stop-control-plane", "stop the control plane on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        control_plane::stop(&task.session().await?).await
    }
}

/// Makes a backup of the stopped member that has the newest data.
pub struct SaveForUndo(pub Arc<Restoring>);

impl Step for SaveForUndo {
    fn info(&self) -> Info {
        Info::changes("save-for-undo", "save etcd's present data, for `restore --undo`").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let (state, restoring) = (context.state(), &self.0);
        if state.undo_is_saved && !restoring.is_undo {
            return Ok(());
        }
        let members = members(task).await?;
        let revisions = try_join_all(members.iter().map(etcd::stored_revision)).await?;
        let newest = members.iter().zip(revisions).filter_map(|(member, revision)| Some((revision?, member)));
        let Some((_, member)) = newest.max_by_key(|(revision, _)| *revision) else {
            if members.iter().any(|member| state.placement(&member.node).has_joined()) {
                task.warn(
                    "no member of etcd has data that can be read, so `restore --undo` has nothing to go back to"
                        .to_owned(),
                );
            }
            let writer = context.writer.as_ref().filter(|_| !restoring.is_undo);
            return Ok(writer.map_or(Ok(()), |writer| writer.remove_undo_backup())?);
        };

        let snapshot =
            take::draw(context, &member.node, &Command::new("cat").args(["--", &etcd::database(member)])).await?;
        snapshot::append_digest(&snapshot).map_err(kw_state::Error::io("write a file in", &std::env::temp_dir()))?;
        // Manifests that cannot be read may be the very reason for the restore.
        let overrides = ControlPlaneOverrides::gather(context, &member.node)
            .await
            .unwrap_or_else(|_| restoring.backup.contents.overrides.clone());
        let contents = take::contents(context, ClusterState { stage: Stage::Created, ..state.portable() }, overrides)?;
        let mut saved = Backup { contents, snapshot };
        if !restoring.is_undo {
            let path = context.env.home.cluster(&state.spec.name).undo_backup();
            saved = take::seal(context, saved, &path, Encryption::OwnKey).await?;
            context.amend(|state| state.undo_is_saved = true)?;
        }
        restoring.replaced.get_or_init(|| saved.into());
        Ok(())
    }
}

pub struct RestoreEtcd;

impl Step for RestoreEtcd {
    fn info(&self) -> Info {
        Info::destroys(Damage::EtcdData, "restore-etcd", "restore etcd on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        session.agent.call(&request(session, RestoreStage::Swap)).await?;
        session.context.forget_facts(&session.node);
        Ok(())
    }
}

pub struct PutEtcdBack;

impl Step for PutEtcdBack {
    fn info(&self) -> Info {
        Info::changes("put-etcd-back", "put the control plane on {node} back as it was")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        session.agent.call(&request(session, RestoreStage::PutBack)).await?;
        Ok(())
    }
}

/// The backup may know nodes that are gone, or that have since come back with another pod CIDR.
pub struct ReconcileNodes;

impl Step for ReconcileNodes {
    fn info(&self) -> Info {
        Info::changes("reconcile-nodes", "delete the Nodes that the cluster no longer has")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let (state, client) = (context.state(), context.api()?);
        let nodes = Api::<NodeObject>::all(client.clone());
        for live in nodes.list(&Default::default()).await.doing("list nodes")? {
            let (name, range) = (live.name_any(), live.spec.as_ref().and_then(|spec| spec.pod_cidr.clone()));
            let placed = name.parse().ok().and_then(|name| state.nodes.get(&name));
            let is_the_same =
                placed.is_some_and(|placed| placed.has_joined() && Some(placed.pod_cidr.to_string()) == range);
            if is_the_same {
                continue;
            }
            // Left to Kubernetes, they would be made elsewhere only a minute later.
            let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
            let pods = Api::<Pod>::all(client.clone()).list_metadata(&on_node).await.doing("list pods")?;
            for pod in pods.iter().filter(|pod| placed.is_none() || !pod.owner_references().is_empty()) {
                let at_once = DeleteParams::default().grace_period(0);
                let deleted = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default())
                    .delete(&pod.name_any(), &at_once)
                    .await;
                unless_gone(deleted, format!("delete pod {}", pod.name_any()))?;
            }
            if placed.is_none()
                || range.is_some_and(|range| placed.is_some_and(|placed| placed.pod_cidr.to_string() != range))
            {
                nodes.delete(&name, &Default::default()).await.doing(format!("delete Node {name}"))?;
            }
            if placed.is_none() {
                task.warn(format!(
                    "the backup's node {name} is not in the cluster, and any volumes that were on it are not restored"
                ));
            }
        }
        // What is left, `start` can finish, and a node that stands in the way can be deleted.
        context.amend(|state| {
            (state.stage, state.undo_is_saved) = (Stage::Created, false);
            state.spec.clone().control_planes().for_each(|node| state.place(node).reach(Phase::Voting));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_is_past_all_earlier_ones_by_the_clock_alone_or_despite_it() {
        let (then, second) = (time::OffsetDateTime::UNIX_EPOCH + time::Duration::days(20_000), time::Duration::SECOND);
        let first = unused_revision(then, [5000].into_iter());
        let mut last = first;
        for count in 1..100 {
            last = unused_revision(then + 10 * count * second, [last + 1000].into_iter());
        }
        assert!(unused_revision(then + 1000 * second, [].into_iter()) > last + 1000);
        assert!(unused_revision(then - 86_400 * second, [first + 7].into_iter()) > first + 7);
        // JSON's readers hold it exactly.
        assert!(first < 1 << 53);
    }
}
