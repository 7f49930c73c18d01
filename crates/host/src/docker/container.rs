//! The settings under which a container can be a machine.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, EndpointIpamConfig, EndpointSettings, HostConfig, HostConfigCgroupnsModeEnum,
    HostConfigLogConfig, Mount, MountBindOptions, MountBindOptionsPropagationEnum, MountType, NetworkingConfig,
    PortBinding, RestartPolicy, RestartPolicyNameEnum,
};
use kw_spec::Propagation;

use super::description::Description;
use super::{Engine, FINGERPRINT_LABEL};
use crate::{MachineSpec, MountSource, MountSpec, Owner};

/// How long systemd has to shut down before it is killed.
const STOP_SECONDS: i64 = 15;

pub const MODULES: &str = "/lib/modules";

fn strings<const N: usize>(items: [&str; N]) -> Option<Vec<String>> {
    Some(items.map(str::to_owned).into())
}

/// What `--privileged` gives, spelt out: that flag fails on an engine that lacks even one capability,
/// and it would also show the node every device of the host.
pub fn privileges(engine: &Engine, description: &Description, withheld: Option<&str>) -> HostConfig {
    let device = |path: &str| DeviceMapping {
        path_on_host: Some(path.to_owned()),
        path_in_container: Some(path.to_owned()),
        cgroup_permissions: Some("rwm".to_owned()),
    };
    let mut unconfined = vec!["seccomp=unconfined", "apparmor=unconfined", "label=disable"];
    // Podman passes over the two lists of paths below.
    unconfined.extend(engine.is_podman.then_some("unmask=ALL"));
    HostConfig {
        // Nothing else makes Docker mount /sys writable, and in a user namespace no privileged pod starts without that.
        // There it grants only what the engine's user has.
        privileged: (description.is_rootless() && !engine.is_podman).then_some(true),
        cap_add: strings(["ALL"]),
        cap_drop: withheld.map(|capability| vec![capability.to_owned()]),
        security_opt: Some(unconfined.into_iter().map(str::to_owned).collect()),
        masked_paths: Some(Vec::new()),
        readonly_paths: Some(Vec::new()),
        cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
        devices: Some(["/dev/kmsg", "/dev/fuse", "/dev/net/tun"].map(device).into()),
        // A rootless engine can grant neither.
        device_cgroup_rules: strings(["a *:* rwm"]).filter(|_| !description.is_rootless()),
        userns_mode: (!description.is_rootless()).then(|| "host".to_owned()),
        init: Some(false),
        // Podman's default of 2,048 processes would be for all of a node's pods together.
        pids_limit: engine.is_podman.then_some(-1),
        ..HostConfig::default()
    }
}

pub fn machine(owner: &Owner, spec: &MachineSpec, privileges: HostConfig, sees_modules: bool) -> ContainerCreateBody {
    let mut labels = owner.labels();
    labels.insert(FINGERPRINT_LABEL.to_owned(), spec.fingerprint());

    let mut bindings: HashMap<String, Option<Vec<PortBinding>>> = HashMap::new();
    for port in &spec.ports {
        let key = format!("{}/{}", port.target, port.protocol.name());
        bindings.entry(key).or_default().get_or_insert_default().push(PortBinding {
            host_ip: Some(port.listen.ip().to_string()),
            host_port: Some(if port.listen.port() == 0 { String::new() } else { port.listen.port().to_string() }),
        });
    }
    let endpoint = EndpointSettings {
        ipam_config: Some(EndpointIpamConfig {
            ipv4_address: Some(spec.address.to_string()),
            ipv6_address: spec.address_v6.map(|address| address.to_string()),
            ..Default::default()
        }),
        ..Default::default()
    };
    // To the engine, an empty list means its own domains, and a dot means none.
    let dns_search = spec.dns_search.as_deref().map(|domains| match domains {
        [] => vec![".".to_owned()],
        _ => domains.iter().map(ToString::to_string).collect(),
    });
    let modules =
        (sees_modules && spec.mounts.iter().all(|own| !own.target.ends_with("lib/modules"))).then(|| MountSpec {
            source: MountSource::HostPath(MODULES.into()),
            target: MODULES.into(),
            read_only: true,
            propagation: Propagation::None,
        });

    ContainerCreateBody {
        image: Some(spec.image.clone()),
        hostname: Some(spec.hostname.clone()),
        labels: Some(labels),
        // systemd writes to the console, and shuts down on this signal.
        tty: Some(true),
        stop_signal: Some("SIGRTMIN+3".to_owned()),
        stop_timeout: Some(STOP_SECONDS),
        exposed_ports: Some(bindings.keys().cloned().collect()),
        networking_config: Some(NetworkingConfig { endpoints_config: Some([(spec.network.clone(), endpoint)].into()) }),
        host_config: Some(HostConfig {
            network_mode: Some(spec.network.clone()),
            dns_search,
            port_bindings: Some(bindings),
            mounts: Some(spec.mounts.iter().chain(&modules).map(mount).collect()),
            tmpfs: Some(["/run", "/tmp"].map(|path| (path.to_owned(), "exec".to_owned())).into()),
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::UNLESS_STOPPED),
                ..Default::default()
            }),
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".to_owned()),
                config: Some([("max-size".to_owned(), "1m".to_owned())].into()),
            }),
            ..privileges
        }),
        ..Default::default()
    }
}

fn mount(spec: &MountSpec) -> Mount {
    let (typ, source) = match &spec.source {
        MountSource::Volume(name) => (MountType::VOLUME, name.clone()),
        MountSource::HostPath(path) => (MountType::BIND, path.display().to_string()),
    };
    let propagation = match spec.propagation {
        Propagation::None => None,
        Propagation::HostToContainer => Some(MountBindOptionsPropagationEnum::RSLAVE),
        Propagation::Bidirectional => Some(MountBindOptionsPropagationEnum::RSHARED),
    };
    Mount {
        bind_options: propagation.map(|_| MountBindOptions { propagation, ..Default::default() }),
        typ: Some(typ),
        source: Some(source),
        target: Some(spec.target.display().to_string()),
        read_only: Some(spec.read_only),
        ..Default::default()
    }
}
