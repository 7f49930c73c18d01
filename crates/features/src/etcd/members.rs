//! Joining and leaving etcd, and asking a member how it stands.

use super::data_dir::DataDir;
use crate::control_plane;
use crate::control_plane::Inheritance;
use crate::prelude::*;

/// Adds the node as a learner, which cannot cost the others their quorum, and promotes it once it
/// has caught up.
pub struct JoinEtcd;

impl Step for JoinEtcd {
    fn info(&self) -> Info {
        Info::changes("join-etcd", "add {node} to etcd")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, session) = (task.context, &task.session().await?);
        let etcd = Etcd { context, through: context.serving()? };
        let own_url = peer_url(context, &session.node);
        let is_own = |member: &Member| member.peer_urls.contains(&own_url);

        let mut members = etcd.members().await?;
        let has_data = super::has_data(session).await?;
        if let Some(lost) = members.iter().find(|member| is_own(member) && !member.name.is_empty() && !has_data) {
            members = etcd.remove(lost).await?;
        }
        if !members.iter().any(is_own) {
            let add = ["add", session.node.name.as_str(), "--learner", "--peer-urls", &own_url];
            members = etcd.change("etcd to accept a learner", &add, |members| members.iter().any(is_own)).await?;
        }

        let component = super::component(&session.view()?);
        if session.needs(&component) {
            let name =
                |member: &Member| if is_own(member) { session.node.name.to_string() } else { member.name.clone() };
            let peers: Vec<_> =
                members.iter().map(|member| format!("{}={}", name(member), member.peer_urls.join(","))).collect();
            super::write_manifest(
                session,
                &Inheritance::default(),
                &[("--initial-cluster", &peers.join(",")), ("--initial-cluster-state", "existing")],
            )
            .await?;
        }

        if let Some(learner) = members.iter().find(|member| is_own(member) && member.is_learner) {
            let has_vote = |members: &[Member]| members.iter().any(|member| is_own(member) && !member.is_learner);
            etcd.change("the new member to catch up", &["promote", &format!("{:x}", learner.id)], has_vote).await?;
        }
        context.amend(|state| state.place(&session.node).reach(Phase::Voting))
    }
}

pub struct LeaveEtcd;

impl Step for LeaveEtcd {
    fn info(&self) -> Info {
        Info::destroys(Damage::Node, "leave-etcd", "take {node} out of etcd")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let (etcd, own_url) = (Etcd { context, through: context.serving()? }, peer_url(context, task.node()));
        if let Some(member) = etcd.members().await?.iter().find(|member| member.peer_urls.contains(&own_url)) {
            etcd.remove(member).await?;
        }
        // If it was the leader, the others are now choosing a new one.
        control_plane::await_ready(context, &etcd.through).await
    }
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

/// A member's revision, from etcd while that runs and otherwise from its database. `None` if neither can be read.
pub async fn revision(session: &NodeSession<'_>) -> Result<Option<u64>> {
    let status = ["--write-out=json", "--command-timeout=5s", "--dial-timeout=1s", "endpoint", "status"];
    let live = Command::new("env").args(client(session.context, &session.node)?).args(status);
    let live = session.host.output(&live, &mut tokio::io::empty()).await?;
    let live: Value = serde_json::from_slice(&live.stdout).unwrap_or_default();
    match live[0]["Status"]["header"]["revision"].as_u64() {
        Some(revision) => Ok(Some(revision)),
        None => stored_revision(session).await,
    }
}

/// The last revision in a member's database, which a member that runs keeps locked.
pub async fn stored_revision(session: &NodeSession<'_>) -> Result<Option<u64>> {
    const STATUS: &str =
        r#"[ ! -e "$2" ] || timeout 60 flock --nonblock --shared "$2" "$1" snapshot status "$2" --write-out=json"#;
    let command =
        Command::script("read-revision", STATUS).args([session.view()?.packages.program("etcdutl"), database(session)]);
    let said = session.host.output(&command, &mut tokio::io::empty()).await?;
    Ok(serde_json::from_slice::<Value>(&said.stdout).unwrap_or_default()["revision"].as_u64())
}

pub fn database(session: &NodeSession<'_>) -> String {
    format!("{}/member/snap/db", DataDir::of(&session.state, &session.node).on_node())
}

pub fn peer_url(context: &Context, node: &Node) -> String {
    format!("https://{}:2380", context.state().placement(node).address)
}

/// The command line of etcd's client, on a member's own node.
pub fn client(context: &Context, node: &Node) -> Result<[String; 5]> {
    Ok([
        &context.state().packages_of(node)?.program("etcdctl"),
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
        self.change("etcd to remove the member", &["remove", &format!("{:x}", member.id)], is_gone).await
    }
}
