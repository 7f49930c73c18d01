//! Filling the cache with what a cluster's nodes are to run.

use kw_cluster::state::Goal;
use kw_cluster::{ClusterState, Error, Result, Stage};
use kw_engine::{Downloads, Info, Step, Task};
use kw_packages::{Artifact, PackageSet};
use kw_spec::{Node, Runtime};

pub struct FetchPackages;

impl Step for FetchPackages {
    fn info(&self) -> Info {
        Info::prepares("fetch-packages", "prepare the packages").long()
    }

    fn needs(&self, record: &ClusterState, _: Option<&Node>) -> Result<Downloads> {
        lacked_for(record.goal(), record)
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let (record, supply) = (context.record(), task.supply().await?);
        // A restore gives every node whatever build there is.
        let is_in_use = record.stage != Stage::Restoring && record.nodes.values().any(|placed| placed.has_joined());
        let mut payload = match record.payload.clone() {
            Some(payload) => payload,
            None => supply.payload(record.order(record.spec.kubernetes_version)?).await?,
        };
        if record.spec.runtime == Runtime::Crio && (payload.crio.is_none() || !is_in_use) {
            payload.crio = Some(supply.crio(payload.kubernetes, record.architecture).await?);
        }

        let image = record.containers().and_then(|local| local.node_image.as_ref());
        let has_image = match image {
            Some(image) => context.provider().has_image(image).await?,
            None => false,
        };
        let Some(builder) = supply.builder.as_ref().filter(|_| record.is_local() && !has_image) else {
            let whole = supply.whole(payload.clone()).await?;
            if is_in_use && whole.id != payload.id {
                return Err(lost(&record, &payload));
            }
            return context.amend(|record| record.payload = Some(whole));
        };

        let payload = supply.node_image(builder, payload).await?;
        if record.nodes.values().any(|placed| placed.has_joined()) && image != Some(&payload.node_image()) {
            let message = "the engine has lost this cluster's node image, and an identical one cannot be built; \
                       images that were loaded into its nodes must be loaded again";
            task.warn(message.to_owned());
        }
        let payload = if super::needs_more_than_its_node_image(&record, &payload) {
            supply.whole(payload).await?
        } else {
            payload
        };
        context.amend(|record| {
            record.local_mut().node_image = Some(payload.node_image());
            record.payload = Some(payload);
        })
    }
}

fn lost(record: &ClusterState, payload: &PackageSet) -> Error {
    Error::failed(
        format!(
            "the cache lacks {}, which this cluster's nodes run, and an identical build cannot be made",
            payload.id
        ),
        format!(
            "point KUBEWRIGHT_CACHE at the cache that it came from, or give every node today's build with \
             `kubewright upgrade apply -v {} --reinstall {}`",
            payload.kubernetes, record.spec.name
        ),
    )
}

/// What the cluster is on its way to already, or for a change of runtime what it has, if the cache has that.
pub struct FetchVersion(pub Goal);

impl Step for FetchVersion {
    fn info(&self) -> Info {
        Info::prepares("fetch-packages", format!("prepare the packages of Kubernetes {}", self.0.version)).long()
    }

    fn needs(&self, record: &ClusterState, _: Option<&Node>) -> Result<Downloads> {
        lacked_for(self.0, record)
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let goal = self.0;
        if context.fetched(goal.version).is_some() {
            return Ok(());
        }
        let (record, supply) = (context.record(), task.supply().await?);
        let payload = match &record.target {
            Some(target) if target.goal == goal => target.payload.clone(),
            _ if goal.version == record.spec.kubernetes_version && !goal.reinstall => record.payload()?.clone(),
            _ => supply.payload(record.order(goal.version)?).await?,
        };
        let has_crio = record.payload()?.crio.as_ref().is_some_and(|own| own.version.minors_past(goal.version) == 0);
        if goal.runtime == Runtime::Crio && !has_crio {
            supply.crio(goal.version, record.architecture).await?;
        }
        context.note_fetched(supply.whole(payload).await?);
        Ok(())
    }
}

fn lacked_for(Goal { version, runtime, reinstall }: Goal, record: &ClusterState) -> Result<Downloads> {
    let held = || record.payload.iter().chain(record.target.as_ref().map(|target| &target.payload));
    let is_new = reinstall || held().all(|payload| payload.kubernetes != version);
    let has_crio = held().flat_map(|payload| &payload.crio).any(|crio| crio.version.minors_past(version) == 0);
    let order = record.order(version)?;
    let wants = [
        (is_new, Artifact::PackageSet(order)),
        (is_new, Artifact::Kubectl(order)),
        (is_new, Artifact::NfsServer),
        (runtime == Runtime::Crio && !has_crio, Artifact::Crio(version)),
    ];
    Ok(Some(wants.into_iter().filter_map(|(is_wanted, want)| is_wanted.then_some(want)).collect()))
}
