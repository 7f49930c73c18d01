//! A cluster's authorities and keys. They are made here, so that no node is special and all can start at once.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kw_host::File;
use kw_spec::{Cluster, Node, NodeName, RegistryName, Secret};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::render::proxy;
use crate::render::registries::LOGINS;
use crate::{Error, Result};

/// In a folder that the API server has mounted anyway.
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/pki/encryption.yaml";
/// The same lifetimes as under kubeadm.
const AUTHORITY_LIFE: Duration = Duration::days(3650);
const CLIENT_LIFE: Duration = Duration::days(365);
/// Certificates start this long ago, since a virtual machine's clock lags after its host has slept.
const CLOCK_SLACK: Duration = Duration::days(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Secrets {
    pub cluster_authority: Credential,
    etcd_authority: Credential,
    front_proxy_authority: Credential,
    service_account_key: Secret,
    /// What the user's kubeconfig holds.
    pub admin: Credential,
    /// In base64, for encrypting Secrets in etcd. Local clusters have none.
    #[serde(default)]
    pub encryption_key: Option<Secret>,
    /// By host, in lower case. The one under `*` is for hosts that have none of their own.
    #[serde(default)]
    pub passwords: BTreeMap<String, Secret>,
    #[serde(default)]
    pub sudo_password: Option<Secret>,
    #[serde(default)]
    pub plugin_password: Option<Secret>,
    #[serde(default)]
    pub registry_passwords: BTreeMap<RegistryName, Secret>,
    /// Of the registry add-on. It is not the cluster's, so that the registry's key cannot pose as the API.
    #[serde(default)]
    pub registry_authority: Option<Credential>,
    /// The variables that name a web proxy, by their names in capitals.
    #[serde(default)]
    pub proxy: BTreeMap<String, Secret>,
}

/// A certificate and its key, in PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: String,
    pub key: Secret,
}

impl Secrets {
    pub fn generate(encrypt_at_rest: bool) -> Result<Self> {
        let cluster_authority = Credential::authority("kubernetes")?;
        Ok(Self {
            admin: cluster_authority.admin()?,
            cluster_authority,
            encryption_key: encrypt_at_rest.then(|| Secret::new(STANDARD.encode(random::<32>()))),
            passwords: BTreeMap::new(),
            sudo_password: None,
            plugin_password: None,
            registry_passwords: BTreeMap::new(),
            registry_authority: None,
            proxy: BTreeMap::new(),
            etcd_authority: Credential::authority("etcd-ca")?,
            front_proxy_authority: Credential::authority("front-proxy-ca")?,
            service_account_key: Secret::new(KeyPair::generate()?.serialize_pem()),
        })
    }

    /// From a control plane's own files. `read` gives one by its path.
    pub async fn recover(read: impl AsyncFn(String) -> Result<Option<String>>) -> Result<Self> {
        let needed = async |name: String| {
            let path = format!("/etc/kubernetes/pki/{name}");
            read(path.clone())
                .await?
                .ok_or_else(|| Error::failed(format!("{path} is missing"), "name another control plane"))
        };
        let authority = async |name: &str| {
            let (certificate, key) = futures::try_join!(needed(format!("{name}.crt")), needed(format!("{name}.key")))?;
            Ok::<_, Error>(Credential { certificate, key: Secret::new(key) })
        };
        let first_key = |text: String| {
            let config: serde_json::Value = kw_spec::yaml::Source::new("", text.as_bytes()).ok()?.parse().ok()?;
            Some(Secret::new(config.pointer("/resources/0/providers/0/secretbox/keys/0/secret")?.as_str()?))
        };
        let logins = |text: String| {
            let config: serde_json::Value = serde_json::from_str(&text).ok()?;
            let entries = config["auths"].as_object()?.iter();
            Some(
                entries
                    .filter_map(|(name, entry)| Some((name.parse().ok()?, Secret::new(entry["password"].as_str()?))))
                    .collect(),
            )
        };
        let cluster_authority = authority("ca").await?;
        Ok(Self {
            admin: cluster_authority.admin()?,
            cluster_authority,
            etcd_authority: authority("etcd/ca").await?,
            front_proxy_authority: authority("front-proxy-ca").await?,
            service_account_key: Secret::new(needed("sa.key".to_owned()).await?),
            encryption_key: read(ENCRYPTION_CONFIG.to_owned()).await?.and_then(first_key),
            passwords: BTreeMap::new(),
            sudo_password: None,
            plugin_password: None,
            registry_passwords: read(LOGINS.to_owned()).await?.and_then(logins).unwrap_or_default(),
            registry_authority: None,
            proxy: read(proxy::FILE.to_owned()).await?.as_deref().map(proxy_variables).unwrap_or_default(),
        })
    }

    /// With what it lacks taken from `other`, which has the same CAs.
    pub fn or(mut self, other: Self) -> Self {
        self.plugin_password = self.plugin_password.or(other.plugin_password);
        self.registry_authority = self.registry_authority.or(other.registry_authority);
        self.encryption_key = self.encryption_key.or(other.encryption_key);
        self.sudo_password = self.sudo_password.or(other.sudo_password);
        self.passwords = other.passwords.into_iter().chain(self.passwords).collect();
        self.registry_passwords = other.registry_passwords.into_iter().chain(self.registry_passwords).collect();
        if self.proxy.is_empty() {
            self.proxy = other.proxy;
        }
        self
    }

