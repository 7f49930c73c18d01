//! `apply`, and what it would change.

use kw_cluster::Environment;
use kw_spec::{Cluster, ClusterName};
use miette::Result;

use super::cluster_file::ClusterFile;
use super::operate::operate;
use crate::cli::Apply;
use crate::ui::Ui;

fn read(env: &Environment, mut file: ClusterFile) -> Result<Cluster> {
    // A file that names no runtime or naming asks for no change of it.
    if let Some(existing) = env.whole_state(&file.read()?.name)? {
        file.surroundings.default_runtime = existing.goal().runtime;
        (file.surroundings.naming, file.surroundings.default_name) = (existing.spec.naming, Some(existing.spec.name));
    }
    file.read()
}

/// The cluster that a file is of, and the changes that applying it would make.
pub async fn differences(env: &Environment, file: ClusterFile) -> Result<(ClusterName, Vec<String>)> {
    let spec = read(env, file)?;
    Ok((spec.name.clone(), kw_workflows::differences(env, &spec).await?))
}

pub async fn run(ui: &Ui, env: Environment, Apply { file, which, how }: Apply) -> Result<()> {
    let spec = read(&env, ClusterFile::open(&file, which.given())?)?;
    operate(ui, env, &spec.name.clone(), &kw_workflows::Apply { spec, delete_data: how.delete_data }, how).await
}
