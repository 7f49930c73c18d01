//! A host's firewall. A change is undone unless a fresh login still works afterwards.

use kw_cluster::render::Change;
use kw_spec::Firewall;

use super::SCRIPT;
use crate::hosts;
use crate::prelude::*;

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
        let session = &task.session().await?;
        match set_up(session).await {
            Err(error) if session.node.system.ignore_firewall_error == Some(true) => {
                task.warn(format!(
                    "{} goes on without its firewall, as `ignoreFirewallError` allows: {}",
                    session.node.title(),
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

async fn set_up(session: &NodeSession<'_>) -> Result<()> {
    let view = session.view()?;
    let components = super::components(&view);
    let changed: Vec<&Component> =
        components.iter().filter(|component| component.change(&session.facts) != Change::None).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let mut files: Vec<File> = components.iter().flat_map(|component| component.files.clone()).collect();
    // A script that works is left alone. A new one needs an agent that knows the firewall.
    if session.needs(&components[0]) {
        session.agent.prepare().await?;
    } else {
        files.retain(|file| file.path != SCRIPT);
    }
    session.host.write(&files).await?;
    // Only new rules can lock us out. A change of members opens and closes nothing that we use.
    if !session.needs(&components[0]) {
        session.host.run(&script("members")).await?;
    } else if super::kind(&view) != Firewall::None {
        apply_guarded(session, super::kind(&view) == Firewall::Firewalld && !session.facts.has_firewalld).await?;
    } else {
        session.host.run(&script("apply")).await?;
    }
    if session.needs(&components[0]) {
        session.host.run(&script("keep")).await?;
    }
    session.activate(&changed).await?;
    session.write_checksums(&changed).await
}

async fn apply_guarded(session: &NodeSession<'_>, install_firewalld: bool) -> Result<()> {
    if install_firewalld {
        // Some packages start it at once, so the way in for SSH must be there first.
        session.host.run(&script("stage")).await?;
        hosts::install_package(&*session.host, &session.agent.cache, session.agent.architecture, "firewalld").await?;
    }
    let disarm = Command::new("systemctl").args(["stop", &format!("{UNDO_TIMER}.timer")]);
    let _ = session.host.run(&disarm).await;
    let seconds = session.context.env.wait("the firewall", UNDO_AFTER_SECONDS).seconds();
    let arm = Command::new("systemd-run").args([
        "--quiet",
        "--collect",
        "--unit",
        UNDO_TIMER,
        "--timer-property=AccuracySec=1s",
    ]);
    session.host.run(&arm.arg(format!("--on-active={seconds}")).args(["/bin/sh", SCRIPT, "rollback"])).await?;

    let outcome = match session.host.run(&script("apply")).await {
        Err(error) => Err(error.into()),
        Ok(_) => session.host.check_way_in().await.map_err(|error| {
            Error::failed(
                format!("with the firewall on, a fresh SSH login failed, so it was undone: {error}"),
                "open the port that SSH arrives on with `system.openPorts`, or look at the host's own rules",
            )
        }),
    };
    if outcome.is_err() && session.host.run(&script("rollback")).await.is_err() {
        // The timer stays, to try again.
        return outcome;
    }
    session.host.run(&disarm).await?;
    outcome
}
