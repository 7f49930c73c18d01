//! A web proxy's settings for a node's runtime. They may hold a password, so they are rendered apart.

use kw_host::File;
use kw_spec::Naming;

use crate::ClusterState;
use crate::pki::Secrets;

pub const FILE: &str = "/etc/kubewright/proxy.env";

pub fn file(record: &ClusterState, secrets: &Secrets) -> File {
    let (spec, network) = (&record.spec, &record.spec.network);
    let mut variables: std::collections::BTreeMap<&str, String> =
        secrets.proxy.iter().map(|(name, value)| (name.as_str(), value.expose().to_owned())).collect();
    let mut direct = Vec::from_iter(variables.remove("NO_PROXY"));
    direct.extend(["localhost", "127.0.0.1", "::1", ".svc"].map(str::to_owned));
    direct.push(format!(".{}", network.domain()));
    direct.extend(network.pod_subnets().iter().chain(&network.service_subnets()).map(ToString::to_string));
    direct.extend(record.local.iter().flat_map(|local| [local.subnet.to_string(), local.subnet_v6().to_string()]));
    direct.extend(spec.nodes.iter().map(|node| node.name.to_string()));
    direct.extend((spec.naming == Naming::Kind).then(|| "kind-registry".to_owned()));
    variables.insert("NO_PROXY", direct.join(","));
    let line = |(name, value): (&&str, &String)| {
        let escaped = value.replace(char::is_control, "").replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{escaped}\"\n{}=\"{escaped}\"\n", name.to_lowercase())
    };
    File::private(FILE, variables.iter().map(line).collect::<String>())
}
