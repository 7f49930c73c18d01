//! Stopping a local cluster.

use async_trait::async_trait;
use kw_cluster::{ClusterState, Error};
use kw_engine::Plan;
use kw_features::machines::StopMachine;

use crate::observe::Observed;
use crate::workflow::{Draft, Prepared, Workflow};
use crate::{observe, repair};

pub struct Stop;

#[async_trait(?Send)]
impl Workflow for Stop {
    fn command(&self) -> &'static str {
        "stop"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let record = context.record();
        if !record.is_local() {
            return Err(Error::usage(
                format!("cluster {} is on hosts, which kubewright does not switch off", record.spec.name),
                "`stop` is for local clusters",
            ));
        }
        // The API knows which volumes are in memory. A cluster whose key is lost can be stopped without asking it.
        let observed = match context.secrets() {
            Ok(_) => observe::nodes_and_api(&context, None).await?,
            Err(_) => observe::nodes(&context).await?,
        };
        (draft.plan, draft.stops_cluster) = (plan(&record, &observed), true);
        Ok(Some(context))
    }

    fn summary(&self, record: &ClusterState, took: &str) -> String {
        format!("cluster {} is stopped ({took})", record.spec.name)
    }
}

pub fn plan(record: &ClusterState, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    for (name, found) in &observed.inventory.machines {
        plan.add_if(found.running, StopMachine(name.clone()), None, &[]);
    }
    plan.begin_with(repair::move_etcd_data(record, observed, &Vec::from_iter(record.spec.control_planes()), false));
    plan
}
