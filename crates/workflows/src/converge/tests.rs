use kw_engine::{Lease, execute};
use kw_features::kubeadm::ApiPhase;
use kw_host::fake::Fake;
use miette::Diagnostic;
use proptest::prelude::*;

use crate::observe::Observed;
use crate::prelude::*;
use crate::scope::Scope;
use crate::{observe, testing};

fn converge(state: &ClusterState, observed: &Observed) -> Plan {
    testing::converge(state, observed, Scope::All)
}

fn lines(plan: &Plan) -> String {
    let line = |step: &PlannedStep| {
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
fn changes(state: &ClusterState, observed: &Observed) -> Vec<String> {
    let steps = converge(state, observed).steps.into_iter().filter(|step| !step.only_waits());
    steps.map(|step| step.node.map_or(step.name.to_owned(), |node| format!("{} {node}", step.name))).collect()
}

#[test]
fn a_new_worker_changes_no_other_node() {
    let (mut state, observed) = testing::observed(3, 2);
    state.spec = testing::spec(3, 3);
    machines::place_nodes(&mut state, &testing::nothing_taken()).unwrap();
    let steps = [
        "create-machine",
        "start-machine",
        "install-programs",
        "configure",
        "install-images",
        "register-node",
        "start-kubelet",
    ];
    assert_eq!(changes(&state, &observed), steps.map(|step| format!("{step} dev-worker3")));
}

#[test]
fn a_stopped_service_is_all_that_is_touched() {
    let (state, mut observed) = testing::observed(1, 2);
    let facts = observed.nodes.get_mut(&state.spec.nodes[2].name).unwrap().as_mut().unwrap();
    Arc::make_mut(facts).active_units.remove("kubelet");
    assert_eq!(changes(&state, &observed), ["start-kubelet dev-worker2"]);
}

#[test]
fn a_new_port_replaces_that_nodes_container_and_keeps_its_volume() {
    let (mut state, observed) = testing::observed(1, 2);
    state.spec.nodes[1].ports.push(serde_json::from_str(r#"{"hostPort": 8080, "nodePort": 80}"#).unwrap());
    let changes = changes(&state, &observed);
    assert_eq!(changes[..3], ["stop-machine", "remove-machine", "create-machine dev-worker1"]);
    assert!(changes[3..].iter().all(|change| change.ends_with("dev-worker1")), "{changes:?}");
}

#[test]
fn a_lost_volume_is_named_and_lost_etcd_is_not_papered_over() {
    let (mut state, mut observed) = testing::observed(1, 1);
    observed.inventory.volumes.remove("kubewright-dev-worker1");
    let notices = machines::account_for_losses(&mut state, &observed.inventory).unwrap();
    assert!(notices[0].starts_with("volume kubewright-dev-worker1 is gone"), "{notices:?}");

    observed.inventory.volumes.remove("kubewright-dev-cp1");
    assert!(
        machines::account_for_losses(&mut state, &observed.inventory).unwrap_err().to_string().contains("lost etcd")
    );
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn a_healthy_cluster_needs_nothing(control_planes in 1..4usize, workers in 0..4usize) {
        let (state, observed) = testing::observed(control_planes, workers);
        prop_assert_eq!(lines(&converge(&state, &observed)), "");
    }

    #[test]
    fn from_any_state_each_step_has_what_it_needs(
        control_planes in 1..4usize,
        damage in prop::collection::vec(0..6u8, 6),
        creating: bool,
        together: bool,
        api_is_up: bool,
    ) {
        let (mut state, mut observed) = testing::observed(control_planes, 6 - control_planes);
        if creating {
            state.stage = Stage::Creating;
            state.nodes.values_mut().for_each(|placed| placed.phase = Phase::New);
        }
        if !together {
            state.local_mut().founders.clear();
        }
        if !api_is_up {
            observed.api = Err("away".to_owned());
        }
        for (node, damage) in state.spec.nodes.iter().zip(damage) {
            match (damage, observed.nodes.remove(&node.name)) {
                (0, _) => drop(observed.inventory.machines.remove(node.name.as_str())),
                (1, _) => observed.inventory.machines.get_mut(node.name.as_str()).unwrap().running = false,
                (2, _) => drop(observed.nodes.insert(node.name.clone(), Ok(Arc::default()))),
                (_, facts) => observed.nodes.extend(facts.map(|facts| (node.name.clone(), facts))),
            }
        }

        let plan = converge(&state, &observed);

        for step in &plan.steps {
            let before = testing::ancestors(&plan, step);

            prop_assert!(!step.name.starts_with("remove-"), "{}", step.description);
            if step.is::<ApiPhase>() || ["register-node", "apply-addons", "join-etcd", "await-node", "await-account", "await-storage"].contains(&step.name) {
                prop_assert_eq!(before.iter().any(|earlier| earlier.is::<control_plane::AwaitApi>()), plan.has::<control_plane::AwaitApi>(), "{}", &step.description);
            }
            if step.is::<cni::AwaitNetwork>() {
                let kubelets = before.iter().filter(|earlier| earlier.is::<kubelet::StartKubelet>()).count();
                prop_assert_eq!(kubelets, plan.numbers_of::<kubelet::StartKubelet>().len(), "{}", &step.description);
            }
            let own = |other: &&PlannedStep| other.node == step.node && other.number < step.number;
            if step.is::<etcd::JoinEtcd>() {
                let earlier_joins = plan.steps[..step.number - 1].iter().filter(|other| other.is::<etcd::JoinEtcd>());
                prop_assert!(earlier_joins.into_iter().all(|join| before.iter().any(|earlier| earlier.number == join.number)));
            }
            if !step.is::<kubelet::RegisterNode>() && plan.steps.iter().filter(own).any(|other| other.is::<machines::StartMachine>()) {
                prop_assert!(before.iter().copied().filter(own).any(|other| other.is::<machines::StartMachine>()), "{}", &step.description);
            }
        }
        let founders = plan.steps.iter().filter(|step| step.is::<etcd::WriteEtcd>()).count();
        prop_assert!(!creating || together || founders <= 1);
        prop_assert!(!(creating && together && plan.has::<etcd::JoinEtcd>()));
    }
}

#[test]
fn nothing_is_claimed_or_removed_before_the_store_is_known_to_have_the_packages() {
    let state = testing::on_hosts(5);
    let nodes = state.nodes.keys().map(|name| (name.clone(), Ok(Arc::default()))).collect();
    let on_hosts = converge(&state, &Observed { nodes, ..Observed::nothing() });

    let (state, mut observed) = testing::observed(1, 1);
    observed.has_node_image = false;
    observed.inventory.machines.values_mut().for_each(|machine| machine.fingerprint = "other".to_owned());
    for plan in [on_hosts, converge(&state, &observed)] {
        assert!(plan.has::<hosts::ClaimHost>() || plan.has::<machines::RemoveMachine>());
        for step in plan.steps.iter().filter(|step| step.is_a_change()) {
            assert!(
                testing::ancestors(&plan, step).iter().any(|earlier| earlier.is::<packages::FetchPackages>()),
                "{}",
                step.description
            );
        }
    }
}

#[test]
fn a_restore_stops_nothing_until_every_member_has_unpacked_the_snapshot() {
    let (mut state, observed) = testing::observed(3, 1);
    state.stage = Stage::Restoring;
    let plan = converge(&state, &observed);
    for (name, first, count) in [
        ("stop-control-plane", "stage-snapshot", 3),
        ("restore-etcd", "save-for-undo", 1),
        ("restore-etcd", "stop-control-plane", 3),
    ] {
        let preceded = |step| testing::ancestors(&plan, step).iter().filter(|step| step.name == first).count();
        assert_eq!(plan.steps.iter().filter(|step| step.name == name).map(preceded).collect::<Vec<_>>(), [count; 3]);
    }
}

#[test]
fn hosts_learn_of_a_member_that_has_left() {
    let mut state = testing::on_hosts(5);
    state.nodes.values_mut().for_each(|placed| placed.phase = Phase::Member);
    (state.stage, state.exported_server) = (Stage::Created, Some(state.server()));
    let observed = testing::all_is_well(&state);
    let count = |state: &ClusterState, scope, name| {
        testing::converge(state, &observed, scope).steps.iter().filter(|step| step.name == name).count()
    };
    let told = |state: &ClusterState| {
        [count(state, Scope::All, "firewall"), count(state, Scope::Bystanders, "update-members")]
    };
    assert_eq!(told(&state), [0, 0]);
    state.spec.nodes.pop();
    assert_eq!(told(&state), [4, 4]);
}

#[test]
#[ignore = "a benchmark: run scripts/bench planning"]
fn five_thousand_hosts() {
    let measure = |title: &str, state: &ClusterState, observed: &Observed| {
        let start = std::time::Instant::now();
        let steps = converge(state, observed).steps.len();
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
        println!("{title}: {steps} steps in {:.2} s; peak memory {peak}", start.elapsed().as_secs_f64());
        steps
    };
    let mut state = testing::on_hosts(5000);
    let nodes = state.nodes.keys().map(|name| (name.clone(), Ok(Arc::default()))).collect();
    assert!(measure("creating 5,000 bare hosts", &state, &Observed { nodes, ..Observed::nothing() }) > 5000 * 8);

    state.nodes.values_mut().for_each(|placed| placed.phase = Phase::Member);
    (state.stage, state.exported_server) = (Stage::Created, Some(state.server()));
    assert_eq!(measure("applying an unchanged file to them", &state, &testing::all_is_well(&state)), 0);
}

/// Brings up the machines of a cluster whose containers are all gone, as far as a fake can go.
async fn bring_up(fake: &Fake) -> Result<()> {
    let (state, _) = testing::observed(1, 1);
    fake.reply("gather-facts", "installed /opt/kubewright/test\ncontainer\nfile /var/lib/etcd/member/snap/db\n");
    let images = Vec::from_iter(testing::packages().images.iter().map(|image| image.reference()));
    fake.serve("list-images", move |_, _: serde_json::Value, _| images.clone());
    fake.reply("read-manifests", &testing::generated_manifests());
    let context = testing::context(state.clone(), fake);
    let observed = observe::nodes(&context).await?;
    let mut plan = converge(&state, &observed);
    plan.steps.truncate(plan.steps.iter().position(|step| step.name == "await-api").unwrap());
    execute(
        &Lease::unneeded(context),
        &testing::approved(plan),
        "test",
        &(Arc::new(|_: &PlannedStep, _| ()) as Reporter),
    )
    .await
}

#[tokio::test]
async fn a_failed_step_says_where_and_why_and_leaves_no_mark() {
    let fake = Fake::default();
    fake.fail_once("dev-cp1: kubewright-agent node activate-services", "Unit containerd.service is masked.");
    let error = bring_up(&fake).await.unwrap_err();
    let said = with_causes(&error);
    assert!(
        said.starts_with("could not configure services on dev-cp1 (step ") && said.ends_with("is masked."),
        "{said}"
    );
    assert!(error.help().unwrap().to_string().contains("kubewright ssh -n dev dev-cp1"));
    let is_later = |call: &String| call.contains("/applied/") || call.contains("kubeadm init");
    assert!(!fake.calls().iter().any(|call| call.starts_with("dev-cp1") && is_later(call)));

    bring_up(&fake).await.unwrap();
    let count = |words: &str| fake.calls().iter().filter(|call| call.contains(words)).count();
    assert_eq!([count("create network"), count("create machine dev-cp1"), count("start-kubelet")], [1, 1, 1]);
    assert_eq!(count("dev-worker1: write /etc/kubernetes/pki/ca.key"), 0);
}
