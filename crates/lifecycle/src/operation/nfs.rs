//! Preparing to add and end exports, and to add a class. Each is a change of the cluster's file.

use k8s_openapi::api::core::v1::PersistentVolume;
use kw_spec::{ClusterName, Export, NfsClass};

use super::Operation;
use super::make::finished;
use crate::exports::Listed;
use crate::{ClusterState, Context, Environment, Error, Result, observe, plan, resolve};

impl Operation {
    pub(super) async fn create_export(
        &mut self,
        env: Environment,
        name: &ClusterName,
        export: Export,
    ) -> Result<Context> {
        let mut spec = finished(&env, name)?.spec;
        spec.storage.exports = vec![export.clone()];
        spec.check()?;
        let context = self.make(env, spec).await?;
        plan::insist_on_exports(&mut self.plan, &resolve::export_host(&context.record(), &export.host));
        let clients = context.nfs_clients_among_reached().await;
        self.plan.notices.extend(clients.fault().map(|fault| match clients.are_none {
            true => format!("{fault}. Only other clients (--clients) can use this export; {}", clients.alternative()),
            false => fault,
        }));
        Ok(context)
    }

    /// It ends only once a claim of the class has been bound.
    pub(super) async fn install_class(
        &mut self,
        env: Environment,
        name: &ClusterName,
        class: NfsClass,
    ) -> Result<Context> {
        let mut spec = finished(&env, name)?.spec;
        let class_name = class.name.clone();
        spec.storage.classes = vec![class];
        spec.check()?;
        let context = self.make(env, spec).await?;
        let clients = context.nfs_clients_among_reached().await;
        match clients.fault() {
            Some(fault) if clients.are_none => return Err(Error::failed(fault, clients.alternative())),
            fault => self.plan.notices.extend(fault),
        }
        plan::insist_on_class(&mut self.plan, class_name);
        Ok(context)
    }

    pub(super) async fn delete_export(&mut self, context: Context, doomed: &Listed, force: bool) -> Result<Context> {
        let mut record = ClusterState::clone(&context.record());
        record.check_finished()?;
        record.spec.storage.exports.retain(|export| (&export.host, &export.path) != (&doomed.host, &doomed.path));
        context.amend(|kept| *kept = record)?;
        let context = self.converge(context, None).await?;
        let users = if force { Vec::new() } else { volumes_in(&context, doomed).await? };
        if !users.is_empty() {
            return Err(Error::refused(
                format!("{} is in use by {}, whose pods would hang", doomed.path, users.join(", ")),
                "delete those first, or add --force",
            ));
        }
        if !force {
            plan::insist_on_exports(&mut self.plan, &doomed.host);
        }
        Ok(context)
    }
}

async fn volumes_in(context: &Context, export: &Listed) -> Result<Vec<String>> {
    let is_in = |volume: &&PersistentVolume| {
        let spec = volume.spec.as_ref();
        let plain = spec.and_then(|spec| spec.nfs.as_ref()).map(|nfs| (&nfs.server, &nfs.path));
        let attributes = spec.and_then(|spec| spec.csi.as_ref()?.volume_attributes.as_ref());
        plain.or(attributes.and_then(|all| all.get("server").zip(all.get("share")))).is_some_and(|(server, path)| {
            [export.server.to_string(), export.host.to_string()].contains(server) && export.path.holds(path)
        })
    };
    let all = observe::all_volumes(&context.api()?).await?;
    Ok(all.iter().filter(is_in).map(observe::volume_title).collect())
}
