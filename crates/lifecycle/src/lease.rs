//! What lets several machines look after one cluster: a lock on its control planes, and a copy of its
//! record there. Both are files, so they work while the API is down.
//!
//! The lock is taken on every control plane that answers. It ends by itself unless it is renewed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use kw_host::Command;
use kw_packages::Digest;
use kw_spec::{Node, NodeName};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::error::with_causes;
use crate::pki::random_word;
use crate::{ClusterState, Context, Error, Result, Stage};

pub const CARRIED_RECORD: &str = "/etc/kubewright/cluster.json";
const LASTS_SECONDS: u64 = 30;
const RENEW_AFTER: Duration = Duration::from_secs(5);

/// Which edition of the record this is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    /// Of the record as it was when it got its number.
    digest: String,
    /// Tells this copy of the state from other machines' copies.
    writer: String,
    /// The number that it had when it came to this machine.
    adopted: u64,
}

impl Revision {
    /// For a record that has just come from a control plane or a backup.
    pub fn adopt(&mut self) {
        (self.adopted, self.writer) = (self.number, String::new());
    }

    fn is_behind(&self, Stamp { number, writer }: &Stamp) -> bool {
        *number > self.number || *writer != self.writer && *number > self.adopted
    }
}

/// The revision that a control plane has.
#[derive(Debug, Default)]
struct Stamp {
    number: u64,
    writer: String,
}

pub struct Lease {
    pub command_id: String,
    /// `None` for a command that takes no lock.
    held: Mutex<Option<Held>>,
    record_changed: AtomicBool,
}

enum Answer {
    Fine,
    HeldBy(String),
    /// Why the first did not answer, when none did.
    None(String),
}

struct Held {
    /// The arguments that say who we are.
    identity: [String; 3],
    /// Where we have the lock.
    on: BTreeMap<NodeName, Stamp>,
    /// Where we have asked for it.
    asked: BTreeSet<NodeName>,
    /// By the time of day, which unlike the steady clock goes on while a laptop sleeps.
    renewed: SystemTime,
}

impl Default for Lease {
    fn default() -> Self {
        Self { command_id: random_word(), held: Mutex::default(), record_changed: AtomicBool::new(true) }
    }
}

impl Lease {
    pub fn note_change(&self) {
        self.record_changed.store(true, Ordering::Relaxed);
    }
}

impl Context {
    pub(crate) async fn take_lease(&self, command: &str) -> Result<()> {
        let machine = Digest::of_value(&(self.env.keeper(), std::fs::read("/etc/machine-id").ok())).short();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let holder = format!("`{command}`, process {} on {host}", std::process::id());
        let mut held = Held {
            identity: [machine, self.lease.command_id.clone(), holder],
            on: BTreeMap::new(),
            asked: BTreeSet::new(),
            renewed: SystemTime::now(),
        };
        let taken = self.extend(&mut held).await;
        *self.lease.held.lock().await = Some(held);
        if taken.is_err() {
            self.release_lease().await;
        }
        taken
    }

    /// Fails if the lock has passed to another. Also gives the control planes the record, if that has changed.
    pub(crate) async fn check_lease(&self) -> Result<()> {
        let mut held = self.lease.held.lock().await;
        let Some(held) = held.as_mut() else { return Ok(()) };
        if !held.renewed.elapsed().is_ok_and(|age| age < RENEW_AFTER) {
            self.ask_holders(held, "renew", |_| true, &[]).await?;
            held.renewed = SystemTime::now();
        }
        let publishes =
            self.lease.record_changed.swap(false, Ordering::Relaxed) && self.record().stage == Stage::Created;
        if publishes {
            // One that was no control plane when we asked may be one now.
            held.asked.retain(|name| held.on.contains_key(name));
        }
        self.extend(held).await?;
        if publishes { self.publish(held).await } else { Ok(()) }
    }

    /// Renews the lock for as long as it is ours.
    pub(crate) async fn keep_lease(&self) -> Error {
        loop {
            tokio::time::sleep(RENEW_AFTER / 2).await;
            if let Err(lost) = self.check_lease().await {
                return lost;
            }
        }
    }

    pub(crate) async fn release_lease(&self) {
        if let Some(mut held) = self.lease.held.lock().await.take() {
            let _ = self.ask_holders(&mut held, "release", |_| true, &[]).await;
        }
    }

