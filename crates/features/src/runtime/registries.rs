//! How a node's runtime reaches registries: which need no TLS, whom to trust, whom to ask first, and who we are.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kw_cluster::render::{Component, NodeView};
use kw_cluster::{ClusterState, Error, Result, Secrets, template};
use kw_host::File;
use kw_spec::RegistryName;
use serde::Serialize;
use serde_json::{Map, json};

use super::containerd;

/// The kubelet hands these to either runtime.
pub const LOGINS: &str = "/var/lib/kubelet/config.json";
const OWN_AUTHORITY: &str = "/etc/kubewright/registry.crt";

#[derive(Default, Serialize)]
struct Route<'a> {
    insecure: bool,
    authority: Option<&'a String>,
    /// It is one of the names of the cluster's own registry.
    own: bool,
    /// Where the cluster's own has copies of its images.
    folder: Option<String>,
}

fn routes<'a>(view: &NodeView<'a>) -> BTreeMap<&'a RegistryName, Route<'a>> {
    let mut routes = BTreeMap::<_, Route>::new();
    let all = view.record.spec.registries.iter().chain(view.node.system.registries.iter().flatten());
    all.filter(|registry| registry.insecure)
        .for_each(|registry| routes.entry(&registry.name).or_default().insecure = true);
    for (name, authority) in &view.record.registries.authorities {
        routes.entry(name).or_default().authority = Some(authority);
    }
    if let Some(own) = &view.record.registries.own {
        own.mirrors.iter().for_each(|name| routes.entry(name).or_default().folder = Some(name.as_folder()));
        routes.extend(own.names.iter().map(|name| (name, Route { own: true, ..Route::default() })));
    }
    routes
}

pub fn registries_component(view: &NodeView) -> Component {
    let (record, routes) = (view.record, routes(view));
    let own = record.registries.own.as_ref();
    let mut members: Vec<_> = record.spec.control_planes().collect();
    members.sort_by_key(|member| member.name != view.node.name);
    let at = |member| Some(format!("{}:{}", record.placement(member).address, own?.port));
    let members: Vec<String> = members.into_iter().filter_map(at).collect();
    let own_authority = own.and_then(|own| own.authority.as_ref());
    let mut values =
        json!({ "routes": routes, "members": members, "ownAuthority": own_authority.map(|_| OWN_AUTHORITY) });

    let mut files = Vec::new();
    if view.payload.crio.is_some() {
        let trusted = routes.iter().filter_map(|(name, route)| Some((name.to_string(), route.authority?)));
        for (name, authority) in trusted.chain(members.iter().cloned().zip(own_authority.into_iter().cycle())) {
            files.push(File::public(format!("/etc/containers/certs.d/{name}/kubewright.crt"), authority.as_str()));
        }
        let mirrors = || {
            File::public(
                "/etc/containers/registries.conf.d/50-kubewright.conf",
                template!("crio-mirrors.conf", &values),
            )
        };
        files.extend(own.map(|_| mirrors()));
        return Component::new("registries", files);
    }
    files.extend(own_authority.map(|authority| File::public(OWN_AUTHORITY, authority.as_str())));
    for (name, route) in &routes {
        (values["name"], values["route"]) = (json!(name), json!(route));
        let folder = format!("/etc/containerd/certs.d/{name}");
        files.extend(route.authority.map(|authority| File::public(format!("{folder}/ca.crt"), authority.as_str())));
        files.push(File::public(format!("{folder}/hosts.toml"), template!("hosts.toml", &values)));
    }
    let patched = containerd::containerd_mirrors(view);
    files.retain(|file| patched.iter().all(|other| other.path != file.path));
    Component::new("registries", [files, patched].concat())
}

/// Its file holds passwords, so it is rendered apart, by [`logins_file`]. A node that never had one needs no checksum.
pub fn logins_component(view: &NodeView) -> Option<Component> {
    const NAME: &str = "registry-logins";
    let users: Vec<_> =
        view.record.spec.registries.iter().filter_map(|own| Some((&own.name, own.username.as_ref()?))).collect();
    (!users.is_empty() || view.facts.marks.contains_key(NAME)).then(|| Component {
        made: if users.is_empty() { &[] } else { &[LOGINS] },
        inputs: json!([users, view.record.registries.logins_revision]),
        ..Component::new(NAME, Vec::new())
    })
}

pub fn logins_file(record: &ClusterState, secrets: &Secrets) -> File {
    let login = |registry: &kw_spec::Registry| {
        let (user, password) = (registry.username.as_ref()?, secrets.registry_passwords.get(&registry.name)?.expose());
        let entry =
            json!({ "username": user, "password": password, "auth": STANDARD.encode(format!("{user}:{password}")) });
        Some((registry.name.to_string(), entry))
    };
    File::private(
        LOGINS,
        json!({ "auths": record.spec.registries.iter().filter_map(login).collect::<Map<_, _>>() }).to_string(),
    )
}

pub fn check_logins(record: &ClusterState, secrets: &Secrets) -> Result<()> {
    let lacks =
        |own: &&kw_spec::Registry| own.username.is_some() && !secrets.registry_passwords.contains_key(&own.name);
    record.spec.registries.iter().find(lacks).map_or(Ok(()), |registry| {
        Err(Error::usage(
            format!("registry {} has a `username` and no password", registry.name),
            "give its `password` once; it is then kept",
        ))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kw_cluster::state::OwnRegistry;
    use kw_packages::{Crio, Digest, PackageSet};
    use serde_json::Value;

    use super::*;
    use crate::testing;

    fn settings(payload: &PackageSet, end: &str) -> Value {
        let mut record = testing::record(2, 0);
        let names = |name: &str| BTreeSet::from([name.parse().unwrap()]);
        let authority = Some("PEM".to_owned());
        record.registries.own =
            Some(OwnRegistry { port: 5000, authority, names: names("localhost:5000"), mirrors: names("docker.io") });
        record.nodes.values_mut().zip(1..).for_each(|(placed, last)| placed.address = [192, 0, 2, last].into());
        let view = NodeView { record: &record, payload, node: &record.spec.nodes[1], facts: &Default::default() };
        let file = registries_component(&view).files.into_iter().find(|file| file.path.ends_with(end)).unwrap();
        toml::from_slice(&file.content).unwrap()
    }

    #[test]
    fn a_control_plane_asks_itself_first_and_a_mirrored_registry_last() {
        let payload = testing::payload();
        let hub = settings(&payload, "docker.io/hosts.toml");
        let hosts = Vec::from_iter(hub["host"].as_object().unwrap().keys());
        assert_eq!(hosts, ["https://192.0.2.2:5000/v2/docker.io", "https://192.0.2.1:5000/v2/docker.io"]);
        assert_eq!(
            (&hub["server"], &settings(&payload, "localhost:5000/hosts.toml")["server"]),
            (&Value::Null, &json!("https://192.0.2.2:5000"))
        );

        let crio = Crio {
            id: "c".to_owned(),
            version: payload.kubernetes,
            architecture: payload.architecture,
            programs: Digest::of(""),
        };
        let entries = &settings(&PackageSet { crio: Some(crio), ..payload }, "50-kubewright.conf")["registry"];
        assert_eq!(
            [&entries[0]["location"], &entries[0]["mirror"][1]["location"]],
            ["docker.io", "192.0.2.1:5000/docker.io"]
        );
        assert_eq!([&entries[1]["prefix"], &entries[1]["location"]], ["localhost:5000", "192.0.2.2:5000"]);
    }
}
