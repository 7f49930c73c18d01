//! Filling the store.

use kw_host::Provider;
use kw_lifecycle::{Environment, Error};
use kw_packages::{Architecture, Builder, Catalog, Supply};
use kw_spec::Version;
use miette::Result;

use crate::ui::Ui;

pub async fn run(ui: &Ui, env: &Environment, packages: &[String]) -> Result<()> {
    let versions = packages.iter().map(|package| version_of(package)).collect::<Result<Vec<_>>>()?;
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

fn version_of(package: &str) -> Result<Version> {
    let catalog = Catalog::builtin();
    let hint = format!("write `kubernetes`, or with a version, `kubernetes:{}`", catalog.default_kubernetes);
    let version = match package.split_once(':') {
        None if package == "kubernetes" => catalog.default_kubernetes,
        Some(("kubernetes", version)) => {
            version.parse().map_err(|error: kw_spec::Invalid| Error::usage(error.to_string(), hint))?
        }
        _ => return Err(Error::usage(format!("there is no package {package}"), hint).into()),
    };
    catalog.check(version)?;
    Ok(version)
}
