//! etcd: a member's manifest, and the joining of new members.

use std::time::Duration;

use kw_host::Command;
use kw_spec::Node;
use serde::Deserialize;
use serde_json::Value;

use super::{NodeSession, etcd_data, static_pods};
use crate::error::with_causes;
use crate::observe::manifests::Manifests;
use crate::render::etcd::DataDir;
use crate::render::{edits, kubeadm};
use crate::{Context, Error, Result, Stage};

async fn has_data(site: &NodeSession<'_>) -> Result<bool> {
    etcd_data::is_in(site, DataDir::of(&site.record, &site.node).on_node()).await
}

#[derive(Debug, Clone, Deserialize)]
pub struct Member {
    #[serde(rename = "ID")]
    id: u64,
    /// Empty until it has started.
    #[serde(default)]
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

/// The manifest of a founder, or of one that has its data and has lost only that file.
pub async fn write(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let view = site.view()?;
    let component = view.etcd();
    etcd_data::move_to_disk(site).await?;
    if !site.needs(&component) {
        return Ok(());
    }
    if site.record.stage != Stage::Creating && !has_data(site).await? {
        let directory = DataDir::of(&site.record, &site.node);
        return Err(Error::refused(
            format!("{} has no etcd data in {}, and would start an empty cluster", site.node.name, directory.on_node()),
            "put the data back, restore a backup, or delete the node and add it again",
        ));
    }
    let founders = site.record.spec.control_planes().filter(|node| site.record.founds(node));
    match &Vec::from_iter(founders.map(|node| format!("{}={}", node.name, peer_url(site.context, node))))[..] {
        [] | [_] => write_manifest(site, &[], warn).await,
        several => write_manifest(site, &[("--initial-cluster", &several.join(","))], warn).await,
    }
}

/// `flags` then count as edits, and so stay when the manifest is made again.
async fn write_manifest(site: &NodeSession<'_>, flags: &[(&str, &str)], warn: impl Fn(String)) -> Result<()> {
    let view = site.view()?;
    let mut found = Manifests::read(&*site.host, &kubeadm::phase(view.payload, &["etcd", "local"])).await?;
    let directory = DataDir::of(&site.record, &site.node);
    found.new.values_mut().try_for_each(|manifest| etcd_data::redirect(&directory, manifest))?;
    let mut wanted = static_pods::merged(&found, &site.inheritance().await?, site, warn)?;
    for (name, text) in &mut wanted {
        static_pods::edit(name, text, |pod| flags.iter().for_each(|(flag, value)| edits::set_flag(pod, flag, value)))?;
    }
    static_pods::install(site, &found, &wanted, Vec::new()).await?;
    site.mark(&[&view.etcd()]).await
}

/// Adds the node as a learner, which cannot cost the others their quorum, and promotes it once it
/// has caught up.
pub async fn join(site: &NodeSession<'_>, warn: impl Fn(String)) -> Result<()> {
    let (context, view) = (site.context, site.view()?);
    let etcd = Etcd { context, through: context.serving()? };
    let own_url = peer_url(context, &site.node);
    let is_own = |member: &Member| member.peer_urls.contains(&own_url);

    let mut members = etcd.members().await?;
    let has_data = has_data(site).await?;
    if let Some(lost) = members.iter().find(|member| is_own(member) && !member.name.is_empty() && !has_data) {
        members = etcd.remove(lost).await?;
    }
    if !members.iter().any(is_own) {
        let add = ["add", site.node.name.as_str(), "--learner", "--peer-urls", &own_url];
        members = etcd.change("etcd to accept a learner", &add, |members| members.iter().any(is_own)).await?;
    }

    let component = view.etcd();
    if site.needs(&component) {
        let name = |member: &Member| if is_own(member) { site.node.name.to_string() } else { member.name.clone() };
        let peers: Vec<_> =
            members.iter().map(|member| format!("{}={}", name(member), member.peer_urls.join(","))).collect();
        write_manifest(site, &[("--initial-cluster", &peers.join(",")), ("--initial-cluster-state", "existing")], warn)
            .await?;
    }

    if let Some(learner) = members.iter().find(|member| is_own(member) && member.is_learner) {
        let has_vote = |members: &[Member]| members.iter().any(|member| is_own(member) && !member.is_learner);
        etcd.change("the new member to catch up", &["promote", &format!("{:x}", learner.id)], has_vote).await?;
    }
    context.amend(|record| drop(record.nodes.entry(site.node.name.clone()).and_modify(|placed| placed.votes = true)))
}

pub async fn leave(context: &Context, node: &Node) -> Result<()> {
    let (etcd, own_url) = (Etcd { context, through: context.serving()? }, peer_url(context, node));
    if let Some(member) = etcd.members().await?.iter().find(|member| member.peer_urls.contains(&own_url)) {
        etcd.remove(member).await?;
    }
    // If it was the leader, the others are now choosing a new one.
    super::readiness::control_plane(context, &etcd.through).await
}

/// A member's revision, from etcd while that runs and otherwise from its database. `None` if neither can be read.
pub async fn revision(site: &NodeSession<'_>) -> Result<Option<u64>> {
    let status = ["--write-out=json", "--command-timeout=5s", "--dial-timeout=1s", "endpoint", "status"];
    let live = Command::new("env").args(client(site.context, &site.node)?).args(status);
    let live = site.host.output(&live, &mut tokio::io::empty()).await?;
    let live: Value = serde_json::from_slice(&live.stdout).unwrap_or_default();
    match live[0]["Status"]["header"]["revision"].as_u64() {
        Some(revision) => Ok(Some(revision)),
        None => stored_revision(site).await,
    }
}

/// The last revision in a member's database, which a member that runs keeps locked.
pub async fn stored_revision(site: &NodeSession<'_>) -> Result<Option<u64>> {
    const STATUS: &str =
        r#"[ ! -e "$2" ] || timeout 60 flock --nonblock --shared "$2" "$1" snapshot status "$2" --write-out=json"#;
    let command =
        Command::script("read-revision", STATUS).args([site.view()?.payload.program("etcdutl"), database(site)]);
    let said = site.host.output(&command, &mut tokio::io::empty()).await?;
    Ok(serde_json::from_slice::<Value>(&said.stdout).unwrap_or_default()["revision"].as_u64())
}

pub fn database(site: &NodeSession<'_>) -> String {
    format!("{}/member/snap/db", DataDir::of(&site.record, &site.node).on_node())
}

pub fn peer_url(context: &Context, node: &Node) -> String {
    format!("https://{}:2380", context.record().placement(node).address)
}

/// The command line of etcd's client, on a member's own node.
pub fn client(context: &Context, node: &Node) -> Result<[String; 5]> {
    Ok([
        &context.record().payload_of(node)?.program("etcdctl"),
        "--endpoints=https://127.0.0.1:2379",
        "--cacert=/etc/kubernetes/pki/etcd/ca.crt",
        "--cert=/etc/kubernetes/pki/etcd/healthcheck-client.crt",
        "--key=/etc/kubernetes/pki/etcd/healthcheck-client.key",
    ]
    .map(str::to_owned))
}

/// etcd, as one of its members sees it.
struct Etcd<'a> {
    context: &'a Context,
    through: Node,
}

