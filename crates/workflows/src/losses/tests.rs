//! Every kind of plan is run on the fake, and what it was seen to destroy is compared with what it listed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use kw_engine::{Consent, Loss, LossKind};
use kw_features::storage::Place;
use kw_host::fake::Fake;
use kw_state::backup::Encryption;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use super::{Contents, States, list, reach};
use crate::load::ImageSource;
use crate::observe::Observed;
use crate::prelude::*;
use crate::scope::Scope;
use crate::update::Update;
use crate::{delete, load, remove, renew, repair, restore, rollout, stop, testing, update};

const KINDS: [&str; 11] =
    ["converge", "remove", "delete", "stop", "restore", "put-back", "upgrade", "renew", "update", "backup", "load"];
const PLACES: [Place; 3] = [Place::Memory, Place::Layer, Place::Disk];
const NEXT: Version = Version::new(1, 34, 4);

#[derive(Debug, Clone)]
struct Case {
    on_hosts: bool,
    etcd_in_tmp: bool,
    /// For each of the four nodes.
    mishaps: Vec<u8>,
    node: usize,
    delete_data: bool,
}

fn cluster(case: &Case) -> (ClusterState, Observed) {
    let mut state = if case.on_hosts { testing::on_hosts(4) } else { testing::observed(3, 1).0 };
    state.stage = Stage::Created;
    state.nodes.values_mut().for_each(|placed| placed.phase = Phase::Member);
    if case.etcd_in_tmp {
        testing::put_etcd_in(&mut state, "/tmp/etcd");
    }
    let mut observed = testing::all_is_well(&state);
    for (node, mishap) in state.spec.nodes.clone().iter().zip(&case.mishaps) {
        match (mishap, observed.inventory.machines.get_mut(node.name.as_str())) {
            (0, Some(machine)) => machine.fingerprint = "other".to_owned(),
            (1, Some(machine)) => {
                (machine.running, machine.stranded) = (false, true);
                observed.nodes.remove(&node.name);
            }
            (0, None) => state.place(node).phase = Phase::Returning,
            (1, None) => drop(observed.nodes.insert(node.name.clone(), Err("it is off".to_owned()))),
            (2, _) => drop(observed.damaged.insert(node.name.clone())),
            _ => {}
        }
    }
    (state, observed)
}

fn plan_of(kind: &str, case: &Case, state: &mut ClusterState, observed: &Observed) -> Plan {
    let all = state.spec.nodes.clone();
    let nodes: Vec<&Node> = all.iter().collect();
    match kind {
        "converge" => testing::converge(state, observed, Scope::All),
        "remove" => {
            let mut after = state.clone();
            after.depart(nodes[case.node], nodes[0]);
            remove::plan(&after, observed, nodes[case.node], case.delete_data)
        }
        "delete" if case.on_hosts => delete::reset_hosts(state, observed, case.delete_data),
        "delete" => delete::remove_from_engine(&observed.inventory),
        "stop" => stop::plan(state, observed),
        "restore" => {
            state.stage = Stage::Restoring;
            testing::converge(state, observed, Scope::All)
        }
        "put-back" => restore::roll_back::plan(&all, false),
        "upgrade" => rollout::plan(
            state,
            &[Goal { version: NEXT, runtime: Runtime::Containerd, reinstall: false }],
            None,
            Path::new(""),
        ),
        "renew" => renew::plan(&nodes, true),
        "update" => {
            let mut plan = update::plan(
                &nodes,
                &Update { packages: true, reboot: true, proxies: true, ..Update::default() },
                None,
            );
            plan.begin_with(repair::move_etcd_data(state, observed, &nodes, true));
            plan
        }
        "backup" => Plan::of(backup::TakeBackup { to: "".into(), seal: Encryption::OwnKey }),
        _ => load::plan(&ImageSource::Archives(vec!["/dev/null".into()]), &nodes, Path::new("")),
    }
}