    /// Takes the lock on those control planes that have answered since it was last taken.
    async fn extend(&self, held: &mut Held) -> Result<()> {
        let (record, mut nodes) = (self.record(), self.reached_control_planes());
        nodes.retain(|node| record.stage != Stage::Creating && held.asked.insert(node.name.clone()));
        let name = &record.spec.name;
        match self.ask(held, "take", &nodes, &[]).await {
            Answer::HeldBy(holder) => return Err(kw_state::Error::Busy { cluster: name.clone(), holder }.into()),
            Answer::None(reason) if held.on.is_empty() && record.stage == Stage::Created => {
                let hint = "see that the control planes answer, and that their /run is not full";
                return Err(Error::failed(format!("could not take the cluster's lock: {reason}"), hint));
            }
            _ => {}
        }
        let Some(newer) =
            nodes.iter().find(|node| held.on.get(&node.name).is_some_and(|own| record.revision.is_behind(own)))
        else {
            return Ok(());
        };
        let whence = if newer.host.is_some() {
            newer.title()
        } else {
            format!("--container {}", crate::render::machines::container_name(name, &newer.name))
        };
        Err(Error::refused(
            format!("cluster {name} has been changed from another machine, so the record here is out of date"),
            format!("run `kubewright import cluster {whence}`, and then this command again"),
        ))
    }

    /// The number is raised here first, so that a command that dies halfway is not taken for another machine's.
    async fn publish(&self, held: &mut Held) -> Result<()> {
        let carried = self.record().portable().sealed(|| self.secrets())?;
        let digest = Digest::of_value(&ClusterState { revision: Revision::default(), ..carried.clone() }).short();
        if self.record().revision.digest != digest {
            self.amend(|ClusterState { revision, .. }| {
                (revision.number, revision.digest) = (revision.number + 1, digest);
                if revision.writer.is_empty() {
                    revision.writer = random_word();
                }
            })?;
        }
        let record = ClusterState { revision: self.record().revision.clone(), ..carried };
        let lags = |stamp: &Stamp| stamp.number < record.revision.number;
        self.ask_holders(held, "publish", lags, &kw_state::encode_record(&record)).await
    }

    async fn ask_holders(
        &self,
        held: &mut Held,
        verb: &str,
        chosen: impl Fn(&Stamp) -> bool,
        input: &[u8],
    ) -> Result<()> {
        let record = self.record();
        let nodes = record.spec.control_planes().filter(|node| held.on.get(&node.name).is_some_and(&chosen));
        match self.ask(held, verb, &nodes.cloned().collect::<Vec<_>>(), input).await {
            Answer::None(reason) if verb == "publish" && held.on.values().all(&chosen) => {
                tracing::warn!(target: "plan", "no control plane has the newest record: {reason}");
                Ok(())
            }
            Answer::Fine | Answer::None(_) => Ok(()),
            Answer::HeldBy(holder) => Err(Error::refused(
                format!("this command was silent for too long, and the cluster's lock has passed to {holder}"),
                "wait for that to end, and run this command again",
            )),
        }
    }

    /// A control plane that does not answer is passed over, if another does.
    async fn ask(&self, held: &mut Held, verb: &str, nodes: &[Node], input: &[u8]) -> Answer {
        let record = self.record();
        let command = Command::script("cluster-lock", include_str!("lease.sh"))
            .args([verb, &record.id])
            .args(&held.identity)
            .arg(self.env.wait("the lock", LASTS_SECONDS).seconds().max(3 * RENEW_AFTER.as_secs()))
            .arg(format!("{} {}", record.revision.number, record.revision.writer));
        let answers = join_all(nodes.iter().map(async |node| {
            let answer = self
                .env
                .wait(format!("the lock on {}", node.name), 10)
                .on(async { self.host(node).feed(&command, &mut &input[..]).await })
                .await;
            answer.and_then(|answer| Ok(answer?))
        }))
        .await;
        let mut outcome = match answers.first() {
            Some(Err(error)) if answers.iter().all(Result::is_err) => Answer::None(with_causes(error)),
            _ => Answer::Fine,
        };
        for (node, answer) in nodes.iter().zip(answers) {
            match answer.as_deref().ok().and_then(|text| text.lines().last()?.split_once(' ')) {
                Some(("held", holder)) => outcome = Answer::HeldBy(holder.to_owned()),
                Some(("ours", carried)) => {
                    let mut words = carried.split(' ').skip(1);
                    let number = words.next().and_then(|number| number.parse().ok()).unwrap_or(0);
                    held.on.insert(
                        node.name.clone(),
                        Stamp { number, writer: words.next().unwrap_or_default().to_owned() },
                    );
                }
                _ => tracing::debug!(target: "plan", "{} has no part in the lock", node.name),
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anothers_newer_edition_puts_ours_behind() {
        let ours = Revision { number: 7, writer: "a".to_owned(), adopted: 5, ..Revision::default() };
        let behind = |number, writer: &str| ours.is_behind(&Stamp { number, writer: writer.to_owned() });
        // None yet, the one that was imported, and our own that a control plane missed.
        assert_eq!([behind(0, ""), behind(5, "b"), behind(6, "a"), behind(7, "a")], [false; 4]);
        // Another's under a number that we too have used, and one from a copy of our own state.
        assert_eq!([behind(6, "b"), behind(8, "b"), behind(8, "a")], [true; 3]);
    }
}
