//! What lets several machines look after one cluster: a lease on its control planes, and a copy of its
//! state there. Both are files, so they work while the API is down.
//!
//! The lease is taken on every control plane that answers. It ends by itself unless it is renewed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use kw_agent::node::{self, LeaseAction, LeaseAnswer};
use kw_cluster::secrets::random_word;
use kw_cluster::state::{Revision, Stamp, container_name};
use kw_cluster::{ClusterState, Context, Error, Result, Stage, with_causes};
use kw_packages::Digest;
use kw_spec::{Node, NodeName};
use tokio::sync::Mutex;

pub const CARRIED_STATE: &str = "/etc/kubewright/cluster.json";
const LASTS_SECONDS: u64 = 30;
const RENEW_AFTER: Duration = Duration::from_secs(5);

/// A cluster, and this command's right to change it.
pub struct Lease {
    pub context: Context,
    /// `None` for a command that takes no lease.
    held: Mutex<Option<Held>>,
}

enum Answer {
    Fine,
    HeldBy(String),
    /// Why the first did not answer, when none did.
    None(String),
}

struct Held {
    /// This machine, this command, and how others are told of it.
    identity: [String; 3],
    /// The control planes on which the lease is held.
    on: BTreeMap<NodeName, Stamp>,
    /// The control planes on which the lease was requested.
    asked: BTreeSet<NodeName>,
    /// By the time of day, which unlike the steady clock goes on while a laptop sleeps.
    renewed: SystemTime,
}

impl Lease {
    /// For a command that changes nothing that kubewright keeps.
    pub fn unneeded(context: Context) -> Self {
        Self { context, held: Mutex::default() }
    }

    pub async fn take(context: Context, command: &str) -> Result<Self> {
        let lease = Self::unneeded(context);
        lease.acquire(command).await.map(|()| lease)
    }

    async fn acquire(&self, command: &str) -> Result<()> {
        let machine = Digest::of_value(&(self.context.env.keeper(), std::fs::read("/etc/machine-id").ok())).short();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let holder = format!("`{command}`, process {} on {host}", std::process::id());
        let mut held = Held {
            identity: [machine, self.context.command_id.clone(), holder],
            on: BTreeMap::new(),
            asked: BTreeSet::new(),
            renewed: SystemTime::now(),
        };
        let taken = self.extend(&mut held).await;
        *self.held.lock().await = Some(held);
        if taken.is_err() {
            self.release().await;
        }
        taken
    }

    /// Fails if the lease has passed to another command. Also gives the control planes the state, if that has changed.
    pub async fn check(&self) -> Result<()> {
        let mut held = self.held.lock().await;
        let Some(held) = held.as_mut() else { return Ok(()) };
        if !held.renewed.elapsed().is_ok_and(|age| age < RENEW_AFTER) {
            self.ask_holders(held, LeaseAction::Renew, |_| true).await?;
            held.renewed = SystemTime::now();
        }
        let publishes = self.context.take_change() && self.context.state().stage == Stage::Created;
        if publishes {
            // A node that was no control plane at the first request may be one now.
            held.asked.retain(|name| held.on.contains_key(name));
        }
        self.extend(held).await?;
        if publishes { self.publish(held).await } else { Ok(()) }
    }

    /// Renews the lease for as long as this command holds it.
    pub async fn keep(&self) -> Error {
        loop {
            tokio::time::sleep(RENEW_AFTER / 2).await;
            if let Err(lost) = self.check().await {
                return lost;
            }
        }
    }

    pub async fn release(&self) {
        if let Some(mut held) = self.held.lock().await.take() {
            let _ = self.ask_holders(&mut held, LeaseAction::Release, |_| true).await;
        }
    }

    /// Takes the lease on those control planes that have answered since it was last taken.
    async fn extend(&self, held: &mut Held) -> Result<()> {
        let (state, mut nodes) = (self.context.state(), self.context.reached_control_planes());
        nodes.retain(|node| state.stage != Stage::Creating && held.asked.insert(node.name.clone()));
        let name = &state.spec.name;
        join_all(nodes.iter().map(|node| self.context.ready_agent(node))).await;
        match self.ask(held, &LeaseAction::Take, &nodes).await {
            Answer::HeldBy(holder) => return Err(kw_state::Error::Busy { cluster: name.clone(), holder }.into()),
            Answer::None(reason) if held.on.is_empty() && state.stage == Stage::Created => {
                let hint = "see that the control planes answer, and that their /run is not full";
                return Err(Error::failed(format!("could not take the cluster's lease: {reason}"), hint));
            }
            _ => {}
        }
        let Some(newer) =
            nodes.iter().find(|node| held.on.get(&node.name).is_some_and(|own| state.revision.is_behind(own)))
        else {
            return Ok(());
        };
        let whence = if newer.host.is_some() {
            newer.title()
        } else {
            format!("--container {}", container_name(name, &newer.name))
        };
        Err(Error::refused(
            format!("cluster {name} has been changed from another machine, so the state here is out of date"),
            format!("run `kubewright import cluster {whence}`, and then this command again"),
        ))
    }

