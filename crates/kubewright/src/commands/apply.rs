//! `apply`: one plan, or where the file leaves nodes out, one more for each of those.

use kw_lifecycle::{Environment, Error, Intent, Operation, Record, with_left_out};
use kw_spec::{Cluster, Node};
use miette::Result;

use super::files::ClusterFile;
use super::operate::{self, Consent};
use crate::cli::Apply;
use crate::ui::{self, Ui};

pub async fn run(ui: &Ui, env: Environment, Apply { file, which, yes, delete_data, how }: Apply) -> Result<()> {
    let mut file = ClusterFile::open(&file, which.given())?;
    let existing = env.home.cluster(&file.read()?.name).record::<Record>()?;
    // A file that names no version, runtime or naming asks for no change of it.
    if let Some(existing) = &existing {
        (file.surroundings.default_version, file.surroundings.default_runtime) = existing.version_and_runtime();
        (file.surroundings.naming, file.surroundings.default_name) =
            (existing.spec.naming, Some(existing.spec.name.clone()));
    }
    let wanted = file.read()?;
    let (name, applying) = (wanted.name.clone(), |spec: Cluster| Intent::Apply(spec.into()));
    let consent = if yes { Consent::Given } else { Consent::Ask };
    let (both, left_out) = existing.map(|record| with_left_out(&record, &wanted)).transpose()?.unzip();
    let (Some(both), Some(left_out)) = (both, left_out.filter(|nodes| !nodes.is_empty())) else {
        return operate::show(ui, &operate::run_with(ui, env, &name, applying(wanted), how, consent).await?, how);
    };

    let removal = |node: &Node| Intent::RemoveNode { node: node.name.to_string(), delete_data, forget: false };
    let mut intents: Vec<Intent> = [applying(both)].into_iter().chain(left_out.iter().map(removal)).collect();
    if !how.dry_run {
        // Whatever would be refused halfway is refused now.
        let mut losses = Vec::new();
        for intent in &intents {
            losses.extend(Operation::prepare(env.clone(), &name, intent.clone(), true).await?.losses);
        }
        let hosts: Vec<String> = left_out.iter().filter(|node| node.host.is_some()).map(Node::title).collect();
        losses.extend(hosts.iter().map(|host| format!("the file leaves out {host}, which is to be drained and reset")));
        losses.iter().for_each(|loss| ui.warn(loss));
        if !yes && !ui::agrees("go on").unwrap_or(hosts.is_empty()) {
            let names: Vec<String> = left_out.iter().map(Node::title).collect();
            let message = format!("nothing was changed, since the file leaves out {}", names.join(", "));
            return Err(
                Error::refused(message, "list every node that is to stay, or add --yes to remove the others").into()
            );
        }
    }
    let known = if how.dry_run { Consent::Given } else { Consent::Informed };
    let mut whole = operate::run_with(ui, env.clone(), &name, intents.remove(0), how, known).await?;
    for intent in intents {
        whole.then(operate::run_with(ui, env.clone(), &name, intent, how, known).await?);
    }
    if !how.dry_run {
        // A control plane that has gone may have published ports for all, which another container must now.
        whole.then(operate::run_with(ui, env, &name, applying(wanted), how, consent).await?);
    }
    operate::show(ui, &whole, how)
}
