//! Putting right what has been damaged or switched off behind our back.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::Api;
use kube::api::Patch;
use kw_host::Command;
use kw_spec::Role;
use serde_json::json;

use super::{NodeSession, certificates, control_plane, etcd, kubelet};
use crate::api::{Answer, has_code};
use crate::certificates::{AUTHORITIES, PKI, file_of};
use crate::observe::workloads::{ADMINS, Gap, KUBE_PROXY, admins_are_revoked};
use crate::render::kubeadm::ApiPhase;
use crate::render::{Component, addons};
use crate::{Context, Error, Result};

/// Removes the damaged files, and has the steps that make them run again.
pub async fn files(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let (context, node) = (site.context, &site.node);
    let found = context.certificates_on(node).await?;
    let mut paths: Vec<String> = found.damaged.into_iter().map(|file| file.path).collect();
    let is_issued = |path: &String| path.starts_with(PKI) || path.ends_with(".conf") && !path.ends_with("kubelet.conf");
    let reissues = node.role == Role::ControlPlane && paths.iter().any(is_issued);
    if reissues {
        // kubeadm stops at a certificate that has expired, and at one without its key.
        let expired = found.certificates.iter().filter(|own| own.has_expired() && !own.authority);
        paths.extend(expired.map(|own| file_of(&own.name)).filter(is_issued));
        let stems = paths.iter().filter_map(|path| path.strip_suffix(".crt").or(path.strip_suffix(".key")));
        let leaves = stems.filter(|stem| AUTHORITIES.iter().all(|name| *stem != format!("{PKI}/{name}")));
        paths.extend(leaves.flat_map(|stem| [format!("{stem}.crt"), format!("{stem}.key")]).collect::<Vec<_>>());
        paths.push("/etc/kubewright/applied/certificates".to_owned());
    }
    site.host.run(&Command::new("rm").args(["-f", "--"]).args(&paths)).await?;
    context.forget_facts(node);
    let site = &NodeSession::open(context, node).await?;
    let lost = |component: Component| paths.iter().any(|path| component.paths().any(|own| own == path));
    if reissues {
        certificates::issue(site).await?;
    }
    if lost(site.view()?.etcd()) {
        etcd::write(site, &warn).await?;
    }
    if lost(site.view()?.control_plane()) {
        control_plane::write(site, &warn).await?;
    }
    if lost(site.view()?.kubelet()) {
        kubelet::start(site).await?;
    }
    context.forget_facts(node);
    // What has been crashing would otherwise wait out its back-off.
    if reissues && !context.api_is_ready_on(node).await {
        control_plane::restart(site).await?;
    }
    Ok(())
}

pub async fn workload(context: &Context, gap: &Gap) -> Result<()> {
    let (client, params) = (context.api()?, Default::default());
    match gap {
        Gap::Confined { name, .. } => {
            // A field that someone else has set outlasts our own apply.
            let pod = |selector| {
                let pod =
                    json!({ "nodeSelector": selector, "affinity": null, "tolerations": [{ "operator": "Exists" }] });
                Patch::Strategic(json!({ "spec": { "template": { "spec": pod } } }))
            };
            let linux = (name == KUBE_PROXY).then(|| json!({ "$patch": "replace", "kubernetes.io/os": "linux" }));
            let daemons = Api::<DaemonSet>::namespaced(client, "kube-system");
            daemons.patch(name, &params, &pod(linux)).await.doing(gap.repair()).map(drop)
        }
        Gap::ScaledToZero(name) => {
            let (record, title) = (context.record(), format!("Deployment {name}"));
            let one = Patch::Merge(json!({ "spec": { "replicas": 1 } }));
            Api::<Deployment>::namespaced(client.clone(), "kube-system")
                .patch(name, &params, &one)
                .await
                .doing(gap.repair())?;
            match addons::objects(&record, record.payload()?).iter().find(|object| object.title() == title) {
                Some(object) => object.apply(&client).await,
                None => Ok(()),
            }
        }
        Gap::NoKubeProxy => kubeadm_phase(context, ApiPhase::Proxy).await,
    }
}

pub async fn admin_access(context: &Context) -> Result<()> {
    let client = context.api()?;
    // A binding's role cannot be changed.
    let deleted = Api::<ClusterRoleBinding>::all(client.clone()).delete(ADMINS, &Default::default()).await;
    if !has_code(&deleted, 404) {
        deleted.doing(format!("replace ClusterRoleBinding {ADMINS}"))?;
    }
    addons::admins().apply(&client).await
}

/// kubeadm works as an admin, and makes the admins' binding if that is missing. Only a new cluster gets it unasked.
pub async fn kubeadm_phase(context: &Context, phase: ApiPhase) -> Result<()> {
    let (record, client) = (context.record(), context.api()?);
    if record.stage == crate::Stage::Creating {
        addons::admins().apply(&client).await?;
    } else if admins_are_revoked(&client).await? {
        return Err(Error::refused(
            format!("ClusterRoleBinding {ADMINS} is gone, and kubeadm would make it again for every admin kubeconfig"),
            "run the same command again, which now asks for consent to that",
        ));
    }
    NodeSession::open(context, &context.serving()?).await?.kubeadm(phase.words()).await
}
