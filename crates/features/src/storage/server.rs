//! NFS exports on one host, for a cluster or for no cluster.
//!
//! The host keeps the list of all that we serve there, each with its owner, so several owners can share it.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use kw_agent::node::{ChangeNfs, NfsSurvey, PrepareExport, SurveyNfs};
use kw_host::Host;
use kw_packages::{Architecture, Fetcher, NfsServer, NodeAgent};
use kw_spec::Export;
use kw_spec::{Clients, ClusterName, HostName, ServerPath};

use super::ledger;
use super::ledger::{Entry, Kind, Ledger};
use crate::hosts;
use crate::prelude::*;

const NOBODY: u32 = 65534;

/// One export, as users are told of it. The field names are a public interface.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Listed {
    pub cluster: Option<ClusterName>,
    pub host: HostName,
    pub server: Ipv4Addr,
    pub path: ServerPath,
    /// Besides the cluster's nodes.
    pub clients: Vec<Clients>,
}

pub fn listed_exports(state: &ClusterState) -> Vec<Listed> {
    let listed = |Export { host, path, clients, .. }: Export| {
        Some(Listed {
            cluster: Some(state.spec.name.clone()),
            server: state.nfs.servers.get(&host)?.address,
            host,
            path,
            clients,
        })
    };
    state.spec.storage.exports.iter().cloned().filter_map(listed).collect()
}

/// A directory, and all who may mount it.
pub type Wanted = (ServerPath, BTreeSet<Clients>);

pub struct Server<'a> {
    pub host: Arc<dyn Host>,
    /// What it runs, if it is a node.
    pub packages: Option<Arc<PackageSet>>,
    pub fetcher: &'a Fetcher,
    /// A node's ports are opened with the rest of its firewall.
    pub is_node: bool,
    pub seconds: u64,
}

fn ledger_file() -> String {
    format!("{}/exports.json", NfsServer::HOME)
}

/// Where clients reach a host that is no node. Its name may mean something only to our SSH.
pub async fn address_of(name: &HostName, host: &dyn Host) -> Result<Ipv4Addr> {
    let said = host.output(&Command::new("printenv").arg("SSH_CONNECTION"), &mut tokio::io::empty()).await?.text();
    name.as_str().parse().or(said.split(' ').nth(2).unwrap_or_default().parse()).map_err(|_| {
        Error::failed(
            format!("{name} is not reached by IPv4, so its address is not known"),
            "name it by its IPv4 address",
        )
    })
}

