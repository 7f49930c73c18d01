//! A control plane's static pods, as files.

use kw_agent::node;
use kw_agent::node::ReadManifests;
use kw_packages::NodeAgent;
use kw_spec::yaml::Source;

use crate::prelude::*;

pub const LIVE: &str = "/etc/kubernetes/manifests";
/// What we last generated, and so what the operator's edits were made to.
pub const BASE: &str = "/etc/kubewright/base";
pub const API_SERVER: &str = "kube-apiserver.yaml";
pub const ETCD: &str = "etcd.yaml";

/// By file name.
pub type Texts = BTreeMap<String, String>;

pub struct Manifests(pub node::Manifests);

impl std::ops::Deref for Manifests {
    type Target = node::Manifests;

    fn deref(&self) -> &node::Manifests {
        &self.0
    }
}

impl Manifests {
    /// `kubeadm` is a command line whose manifests are wanted, or empty.
    pub async fn read(agent: &NodeAgent, kubeadm: &[String]) -> Result<Self> {
        Ok(Self(agent.call(&ReadManifests { kubeadm: kubeadm.to_vec() }).await?))
    }

    /// Each pod that two files define, with those files.
    pub fn twins(&self) -> Vec<(String, [String; 2])> {
        let mut pods = BTreeMap::new();
        let twin = |(file, text): (&String, &String)| {
            let pod = parse_pod(file, text).ok()?;
            let name = pod["metadata"]["name"].as_str()?.to_owned();
            let first = pods.entry((pod["metadata"]["namespace"].to_string(), name.clone())).or_insert(file.clone());
            (first != file).then(|| (name, [first.clone(), file.clone()]))
        };
        self.live.iter().filter_map(twin).collect()
    }

    /// Of two files that define one pod the kubelet runs either, so a change to kubewright's might never take effect.
    pub fn check_for_twins(&self, host: &str) -> Result<()> {
        let Some((name, [twin, file])) = self.twins().into_iter().next() else { return Ok(()) };
        let message = format!("on {host}, both {twin} and {file} in {LIVE} define the pod {name}");
        Err(Error::refused(message, "move the copy out of that directory"))
    }
}

pub fn parse_pod(file: &str, text: &str) -> Result<Value> {
    Ok(Source::new(&format!("{LIVE}/{file}"), text.as_bytes())?.parse()?)
}
