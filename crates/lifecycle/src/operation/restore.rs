//! Preparing a restore: whose backup it is, and which nodes there still are to put it on.

use std::sync::Arc;

use futures::future::join_all;
use kw_host::Provider;
use kw_host::docker::Engine;
use kw_spec::{Cluster, Node, Role};

use super::Operation;
use crate::backup::Restoring;
use crate::observe::manifests::{self, ETCD};
use crate::pki::Secrets;
use crate::record::masks;
use crate::render::{etcd, kubeadm, machines};
use crate::{
    Backup, ClusterState, Context, Environment, Error, Result, Stage, kubeconfig, observe, preflight, resolve,
};

impl Operation {
    pub(super) async fn restore(
        &mut self,
        env: Environment,
        backup: Arc<Backup>,
        onto: Option<Cluster>,
        is_undo: bool,
    ) -> Result<Context> {
        let folder = env.home.cluster(backup.cluster());
        let existing: Option<ClusterState> = folder.record()?;
        let is_known = existing.is_some();
        let mut record = match existing {
            Some(record) => check_identity(&record, &backup.contents.record).map(|()| record)?,
            None => kubeconfig::check(&env).map(|()| from_backup(&backup))?,
        };
        // The record stays this machine's, and so do the passwords and proxy settings that go with it.
        let saved = backup.contents.secrets.clone();
        let own = folder.secrets::<Secrets>().ok().filter(|_| is_known);
        let mut secrets = own.map_or(saved.clone(), |own| own.or(saved)).with_new_admin()?;
        record.unseal(|| Ok(&secrets))?;
        self.before = is_known.then(|| record.clone());
        check_data_directory(&record, &backup)?;

        let mut spec = record.spec.clone();
        if let Some(mut wanted) = onto {
            secrets.take_passwords(&mut wanted);
            masks::unmask(&mut wanted, Some(&record), &secrets)?;
            resolve::carry_over(&record, &mut wanted);
            (wanted.kubernetes_version, wanted.runtime) = (spec.kubernetes_version, spec.runtime);
            resolve::check_support(&wanted)?;
            resolve::check_fixed(&spec, &wanted)?;
            resolve::check_etcd_stays(&record, &wanted)?;
            spec = wanted;
        }
        // What the file says of a node that stays counts, but the node must be the same one.
        let stays = |node: &Node| {
            spec.node(&node.name).filter(|new| !new.unnamed && (&new.host, new.role) == (&node.host, node.role))
        };
        for gone in
            record.spec.nodes.iter().chain(&record.leaving).filter(|node| stays(node).is_none() && node.host.is_some())
        {
            self.plan
                .notices
                .push(format!("{} is no longer part of the cluster: keep it off, or reinstall it", gone.title()));
        }
        record.spec.nodes = record.spec.nodes.iter().filter_map(stays).cloned().collect();
        record.leaving.clear();
        record.nodes.retain(|name, _| record.spec.node(name).is_some());
        // An undo goes back to what is saved, and a second run to what the first one saved.
        record.undo_is_saved = is_undo || record.undo_is_saved && record.stage == Stage::Restoring;
        record.stage = Stage::Restoring;

        let context = match spec.is_local() {
            true => self.restore_on_engine(env, spec, record, is_known, secrets).await?,
            false => self.restore_on_hosts(env, spec, record, secrets).await?,
        };
        context.amend(|record| {
            for node in record.spec.control_planes().cloned().collect::<Vec<_>>() {
                record.place(&node).votes = true;
            }
            record.exported_server = None;
        })?;
        let (mut record, mut secrets) = (ClusterState::clone(&context.record()), Secrets::clone(&*context.secrets()?));
        resolve::place_registry(&mut record, &mut secrets, &context.env)?;
        context.replace_secrets(secrets)?;
        context.amend(|kept| *kept = record)?;
        self.plan.notices.push(format!(
            "the objects are those of {}; volumes' data is not in a backup, and stays as it is",
            backup.time()
        ));
        let mut context = self.converge(context, None).await?;
        let members = context.reached_control_planes();
        let api_worked = join_all(members.iter().map(|node| context.api_is_ready_on(node))).await.contains(&true);
        let restoring = context.restoring.insert(Restoring::new(backup, is_undo, api_worked));
        restoring.earlier_undo = std::fs::File::open(folder.undo_backup()).ok().map(Arc::new);
        Ok(context)
    }

