//! The store's packages, which LIMA calls maintenance packages.

use kw_host::Provider;
use kw_lifecycle::{Environment, Error};
use kw_packages::{Architecture, Builder, Catalog, Holding, Supply};
use kw_spec::Version;
use miette::Result;

use crate::cli::Output;
use crate::exit;
use crate::ui::{Ui, count, table};

/// Returns the exit status.
pub async fn list(ui: &Ui, env: &Environment, verify: bool, output: Output) -> Result<i32> {
    let damaged = if verify { env.store.verify().await? } else { Vec::new() };
    for digest in &damaged {
        ui.warn(&format!(
            "the store's file {digest} was damaged, and is thrown out; pull or import what lacks it again"
        ));
    }
    let holdings = env.store.holdings();
    let row = |Holding { software, version, architecture, status, package }: &Holding| {
        [software.to_string(), version.to_string(), architecture.to_string(), status.to_string(), package.clone()]
    };
    ui.report(output, &holdings, || {
        table(["SOFTWARE", "VERSION", "ARCHITECTURE", "STATUS", "PACKAGE"], holdings.iter().map(row))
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

pub async fn pull(ui: &Ui, env: &Environment, packages: &[String]) -> Result<()> {
    let mut versions = Vec::new();
    for package in packages {
        match meaning(package)? {
            Wanted::Kubernetes(version) => versions.push(version),
            Wanted::Nothing(reason) => ui.warn(&format!("{package} is skipped: {reason}")),
        }
    }
    if versions.is_empty() {
        return Ok(());
    }
    let builder = Builder::if_any(&env.home.root().display().to_string()).await;
    let machine = match &builder {
        Some(builder) => builder.engine.survey(&builder.owner).await?.architecture,
        None => std::env::consts::ARCH.to_owned(),
    };
    let architecture = Architecture::of_machine(&machine)?;
    for version in versions {
        let supply = Supply { store: env.store.clone(), builder: builder.clone(), progress: ui.progress_line() };
        supply.fill(version, architecture).await?;
        match supply.kubectl(version).await {
            Err(missing @ kw_packages::Error::NoBuild { .. }) => ui.warn(&missing.to_string()),
            other => drop(other?),
        }
        drop(supply);
        ui.tell(&format!("the store has Kubernetes {version} for {architecture}"));
    }
    Ok(())
}

enum Wanted {
    Kubernetes(Version),
    /// One of LIMA's that we do not need, and why.
    Nothing(&'static str),
}

fn meaning(package: &str) -> Result<Wanted> {
    let catalog = Catalog::builtin();
    let (name, version) = package.split_once(':').map_or((package, None), |(name, version)| (name, Some(version)));
    let (of_lima, name) = name.strip_prefix("lima/").map_or((false, name), |name| (true, name));
    let name = name.to_lowercase();
    let is = |stems: &[&str]| stems.iter().any(|stem| name.starts_with(stem));
    Ok(match version {
        None if name == "kubernetes" => Wanted::Kubernetes(catalog.default_kubernetes),
        Some(version) if name == "kubernetes" => {
            let hint = format!("write it as `kubernetes:{}`", catalog.default_kubernetes);
            let version = version.parse().map_err(|error: kw_spec::Invalid| Error::usage(error.to_string(), hint))?;
            catalog.check(version).map(|()| Wanted::Kubernetes(version))?
        }
        _ if is(&["crio", "cri-o"]) => {
            return Err(
                Error::usage("CRI-O cannot be pulled", "get its bundle, and run `kubewright import FILE`").into()
            );
        }
        _ if of_lima && is(&["docker", "podman"]) => {
            Wanted::Nothing("nodes run containerd or CRI-O, and kubewright needs no container of its own")
        }
        _ if of_lima && is(&["containerd", "kube", "haproxy", "cni"]) => {
            Wanted::Nothing("it comes with each Kubernetes version")
        }
        _ => {
            return Err(Error::usage(
                format!("there is no package {package}"),
                "`kubewright get maintenance` lists them",
            )
            .into());
        }
    })
}
