//! A host's firewall. A change is undone unless a fresh login still works afterwards.

use kw_cluster::render::{Change, Component};
use kw_cluster::{ClusterState, Error, Result, with_causes};
use kw_engine::{Downloads, Info, NodeSession, Step, Task};
use kw_host::{Command, File};
use kw_packages::Artifact;
use kw_spec::{Firewall, Node};

use super::SCRIPT;
use crate::hosts;

pub struct SetUpFirewall;

impl Step for SetUpFirewall {
    fn info(&self) -> Info {
        Info::changes("firewall", "set up the firewall of {node}")
    }

    fn needs(&self, _: &ClusterState, node: Option<&Node>) -> Result<Downloads> {
        let has_firewalld = node.is_some_and(|node| node.system.firewall == Some(Firewall::Firewalld));
        Ok(has_firewalld.then(|| vec![Artifact::HostPackages]))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let site = &task.session().await?;
        match set_up(site).await {
            Err(error) if site.node.system.ignore_firewall_error == Some(true) => {
                task.warn(format!(
                    "{} goes on without its firewall, as `ignoreFirewallError` allows: {}",
                    site.node.title(),
                    with_causes(&error)
                ));
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// If we are cut off, the host undoes the change by itself after this long.
const UNDO_AFTER_SECONDS: u64 = 90;
const UNDO_TIMER: &str = "kubewright-undo-firewall";

pub fn script(verb: &str) -> Command {
    Command::new("sh").args([SCRIPT, verb])
}

async fn set_up(site: &NodeSession<'_>) -> Result<()> {
    let view = site.view()?;
    let components = super::components(&view);
    let changed: Vec<&Component> =
        components.iter().filter(|component| component.change(&site.facts) != Change::None).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let mut files: Vec<File> = components.iter().flat_map(|component| component.files.clone()).collect();
    // A script that works is left alone. A new one needs an agent that knows the firewall.
    if site.needs(&components[0]) {
        site.agent.prepare().await?;
    } else {
        files.retain(|file| file.path != SCRIPT);
    }
    site.host.write(&files).await?;
    // Only new rules can lock us out. A change of members opens and closes nothing that we use.
    if !site.needs(&components[0]) {
        site.host.run(&script("members")).await?;
    } else if super::kind(&view) != Firewall::None {
        apply_guarded(site, super::kind(&view) == Firewall::Firewalld && !site.facts.has_firewalld).await?;
    } else {
        site.host.run(&script("apply")).await?;
    }
    if site.needs(&components[0]) {
        site.host.run(&script("keep")).await?;
    }
    site.activate(&changed).await?;
    site.mark(&changed).await
}

async fn apply_guarded(site: &NodeSession<'_>, install_firewalld: bool) -> Result<()> {
    if install_firewalld {
        // Some packages start it at once, so the way in for SSH must be there first.
        site.host.run(&script("stage")).await?;
        hosts::install_package(&site.agent, "firewalld").await?;
    }
    let disarm = Command::new("systemctl").args(["stop", &format!("{UNDO_TIMER}.timer")]);
    let _ = site.host.run(&disarm).await;
    let seconds = site.context.env.wait("the firewall", UNDO_AFTER_SECONDS).seconds();
    let arm = Command::new("systemd-run").args([
        "--quiet",
        "--collect",
        "--unit",
        UNDO_TIMER,
        "--timer-property=AccuracySec=1s",
    ]);
    site.host.run(&arm.arg(format!("--on-active={seconds}")).args(["/bin/sh", SCRIPT, "rollback"])).await?;

    let outcome = match site.host.run(&script("apply")).await {
        Err(error) => Err(error.into()),
        Ok(_) => site.host.check_way_in().await.map_err(|error| {
            Error::failed(
                format!("with the firewall on, a fresh SSH login failed, so it was undone: {error}"),
                "open the port that SSH arrives on with `system.openPorts`, or look at the host's own rules",
            )
        }),
    };
    if outcome.is_err() && site.host.run(&script("rollback")).await.is_err() {
        // The timer stays, to try again.
        return outcome;
    }
    site.host.run(&disarm).await?;
    outcome
}
