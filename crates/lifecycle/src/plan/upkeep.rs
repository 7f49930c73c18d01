//! Plans that keep a cluster as it is, in good repair.

use std::path::Path;

use kw_spec::{ImageName, Node, Role};

use super::{Action, After, Plan};

/// What `update` is to do.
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

/// While the API is up, a control plane must be back before the next goes. While it is down, none
/// can be, since etcd needs most of them.
pub fn renew(nodes: &[&Node], api_is_up: bool) -> Plan {
    let mut plan = Plan::default();
    let (control_planes, workers): (Vec<&Node>, Vec<&Node>) =
        nodes.iter().partition(|node| node.role == Role::ControlPlane);
    let steps =
        [Action::RenewCertificates, Action::RenewKubelet, Action::RestartControlPlane, Action::AwaitControlPlane];
    let mut renewed = After::new();
    for node in &control_planes {
        if api_is_up {
            renewed = plan.chain(steps.clone(), node, &renewed);
        } else {
            renewed.extend(plan.chain(steps.clone(), node, &After::new()));
        }
    }
    for node in workers {
        plan.add(Action::RenewKubelet, Some(node), &[&renewed]);
    }
    let admin = plan.add(Action::RenewAdmin, None, &[&renewed]);
    plan.add(Action::ExportKubeconfig, None, &[&admin]);
    plan
}

pub fn update(nodes: &[&Node], update: &Update, serial: Option<usize>) -> Plan {
    let mut plan = Plan::default();
    let mut turn = After::new();
    if let Some(images) = &update.images {
        let pushed = plan.add(Action::PushImages(images.clone()), None, &[]);
        turn = nodes.iter().flat_map(|node| plan.add(Action::UpdateMembers, Some(node), &[&pushed])).collect();
    }
    let packages = Action::UpdatePackages { will_reboot: update.reboot };
    for (wanted, action) in
        [(update.proxies, Action::RenderProxy), (update.packages, packages), (update.reboot, Action::Reboot)]
    {
        if wanted {
            turn = plan.in_turn(nodes, serial, turn, |plan, node, turn| plan.add(action.clone(), Some(node), &[turn]));
        }
    }
    plan
}

pub fn backup(to: &Path) -> Plan {
    let mut plan = Plan::default();
    plan.add(Action::Backup(to.to_owned()), None, &[]);
    plan.notices.push("a backup holds the cluster's objects and keys, and none of its volumes' data".to_owned());
    plan
}