/// Every node has a file on its layer, and a volume in each place. Only those that the plan reaches are looked into.
fn losses_of(plan: &Plan, state: &ClusterState) -> Vec<Loss> {
    let states = States { before: Some(state), planned: state };
    let reach = reach(plan, states);
    let volumes = |name| PLACES.map(|place| (format!("volume {name}-{place:?}"), place)).to_vec();
    let contents = Contents {
        files: reach.containers.iter().map(|name| (name.to_string(), vec![format!("/srv/{name}").into()])).collect(),
        volumes: reach.nodes.keys().map(|name| ((*name).clone(), volumes(name))).collect(),
        ..Contents::default()
    };
    list(plan, states, &contents)
}

/// Each call that the steps made, with its step's number. A step that fails does not stop the rest.
async fn calls_of(plan: &Plan, state: &ClusterState) -> Vec<(usize, String)> {
    let fake = Fake::default();
    fake.reply("needs-reboot", r#""a new kernel""#);
    let mut context = testing::context(state.clone(), &fake);
    context.env.timeout_factor = 0.001;
    context.set_serving(&state.spec.nodes[0]);
    context.note_fetched(kw_packages::PackageSet { id: "next".to_owned(), kubernetes: NEXT, ..testing::packages() });

    let mut calls = Vec::new();
    let is_of_this_machine =
        |step: &PlannedStep| step.name.starts_with("fetch-") || ["backup", "export-kubeconfig"].contains(&step.name);
    for step in plan.steps.iter().filter(|step| !step.only_waits() && !is_of_this_machine(step)) {
        let before = fake.calls().len();
        let _ = step.run(&context, Arc::new(drop)).await;
        // The fake knows a host by its address.
        let named = |call: String| {
            state
                .spec
                .nodes
                .iter()
                .fold(call, |call, node| call.replace(&format!("{}:", node.title()), &format!("{}:", node.name)))
        };
        calls.extend(fake.calls().into_iter().skip(before).map(|call| (step.number, named(call))));
    }
    calls
}

/// What a call destroys of a node: how, and the losses that must be listed, each by its kind and words.
fn destroyed(call: &str, node: &Node) -> Option<(&'static str, Vec<(LossKind, String)>)> {
    let name = node.name.as_str();
    let volumes = |up_to| {
        PLACES
            .into_iter()
            .filter(move |place| *place <= up_to)
            .map(|place| (LossKind::Volumes, format!("{name}-{place:?}")))
    };
    let whole = || volumes(Place::Disk).chain([(LossKind::Node, node.title())]).collect();
    let on_it = |script: &str| call.starts_with(&format!("{name}: {script}"));
    Some(match call {
        _ if call == format!("stop {name}") || on_it("reboot") => ("memory", volumes(Place::Memory).collect()),
        _ if call == format!("remove machine {name}") => {
            ("container", volumes(Place::Layer).chain([(LossKind::Files, format!("/srv/{name}"))]).collect())
        }
        _ if call == format!("remove volume {}", volume_name(&Default::default(), &node.name)) => ("volume", whole()),
        _ if on_it("kubewright-agent node reset-host") && !call.contains("Rejoin") => ("host", whole()),
        _ if call == format!("DELETE /api/v1/nodes/{name}") => ("node", whole()),
        _ if on_it(r#"kubewright-agent node restore-etcd {"stage":"Swap""#) => {
            ("etcd", vec![(LossKind::Etcd, "every object".to_owned())])
        }
        _ => return None,
    })
}

#[test]
fn no_plan_destroys_what_it_does_not_list() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let cases = (any::<[bool; 3]>(), prop::collection::vec(0..5u8, 4), 1..4usize).prop_map(
        |([on_hosts, etcd_in_tmp, delete_data], mishaps, node)| Case {
            on_hosts,
            etcd_in_tmp,
            mishaps,
            node,
            delete_data,
        },
    );
    let seen = RefCell::new(BTreeSet::new());
    let check = |case: Case| {
        for kind in KINDS {
            let (mut state, observed) = cluster(&case);
            let plan = plan_of(kind, &case, &mut state, &observed);
            let losses = losses_of(&plan, &state);
            let is_all_lost = losses.iter().any(|loss| loss.kind == LossKind::Cluster);
            // A node's loss lists its container's files.
            let is_listed = |(wanted, words): &(LossKind, String)| {
                let fits =
                    |loss: &Loss| loss.kind == *wanted || (loss.kind, *wanted) == (LossKind::Node, LossKind::Files);
                is_all_lost || losses.iter().any(|loss| fits(loss) && loss.description.contains(words))
            };
            for (number, call) in runtime.block_on(calls_of(&plan, &state)) {
                for (node, (how, wanted)) in
                    state.spec.nodes.iter().filter_map(|node| Some((node, destroyed(&call, node)?)))
                {
                    seen.borrow_mut().insert(how);
                    prop_assert!(wanted.iter().all(is_listed), "{kind}: `{call}` with only {losses:?}");
                    prop_assert!(
                        Consent::default().check(&losses, &|| None).is_err(),
                        "{kind}: `{call}` needs no consent"
                    );

                    let runs_etcd = node.role == Role::ControlPlane
                        && state.placement(node).has_joined()
                        && observed.nodes.contains_key(&node.name);
                    if case.etcd_in_tmp && runs_etcd && !is_listed(&(LossKind::Node, node.title())) {
                        let earlier = testing::ancestors(&plan, &plan.steps[number - 1]);
                        let moves = |step: &&PlannedStep| {
                            step.is::<etcd::MoveEtcdData>() && step.node.as_ref() == Some(&node.name)
                        };
                        prop_assert!(earlier.iter().any(moves), "{kind}: `{call}` with etcd's data in memory");
                    }
                }
            }
        }
        Ok(())
    };
    TestRunner::new(Config { cases: 16, ..testing::seeded() }).run(&cases, check).unwrap();
    assert_eq!(Vec::from_iter(seen.into_inner()), ["container", "etcd", "host", "memory", "node", "volume"]);
}

