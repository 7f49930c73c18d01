//! A control plane's static pods, as files.

use std::collections::BTreeMap;
use std::fmt::Debug;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kw_cluster::{Error, Result};
use kw_host::{Command, Host};
use kw_spec::yaml::Source;
use serde_json::Value;

pub const LIVE: &str = "/etc/kubernetes/manifests";
/// What we last generated, and so what the operator's edits were made to.
pub const BASE: &str = "/etc/kubewright/base";
pub const API_SERVER: &str = "kube-apiserver.yaml";
pub const ETCD: &str = "etcd.yaml";

/// By file name.
pub type Texts = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Manifests {
    pub live: Texts,
    pub base: Texts,
    /// What kubeadm would write now.
    pub new: Texts,
    /// What to go back to, should a change that is under way fail.
    pub previous: Texts,
    /// Pods whose restart was begun, and not seen through.
    pub pending: Texts,
}

impl Manifests {
    /// `kubeadm` is a command line whose manifests are wanted, or empty.
    pub async fn read(host: &dyn Host, kubeadm: &[String]) -> Result<Self> {
        let text = host.run(&Command::script("read-manifests", include_str!("manifests.sh")).args(kubeadm)).await?;
        let mut all = Self::default();
        for line in text.lines() {
            let [kind, name, content] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let texts = match kind {
                "live" => &mut all.live,
                "base" => &mut all.base,
                "new" => &mut all.new,
                "previous" => &mut all.previous,
                "pending" => &mut all.pending,
                _ => continue,
            };
            texts.insert(
                name.to_owned(),
                String::from_utf8_lossy(&STANDARD.decode(content).unwrap_or_default()).into_owned(),
            );
        }
        Ok(all)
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

    /// Of two files that define one pod the kubelet runs either, so a change to ours might never take effect.
    pub fn check_for_twins(&self, host: &str) -> Result<()> {
        let Some((name, [twin, file])) = self.twins().into_iter().next() else { return Ok(()) };
        let message = format!("on {host}, both {twin} and {file} in {LIVE} define the pod {name}");
        Err(Error::refused(message, "move the copy out of that folder"))
    }
}

pub fn parse_pod(file: &str, text: &str) -> Result<Value> {
    Ok(Source::new(&format!("{LIVE}/{file}"), text.as_bytes())?.parse()?)
}
