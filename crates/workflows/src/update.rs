//! Updating what is around Kubernetes: the hosts' own packages, the proxies, and the registry's images.

use std::fmt::Debug;

use async_trait::async_trait;
use kw_cluster::{ClusterState, Error};
use kw_engine::{Action, After, Plan};
use kw_features::addons::registry::PushImages;
use kw_features::endpoint;
use kw_features::endpoint::RenderProxy;
use kw_features::hosts::UpdatePackages;
use kw_features::node::{Reboot, UpdateMembers};
use kw_spec::{ImageName, Node};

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
        let record = context.record();
        record.check_finished()?;
        let mut nodes = match &self.node {
            Some(name) => vec![record.find_node(name)?],
            None => record.spec.nodes.iter().collect(),
        };
        nodes.retain(|node| record.placement(node).has_joined() || self.node.is_some());
        if let Some(template) = &self.template {
            context.amend(|record| record.spec.api.proxy_template = Some(template.clone()))?;
            make::check_support(&context.record().spec)?;
        }
        context.secrets()?;
        let observed = observe::nodes_and_api(&context, None).await?;
        observed.check_reach(&record, |node| !nodes.contains(&node))?;
        observe::check_started(&context, |node| nodes.contains(&node)).await?;
        if self.proxies {
            endpoint::check_proxy(&context).await?;
        }
        if let Some(images) = &self.images {
            let hint = format!("run `kubewright install addon registry {}` first", record.spec.name);
            let mut own = record
                .registries
                .own
                .clone()
                .ok_or(Error::usage(format!("cluster {} has no registry", record.spec.name), hint))?;
            own.mirrors.extend(images.iter().map(|image| image.registry.clone()));
            context.amend(|record| record.registries.own = Some(own))?;
            observed.check_api(&record)?;
        }
        if self.reboot {
            if let Some(unfinished) = record.unfinished_rollout() {
                return Err(Error::refused(unfinished, "finish that first"));
            }
            observed.check_api(&record)?;
        }
        (draft.plan, draft.commit) = (plan(&nodes, self, context.env.serial), Commit::State);
        if self.reboot {
            draft.plan.begin_with(repair::move_etcd_data(&record, &observed, &nodes, true));
        }
        let unfinished = record.spec.nodes.iter().filter(|node| self.node.is_none() && !nodes.contains(node));
        draft
            .plan
            .notices
            .extend(unfinished.map(|node| format!("{} has not finished joining, and is left as it is", node.title())));
        if self.packages && record.is_local() {
            draft.plan.notices.push("a local node keeps updated packages only as long as its container".to_owned());
        }
        Ok(Some(context))
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        format!("cluster {} is updated ({took})", record.spec.name)
    }
}

pub fn plan(nodes: &[&Node], update: &Update, serial: Option<usize>) -> Plan {
    let mut plan = Plan::default();
    let mut turn = After::new();
    if let Some(images) = &update.images {
        let pushed = plan.add(PushImages(images.clone()), None, &[]);
        turn = plan.on_each(UpdateMembers, nodes.iter().copied(), &pushed);
    }
    let packages = Action::from(UpdatePackages { will_reboot: update.reboot });
    for (wanted, action) in
        [(update.proxies, RenderProxy.into()), (update.packages, packages), (update.reboot, Reboot.into())]
    {
        if wanted {
            turn = plan.in_turn(nodes, serial, turn, |plan, node, turn| plan.add(action.clone(), Some(node), &[turn]));
        }
    }
    plan
}