#[test]
fn what_loses_nothing_needs_no_consent() {
    let (mut state, observed) = testing::observed(1, 1);
    state.spec.nodes[1].ports.push(serde_json::from_str(r#"{"hostPort": 8080, "nodePort": 80}"#).unwrap());
    let (states, name) = (States { before: Some(&state), planned: &state }, &state.spec.nodes[1].name);
    let contents = Contents {
        files: [(name.to_string(), Vec::new())].into(),
        volumes: [(name.clone(), vec![("volume kept".to_owned(), Place::Disk)])].into(),
        ..Contents::default()
    };
    for plan in [testing::converge(&state, &observed, Scope::All), stop::plan(&state, &observed)] {
        assert!(plan.has::<machines::StopMachine>());
        assert_eq!(list(&plan, states, &contents), []);
    }
}

#[test]
fn a_node_that_a_restore_drops_and_etcd_on_a_stopped_containers_layer_are_listed() {
    let (mut before, mut observed) = testing::observed(1, 1);
    testing::put_etcd_in(&mut before, "/data");
    observed.nodes.clear();
    observed.inventory.machines.values_mut().for_each(|machine| (machine.running, machine.stranded) = (false, true));
    let mut planned = before.clone();
    planned.nodes.remove(&planned.spec.nodes.pop().unwrap().name);
    let contents =
        Contents { files: [("dev-cp1".to_owned(), vec!["/data/member/snap/db".into()])].into(), ..Contents::default() };
    let losses = list(
        &testing::converge(&planned, &observed, Scope::All),
        States { before: Some(&before), planned: &planned },
        &contents,
    );
    assert_eq!(
        Vec::from_iter(losses.iter().map(|loss| loss.description.as_str())),
        ["dev-cp1 loses etcd's data in /data", "node dev-worker1 is removed"]
    );
}
