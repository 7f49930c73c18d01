//! Edits of the state alone, which reach no host: LIMA's `change config`, and a cluster's labels.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::num::NonZeroU16;

use kw_cluster::{ClusterState, Context, Environment, Error, Result, Secrets};
use kw_spec::lima::Config;
use kw_spec::{ClusterName, Endpoint, LabelEdit, Secret};

#[derive(Debug, Clone, Default)]
pub struct ConfigChange {
    pub config: Config,
    pub endpoint_address: Option<Ipv4Addr>,
    pub endpoint_port: Option<NonZeroU16>,
    pub sudo_password: Option<Secret>,
    pub plugin_password: Option<Secret>,
}

/// Returns the cluster's `clusterStorage.yaml` as it then is. A `preview` keeps nothing.
pub fn change_config(env: &Environment, name: &ClusterName, change: ConfigChange, preview: bool) -> Result<String> {
    let writer = env.home.cluster(name).lock("change config")?;
    let mut record: ClusterState = env.record(name)?;
    if record.is_local() {
        return Err(Error::usage(
            format!("cluster {name} is local, and these settings are for hosts"),
            "edit its file, and run `kubewright apply`",
        ));
    }
    let ConfigChange { config, endpoint_address, endpoint_port, sudo_password, plugin_password } = change;
    config.set_defaults(&mut record.spec);
    record.lima.sudo = config.sudo.or(record.lima.sudo);
    if config.api_endpoint.is_some() || endpoint_address.is_some() || endpoint_port.is_some() {
        let Endpoint { host, port } = config.api_endpoint.unwrap_or_else(|| record.lima_endpoint());
        let host = endpoint_address.map_or(host, Into::into);
        record.lima.endpoint = Some(Endpoint { host, port: endpoint_port.unwrap_or(port) });
    }
    if let Some(host) = config.master_host {
        let node = record.spec.control_planes().find(|node| node.is_on(host.as_str()));
        let missing = || {
            Error::usage(
                format!("{host} is not a control plane of {name}"),
                format!("`kubewright get cluster {name} -o yaml` lists them"),
            )
        };
        record.lima.master = Some(node.ok_or_else(missing)?.name.clone());
    }

    let master = record.lima_master().name.clone();
    let master = record.spec.nodes.iter_mut().find(|node| node.name == master).expect("the master is a node");
    master.ssh.user = config.master_user.or(master.ssh.user.take());
    master.ssh.password = config.master_password;
    record.spec.network.plugin_password = plugin_password;
    record.spec.network.check_plugin()?;
    let mut secrets: Secrets = writer.secrets()?;
    secrets.take_passwords(&mut record.spec);
    secrets.sudo_password = sudo_password.or(secrets.sudo_password);

    let view = record.lima_view().unwrap_or_default();
    if !preview {
        writer.save_secrets(&secrets)?;
        let mut context = Context::detached(env.clone(), record);
        context.writer = Some(writer);
        context.amend(|_| ())?;
    }
    Ok(view)
}

/// Returns the state as it then is. A `preview` keeps nothing.
pub fn change_labels(
    env: &Environment,
    name: &ClusterName,
    edits: Vec<LabelEdit>,
    preview: bool,
) -> Result<ClusterState> {
    let writer = env.home.cluster(name).lock("change labels")?;
    let mut record = env.record(name)?;
    edits.into_iter().for_each(|edit| edit.apply(&mut record.spec.labels));
    if !preview {
        writer.save_record(&record)?;
    }
    Ok(record)
}
