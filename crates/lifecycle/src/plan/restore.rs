//! The part of a restore that concerns etcd, and the way back from it.

use kw_spec::Node;

use super::{Action, After, Plan};

/// Nothing stops until every member has unpacked the snapshot, and none takes it up until all have stopped, so old data
/// never meets new. Each member comes with the steps that prepare it. Returns each one's last step.
pub(super) fn replace_etcd(plan: &mut Plan, members: &[(&Node, After)]) -> Vec<After> {
    let on_all = |plan: &mut Plan, action: Action, after: &After| -> Vec<After> {
        members.iter().map(|(node, _)| plan.add(action.clone(), Some(node), &[after])).collect()
    };
    let prepared: After = members.iter().flat_map(|(_, prepared)| prepared.clone()).collect();
    let chosen = plan.add(Action::ChooseRevision, None, &[&prepared]);
    let staged = on_all(plan, Action::StageSnapshot, &chosen).concat();
    let stopped = on_all(plan, Action::StopControlPlane, &staged).concat();
    let saved = plan.add(Action::SaveForUndo, None, &[&stopped]);
    on_all(plan, Action::RestoreEtcd, &saved)
}

/// For a restore that failed before any member had started on the backup's data.
pub fn put_back(members: &[Node], await_api: bool) -> Plan {
    let mut plan = Plan::default();
    let back: After = members.iter().flat_map(|node| plan.add(Action::PutEtcdBack, Some(node), &[])).collect();
    plan.add_if(await_api, Action::AwaitApi, None, &[&back]);
    plan
}
