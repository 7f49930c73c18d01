//! The store's packages, which LIMA calls maintenance packages.

use kw_lifecycle::{Environment, Error};
use kw_packages::{Architecture, Builder, Catalog, Holding, Manifest, Order, Supply, Upstream};
use kw_spec::{Plugin, Version};
use miette::Result;

use crate::cli::{Output, PullMaintenance};
use crate::exit;
use crate::ui::{Ui, count, table};

/// For work that is no one cluster's.
pub async fn supply(ui: &Ui, env: &Environment) -> Supply {
    let builder = Builder::if_any(&env.home.root().display().to_string()).await;
    Supply { store: env.store.clone(), builder, registries: Default::default(), progress: ui.progress_line() }
}

/// The one that was `given`, or else the engine's, or else this machine's.
pub async fn own_architecture(given: Option<Architecture>, supply: &Supply) -> Result<Architecture> {
    Ok(match (given, &supply.builder) {
        (Some(given), _) => given,
        (None, Some(builder)) => builder.architecture().await?,
        (None, None) => Architecture::of_machine(std::env::consts::ARCH)?,
    })
}

/// Returns the exit status.
pub async fn list(ui: &Ui, env: &Environment, verify: bool, output: Output) -> Result<i32> {
    let damaged = if verify { env.store.verify().await? } else { Vec::new() };
    for digest in &damaged {
        ui.warn(&format!(
            "the store's file {digest} was damaged, and is thrown out; pull or import what lacks it again"
        ));
    }
    let holdings = env.store.holdings();
    let row = |Holding { software, version, architecture, source, status, package }: &Holding| {
        [
            software.to_string(),
            version.to_string(),
            architecture.to_string(),
            source.to_string(),
            status.to_string(),
            package.clone(),
        ]
    };
    ui.report(output, &holdings, || {
        table(["SOFTWARE", "VERSION", "ARCHITECTURE", "SOURCE", "STATUS", "PACKAGE"], holdings.iter().map(row))
    })?;
    Ok(if damaged.is_empty() { exit::DONE } else { exit::FAULT_FOUND })
}

/// A record that cannot be read stops it, since nothing then says what that cluster needs.
pub fn prune(ui: &Ui, env: &Environment, dry_run: bool, output: Output) -> Result<()> {
    let needs = env.home.clusters()?.into_iter().map(|name| Ok(env.record(&name)?.needs_of_the_store()));
    let pruned = env.store.prune(&needs.collect::<Result<Vec<_>>>()?, dry_run)?;
    let verb = if dry_run { "would remove" } else { "removed" };
    ui.tell(&format!("{verb} {}, of {}", count(pruned.files, "file"), indicatif::HumanBytes(pruned.bytes)));
    ui.report(output, &pruned, String::new)
}

pub async fn pull(
    ui: &Ui,
    env: &Environment,
    PullMaintenance { packages, source, architecture }: PullMaintenance,
) -> Result<()> {
    let wanted = packages.iter().map(|package| meaning(package)).collect::<Result<Vec<_>>>()?;
    for (package, wanted) in packages.iter().zip(wanted) {
        let supply = supply(ui, env).await;
        let (nodes, own) = (own_architecture(architecture, &supply).await?, own_architecture(None, &supply).await?);
        let what = match wanted {
            Wanted::Kubernetes(version) => {
                let order = Order::new(version, nodes, source.unwrap_or_default())?;
                // Only the engine's own processor can have local nodes.
                let base = async { if nodes == own { supply.fill_node_base(nodes).await } else { Ok(()) } };
                supply.check_reach(&[kw_packages::Want::Payload(order)], nodes).await?;
                let (payload, base) = futures::join!(supply.fill(order), base);
                payload.and(base)?;
                supply.kubectl(version, order.source).await?;
                format!("Kubernetes {version}")
            }
            Wanted::Crio(version) => supply.pull_crio(version, nodes).await.map(|_| format!("CRI-O {version}"))?,
            Wanted::Overlay(manifests) => {
                let releases: Vec<_> =
                    manifests.iter().map(|own| format!("{} {}", own.project.name(), own.version)).collect();
                supply.overlay(manifests, nodes).await.map(|_| releases.join(" and "))?
            }
            Wanted::Nothing(reason) => {
                ui.warn(&format!("{package} is skipped: {reason}"));
                continue;
            }
        };
        drop(supply);
        ui.tell(&format!("the store has {what} for {nodes}"));
    }
    Ok(())
}

enum Wanted {
    Kubernetes(Version),
    Crio(Version),
    Overlay(Vec<Manifest>),
    /// One that we do not need, and why.
    Nothing(&'static str),
}

fn meaning(package: &str) -> Result<Wanted> {
    let (usual, upstream) = (Catalog::builtin().default_kubernetes, Upstream::builtin());
    let (name, version) = package.split_once(':').map_or((package, None), |(name, version)| (name, Some(version)));
    let (of_lima, name) = name.strip_prefix("lima/").map_or((false, name), |name| (true, name));
    let name = name.to_lowercase();
    let is = |stems: &[&str]| stems.iter().any(|stem| name.starts_with(stem));
    let number = || {
        let parsed = version.map(str::parse::<Version>).transpose();
        parsed.map_err(|error| Error::usage(error.to_string(), "`kubewright get maintenance` lists the packages"))
    };
    let unknown = || Error::usage(format!("there is no package {package}"), "`kubewright get maintenance` lists them");
    let pinned =
        upstream.all_manifests().iter().find(|own| package == format!("{}:{}", own.project.name(), own.version));
    Ok(match (pinned, package.parse::<Plugin>()) {
        (Some(manifest), _) => Wanted::Overlay(vec![manifest.clone()]),
        (_, Ok(plugin)) if plugin.is_third_party() => Wanted::Overlay(upstream.manifests(plugin, usual)),
        (_, Ok(Plugin::Builtin)) => Wanted::Nothing("it comes with each Kubernetes version"),
        _ if name == "kubernetes" => {
            let version = number()?.unwrap_or(usual);
            upstream.check(version).map(|()| Wanted::Kubernetes(version))?
        }
        _ if is(&["crio", "cri-o"]) => Wanted::Crio(number()?.or(upstream.crio_for(usual)).ok_or_else(unknown)?),
        _ if of_lima && is(&["docker", "podman"]) => {
            Wanted::Nothing("nodes run containerd or CRI-O, and kubewright needs no container of its own")
        }
        _ if of_lima && is(&["containerd", "kube", "haproxy", "cni"]) => {
            Wanted::Nothing("it comes with each Kubernetes version")
        }
        _ => return Err(unknown().into()),
    })
}
