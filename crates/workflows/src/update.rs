//! Updating what is around Kubernetes: the hosts' own packages, the proxies, and the registry's images.

use kw_spec::ImageName;

use crate::prelude::*;
use crate::workflow::{Commit, Draft, Prepared, Workflow};
use crate::{make, observe, repair};

#[derive(Debug, Clone, Default)]
pub struct Update {
    pub packages: bool,
    pub reboot: bool,
    pub proxies: bool,
    /// For the proxies, in place of the cluster's own.
    pub template: Option<String>,
    /// To push into the cluster's registry.
    pub images: Option<Vec<ImageName>>,
    /// Only this one.
    pub node: Option<String>,
}

#[async_trait(?Send)]
impl Workflow for Update {
    fn command(&self) -> &'static str {
        "update"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let state = context.state();
        state.check_finished()?;
        let mut nodes = match &self.node {
            Some(name) => vec![state.find_node(name)?],
            None => state.spec.nodes.iter().collect(),
        };
        nodes.retain(|node| state.placement(node).has_joined() || self.node.is_some());
        if let Some(template) = &self.template {
            context.amend(|state| state.spec.api.proxy_template = Some(template.clone()))?;
            make::check_support(&context.state().spec)?;
        }
        context.secrets()?;
        let observed = observe::nodes_and_api(&context, None).await?;
        observed.check_reach(&state, |node| !nodes.contains(&node))?;
        observe::check_started(&context, |node| nodes.contains(&node)).await?;
        if self.proxies {
            endpoint::check_proxy(&context).await?;
        }
        if let Some(images) = &self.images {
            if state.other_architecture().is_some() {
                return Err(Error::refused(
                    "this pushes an image for one architecture, and the cluster has two",
                    "copy each image into the registry with `skopeo copy --all`",
                ));
            }
            let hint = format!("run `kubewright install addon registry {}` first", state.spec.name);
            let mut own = state
                .registries
                .own
                .clone()
                .ok_or(Error::usage(format!("cluster {} has no registry", state.spec.name), hint))?;
            own.mirrors.extend(images.iter().map(|image| image.registry.clone()));
            context.amend(|state| state.registries.own = Some(own))?;
            observed.check_api(&state)?;
        }
        if self.reboot {
            if let Some(unfinished) = state.unfinished_rollout() {
                return Err(Error::refused(unfinished, "finish that first"));
            }
            observed.check_api(&state)?;
        }
        (draft.plan, draft.commit) = (plan(&nodes, self, context.env.serial), Commit::State);
        if self.reboot {
            draft.plan.begin_with(repair::move_etcd_data(&state, &observed, &nodes, true));
        }
        let unfinished = state.spec.nodes.iter().filter(|node| self.node.is_none() && !nodes.contains(node));
        draft
            .plan
            .notices
            .extend(unfinished.map(|node| format!("{} has not finished joining, and is left as it is", node.title())));
        if self.packages && state.is_local() {
            draft.plan.notices.push("a local node keeps updated packages only as long as its container".to_owned());
        }
        Ok(Some(context))
    }

    fn summary(&self, state: &ClusterState, took: &str) -> String {
        format!("cluster {} is updated ({took})", state.spec.name)
    }
}

pub(crate) fn plan(nodes: &[&Node], update: &Update, serial: Option<usize>) -> Plan {
    let mut plan = Plan::default();
    let mut turn = After::new();
    if let Some(images) = &update.images {
        let pushed = plan.add(addons::registry::PushImages(images.clone()), None, &[]);
        turn = plan.on_each(node::UpdateMembers, nodes.iter().copied(), &pushed);
    }
    let packages = Action::from(hosts::UpdatePackages { will_reboot: update.reboot });
    for (wanted, action) in [
        (update.proxies, endpoint::RenderProxy.into()),
        (update.packages, packages),
        (update.reboot, node::Reboot.into()),
    ] {
        if wanted {
            turn = plan.in_turn(nodes, serial, turn, |plan, node, turn| plan.add(action.clone(), Some(node), &[turn]));
        }
    }
    plan
}
