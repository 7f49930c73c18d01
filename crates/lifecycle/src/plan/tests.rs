use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::observe::Observed;
use crate::{ClusterState, resolve, testing};

fn converge(record: &ClusterState, observed: &Observed) -> Plan {
    super::converge(record, observed, Scope::All)
}

fn lines(plan: &Plan) -> String {
    let line = |step: &Step| {
        format!(
            "{} {} {} after {:?}\n",
            step.number,
            step.name,
            step.node.as_ref().map_or("-", |node| node.as_str()),
            step.after
        )
    };
    plan.steps.iter().map(line).collect()
}

/// The steps that change something, as `NAME NODE`.
fn changes(record: &ClusterState, observed: &Observed) -> Vec<String> {
    let steps = converge(record, observed).steps.into_iter().filter(|step| !step.action.only_waits());
    steps.map(|step| step.node.map_or(step.name.to_owned(), |node| format!("{} {node}", step.name))).collect()
}

pub(super) fn ancestors<'a>(plan: &'a Plan, step: &Step) -> Vec<&'a Step> {
    let mut numbers: BTreeSet<usize> = step.after.iter().copied().collect();
    for earlier in plan.steps.iter().rev() {
        if numbers.contains(&earlier.number) {
            numbers.extend(&earlier.after);
        }
    }
    numbers.iter().map(|number| &plan.steps[number - 1]).collect()
}

#[test]
fn creation_of_two_nodes() {
    insta::assert_snapshot!(lines(&converge(&testing::record(1, 1), &Observed::nothing())));
}

#[test]
fn a_new_worker_changes_no_other_node() {
    let (mut record, observed) = testing::healthy(3, 2);
    record.spec = testing::spec(3, 3);
    resolve::place_nodes(&mut record, &testing::nothing_taken()).unwrap();
    assert!(changes(&record, &observed).iter().all(|change| change.ends_with("dev-worker3")));
}

#[test]
fn a_stopped_service_is_all_that_is_touched() {
    let (record, mut observed) = testing::healthy(1, 2);
    let facts = observed.nodes.get_mut(&record.spec.nodes[2].name).unwrap().as_mut().unwrap();
    Arc::make_mut(facts).active_units.remove("kubelet");
    assert_eq!(changes(&record, &observed), ["start-kubelet dev-worker2"]);
}

