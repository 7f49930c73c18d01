//! Rebuilding this machine's state from what a control plane carries. Nothing is written to any node.

use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use kw_host::docker::Engine;
use kw_host::ssh::SshHost;
use kw_host::{Host, Provider};
use kw_spec::{Cluster, HostName, Login};

use crate::context::ssh_target;
use crate::lease::CARRIED_RECORD;
use crate::observe::manifests::{API_SERVER, LIVE};
use crate::pki::Secrets;
use crate::{Context, Environment, Error, Record, Result, kubeconfig};

/// Where to find a cluster.
#[derive(Debug, Clone)]
pub enum Origin {
    /// The first of these that answers. `file` has the passwords of the hosts that it lists.
    Hosts {
        hosts: Vec<HostName>,
        login: Login,
        file: Option<Box<Cluster>>,
    },
    Container(String),
}

/// A `preview` keeps nothing.
pub async fn import_cluster(env: &Environment, origin: Origin, preview: bool) -> Result<Record> {
    let (host, mut record) = first_contact(env, &origin).await?;
    let read =
        async |path: String| Ok(host.read(&path).await?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    let secrets = Secrets::recover(read).await?;

    let folder = env.home.cluster(&record.spec.name);
    let writer = if preview { None } else { Some(folder.clone().lock("import cluster")?) };
    let existing = match folder.record::<Record>() {
        Err(kw_state::Error::Damaged { .. }) => None,
        existing => existing?,
    };
    if existing.as_ref().is_some_and(|existing| existing.id != record.id) {
        return Err(Error::refused(
            format!("this machine has another cluster named {}", record.spec.name),
            "import this one into another KUBEWRIGHT_HOME",
        ));
    }
    let mut secrets = secrets.with_passwords_of(folder.secrets().ok());
    if let Origin::Hosts { login, file, .. } = &origin {
        secrets.passwords.extend(login.password.clone().map(|password| ("*".to_owned(), password)));
        file.iter().for_each(|file| secrets.take_passwords(&mut file.clone()));
    }
    let localize = |record: &mut Record| {
        let Origin::Hosts { login, .. } = &origin else { return };
        // A key's path is the other machine's.
        for own in record.spec.nodes.iter_mut().map(|node| &mut node.ssh).chain([&mut record.spec.ssh]) {
            own.key_file = own.key_file.take().filter(|path| path.exists()).or(login.key_file.clone());
            own.jump = login.jump.clone().or(own.jump.take());
        }
    };
    localize(&mut record);

    // The control plane that was named may have been down when the record last changed.
    let context = match record.local {
        Some(_) => Context::on_engine(env.clone(), record.clone(), Engine::from_env().await?),
        None => Context::detached(env.clone(), record.clone()),
    };
    let mut context = context.with_secrets(secrets);
    let others =
        join_all(record.spec.control_planes().map(async |node| carried(&*context.host(node)).await.ok())).await;
    for mut other in others.into_iter().flatten() {
        if other.id == record.id && other.revision.number > record.revision.number {
            localize(&mut other);
            record = other;
        }
    }
    record.revision.adopt();
    record.kubeconfigs = existing.map(|existing| existing.kubeconfigs).unwrap_or_default();
    context
        .keyring
        .host_keys
        .lock()
        .expect("never held across a panic")
        .extend(env.keyring(record.host_keys.clone()).known());
    if let Some(writer) = writer {
        writer.save_secrets(&*context.secrets()?)?;
        context.writer = Some(writer);
        context.amend(|kept| *kept = record.clone())?;
        kubeconfig::export(&context)?;
    }
    Ok(record)
}

async fn first_contact(env: &Environment, origin: &Origin) -> Result<(Arc<dyn Host>, Record)> {
    let hosts: Vec<Arc<dyn Host>> = match origin {
        Origin::Container(name) => vec![Engine::from_env().await?.host(name)],
        Origin::Hosts { hosts, login, file } => {
            let keyring = env.keyring(Default::default());
            // Where this machine knows the cluster, it also knows how to log in, and the host's key.
            let known = env.home.clusters()?.into_iter().filter_map(|name| env.record(&name).ok());
            let known: Vec<Record> = known
                .filter(|record| {
                    hosts.iter().any(|host| record.spec.nodes.iter().any(|node| node.is_on(host.as_str())))
                })
                .collect();
            let way_in = |host: &HostName| -> Arc<dyn Host> {
                let member = known.iter().find_map(|record| {
                    Some((record, record.spec.nodes.iter().find(|node| node.is_on(host.as_str()))?))
                });
                if let Some((record, node)) = member.filter(|_| *login == Login::default() && file.is_none()) {
                    return Context::detached(env.clone(), record.clone()).host(node);
                }
                let listed = file.iter().flat_map(|file| &file.nodes).find(|node| node.is_on(host.as_str()));
                let login = login.clone().or(&listed.map(|node| node.ssh.clone()).unwrap_or_default());
                Arc::new(SshHost::new(ssh_target(host, &login, login.password.clone()), keyring.clone()))
            };
            hosts.iter().map(way_in).collect()
        }
    };
    let mut outcome =
        Err(Error::usage("the file names no control plane", "name one: `kubewright import cluster HOST`"));
    for host in hosts {
        outcome = carried(&*host).await.map(|record| (host, record));
        if !matches!(outcome, Err(Error::Host(kw_host::Error::Unreachable { .. }))) {
            break;
        }
    }
    outcome
}

async fn carried(host: &dyn Host) -> Result<Record> {
    let name = host.name();
    if let Some(bytes) = host.read(CARRIED_RECORD).await? {
        return Ok(kw_state::decode(Path::new(&format!("{name}:{CARRIED_RECORD}")), &bytes)?);
    }
    let has = async |path: &str| Ok::<_, Error>(host.read(path).await?.is_some());
    Err(match (has("/etc/kubewright/applied/kubeadm").await?, has(&format!("{LIVE}/{API_SERVER}")).await?) {
        (false, true) => Error::refused(
            format!("{name} is a control plane of a cluster that another tool made"),
            "kubewright cannot take over such a cluster yet, and has changed nothing",
        ),
        (true, true) => Error::failed(
            format!("the creation of the cluster on {name} never finished"),
            "finish it, or delete it, from the machine that began it",
        ),
        (_, false) => {
            Error::failed(format!("{name} is not a control plane"), "name one of the cluster's control planes")
        }
    })
}
