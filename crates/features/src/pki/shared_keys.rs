//! The keys that all control planes share, as files where kubeadm looks for them.

use kw_cluster::Credential;
use kw_spec::Secret;
use rcgen::KeyPair;

use crate::kubeadm::ENCRYPTION_CONFIG;
use crate::prelude::*;
use crate::runtime;
use crate::runtime::{LOGINS, PROXY_FILE};

/// What every control plane shares, where kubeadm looks for it.
pub fn control_plane_files(secrets: &Secrets) -> Result<Vec<File>> {
    let at = |name: &str| format!("/etc/kubernetes/pki/{name}");
    let public_key = KeyPair::from_pem(secrets.service_account_key.expose())?.public_key_pem();
    let mut files = vec![
        File::private(at("sa.key"), secrets.service_account_key.expose()),
        File::private(at("sa.pub"), public_key),
    ];
    for (name, ca) in
        [("ca", &secrets.cluster_ca), ("etcd/ca", &secrets.etcd_ca), ("front-proxy-ca", &secrets.front_proxy_ca)]
    {
        files.push(File::private(at(&format!("{name}.key")), ca.key.expose()));
        files.push(File::public(at(&format!("{name}.crt")), ca.certificate.as_str()));
    }
    if let Some(key) = &secrets.encryption_key {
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

/// From a control plane's own files. `read` gives one by its path.
pub async fn recover_secrets(read: impl AsyncFn(String) -> Result<Option<String>>) -> Result<Secrets> {
    let needed = async |name: String| {
        let path = format!("/etc/kubernetes/pki/{name}");
        read(path.clone())
            .await?
            .ok_or_else(|| Error::failed(format!("{path} is missing"), "name another control plane"))
    };
    let ca = async |name: &str| {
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
    let cluster_ca = ca("ca").await?;
    Ok(Secrets {
        admin: cluster_ca.admin()?,
        cluster_ca,
        etcd_ca: ca("etcd/ca").await?,
        front_proxy_ca: ca("front-proxy-ca").await?,
        service_account_key: Secret::new(needed("sa.key".to_owned()).await?),
        encryption_key: read(ENCRYPTION_CONFIG.to_owned()).await?.and_then(first_key),
        passwords: BTreeMap::new(),
        sudo_password: None,
        plugin_password: None,
        registry_passwords: read(LOGINS.to_owned()).await?.and_then(logins).unwrap_or_default(),
        registry_ca: None,
        proxy: read(PROXY_FILE.to_owned()).await?.as_deref().map(runtime::proxy_variables).unwrap_or_default(),
    })
}