#[test]
fn a_new_port_replaces_that_nodes_container_and_keeps_its_volume() {
    let (mut record, observed) = testing::healthy(1, 2);
    record.spec.nodes[1].ports.push(serde_json::from_str(r#"{"hostPort": 8080, "nodePort": 80}"#).unwrap());
    let changes = changes(&record, &observed);
    assert_eq!(changes[..3], ["stop-machine", "remove-machine", "create-machine dev-worker1"]);
    assert!(changes[3..].iter().all(|change| change.ends_with("dev-worker1")), "{changes:?}");
}

#[test]
fn a_lost_volume_is_named_and_lost_etcd_is_not_papered_over() {
    let (mut record, mut observed) = testing::healthy(1, 1);
    observed.inventory.volumes.remove("kubewright-dev-worker1");
    let notices = resolve::account_for_losses(&mut record, &observed.inventory).unwrap();
    assert!(notices[0].starts_with("volume kubewright-dev-worker1 is gone"), "{notices:?}");

    observed.inventory.volumes.remove("kubewright-dev-cp1");
    assert!(
        resolve::account_for_losses(&mut record, &observed.inventory).unwrap_err().to_string().contains("lost etcd")
    );
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn a_healthy_cluster_needs_nothing(control_planes in 1..4usize, workers in 0..4usize) {
        let (record, observed) = testing::healthy(control_planes, workers);
        prop_assert_eq!(lines(&converge(&record, &observed)), "");
    }

    #[test]
    fn from_any_state_each_step_has_what_it_needs(
        control_planes in 1..4usize,
        damage in prop::collection::vec(0..6u8, 6),
        creating: bool,
        together: bool,
        api_is_up: bool,
    ) {
        let (mut record, mut observed) = testing::healthy(control_planes, 6 - control_planes);
        if creating {
            record.stage = crate::Stage::Creating;
            record.nodes.values_mut().for_each(|placed| placed.joined = false);
        }
        if !together {
            record.local.as_mut().unwrap().founders.clear();
        }
        if !api_is_up {
            observed.api = Err("away".to_owned());
        }
        for (node, damage) in record.spec.nodes.iter().zip(damage) {
            match (damage, observed.nodes.remove(&node.name)) {
                (0, _) => drop(observed.inventory.machines.remove(node.name.as_str())),
                (1, _) => observed.inventory.machines.get_mut(node.name.as_str()).unwrap().running = false,
                (2, _) => drop(observed.nodes.insert(node.name.clone(), Ok(Arc::default()))),
                (_, facts) => observed.nodes.extend(facts.map(|facts| (node.name.clone(), facts))),
            }
        }

        let plan = converge(&record, &observed);
        let planned = |action: &Action| plan.steps.iter().any(|step| step.action == *action);
        for step in &plan.steps {
            let before = ancestors(&plan, step);
            let follows = |action: &Action| before.iter().any(|earlier| earlier.action == *action);
            prop_assert!(!step.name.starts_with("remove-"), "{}", step.description);
            if let Action::RegisterNode | Action::Kubeadm(_) | Action::ApplyAddons | Action::JoinEtcd | Action::AwaitNode | Action::AwaitAccount | Action::AwaitStorage = step.action {
                prop_assert_eq!(follows(&Action::AwaitApi), planned(&Action::AwaitApi), "{}", &step.description);
            }
            if step.action == Action::AwaitNetwork {
                let kubelets = before.iter().filter(|earlier| earlier.action == Action::StartKubelet).count();
                prop_assert_eq!(kubelets, plan.all_of(&Action::StartKubelet).len(), "{}", &step.description);
            }
            let own = |other: &&Step| other.node == step.node && other.number < step.number;
            if step.action == Action::JoinEtcd {
                let earlier_joins = plan.steps[..step.number - 1].iter().filter(|other| other.action == Action::JoinEtcd);
                prop_assert!(earlier_joins.into_iter().all(|join| before.iter().any(|earlier| earlier.number == join.number)));
            }
            if step.action != Action::RegisterNode && plan.steps.iter().filter(own).any(|other| other.action == Action::StartMachine) {
                prop_assert!(before.iter().copied().filter(own).any(|other| other.action == Action::StartMachine), "{}", &step.description);
            }
        }
        let founders = plan.steps.iter().filter(|step| step.action == Action::WriteEtcd).count();
        prop_assert!(!creating || together || founders <= 1);
        prop_assert!(!(creating && together && planned(&Action::JoinEtcd)));
    }
}

#[test]
fn nothing_is_claimed_or_removed_before_the_store_is_known_to_have_the_packages() {
    let record = testing::on_hosts(5);
    let nodes = record.nodes.keys().map(|name| (name.clone(), Ok(Arc::default()))).collect();
    let on_hosts = converge(&record, &Observed { nodes, ..Observed::nothing() });

    let (record, mut observed) = testing::healthy(1, 1);
    observed.has_node_image = false;
    observed.inventory.machines.values_mut().for_each(|machine| machine.fingerprint = "other".to_owned());
    for plan in [on_hosts, converge(&record, &observed)] {
        assert!(plan.has(&Action::ClaimHost) || plan.has(&Action::RemoveMachine("dev-cp1".to_owned())));
        for step in plan.steps.iter().filter(|step| step.is_a_change()) {
            assert!(
                ancestors(&plan, step).iter().any(|earlier| earlier.action == Action::FetchPackages),
                "{}",
                step.description
            );
        }
    }
}

#[test]
fn a_restore_stops_nothing_until_every_member_has_unpacked_the_snapshot() {
    let (mut record, observed) = testing::healthy(3, 1);
    record.stage = crate::Stage::Restoring;
    let plan = converge(&record, &observed);
    for (action, first, count) in [
        (Action::StopControlPlane, Action::StageSnapshot, 3),
        (Action::RestoreEtcd, Action::SaveForUndo, 1),
        (Action::RestoreEtcd, Action::StopControlPlane, 3),
    ] {
        let preceded = |number: &usize| {
            ancestors(&plan, &plan.steps[number - 1]).iter().filter(|step| step.action == first).count()
        };
        assert_eq!(plan.all_of(&action).iter().map(preceded).collect::<Vec<_>>(), [count; 3]);
    }
}

#[test]
fn hosts_learn_of_a_member_that_has_left() {
    let mut record = testing::on_hosts(5);
    record.nodes.values_mut().for_each(|placed| placed.joined = true);
    (record.stage, record.exported_server) = (crate::Stage::Created, Some(record.server()));
    let observed = testing::all_is_well(&record);
    let count = |record: &ClusterState, scope, action| {
        super::converge(record, &observed, scope).steps.iter().filter(|step| step.action == action).count()
    };
    let told = |record: &ClusterState| {
        [count(record, Scope::All, Action::Firewall), count(record, Scope::Bystanders, Action::UpdateMembers)]
    };
    assert_eq!(told(&record), [0, 0]);
    record.spec.nodes.pop();
    assert_eq!(told(&record), [4, 4]);
}

#[test]
#[ignore = "a benchmark: run scripts/bench planning"]
fn five_thousand_hosts() {
    let measure = |title: &str, record: &ClusterState, observed: &Observed| {
        let start = std::time::Instant::now();
        let steps = converge(record, observed).steps.len();
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
        println!("{title}: {steps} steps in {:.2} s; peak memory {peak}", start.elapsed().as_secs_f64());
        steps
    };
    let mut record = testing::on_hosts(5000);
    let nodes = record.nodes.keys().map(|name| (name.clone(), Ok(Arc::default()))).collect();
    assert!(measure("creating 5,000 bare hosts", &record, &Observed { nodes, ..Observed::nothing() }) > 5000 * 8);

    record.nodes.values_mut().for_each(|placed| placed.joined = true);
    (record.stage, record.exported_server) = (crate::Stage::Created, Some(record.server()));
    assert_eq!(measure("applying an unchanged file to them", &record, &testing::all_is_well(&record)), 0);
}