impl Server<'_> {
    /// Makes `wanted` all that `owner` exports here. No directory is ever removed.
    pub async fn serve(&self, owner: &str, wanted: &[Wanted], warn: impl Fn(String)) -> Result<()> {
        self.replace(|entry| entry.owner == owner, owner, wanted, warn).await
    }

    /// Whoever's it is.
    pub async fn end(&self, path: &ServerPath) -> Result<()> {
        self.replace(|entry| entry.path == *path, "", &[], |_| ()).await
    }

    async fn replace(
        &self,
        is_replaced: impl Fn(&Entry) -> bool,
        owner: &str,
        wanted: &[Wanted],
        warn: impl Fn(String),
    ) -> Result<()> {
        let ledger_file = ledger_file();
        let before: Option<Ledger> = self
            .host
            .read(&ledger_file)
            .await?
            .map(|bytes| kw_state::decode(Path::new(&ledger_file), &bytes))
            .transpose()?;
        if before.is_none() && wanted.is_empty() {
            return Ok(());
        }
        let architecture = Architecture::of_machine(self.host.run(&Command::new("uname").arg("-m")).await?.trim())?;
        let (host, cache, packages) = (self.host.clone(), self.fetcher.cache.clone(), self.packages.clone());
        let agent = NodeAgent { host, cache, architecture, packages, membership: None };
        let outcome = self.change(&agent, before, is_replaced, owner, wanted, warn).await;
        // A host whose first export is refused does not keep the agent that it was sent.
        if outcome.is_err() && matches!(self.host.read(&ledger_file).await, Ok(None)) {
            let _ = agent.try_call(&ChangeNfs::Leave, &mut tokio::io::empty()).await;
        }
        outcome
    }

    async fn change(
        &self,
        agent: &NodeAgent,
        before: Option<Ledger>,
        is_replaced: impl Fn(&Entry) -> bool,
        owner: &str,
        wanted: &[Wanted],
        warn: impl Fn(String),
    ) -> Result<()> {
        let survey = agent.call(&SurveyNfs).await?;
        let before = match before {
            Some(ledger) => ledger,
            None => Ledger { kind: self.choose(agent, &survey, &warn).await?, exports: Vec::new() },
        };

        let mut after = before.clone();
        after.exports.retain(|entry| !is_replaced(entry));
        for (path, clients) in wanted {
            let own = before.exports.iter().find(|entry| entry.path == *path);
            let is_the_operators =
                own.is_none() && survey.exported.iter().any(|line| ledger::unescape(line) == path.as_str());
            if is_the_operators || own.is_some_and(|entry| entry.owner != owner) {
                let (whose, hint) = match is_the_operators {
                    true => ("by the host's own settings", "use it with `kubewright install csi`"),
                    false => (
                        "for another cluster, or for none",
                        "end that with `kubewright delete export DIR --on HOST --force`",
                    ),
                };
                let hint = format!("export another directory, or {hint}");
                return Err(Error::refused(format!("{} exports {path} already, {whose}", self.host.name()), hint));
            }
            let [uid, gid] = self.prepare(agent, path, own.is_none(), &warn).await?;
            let unused = before.exports.iter().chain(&after.exports).map(|entry| entry.id).max().unwrap_or(0) + 1;
            let id = own.map_or(unused, |entry| entry.id);
            after.exports.push(Entry {
                id,
                owner: owner.to_owned(),
                path: path.clone(),
                clients: clients.clone(),
                uid,
                gid,
            });
        }

        // What is about to be exported is listed from now on, and what is about to end stays listed until it has.
        let mut both = after.clone();
        both.exports
            .extend(before.exports.iter().filter(|old| after.exports.iter().all(|new| new.path != old.path)).cloned());
        self.keep(agent, &both).await?;
        if let Err(error) = self.put_into_effect(agent, &before, &after).await {
            let _ = self.put_into_effect(agent, &both, &before).await;
            let _ = self.keep(agent, &before).await;
            return Err(error);
        }
        if !self.is_node {
            let clients: BTreeSet<_> = after.exports.iter().flat_map(|entry| &entry.clients).collect();
            agent.call(&ChangeNfs::OpenFirewall(clients.iter().map(ToString::to_string).collect())).await?;
        }
        self.keep(agent, &after).await
    }

    async fn keep(&self, agent: &NodeAgent, ledger: &Ledger) -> Result<()> {
        match ledger.exports.is_empty() {
            true => agent.call(&ChangeNfs::Leave).await?,
            false => self.host.write(&[File::public(ledger_file(), kw_state::encode(ledger))]).await?,
        }
        Ok(())
    }

    /// Once, since a file handle means something to one server only.
    async fn choose(&self, agent: &NodeAgent, survey: &NfsSurvey, warn: impl Fn(String)) -> Result<Kind> {
        let name = self.host.name();
        if survey.has_other_server {
            let hint = "add the export to that server yourself, and use it with `kubewright install csi`";
            return Err(Error::refused(
                format!("{name} runs an NFS server that is neither the kernel's nor kubewright's"),
                hint,
            ));
        }
        if survey.has_nfsd && survey.has_dormant_exports {
            let hint = "start it yourself, with `systemctl enable --now nfs-server`, or empty /etc/exports";
            return Err(Error::refused(
                format!("{name} has exports of its own that starting its NFS server would publish"),
                hint,
            ));
        }
        if !survey.has_nfsd {
            return Ok(Kind::Ganesha);
        }
        if !survey.has_exportfs
            && let Err(error) = hosts::install_package(agent, "nfs-server").await
        {
            warn(format!(
                "{name} gets NFS-Ganesha, since the kernel's server could not be installed: {}",
                with_causes(&error)
            ));
            return Ok(Kind::Ganesha);
        }
        Ok(Kind::Kernel)
    }

    /// Sees that the directory is there, and returns the user and the group that root is squashed to.
    async fn prepare(
        &self,
        agent: &NodeAgent,
        path: &ServerPath,
        is_new: bool,
        warn: impl Fn(String),
    ) -> Result<[u32; 2]> {
        let [uid, gid] =
            agent.call(&PrepareExport { path: path.to_string(), new_owner: is_new.then_some(NOBODY) }).await?;
        if uid == 0 && is_new {
            warn(format!(
                "{path} belongs to root, and clients' root is squashed; to let volumes be made in it, run `chown {NOBODY}:{NOBODY}` on it"
            ));
        }
        Ok([uid, gid].map(|id| if id == 0 { NOBODY } else { id }))
    }

    async fn put_into_effect(&self, agent: &NodeAgent, before: &Ledger, after: &Ledger) -> Result<()> {
        match after.kind {
            Kind::Kernel => self.kernel(agent, before, after).await,
            Kind::Ganesha if after.exports.is_empty() => Ok(agent.call(&ChangeNfs::StopGanesha).await?),
            Kind::Ganesha => {
                let programs = self.fetcher.nfs_server(agent.architecture).await?;
                programs.install(&self.fetcher.cache, &*self.host).await?;
                self.host.write(&ledger::ganesha(after, &programs)).await?;
                Ok(agent
                    .call(&ChangeNfs::StartGanesha { programs: programs.dir().into(), seconds: self.seconds })
                    .await?)
            }
        }
    }

    /// The file is for the next boot. `exportfs -r` would also drop and change the operator's own exports.
    async fn kernel(&self, agent: &NodeAgent, before: &Ledger, after: &Ledger) -> Result<()> {
        let kept: BTreeSet<String> = after.exports.iter().flat_map(Entry::targets).collect();
        let ended = before.exports.iter().flat_map(Entry::targets).filter(|target| !kept.contains(target));
        if !after.exports.is_empty() {
            self.host.write(&[ledger::kernel(after)]).await?;
            self.host
                .run(&Command::new("systemctl").args(["enable", "--quiet", "--now", "nfs-server.service"]))
                .await?;
        }
        agent.call(&ChangeNfs::Unexport(ended.collect())).await?;
        for entry in &after.exports {
            self.host.run(&Command::new("exportfs").args(["-i", "-o", &entry.options()]).args(entry.targets())).await?;
        }
        Ok(())
    }
}