impl Etcd<'_> {
    async fn member(&self, words: &[&str]) -> Result<String> {
        let command =
            Command::new("env").args(client(self.context, &self.through)?).args(["--write-out=json", "member"]);
        Ok(self.context.host(&self.through).run(&command.args(words)).await?)
    }

    async fn members(&self) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        let list = serde_json::from_str::<List>(&self.member(&["list"]).await?);
        list.map(|list| list.members)
            .map_err(|error| Error::Api { action: "list etcd's members".to_owned(), said: error.to_string() })
    }

    /// Asks for a change until the list of members shows it, and returns that list. etcd refuses one
    /// until its members have been in touch for a while, and has no event for that.
    async fn change(&self, what: &str, words: &[&str], shows: impl Fn(&[Member]) -> bool) -> Result<Vec<Member>> {
        let attempt = async || {
            let asked = self.member(words).await;
            match (self.members().await, asked) {
                (Ok(members), _) if shows(&members) => Ok(members),
                (_, Err(error)) | (Err(error), _) => Err(with_causes(&error)),
                _ => Err("etcd agreed, and its list of members has not changed".to_owned()),
            }
        };
        self.context.env.wait(what, 180).poll(Duration::from_millis(500), attempt).await
    }

    async fn remove(&self, member: &Member) -> Result<Vec<Member>> {
        let is_gone = |members: &[Member]| members.iter().all(|other| other.id != member.id);
        self.change("etcd to let the member go", &["remove", &format!("{:x}", member.id)], is_gone).await
    }
}