    /// The number is raised here first, so that a command that dies halfway is not taken for another machine's.
    async fn publish(&self, held: &mut Held) -> Result<()> {
        let carried = self.context.state().portable().sealed(|| self.context.secrets())?;
        let digest = Digest::of_value(&ClusterState { revision: Revision::default(), ..carried.clone() }).short();
        if self.context.state().revision.digest != digest {
            self.context.amend(|ClusterState { revision, .. }| {
                (revision.number, revision.digest) = (revision.number + 1, digest);
                if revision.writer.is_empty() {
                    revision.writer = random_word();
                }
            })?;
        }
        let state = ClusterState { revision: self.context.state().revision.clone(), ..carried };
        let lags = |stamp: &Stamp| stamp.number < state.revision.number;
        let revision = Stamp { number: state.revision.number, writer: state.revision.writer.clone() };
        let state = String::from_utf8_lossy(&kw_state::encode_state(&state)).into_owned();
        self.ask_holders(held, LeaseAction::Publish { revision, state }, lags).await
    }

    async fn ask_holders(&self, held: &mut Held, action: LeaseAction, chosen: impl Fn(&Stamp) -> bool) -> Result<()> {
        let state = self.context.state();
        let nodes = state.spec.control_planes().filter(|node| held.on.get(&node.name).is_some_and(&chosen));
        match self.ask(held, &action, &nodes.cloned().collect::<Vec<_>>()).await {
            Answer::None(reason) if matches!(action, LeaseAction::Publish { .. }) && held.on.values().all(&chosen) => {
                tracing::warn!(target: "plan", "no control plane has the newest state: {reason}");
                Ok(())
            }
            Answer::Fine | Answer::None(_) => Ok(()),
            Answer::HeldBy(holder) => Err(Error::refused(
                format!("the cluster's lease expired without renewal, and has passed to {holder}"),
                "wait for that to end, and run this command again",
            )),
        }
    }

    /// A control plane that does not answer is passed over, if another does.
    async fn ask(&self, held: &mut Held, action: &LeaseAction, nodes: &[Node]) -> Answer {
        let (context, [admin_machine, command_id, holder]) = (&self.context, held.identity.clone());
        let seconds = context.env.wait("the lease", LASTS_SECONDS).seconds().max(3 * RENEW_AFTER.as_secs());
        let (action, cluster_id) = (action.clone(), context.state().id.clone());
        let request = node::Lease { action, cluster_id, admin_machine, command_id, holder, seconds };
        let answers = join_all(nodes.iter().map(async |node| {
            let agent = context.agent(node);
            let asked = async {
                match context.state().placement(node).has_joined() {
                    true => agent.call(&request).await,
                    // It is about to get its packages, and needs no agent sent.
                    false => agent.try_call(&request, &mut tokio::io::empty()).await,
                }
            };
            match context.env.wait(format!("the lease on {}", node.name), 10).on(asked).await? {
                Err(kw_packages::Error::NotAMember { .. }) => Ok(None),
                answer => Ok::<_, Error>(answer?),
            }
        }))
        .await;
        let mut outcome = match answers.first() {
            Some(Err(error)) if answers.iter().all(Result::is_err) => Answer::None(with_causes(error)),
            _ => Answer::Fine,
        };
        for (node, answer) in nodes.iter().zip(answers) {
            match answer {
                Ok(Some(LeaseAnswer::HeldBy(holder))) => outcome = Answer::HeldBy(holder),
                Ok(Some(LeaseAnswer::Granted(stamp))) => drop(held.on.insert(node.name.clone(), stamp)),
                _ => tracing::debug!(target: "plan", "{} takes no part in the lease", node.name),
            }
        }
        outcome
    }
}
