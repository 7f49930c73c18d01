//! Adding and ending NFS exports, and adding a StorageClass. Each is a change of the cluster's file.

use kw_features::storage::Serving;
use kw_spec::{ClassName, Export, HostName, NfsClass};

use crate::make;
use crate::prelude::*;
use crate::scope::Scope;
use crate::workflow::{Draft, Prepared, Workflow};

pub struct CreateExport(pub Export);

#[async_trait(?Send)]
impl Workflow for CreateExport {
    fn command(&self) -> &'static str {
        "create export"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let add = |spec: &mut Cluster| {
            spec.storage.exports = vec![self.0.clone()];
            Ok(spec.check()?)
        };
        let context = make::edit(draft, add).await?;
        insist_on_exports(&mut draft.plan, &storage::export_host(&context.state(), &self.0.host));
        let clients = storage::nfs_clients(&context).await;
        draft.plan.notices.extend(clients.fault().map(|fault| match clients.are_none {
            true => format!("{fault}. Only other clients (--clients) can use this export; {}", clients.alternative()),
            false => fault,
        }));
        Ok(Some(context))
    }
}

/// It ends only once a PVC of the StorageClass has been bound.
pub struct InstallClass(pub NfsClass);

#[async_trait(?Send)]
impl Workflow for InstallClass {
    fn command(&self) -> &'static str {
        "install csi"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let add = |spec: &mut Cluster| {
            spec.storage.classes = vec![self.0.clone()];
            Ok(spec.check()?)
        };
        let context = make::edit(draft, add).await?;
        let clients = storage::nfs_clients(&context).await;
        match clients.fault() {
            Some(fault) if clients.are_none => return Err(Error::failed(fault, clients.alternative())),
            fault => draft.plan.notices.extend(fault),
        }
        insist_on_class(&mut draft.plan, self.0.name.clone());
        Ok(Some(context))
    }

    fn summary(&self, _: &ClusterState, took: &str) -> String {
        format!("PVCs of StorageClass {} get a directory in {}:{} ({took})", self.0.name, self.0.server, self.0.share)
    }
}

pub struct DeleteExport {
    pub export: storage::Listed,
    /// Even if volumes use it.
    pub force: bool,
}

#[async_trait(?Send)]
impl Workflow for DeleteExport {
    fn command(&self) -> &'static str {
        "delete export"
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let context = draft.open().await?;
        let Self { export: doomed, force } = self;
        let mut state = ClusterState::clone(&context.state());
        state.check_finished()?;
        state.spec.storage.exports.retain(|export| (&export.host, &export.path) != (&doomed.host, &doomed.path));
        context.amend(|kept| *kept = state)?;
        make::converge(draft, &context, Scope::All).await?;
        let users = if *force { Vec::new() } else { storage::volumes_in(&context, doomed).await? };
        if !users.is_empty() {
            return Err(Error::refused(
                format!("{} is in use by {}, whose pods would hang", doomed.path, users.join(", ")),
                "delete those first, or add --force",
            ));
        }
        if !force {
            insist_on_exports(&mut draft.plan, &doomed.host);
        }
        Ok(Some(context))
    }

    fn summary(&self, _: &ClusterState, took: &str) -> String {
        format!("{} is no longer exported, and its data is still there ({took})", self.export.path)
    }
}

fn insist_on_class(plan: &mut Plan, class: ClassName) {
    let tried =
        plan.steps.iter_mut().find(|step| step.get::<storage::ProveClass>().is_some_and(|own| own.class == class));
    let required = storage::ProveClass { class, is_required: true };
    match tried {
        Some(step) => step.action = required.into(),
        None => plan.then(Plan::of(required)),
    }
}

fn insist_on_exports(plan: &mut Plan, host: &HostName) {
    for step in plan.steps.iter_mut().filter(|step| step.get::<storage::SetExports>().is_some_and(|own| own.0 == *host))
    {
        step.action = storage::SetExports(host.clone(), Serving::Insist).into();
    }
}
