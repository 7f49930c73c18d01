//! Preparing an upgrade or a change of runtime, and refusing one that could not be finished.

use futures::future::try_join_all;
use kw_spec::{Node, Runtime, Version};

use super::Operation;
use crate::observe::manifests::Manifests;
use crate::observe::{Observed, node_settled};
use crate::plan::{self, Plan};
use crate::record::Goal;
use crate::{Context, Error, Result, observe, outlook, release, resolve};

impl Operation {
    pub(super) async fn upgrade(
        &mut self,
        context: Context,
        version: Version,
        step: bool,
        reinstall: bool,
    ) -> Result<Context> {
        let goal = Goal { version, reinstall, ..context.record().goal() };
        self.roll_out(context, goal, step).await
    }

    pub(super) async fn change_runtime(&mut self, context: Context, runtime: Runtime) -> Result<Context> {
        let record = context.record();
        if record.goal().version != record.spec.kubernetes_version {
            return Err(Error::refused(record.unfinished_rollout().unwrap_or_default(), "finish that first"));
        }
        self.roll_out(context, Goal { version: record.spec.kubernetes_version, runtime, reinstall: false }, false).await
    }

    async fn roll_out(&mut self, context: Context, goal: Goal, may_walk: bool) -> Result<Context> {
        context.record().check_finished()?;
        let hops = resolve::hops(&context.record(), goal, may_walk, &context.env.store)?;
        if !hops.is_empty() {
            context.secrets()?;
            let mut observed = observe::nodes_and_api(&context, None).await?;
            observed.check_reach(&context.record(), |_| false)?;
            observe::add_damage(&context, &mut observed).await?;
            self.plan = plan_rollout(&context, &observed, &hops).await?;
            self.plan.begin_with(plan::repair_files(&context.record(), &observed));
        }
        Ok(context)
    }
}

pub(super) async fn plan_rollout(context: &Context, observed: &Observed, hops: &[Goal]) -> Result<Plan> {
    let record = context.record();
    let is_moving = |node: &Node| record.placement(node).moving;
    // The API may be away because a control plane was left halfway, and then only going on brings it back.
    if observed.api.is_ok() || !record.spec.control_planes().any(is_moving) {
        let api = observed.check_api(&record)?;
        // Nodes that `apply` is about to add cannot be Ready yet.
        let members = record.spec.nodes.iter().filter(|node| record.placement(node).joined && !is_moving(node));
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
            .map(async |node| Manifests::read(&*context.host(node), &[]).await?.check_for_twins(&node.title())),
    )
    .await?;

    let backup = context.env.home.cluster(&record.spec.name).upgrade_backup();
    let mut plan = plan::roll_out(&record, hops, context.env.serial, &backup);
    if let Some(last) = hops.last().filter(|last| last.version != record.spec.kubernetes_version) {
        plan.notices.extend(release::end_of_life(last.version));
        let removed = outlook::removed_apis(context, last.version).await;
        plan.notices.extend(removed.iter().filter(|api| !api.only_watched).map(|api| format!("in use: {api}")));
    }
    Ok(plan)
}
