//! A leader that went down with its node still holds its lease, and the others would wait that out.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};

/// systemd makes this as it starts, so what is older is from before this boot.
const MADE_AT_BOOT: &str = "/run/systemd/private";
const PAUSE: Duration = Duration::from_millis(250);
/// By then the lease has ended by itself, or the API is not coming.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Gives up the leases that this node's controller manager and scheduler held before it booted.
pub async fn release(node: &str) -> Result<()> {
    let booted = std::fs::metadata(MADE_AT_BOOT)?.modified()?;
    let both = async {
        tokio::try_join!(release_one("controller-manager", node, booted), release_one("scheduler", node, booted))
    };
    tokio::time::timeout(TIMEOUT, both).await.map_or(Ok(()), |released| released.map(drop))
}

fn is_left_over(lease: &LeaseSpec, node: &str, booted: SystemTime) -> bool {
    let holder = lease.holder_identity.as_deref().and_then(|identity| identity.rsplit_once('_'));
    holder.is_some_and(|(host, _)| host == node)
        && lease.renew_time.as_ref().is_some_and(|renewed| SystemTime::from(renewed.0) < booted)
}

async fn release_one(component: &str, node: &str, booted: SystemTime) -> Result<()> {
    // A node that is being made has none yet.
    let Ok(file) = Kubeconfig::read_from(format!("/etc/kubernetes/{component}.conf")) else { return Ok(()) };
    let client = Client::try_from(Config::from_custom_kubeconfig(file, &Default::default()).await?)?;
    let (leases, name) = (Api::<Lease>::namespaced(client, "kube-system"), format!("kube-{component}"));
    let attempt = async || {
        let Some(mut lease) = leases.get_opt(&name).await? else { return Ok(()) };
        let Some(held) = lease.spec.as_mut().filter(|held| is_left_over(held, node, booted)) else { return Ok(()) };
        held.holder_identity = Some(String::new());
        leases.replace(&name, &Default::default(), &lease).await.map(drop)
    };
    while attempt().await.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lease_from_before_the_boot_is_given_up() {
        let booted = SystemTime::UNIX_EPOCH + Duration::from_secs(30);
        for (holder, second, is_ours) in
            [("cp_1f", 29, true), ("cp_1f", 31, false), ("cp2_1f", 29, false), ("", 29, false)]
        {
            let lease = serde_json::json!({ "holderIdentity": holder, "renewTime": format!("1970-01-01T00:00:{second}.000000Z") });
            assert_eq!(
                is_left_over(&serde_json::from_value(lease).unwrap(), "cp", booted),
                is_ours,
                "{holder} {second}"
            );
        }
    }
}
