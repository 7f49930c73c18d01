//! A web proxy's settings for a node's runtime. They may hold a password, so they are rendered apart.

use kw_spec::{Naming, Secret};

use crate::prelude::*;

pub const PROXY_FILE: &str = "/etc/kubewright/proxy.env";

/// For a node on `subnet`.
pub fn proxy_file(state: &ClusterState, secrets: &Secrets, subnet: Option<ipnet::Ipv4Net>) -> File {
    let (spec, network) = (&state.spec, &state.spec.network);
    let mut variables: std::collections::BTreeMap<&str, String> =
        secrets.proxy.iter().map(|(name, value)| (name.as_str(), value.expose().to_owned())).collect();
    let mut direct = Vec::from_iter(variables.remove("NO_PROXY"));
    direct.extend(["localhost", "127.0.0.1", "::1", ".svc"].map(str::to_owned));
    direct.push(format!(".{}", network.domain()));
    direct.extend(network.pod_subnets().iter().chain(&network.service_subnets()).map(ToString::to_string));
    direct.extend(
        state.containers().into_iter().flat_map(|local| [local.subnet.to_string(), local.subnet_v6().to_string()]),
    );
    if state.is_local() {
        direct.extend(spec.nodes.iter().map(|node| node.name.to_string()));
    } else {
        // The registry add-on is on the control planes, and one that joins later is likely to be a neighbour.
        direct.extend(spec.control_planes().map(|node| state.placement(node).address.to_string()));
        direct.extend(subnet.map(|subnet| subnet.to_string()));
    }
    direct.extend((spec.naming == Naming::Kind).then(|| "kind-registry".to_owned()));
    variables.insert("NO_PROXY", direct.join(","));
    let line = |(name, value): (&&str, &String)| {
        let escaped = value.replace(char::is_control, "").replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{escaped}\"\n{}=\"{escaped}\"\n", name.to_lowercase())
    };
    File::private(PROXY_FILE, variables.iter().map(line).collect::<String>())
}

/// The user's own settings in a node's [`PROXY_FILE`], without the names that we add to `NO_PROXY`.
pub fn proxy_variables(file: &str) -> BTreeMap<String, Secret> {
    let variable = |line: &str| {
        let (name, quoted) = line.split_once('=')?;
        let mut value: String = serde_json::from_str(quoted).ok()?;
        match name {
            "HTTP_PROXY" | "HTTPS_PROXY" => {}
            "NO_PROXY" => value.truncate(value.rfind(",localhost,127.0.0.1,::1,.svc")?),
            _ => return None,
        }
        Some((name.to_owned(), Secret::new(value)))
    };
    file.lines().filter_map(variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn proxy_settings_are_recovered_from_a_node_as_they_were_given() {
        let (state, mut secrets) = (testing::state(1, 0), Secrets::generate(false).unwrap());
        for (name, value) in [("HTTPS_PROXY", r#"http://me:a"b\c@proxy.example:3128"#), ("NO_PROXY", "localhost,.corp")]
        {
            secrets.proxy.insert(name.to_owned(), Secret::new(value));
            let file = String::from_utf8(proxy_file(&state, &secrets, None).content).unwrap();
            assert_eq!(proxy_variables(&file), secrets.proxy);
        }
    }
}
