//! Writing static pods' manifests: with the operator's edits kept, and seen through to the pods' restart.
//!
//! Our own copies stay out of the kubelet's directory, where they would be pods too.

use kw_agent::node::WatchStaticPods;
use kw_cluster::evidence::with_evidence;
use kw_cluster::render::{Merged, drops_encryption, merge_pod};
use kw_spec::yaml;

use super::manifests::{BASE, LIVE, Manifests, Texts, parse_pod};
use super::overrides::ControlPlaneOverrides;
use super::readiness;
use crate::prelude::*;

const PREVIOUS: &str = "/etc/kubewright/previous";
/// How a `previous` file's name starts when it is the base's and not the manifest's.
const OF_BASE: &str = "base-";

/// What kubeadm has just generated, with the edits of this node, or else of `inherited`.
pub fn merge_manifests(found: &Manifests, inherited: &ControlPlaneOverrides, session: &NodeSession) -> Result<Texts> {
    let merge = |(name, new): (&String, &String)| {
        let (base, live) = match found.live.get(name) {
            Some(live) => (found.base.get(name), Some(live)),
            None => (inherited.base.get(name), inherited.live.get(name)),
        };
        let Some(text) = live else { return Ok((name.clone(), new.clone())) };
        let (base, live, ours) =
            (base.map(|base| parse_pod(name, base)).transpose()?, parse_pod(name, text)?, parse_pod(name, new)?);
        let Merged { result, mut overruled } = merge_pod(base.as_ref(), &live, &ours);
        // Each member of etcd has its own, and it counts only at the first start.
        overruled.retain(|place| place != "--initial-cluster");
        let names_one = session.state.spec.api.args.keys().any(|flag| flag.as_str() == "encryption-provider-config");
        if drops_encryption(&live, &result, names_one) {
            return Err(Error::DropsEncryption(session.node.name.clone()));
        }
        if !overruled.is_empty() && base.is_some() {
            session.task.warn(format!(
                "in {name} on {}, kubewright's new values replace your edits of {}",
                session.node.name,
                overruled.join(", ")
            ));
        }
        let text = if result == live {
            text.clone()
        } else if result == ours {
            new.clone()
        } else {
            yaml::to_string(&result)
        };
        Ok((name.clone(), text))
    };
    found.new.iter().map(merge).collect()
}

pub fn edit_manifest(name: &str, text: &mut String, change: impl FnOnce(&mut Value)) -> Result<()> {
    let (before, mut pod) = (parse_pod(name, text)?, parse_pod(name, text)?);
    change(&mut pod);
    if pod != before {
        *text = yaml::to_string(&pod);
    }
    Ok(())
}

/// Puts `wanted` in place. Where pods run already, this ends only once the new ones have started, so
/// that no health check takes an old one for them. Where the API server worked before, it must work
/// again, or the change is taken back.
pub async fn install_manifests(
    session: &NodeSession<'_>,
    found: &Manifests,
    wanted: &Texts,
    mut files: Vec<File>,
) -> Result<()> {
    let at = |dir: &str, name: &str, text: &str| File::private(format!("{dir}/{name}"), text);
    let changed: Vec<&String> = wanted.keys().filter(|name| found.live.get(*name) != wanted.get(*name)).collect();
    let replaced: Vec<&String> = changed.iter().copied().filter(|name| found.live.contains_key(*name)).collect();
    let restarts = !replaced.is_empty() || !found.pending.is_empty();
    if restarts {
        found.check_for_twins(&session.node.title())?;
    }

    let mut previous = found.previous.clone();
    if !replaced.is_empty() && previous.is_empty() && session.context.api_is_ready_on(&session.node).await {
        previous.extend(replaced.iter().map(|name| ((*name).clone(), found.live[*name].clone())));
        previous.extend(
            replaced.iter().filter_map(|name| Some((format!("{OF_BASE}{name}"), found.base.get(*name)?.clone()))),
        );
        files.extend(previous.iter().map(|(name, text)| at(PREVIOUS, name, text)));
    }
    if !replaced.is_empty() {
        session.agent.call(&WatchStaticPods::Begin(replaced.into_iter().cloned().collect())).await?;
    }
    files.extend(changed.iter().map(|name| at(LIVE, name, &wanted[*name])));
    files.extend(found.new.iter().map(|(name, text)| at(BASE, name, text)));
    session.host.write(&files).await?;
    if !restarts && previous.is_empty() {
        return Ok(());
    }

    let Err(failure) = see_through(session, !previous.is_empty()).await else { return Ok(()) };
    // A host that went away says nothing about the change.
    if previous.is_empty() || !matches!(failure, Error::Timeout { .. } | Error::Failed { .. }) {
        return Err(failure);
    }
    let back = previous.iter().map(|(name, text)| match name.strip_prefix(OF_BASE) {
        Some(name) => at(BASE, name, text),
        None => at(LIVE, name, text),
    });
    let manifests = previous.keys().filter(|name| !name.starts_with(OF_BASE));
    session.agent.call(&WatchStaticPods::Begin(manifests.cloned().collect())).await?;
    session.host.write(&back.collect::<Vec<_>>()).await?;
    see_through(session, true).await?;
    Err(Error::RolledBack(format!("the change was rolled back, because {failure}")))
}

async fn see_through(session: &NodeSession<'_>, must_work: bool) -> Result<()> {
    let wait = session.context.env.wait("the kubelet to take up the new manifests", 180);
    let started = wait.on(session.agent.call(&WatchStaticPods::AwaitStart)).await;
    let kubelet_runs = with_evidence(session.context, &session.node, started).await??.is_none();
    if must_work && kubelet_runs {
        let crashed = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if let Ok(Some(said)) = session.agent.call(&WatchStaticPods::FindCrash).await {
                    return Error::failed(said.trim_end(), "");
                }
            }
        };
        tokio::select! {
            ready = readiness::await_ready(session.context, &session.node) => ready?,
            crashed = crashed => return Err(crashed),
        }
    }
    session.agent.call(&WatchStaticPods::Done).await?;
    Ok(())
}
