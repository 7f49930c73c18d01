//! Edits of the state alone, which reach no host: LIMA's `change config`, and a cluster's labels.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;

use kw_spec::lima::Config;
use kw_spec::{Endpoint, LabelEdit, Secret};

use crate::prelude::*;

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
    let mut state: ClusterState = env.state(name)?;
    if state.is_local() {
        return Err(Error::usage(
            format!("cluster {name} is local, and these settings are for hosts"),
            "edit its file, and run `kubewright apply`",
        ));
    }
    let ConfigChange { config, endpoint_address, endpoint_port, sudo_password, plugin_password } = change;
    config.set_defaults(&mut state.spec);
    state.lima.sudo = config.sudo.or(state.lima.sudo);
    if config.api_endpoint.is_some() || endpoint_address.is_some() || endpoint_port.is_some() {
        let Endpoint { host, port } = config.api_endpoint.unwrap_or_else(|| state.lima_endpoint());
        let host = endpoint_address.map_or(host, Into::into);
        state.lima.endpoint = Some(Endpoint { host, port: endpoint_port.unwrap_or(port) });
    }
    if let Some(host) = config.master_host {
        let node = state.spec.control_planes().find(|node| node.is_on(host.as_str()));
        let missing = || {
            Error::usage(
                format!("{host} is not a control plane of {name}"),
                format!("`kubewright get cluster {name} -o yaml` lists them"),
            )
        };
        state.lima.master = Some(node.ok_or_else(missing)?.name.clone());
    }

    let master = state.lima_master().name.clone();
    let master = state.spec.nodes.iter_mut().find(|node| node.name == master).expect("the master is a node");
    master.ssh.user = config.master_user.or(master.ssh.user.take());
    master.ssh.password = config.master_password;
    state.spec.network.plugin_password = plugin_password;
    state.spec.network.check_plugin()?;
    let mut secrets: Secrets = writer.secrets()?;
    secrets.take_passwords(&mut state.spec);
    secrets.sudo_password = sudo_password.or(secrets.sudo_password);

    let view = state.lima_view().unwrap_or_default();
    if !preview {
        writer.save_secrets(&secrets)?;
        let mut context = Context::detached(env.clone(), state);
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
    let mut state = env.state(name)?;
    edits.into_iter().for_each(|edit| edit.apply(&mut state.spec.labels));
    if !preview {
        writer.save_state(&state)?;
    }
    Ok(state)
}
