//! The last CNI plugin of the built-in network. A pod gets past it once its NetworkPolicy rules are loaded.
//!
//! In a cluster that has no policy, the API server's word is enough, so there pods do not wait for the agent.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::ListParams;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::admission::NewPod;

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const VERSION: &str = "0.4.0";
/// The specification's code for "try again later".
const TRY_AGAIN: u8 = 11;
/// Then the kubelet shows the reason in the pod's events, and tries again.
const TIMEOUT: Duration = Duration::from_secs(20);
const ONE_ANSWER: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

pub async fn run() -> Result<()> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let work = async {
        let input = std::io::read_to_string(std::io::stdin())?;
        match variable("CNI_COMMAND").as_str() {
            "VERSION" => println!("{}", json!({ "cniVersion": VERSION, "supportedVersions": [VERSION] })),
            "ADD" => {
                let result = &serde_json::from_str::<Value>(&input)?["prevResult"];
                if let Some(pod) = new_pod(&variable("CNI_ARGS"), result)? {
                    await_rules(pod).await?;
                }
                println!("{result}");
            }
            _ => {}
        }
        anyhow::Ok(())
    };
    let report = |error| json!({ "cniVersion": VERSION, "code": TRY_AGAIN, "msg": error });
    work.await.inspect_err(|error| println!("{}", report(format!("{error:#}"))))
}

/// `None` for a container that is not Kubernetes', which no policy can select.
fn new_pod(arguments: &str, result: &Value) -> Result<Option<NewPod>> {
    let arguments: BTreeMap<_, _> = arguments.split(';').filter_map(|pair| pair.split_once('=')).collect();
    let argument = |name| arguments.get(name).filter(|value| !value.is_empty()).map(|value| (*value).to_owned());
    let Some((namespace, name)) = argument("K8S_POD_NAMESPACE").zip(argument("K8S_POD_NAME")) else { return Ok(None) };
    let address = |entry: &Value| Some(entry["address"].as_str()?.parse::<IpNet>().ok()?.addr());
    let addresses = result["ips"].as_array().and_then(|all| all.iter().map(address).collect());
    let addresses = addresses.context("the plugins before this one gave the pod no address")?;
    Ok(Some(NewPod { namespace, name, uid: argument("K8S_POD_UID"), addresses, policies: BTreeMap::new() }))
}

async fn await_rules(mut pod: NewPod) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        // While the API does not answer, the agent goes by what it saw last.
        match timeout(ONE_ANSWER, policies(&pod.namespace)).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(policies))) => pod.policies = policies,
            Ok(Err(_)) | Err(_) => {}
        }
        match timeout(ONE_ANSWER, pod.ask_agent()).await.unwrap_or_else(|_| Err(anyhow!("it does not answer"))) {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(PAUSE).await,
            outcome => {
                return outcome.context("waiting for this node's kubewright-network pod to enforce NetworkPolicy");
            }
        }
    }
}

/// Those of a namespace, or `None` if the whole cluster has none. One elsewhere may name the pod's address as a peer.
async fn policies(namespace: &str) -> Result<Option<BTreeMap<String, i64>>> {
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(KUBECONFIG)?, &Default::default()).await?;
    // The runtime's proxy is for registries.
    config.proxy_url = None;
    let client = Client::try_from(config)?;
    let any = Api::<NetworkPolicy>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await?;
    if any.items.is_empty() {
        return Ok(None);
    }
    let own = Api::<NetworkPolicy>::namespaced(client, namespace).list_metadata(&ListParams::default()).await?;
    Ok(Some(own.iter().filter_map(|policy| policy.uid().zip(policy.metadata.generation)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_words_name_the_pod() {
        let result = json!({ "ips": [{ "address": "10.0.1.7/24" }, { "address": "fd00::7/64" }] });
        let arguments = "IgnoreUnknown=1;K8S_POD_NAMESPACE=a;K8S_POD_NAME=db;K8S_POD_UID=";
        let addresses = vec!["10.0.1.7".parse().unwrap(), "fd00::7".parse().unwrap()];
        let wanted = NewPod { namespace: "a".into(), name: "db".into(), addresses, ..NewPod::default() };
        assert_eq!(new_pod(arguments, &result).unwrap(), Some(wanted));
        assert_eq!(new_pod("", &result).unwrap(), None);
        assert!(new_pod(arguments, &json!({ "ips": [{ "address": "none" }] })).is_err());
    }
}
