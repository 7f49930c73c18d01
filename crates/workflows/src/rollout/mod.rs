//! An upgrade or a change of runtime, and refusing one that could not be finished.

mod steps;

use async_trait::async_trait;
use futures::future::try_join_all;
use kw_cluster::state::Goal;
use kw_cluster::state::Phase;
use kw_cluster::{ClusterState, Context, Error, Result, release};
use kw_engine::Plan;
use kw_features::control_plane::Manifests;
use kw_features::kubelet::node_settled;
use kw_features::upgrade;
use kw_spec::Role;
use kw_spec::{Node, Runtime, Version};

use crate::observe::Observed;
use crate::workflow::{Draft, Prepared, Workflow};
use crate::{observe, repair};

pub use self::steps::plan;

pub struct Upgrade {
    pub version: Version,
    /// Through every minor on the way.
    pub step: bool,
    pub reinstall: bool,
}

#[async_trait(?Send)]
impl Workflow for Upgrade {
    fn command(&self) -> &'static str {
        "upgrade apply"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let goal = Goal { version: self.version, reinstall: self.reinstall, ..context.record().goal() };
        roll_out(draft, context, goal, self.step).await
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        format!("cluster {} runs Kubernetes {} ({took})", record.spec.name, self.version)
    }
}

pub struct ChangeRuntime(pub Runtime);

#[async_trait(?Send)]
impl Workflow for ChangeRuntime {
    fn command(&self) -> &'static str {
        "change runtime"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let record = context.record();
        if record.goal().version != record.spec.kubernetes_version {
            return Err(Error::refused(record.unfinished_rollout().unwrap_or_default(), "finish that first"));
        }
        roll_out(
            draft,
            context,
            Goal { version: record.spec.kubernetes_version, runtime: self.0, reinstall: false },
            false,
        )
        .await
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        format!("cluster {} runs on {} ({took})", record.spec.name, self.0)
    }
}

async fn roll_out(draft: &mut Draft, context: Context, goal: Goal, may_walk: bool) -> Prepared {
    context.record().check_finished()?;
    let hops = upgrade::hops(&context.record(), goal, may_walk, &context.env.store)?;
    if !hops.is_empty() {
        check_members(&context.record())?;
        context.secrets()?;
        let mut observed = observe::nodes_and_api(&context, None).await?;
        observed.check_reach(&context.record(), |_| false)?;
        observe::add_damage(&context, &mut observed).await?;
        draft.plan = checked_plan(&context, &observed, &hops).await?;
        draft.plan.begin_with(repair::repair_files(&context.record(), &observed));
    }
    Ok(Some(context))
}

/// A control plane that is not in etcd, or a host that is yet to be reset, would fail halfway.
fn check_members(record: &ClusterState) -> Result<()> {
    let least = |node: &Node| if node.role == Role::ControlPlane { Phase::Voting } else { Phase::New };
    let Some(node) = record.spec.nodes.iter().find(|node| record.placement(node).phase < least(node)) else {
        return Ok(());
    };
    Err(Error::refused(
        format!("nothing was changed, because {} has not finished joining", node.title()),
        format!(
            "finish that with `kubewright start {0}`, or run `kubewright delete -n {1} {0}`",
            record.spec.name, node.name
        ),
    ))
}

pub async fn checked_plan(context: &Context, observed: &Observed, hops: &[Goal]) -> Result<Plan> {
    let record = context.record();
    let is_moving = |node: &Node| record.placement(node).is_moving();
    // The API may be away because a control plane was left halfway, and then only going on brings it back.
    if observed.api.is_ok() || !record.spec.control_planes().any(is_moving) {
        let api = observed.check_api(&record)?;
        // Nodes that `apply` is about to add cannot be Ready yet.
        let members = record.spec.nodes.iter().filter(|node| record.placement(node).has_joined() && !is_moving(node));
        let unwell = |node: &Node| {
            Some(format!("{}: {}", node.name, node_settled(&record, api.nodes.get(node.name.as_str())).err()?))
        };
        let faults: Vec<String> = members.filter_map(unwell).collect();
        // A node that was left halfway is finished whatever the others are like.
        if !faults.is_empty() && !record.spec.nodes.iter().any(is_moving) {
            return Err(Error::refused(
                format!("nothing was changed, because these nodes are not Ready:\n{}", faults.join("\n")),
                format!(
                    "repair them with `kubewright start {0}`, or remove them with `kubewright delete -n NODE {0}`",
                    record.spec.name
                ),
            ));
        }
    }
    let control_planes = context.reached_control_planes();
    try_join_all(
        control_planes
            .iter()
            .map(async |node| Manifests::read(&context.agent(node), &[]).await?.check_for_twins(&node.title())),
    )
    .await?;

    let backup = context.env.home.cluster(&record.spec.name).upgrade_backup();
    let mut plan = steps::plan(&record, hops, context.env.serial, &backup);
    if let Some(last) = hops.last().filter(|last| last.version != record.spec.kubernetes_version) {
        plan.notices.extend(release::end_of_life(last.version));
        let removed = upgrade::removed_apis(context, last.version).await;
        plan.notices.extend(removed.iter().filter(|api| !api.only_watched).map(|api| format!("in use: {api}")));
    }
    Ok(plan)
}
