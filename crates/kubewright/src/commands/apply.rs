//! `apply`: one plan, or where the file leaves nodes out, one more for each of those.

use kw_lifecycle::{ClusterState, Environment, Error, Intent, Named, Operation, Step, with_left_out};
use kw_spec::{Cluster, ClusterName, Node};
use miette::Result;

use super::cluster_file::ClusterFile;
use super::operate;
use crate::cli::Apply;
use crate::ui::Ui;

/// With the record of its cluster, if that exists.
fn read(env: &Environment, mut file: ClusterFile) -> Result<(Cluster, Option<ClusterState>)> {
    let existing = env.whole_record(&file.read()?.name)?;
    // A file that names no version, runtime or naming asks for no change of it.
    if let Some(existing) = &existing {
        (file.surroundings.default_version, file.surroundings.default_runtime) = existing.version_and_runtime();
        (file.surroundings.naming, file.surroundings.default_name) =
            (existing.spec.naming, Some(existing.spec.name.clone()));
    }
    Ok((file.read()?, existing))
}

/// The cluster that a file is of, and the changes that applying it would make.
pub async fn differences(env: &Environment, file: ClusterFile) -> Result<(ClusterName, Vec<String>)> {
    let (wanted, existing) = read(env, file)?;
    let (both, left_out) = with_left_out(&existing.ok_or_else(|| Error::NoCluster(wanted.name.clone()))?, &wanted)?;
    let steps = Operation::prepare(env.clone(), &wanted.name, Intent::Apply(both.into()), true).await?.plan.steps;
    let changes = steps.into_iter().filter(Step::is_a_change).map(|step| step.description);
    Ok((wanted.name, changes.chain(left_out.iter().map(|node| format!("remove {}", node.title()))).collect()))
}

pub async fn run(ui: &Ui, env: Environment, Apply { file, which, how }: Apply) -> Result<()> {
    let (wanted, existing) = read(&env, ClusterFile::open(&file, which.given())?)?;
    let (name, applying) = (wanted.name.clone(), |spec: Cluster| Intent::Apply(spec.into()));
    let (mut consent, delete_data) = (how.consent(Named::Nothing), how.delete_data);
    let (both, left_out) = existing.map(|record| with_left_out(&record, &wanted)).transpose()?.unzip();
    let (Some(both), Some(left_out)) = (both, left_out.filter(|nodes| !nodes.is_empty())) else {
        return operate::show(ui, &operate::run_with(ui, env, &name, applying(wanted), how, &consent).await?, how);
    };

    let removal = |node: &Node| Intent::RemoveNode { node: node.name.to_string(), delete_data, forget: false };
    let mut intents: Vec<Intent> = [applying(both)].into_iter().chain(left_out.iter().map(removal)).collect();
    if !how.dry_run {
        // Whatever would be refused halfway is refused now.
        let mut losses = Vec::new();
        for intent in &intents {
            losses.extend_from_slice(Operation::prepare(env.clone(), &name, intent.clone(), true).await?.losses());
        }
        let names: Vec<String> = left_out.iter().map(Node::title).collect();
        ui.warn(&format!("the file leaves out {}", names.join(", ")));
        consent.check(&losses, &|| operate::ask(ui, &env, &name, &losses))?;
        // With --yes, each plan shows its own.
        consent.agreed = if how.yes { Vec::new() } else { losses };
    }
    let mut whole = operate::run_with(ui, env.clone(), &name, intents.remove(0), how, &consent).await?;
    consent.has_begun = !how.dry_run;
    for intent in intents {
        whole.then(operate::run_with(ui, env.clone(), &name, intent, how, &consent).await?);
    }
    if !how.dry_run {
        // A control plane that has gone may have published ports for all, which another container must now.
        whole.then(operate::run_with(ui, env, &name, applying(wanted), how, &consent).await?);
    }
    operate::show(ui, &whole, how)
}
