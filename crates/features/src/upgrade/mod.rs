//! A node's way from one set of packages to another. Between [`SwitchPackages`] and [`Uncordon`] come the ordinary steps.

mod removed_apis;
mod versions;

use kw_agent::node::{self, EmptyRuntime, RemoveRuntime};
use kw_cluster::render::NodeView;
use kw_cluster::state::Phase;
use kw_cluster::state::{Goal, Target};
use kw_cluster::{ClusterState, Context, Error, Result};
use kw_engine::{Info, Step, Task};
use kw_packages::PackageSet;
use kw_spec::Runtime;

use crate::{drain, packages};

pub use self::removed_apis::{RemovedApi, removed_apis};
pub use self::versions::{hops, path, waypoints};

pub struct BeginRollout(pub Goal);

impl Step for BeginRollout {
    fn info(&self) -> Info {
        Info::changes("begin-rollout", format!("begin the move to Kubernetes {} on {}", self.0.version, self.0.runtime))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let goal = self.0;
        let record = context.record();
        let offered = context.fetched(goal.version).expect("the plan fetches each version first");
        if record.target.as_ref().is_some_and(|target| target.goal == goal && target.payload.id == offered.id) {
            return Ok(());
        }
        let current = record.payload()?;
        let crio = match (goal.runtime, context.env.store.crio(goal.version, record.architecture)) {
            (Runtime::Crio, Ok(crio)) => Some(crio),
            (Runtime::Crio, Err(missing)) => {
                Some(current.crio.clone().filter(|own| own.version.minors_past(goal.version) == 0).ok_or(missing)?)
            }
            _ => None,
        };
        let (payload, notices) = versions::next_payload(current, PackageSet { crio, ..offered })?;
        notices.into_iter().for_each(|notice| task.warn(notice));
        let is_left_out =
            |node| record.has_arrived(node, goal) && record.payload_of(node).is_ok_and(|own| *own != payload);
        let plan_is_short = record.spec.nodes.iter().any(is_left_out);
        let changes_overlay = goal.version.minors_past(current.kubernetes) > 0
            || record.target.as_ref().is_some_and(|target| target.changes_overlay);
        context.amend(|record| record.target = Some(Target { goal, payload, changes_overlay }))?;
        if plan_is_short {
            return Err(Error::failed(
                "some nodes have a build of this version that the cache lacks, so they too must be given today's",
                "run the same command again, which now plans for that",
            ));
        }
        Ok(())
    }
}

fn target(context: &Context) -> Result<PackageSet> {
    let missing = || Error::failed("the state has no upgrade under way", "run the same command again");
    context.record().target.as_ref().map(|target| target.payload.clone()).ok_or_else(missing)
}

/// Nothing that runs is touched. containerd takes images only while it is the runtime, so on the way back to it they come later.
pub struct StagePackages;

impl Step for StagePackages {
    fn info(&self) -> Info {
        Info::changes("stage-packages", "stage the new packages on {node}").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let payload = &target(site.context)?;
        packages::unpack(site, payload).await?;
        if payload.crio.is_some() || site.facts.active_units.contains(payload.runtime_unit()) {
            let images = packages::images(&NodeView { payload, ..site.view()? }).collect();
            site.install_images(payload, images, None).await?;
        }
        Ok(())
    }
}

pub struct RetireRuntime;

impl Step for RetireRuntime {
    fn info(&self) -> Info {
        Info::changes("retire-runtime", "stop the old runtime on {node}, and pack its images").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let old = site.view()?.payload;
        site.context.amend(|record| record.place(&site.node).reach(Phase::Moving))?;
        let runtime = || old.runtime_unit().to_owned();
        let answers =
            site.agent.call(&EmptyRuntime { runtime: runtime(), socket: old.runtime_socket().into() }).await?.is_none();
        if answers || old.crio.is_some() {
            for image in old.pack_images(&site.agent).await? {
                task.warn(format!(
                    "the image {image} on {} could not be carried over, and will be pulled again",
                    site.node.name
                ));
            }
        }
        site.agent.call(&RemoveRuntime { runtime: runtime() }).await?;
        Ok(())
    }
}

pub struct SwitchPackages;

impl Step for SwitchPackages {
    fn info(&self) -> Info {
        Info::changes("switch-packages", "switch {node} to the new packages")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let payload = Some(target(context)?).filter(|payload| Some(payload) != context.record().payload.as_ref());
        context.forget_facts(node);
        context.amend(|record| {
            record.place(node).payload = payload;
            record.place(node).reach(Phase::Moving);
        })
    }
}

pub struct Uncordon;

impl Step for Uncordon {
    fn info(&self) -> Info {
        Info::changes("uncordon", "uncordon {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        drain::uncordon(context, node).await?;
        context.forget_facts(node);
        context.amend(|record| record.place(node).end_move())
    }
}

pub struct AdoptPackages;

impl Step for AdoptPackages {
    fn info(&self) -> Info {
        Info::changes("adopt-packages", "note in the state what the nodes now run")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        task.context.amend(ClusterState::adopt_target)
    }
}

pub struct Tidy;

impl Step for Tidy {
    fn info(&self) -> Info {
        Info::changes("tidy", "remove old packages from {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        let payload = site.view()?.payload;
        // A command that was killed while it drained a node may since have been taken back.
        drain::uncordon(site.context, &site.node).await?;
        let own = payload.images.iter().map(|image| image.on_node(site.record.registries.site.as_ref()));
        let kept = Vec::from_iter(own.chain(packages::extra_images(&site.record)));
        payload.prune_images(&site.agent, &kept).await?;
        site.agent
            .call(&node::RemoveOldPackages { current: payload.folders().into_iter().map(Into::into).collect() })
            .await?;
        site.context.forget_facts(&site.node);
        Ok(())
    }
}

pub struct EndRollout;

impl Step for EndRollout {
    fn info(&self) -> Info {
        Info::changes("end-rollout", "note in the state that the move is finished")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        task.context.amend(|record| record.target = None)
    }
}