    async fn restore_on_engine(
        &mut self,
        env: Environment,
        spec: Cluster,
        mut record: ClusterState,
        is_known: bool,
        secrets: Secrets,
    ) -> Result<Context> {
        // A backup may have come from another machine, whose engine this one lacks.
        let engine = match Engine::for_cluster(Some(&record.local().endpoint), &[]).await {
            Err(_) if !is_known => Engine::from_env().await?,
            engine => engine?,
        };
        let inventory = engine.inventory(&record.local().owner).await?;
        if !is_known {
            record.local.iter_mut().for_each(|local| local.endpoint = engine.endpoint().to_owned());
        }
        if is_known || !inventory.is_empty() {
            for node in record.spec.nodes.clone() {
                record.place(&node).joined &=
                    inventory.volumes.contains(&machines::volume_name(&spec.name, &node.name));
            }
            return self.on_engine(env, spec, Some(record), secrets).await;
        }
        // Nothing of it is here, so its subnet and ports are chosen afresh.
        let context = self.on_engine(env, spec, None, secrets).await?;
        let ClusterState {
            id,
            payload,
            overlay,
            ingress,
            registries,
            audit_policy,
            former_names,
            revision,
            restored_revision,
            stage,
            created,
            ..
        } = record;
        context.amend(|new| {
            *new = ClusterState {
                id,
                payload,
                overlay,
                ingress,
                registries,
                audit_policy,
                former_names,
                revision,
                restored_revision,
                stage,
                created,
                ..new.clone()
            }
        })?;
        Ok(context)
    }

    /// A control plane that is dead leaves the cluster. Were two to come back, they would have a quorum of the old data.
    async fn restore_on_hosts(
        &mut self,
        env: Environment,
        mut spec: Cluster,
        mut record: ClusterState,
        secrets: Secrets,
    ) -> Result<Context> {
        let known = Context::detached(env.clone(), record.clone()).with_secrets(secrets.clone());
        let observed = observe::nodes(&known).await?;
        observed.check_reach(&record, |_| true)?;
        record.host_keys = known.keyring.known();

        let is_dead = |node: &Node| {
            node.role == Role::ControlPlane && observed.nodes.contains_key(&node.name) && observed.is_down(node)
        };
        let dead: Vec<Node> = spec.nodes.extract_if(.., |node| is_dead(node)).collect();
        let Some(heir) = spec.control_planes().next().cloned() else {
            let hosts: Vec<_> = dead.iter().map(Node::title).collect();
            return Err(Error::failed(
                format!("no control plane answers: {}", hosts.join(", ")),
                "bring one back, or list fresh hosts in a cluster file, for `restore --from BACKUP -f FILE`",
            ));
        };
        for node in &dead {
            self.plan
                .notices
                .push(format!("{} does not answer, and leaves the cluster; adding it back resets it", node.title()));
            if let Some(endpoint) =
                spec.api.endpoint.as_mut().filter(|endpoint| record.is_at(node, endpoint.host.as_str()))
            {
                endpoint.host = heir.host.clone().expect("every node of this cluster is a host");
            }
        }
        // A host that was installed afresh is checked as any new one is.
        let is_ours =
            |node: &Node| observed.facts(node).is_none_or(|facts| facts.member_of == Some(record.membership()));
        let fresh = record.spec.nodes.iter().filter(|node| !is_ours(node));
        for name in fresh.chain(&dead).map(|node| node.name.clone()).collect::<Vec<_>>() {
            record.nodes.remove(&name);
        }
        preflight::admit(env, spec, Some(record), secrets).await
    }
}

/// etcd would otherwise start on its present data, as if that were the backup's.
fn check_data_directory(record: &ClusterState, backup: &Backup) -> Result<()> {
    let customs = &backup.contents.customs;
    let places = |texts: &manifests::Texts| {
        let mut pod = manifests::parse(ETCD, texts.get(ETCD)?).ok()?;
        let words = pod.pointer("/spec/containers/0/command")?.as_array()?.iter().filter_map(|word| word.as_str());
        let flags: Vec<_> = words
            .filter(|word| word.starts_with("--data-dir") || word.starts_with("--wal-dir"))
            .map(str::to_owned)
            .collect();
        Some((flags, etcd::host_path(&mut pod).cloned()))
    };
    let is_edited = places(&customs.base).zip(places(&customs.live)).is_some_and(|(base, live)| base != live);
    if is_edited || !kubeadm::etcd_directory_flags(record).is_empty() {
        return Err(Error::refused(
            "an edit of etcd's manifest, or a patch of its flags, has moved its data to where a restore cannot put it",
            "open the backup with `age -d` and `tar`, and restore its etcd.db with etcdutl",
        ));
    }
    Ok(())
}

fn check_identity(record: &ClusterState, saved: &ClusterState) -> Result<()> {
    let (name, ours, theirs) = (&record.spec.name, record.spec.kubernetes_version, saved.spec.kubernetes_version);
    if record.id != saved.id {
        return Err(Error::refused(
            format!("the backup is of another cluster that was named {name}"),
            "to bring that one back beside this one, use another KUBEWRIGHT_HOME",
        ));
    }
    if record.stage == Stage::Deleting {
        return Err(record.unfinished());
    }
    if !(0..=1).contains(&ours.minors_past(theirs)) {
        return Err(Error::refused(
            format!("the backup is of Kubernetes {theirs}, whose data {ours} may be unable to read"),
            format!("run `kubewright delete cluster {name}` first; the restored cluster then has the backup's version"),
        ));
    }
    Ok(())
}

fn from_backup(backup: &Backup) -> ClusterState {
    let mut record = backup.contents.record.clone();
    record.revision.adopt();
    // Taken halfway through an upgrade, its data may already be the newer version's.
    if record.is_mixed() {
        record.adopt_target();
    }
    record.target = None;
    record
}
