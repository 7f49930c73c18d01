//! What a plan's steps will take from the store that the cluster does not have already.

use kw_packages::Want;
use kw_spec::{Firewall, Runtime};

use super::{Action, Plan, Step};
use crate::record::Goal;
use crate::{Record, Result};

impl Plan {
    pub(crate) fn wants(&self, record: &Record) -> Result<Vec<Want>> {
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

fn of_step(step: &Step, record: &Record) -> Result<Vec<Want>> {
    let of_goal = |Goal { version, runtime, reinstall }| {
        let held = || record.payload.iter().chain(record.target.as_ref().map(|target| &target.payload));
        let is_new = reinstall || held().all(|payload| payload.kubernetes != version);
        let has_crio = held().flat_map(|payload| &payload.crio).any(|crio| crio.version.minors_past(version) == 0);
        let order = record.order(version)?;
        let wants = [
            (is_new, Want::Payload(order)),
            (is_new, Want::Kubectl(order)),
            (is_new, Want::NfsServer),
            (runtime == Runtime::Crio && !has_crio, Want::Crio(version)),
        ];
        Ok(wants.into_iter().filter_map(|(is_wanted, want)| is_wanted.then_some(want)).collect::<Vec<_>>())
    };
    let node = step.node.as_ref().and_then(|name| record.any_node(name));
    Ok(match &step.action {
        Action::FetchPackages => return of_goal(record.goal()),
        Action::FetchVersion(goal) => return of_goal(*goal),
        Action::FetchOverlay { manifests, .. } => vec![Want::Overlay(manifests.clone())],
        Action::FetchIngress => vec![Want::Ingress],
        Action::CreateMachine => vec![Want::NodeBase],
        Action::Firewall if node.is_some_and(|node| node.system.firewall == Some(Firewall::Firewalld)) => {
            vec![Want::HostPackages]
        }
        Action::PushImages(names) => names.iter().cloned().map(Want::Image).collect(),
        _ => Vec::new(),
    })
}