    /// 256 bits for one purpose, the same wherever the cluster's secrets are known.
    pub fn derived_key(&self, purpose: &str) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.etcd_authority.key.expose().trim().as_bytes());
        hmac::sign(&key, purpose.as_bytes())
    }

    /// With the hosts' passwords of `other` in place of its own, or with none.
    pub fn with_passwords_of(self, other: Option<Self>) -> Self {
        let (passwords, sudo_password) = other.map(|other| (other.passwords, other.sudo_password)).unwrap_or_default();
        Self { passwords, sudo_password, ..self }
    }

    pub fn with_new_admin(self) -> Result<Self> {
        Ok(Self { admin: self.cluster_authority.admin()?, ..self })
    }

    /// Moves a file's passwords in here, so that the model can be recorded.
    pub fn take_passwords(&mut self, spec: &mut Cluster) {
        self.passwords.extend(spec.ssh.password.take().map(|password| ("*".to_owned(), password)));
        for node in &mut spec.nodes {
            self.passwords.extend(node.ssh.password.take().map(|password| (node.title().to_lowercase(), password)));
        }
        for export in &mut spec.storage.exports {
            self.passwords
                .extend(export.ssh.password.take().map(|password| (export.host.as_str().to_lowercase(), password)));
        }
        for registry in &mut spec.registries {
            self.registry_passwords.extend(registry.password.take().map(|password| (registry.name.clone(), password)));
        }
        self.plugin_password = spec.network.plugin_password.take().or(self.plugin_password.take());
    }

    pub fn password(&self, node: &Node) -> Option<&Secret> {
        self.passwords.get(&node.title().to_lowercase()).or(self.passwords.get("*"))
    }

    /// Our own identity for one command. It needs no role binding, and is never written down.
    pub fn operator(&self) -> Result<Credential> {
        self.cluster_authority.client("kubewright", "system:masters", Duration::days(2))
    }

    /// A kubelet's first certificate, which it later renews by itself.
    pub fn kubelet(&self, node: &NodeName) -> Result<Credential> {
        self.cluster_authority.client(&format!("system:node:{node}"), "system:nodes", CLIENT_LIFE)
    }

    /// What every control plane shares, where kubeadm looks for it.
    pub fn control_plane_files(&self) -> Result<Vec<File>> {
        let at = |name: &str| format!("/etc/kubernetes/pki/{name}");
        let public_key = KeyPair::from_pem(self.service_account_key.expose())?.public_key_pem();
        let mut files = vec![
            File::private(at("sa.key"), self.service_account_key.expose()),
            File::private(at("sa.pub"), public_key),
        ];
        for (name, authority) in [
            ("ca", &self.cluster_authority),
            ("etcd/ca", &self.etcd_authority),
            ("front-proxy-ca", &self.front_proxy_authority),
        ] {
            files.push(File::private(at(&format!("{name}.key")), authority.key.expose()));
            files.push(File::public(at(&format!("{name}.crt")), authority.certificate.as_str()));
        }
        if let Some(key) = &self.encryption_key {
            let providers =
                json!([{ "secretbox": { "keys": [{ "name": "first", "secret": key.expose() }] } }, { "identity": {} }]);
            let config = json!({
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "EncryptionConfiguration",
                "resources": [{ "resources": ["secrets"], "providers": providers }],
            });
            files.push(File::private(ENCRYPTION_CONFIG, kw_spec::yaml::to_string(&config)));
        }
        Ok(files)
    }
}

impl Credential {
    fn admin(&self) -> Result<Self> {
        self.client("kubernetes-admin", "kubeadm:cluster-admins", CLIENT_LIFE)
    }

    pub fn authority(name: &str) -> Result<Self> {
        let mut params = subject(name, AUTHORITY_LIFE);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: Secret::new(key.serialize_pem()) })
    }

    fn client(&self, user: &str, group: &str, life: Duration) -> Result<Self> {
        let mut params = subject(user, life);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// For these names and addresses, for as long as an authority lasts.
    pub fn server(&self, hosts: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut params = subject("registry", AUTHORITY_LIFE);
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(hosts))?.subject_alt_names;
        self.sign(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Self> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: Secret::new(key.serialize_pem()) })
    }
}

/// The user's own settings in a node's [`proxy::FILE`], without the names that we add to `NO_PROXY`.
fn proxy_variables(file: &str) -> BTreeMap<String, Secret> {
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

fn subject(name: &str, life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - CLOCK_SLACK, now + life);
    params
}

/// For an id that need only differ from others.
pub fn random_word() -> String {
    kw_packages::Digest::of(random::<16>()).short()
}

pub fn random_password() -> Secret {
    Secret::new(kw_packages::Digest::of(random::<32>()).to_string())
}

pub fn certificate_pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut bytes).expect("the system has randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxy_settings_are_recovered_from_a_node_as_they_were_given() {
        let (record, mut secrets) = (crate::testing::record(1, 0), Secrets::generate(false).unwrap());
        for (name, value) in [("HTTPS_PROXY", r#"http://me:a"b\c@proxy.example:3128"#), ("NO_PROXY", "localhost,.corp")]
        {
            secrets.proxy.insert(name.to_owned(), Secret::new(value));
            let file = String::from_utf8(proxy::file(&record, &secrets).content).unwrap();
            assert_eq!(proxy_variables(&file), secrets.proxy);
        }
    }
}
