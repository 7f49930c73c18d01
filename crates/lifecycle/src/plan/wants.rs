//! What a plan's steps will take from the store that the cluster does not have already.

use kw_packages::Artifact;
use kw_spec::{Firewall, Runtime};

use super::{Action, Plan, Step};
use crate::record::Goal;
use crate::{ClusterState, Result};

impl Plan {
    pub(crate) fn wants(&self, record: &ClusterState) -> Result<Vec<Artifact>> {
        let mut all = Vec::new();
        for step in &self.steps {
            for want in of_step(step, record)? {
                if !all.contains(&want) {
                    all.push(want);
                }
            }
        }
        Ok(all)
    }
}

fn of_step(step: &Step, record: &ClusterState) -> Result<Vec<Artifact>> {
    let of_goal = |Goal { version, runtime, reinstall }| {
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
        Ok(wants.into_iter().filter_map(|(is_wanted, want)| is_wanted.then_some(want)).collect::<Vec<_>>())
    };
    let node = step.node.as_ref().and_then(|name| record.any_node(name));
    Ok(match &step.action {
        Action::FetchPackages => return of_goal(record.goal()),
        Action::FetchVersion(goal) => return of_goal(*goal),
        Action::FetchOverlay { manifests, .. } => vec![Artifact::Overlay(manifests.clone())],
        Action::FetchIngress => vec![Artifact::Ingress],
        Action::CreateMachine => vec![Artifact::NodeBase],
        Action::Firewall if node.is_some_and(|node| node.system.firewall == Some(Firewall::Firewalld)) => {
            vec![Artifact::HostPackages]
        }
        Action::PushImages(names) => names.iter().cloned().map(Artifact::Image).collect(),
        _ => Vec::new(),
    })
}
