//! Registries: their authorities and logins, and the place of the cluster's own.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};

use kw_packages::{Access, Registries};
use kw_spec::{RegistryAddon, RegistryName};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::pki::{Credential, Secrets};
use crate::record::OwnRegistry;
use crate::{ClusterState, Environment, Error, Result};

/// Only the certificates, since a file may hold a key beside them.
pub fn read_authority(path: &std::path::Path) -> Result<String> {
    let refuse = |reason: String| {
        Error::usage(format!("{} {reason}", path.display()), "name a PEM file with the authority's certificate")
    };
    let bytes = kw_state::read_at_most(path, kw_spec::MAX_FILE_BYTES)
        .map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let text = kw_spec::yaml::Source::new(&path.display().to_string(), &bytes)?.into_text();
    let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
    if found.is_empty() {
        return Err(refuse("holds no certificate".to_owned()));
    }
    Ok(found.iter().map(|certificate| crate::pki::certificate_pem(certificate)).collect())
}

pub fn read_authorities(record: &mut ClusterState) -> Result<()> {
    let named = record.spec.registries.iter().filter_map(|registry| Some((&registry.name, registry.ca_file.as_ref()?)));
    record.registries.authorities =
        named.map(|(name, path)| Ok((name.clone(), read_authority(path)?))).collect::<Result<_>>()?;
    Ok(())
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

/// How this machine reaches the cluster's registries.
pub fn access(record: &ClusterState, secrets: &Secrets) -> Registries {
    let mut all = Registries { site: record.spec.image_registry.clone(), ..Registries::default() };
    for registry in record.spec.all_registries() {
        let own: &mut Access = all.access.entry(registry.name.clone()).or_default();
        own.insecure |= registry.insecure;
        own.authority = record.registries.authorities.get(&registry.name).cloned();
        own.login =
            own.login.take().or(registry.username.clone().zip(secrets.registry_passwords.get(&registry.name).cloned()));
    }
    all
}

/// Gives the add-on a port and an authority once, and the names of the control planes as they come.
pub fn place_registry(record: &mut ClusterState, secrets: &mut Secrets, env: &Environment) -> Result<()> {
    let Some(addon) = record.spec.addons.registry.clone() else { return Ok(()) };
    if record.spec.network.dns_address().is_ipv6() {
        return Err(Error::refused(
            "the registry add-on needs a cluster whose first family is IPv4",
            "use `ipFamily: dual`",
        ));
    }
    if record.payload.as_ref().is_some_and(|payload| payload.registry_image().is_none()) {
        let (version, name) = (record.spec.kubernetes_version, &record.spec.name);
        let hint = format!("run `kubewright upgrade apply -v {version} --reinstall {name}` first");
        return Err(Error::refused("the nodes run a build that has no registry", hint));
    }
    let mut own = match (record.registries.own.take(), addon.port.map(u16::from)) {
        (Some(own), Some(port)) if port != own.port => {
            let message =
                format!("the registry's port cannot change from {} to {port}: images' names hold it", own.port);
            return Err(Error::refused(message, "leave the port out"));
        }
        (Some(own), _) => own,
        (None, _) => {
            secrets.registry_authority =
                record.local.is_none().then(|| Credential::authority("kubewright-registry")).transpose()?;
            OwnRegistry {
                port: if record.local.is_some() { loopback_port(&addon, env)? } else { addon.port() },
                authority: secrets.registry_authority.as_ref().map(|authority| authority.certificate.clone()),
                names: BTreeSet::new(),
                mirrors: BTreeSet::new(),
            }
        }
    };
    let hosts = match record.local {
        Some(_) => BTreeSet::from(["localhost".to_owned(), "127.0.0.1".to_owned()]),
        None => crate::render::kubeadm::certificate_names(record),
    };
    own.names.extend(hosts.iter().filter_map(|host| format!("{host}:{}", own.port).parse::<RegistryName>().ok()));
    record.registries.own = Some(own);
    Ok(())
}

/// A stopped cluster holds no port, but will want its own back.
fn loopback_port(addon: &RegistryAddon, env: &Environment) -> Result<u16> {
    let others = env.home.clusters()?.into_iter().filter_map(|name| env.record(&name).ok());
    let taken: Vec<u16> =
        others.filter_map(|other| other.local.and(other.registries.own)).map(|own| own.port).collect();
    // One that may not be bound by us can still be by the engine.
    let is_free = |port: &u16| {
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, *port));
        !taken.contains(port) && !bound.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
    };
    let (first, last) = (addon.port(), addon.port() + if addon.port.is_some() { 0 } else { 999 });
    (first..=last)
        .find(is_free)
        .ok_or_else(|| Error::failed(format!("port {first} is in use on this machine"), "choose another with --port"))
}
