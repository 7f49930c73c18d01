//! Creating a cluster, starting one, and adding nodes to one.

use kw_features::snapshots::Snapshot;
use kw_spec::NodeList;

use crate::make::Mode;
use crate::prelude::*;
use crate::scope::Scope;
use crate::workflow::{Draft, Prepared, Workflow};
use crate::{make, pause};

/// Makes this cluster, or finishes making it.
pub struct Create {
    pub spec: Cluster,
}

#[async_trait(?Send)]
impl Workflow for Create {
    fn command(&self) -> &'static str {
        "create cluster"
    }

    fn file(&self) -> Option<&Cluster> {
        Some(&self.spec)
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let spec = draft.with_version(self.spec.clone()).await?;
        Ok(Some(make::make(draft, spec, Mode::Create).await?.0))
    }
}

/// As [`Create`], with the snapshot's objects, volumes and images.
pub struct CreateClone {
    pub spec: Cluster,
    pub snapshot: Arc<Snapshot>,
}

#[async_trait(?Send)]
impl Workflow for CreateClone {
    fn command(&self) -> &'static str {
        "create cluster"
    }

    fn file(&self) -> Option<&Cluster> {
        Some(&self.spec)
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        if !self.spec.is_local() {
            return Err(Error::usage(
                "a clone is a local cluster, and this file has hosts",
                "leave out --from-snapshot",
            ));
        }
        self.snapshot.check()?;
        draft.origin = Some(self.snapshot.clone());
        Create { spec: self.spec.clone() }.prepare(draft).await
    }
}

pub struct Start;

#[async_trait(?Send)]
impl Workflow for Start {
    fn command(&self) -> &'static str {
        "start"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        match pause::resumption(&context).await? {
            Some(plan) => draft.plan = plan,
            None => drop(make::converge(draft, &context, Scope::All).await?),
        }
        draft.plan.notices.extend(context.state().unfinished_rollout());
        Ok(Some(context))
    }
}

#[derive(Clone)]
pub enum AddNodes {
    Hosts(NodeList),
    Containers { control_planes: usize, workers: usize },
}

#[async_trait(?Send)]
impl Workflow for AddNodes {
    fn command(&self) -> &'static str {
        "create nodes"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let state = draft.finished()?;
        let (name, mut spec) = (&state.spec.name, state.spec.clone());
        match (self.clone(), spec.is_local()) {
            (Self::Hosts(list), false) => {
                for node in list.nodes(&state.spec) {
                    match spec
                        .nodes
                        .iter_mut()
                        .find(|member| member.host.as_ref().is_some_and(|host| node.is_on(host.as_str())))
                    {
                        Some(member) if state.placement(member).has_joined() => {
                            draft.notice(format!(
                                "{} is already a {} of {name}, and is skipped",
                                member.title(),
                                member.role
                            ));
                        }
                        // An earlier attempt at it was interrupted, and its login may have been corrected since.
                        Some(member) => member.ssh = node.ssh,
                        None => spec.nodes.push(node),
                    }
                }
            }
            (Self::Containers { control_planes, workers }, true) => {
                for (role, count) in [(Role::ControlPlane, control_planes), (Role::Worker, workers)] {
                    // Those that an interrupted run left unfinished count, so that the same command finishes the job.
                    let begun = spec
                        .nodes
                        .iter()
                        .filter(|node| node.role == role && !state.placement(node).has_joined())
                        .count();
                    let names = (1..)
                        .map(|number| state.spec.naming.node(name, role, number))
                        .filter(|name| !state.nodes.contains_key(name));
                    spec.nodes.extend(names.take(count.saturating_sub(begun)).map(|name| Node::plain(name, role)));
                }
            }
            (_, true) => {
                return Err(Error::usage(
                    format!("cluster {name} is local, so it takes no hosts"),
                    "use `create nodes --workers N`",
                ));
            }
            (_, false) => {
                return Err(Error::usage(
                    format!("cluster {name} is on hosts, so new nodes need theirs"),
                    "list them in a file, for `create nodes -f`",
                ));
            }
        }
        spec.check()?;
        Ok(Some(make::make(draft, spec, Mode::Edit(Scope::Newcomers)).await?.0))
    }
}
