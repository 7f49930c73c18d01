//! NFS exports on one host, for a cluster or for no cluster.
//!
//! The host keeps the list of all that we serve there, each with its owner, so several owners can share it.

use std::net::Ipv4Addr;
use std::path::Path;

use kw_host::Host;
use kw_packages::{Architecture, Fetcher, NfsServer};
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
    pub host: &'a dyn Host,
    pub fetcher: &'a Fetcher,
    /// A node's ports are opened with the rest of its firewall.
    pub is_node: bool,
    pub seconds: u64,
}

fn script(verb: &'static str) -> Command {
    Command::script(verb, include_str!("server.sh")).args([verb, NfsServer::HOME])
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
        let survey = self.host.run(&script("survey")).await?;
        let told =
            |key: &str| Vec::from_iter(survey.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix(' ')));
        let architecture = Architecture::of_machine(told("machine").first().unwrap_or(&""))?;
        let before = match before {
            Some(ledger) => ledger,
            None => Ledger { kind: self.choose(&told("has"), architecture, &warn).await?, exports: Vec::new() },
        };

        let mut after = before.clone();
        after.exports.retain(|entry| !is_replaced(entry));
        for (path, clients) in wanted {
            let own = before.exports.iter().find(|entry| entry.path == *path);
            let is_the_operators =
                own.is_none() && told("exported").iter().any(|line| ledger::unescape(line) == path.as_str());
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
            let [uid, gid] = self.prepare(path, own.is_none(), &warn).await?;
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
        self.keep(&both).await?;
        if let Err(error) = self.put_into_effect(&before, &after, architecture).await {
            let _ = self.put_into_effect(&both, &before, architecture).await;
            let _ = self.keep(&before).await;
            return Err(error);
        }
        if !self.is_node {
            let clients: BTreeSet<_> = after.exports.iter().flat_map(|entry| &entry.clients).collect();
            self.host.run(&script("open-firewall").args(clients)).await?;
        }
        self.keep(&after).await
    }

    async fn keep(&self, ledger: &Ledger) -> Result<()> {
        match ledger.exports.is_empty() {
            true => self.host.run(&script("leave")).await.map(drop)?,
            false => self.host.write(&[File::public(ledger_file(), kw_state::encode(ledger))]).await?,
        }
        Ok(())
    }

    /// Once, since a file handle means something to one server only.
    async fn choose(&self, has: &[&str], architecture: Architecture, warn: impl Fn(String)) -> Result<Kind> {
        let name = self.host.name();
        if has.contains(&"another-server") {
            let hint = "add the export to that server yourself, and use it with `kubewright install csi`";
            return Err(Error::refused(
                format!("{name} runs an NFS server that is neither the kernel's nor kubewright's"),
                hint,
            ));
        }
        if has.contains(&"nfsd") && has.contains(&"dormant-exports") {
            let hint = "start it yourself, with `systemctl enable --now nfs-server`, or empty /etc/exports";
            return Err(Error::refused(
                format!("{name} has exports of its own that starting its NFS server would publish"),
                hint,
            ));
        }
        if !has.contains(&"nfsd") {
            return Ok(Kind::Ganesha);
        }
        if !has.contains(&"exportfs")
            && let Err(error) = hosts::install_package(self.host, &self.fetcher.cache, architecture, "nfs-server").await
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
    async fn prepare(&self, path: &ServerPath, is_new: bool, warn: impl Fn(String)) -> Result<[u32; 2]> {
        let said =
            self.host.run(&script("prepare-directory").arg(path).arg(NOBODY).args(is_new.then_some("new"))).await?;
        let mut numbers = said.split_whitespace().map(|word| word.parse().unwrap_or(0));
        let [uid, gid] = [(); 2].map(|()| numbers.next().unwrap_or(0));
        if uid == 0 && is_new {
            warn(format!(
                "{path} belongs to root, and clients' root is squashed; to let volumes be made in it, run `chown {NOBODY}:{NOBODY}` on it"
            ));
        }
        Ok([uid, gid].map(|id| if id == 0 { NOBODY } else { id }))
    }

    async fn put_into_effect(&self, before: &Ledger, after: &Ledger, architecture: Architecture) -> Result<()> {
        match after.kind {
            Kind::Kernel => self.kernel(before, after).await,
            Kind::Ganesha if after.exports.is_empty() => Ok(self.host.run(&script("stop-ganesha")).await.map(drop)?),
            Kind::Ganesha => {
                let programs = self.fetcher.nfs_server(architecture).await?;
                programs.install(&self.fetcher.cache, self.host).await?;
                self.host.write(&ledger::ganesha(after, &programs)).await?;
                Ok(self.host.run(&script("start-ganesha").arg(programs.dir()).arg(self.seconds)).await.map(drop)?)
            }
        }
    }

    /// The file is for the next boot. `exportfs -r` would also drop and change the operator's own exports.
    async fn kernel(&self, before: &Ledger, after: &Ledger) -> Result<()> {
        let kept: BTreeSet<String> = after.exports.iter().flat_map(Entry::targets).collect();
        let ended = before.exports.iter().flat_map(Entry::targets).filter(|target| !kept.contains(target));
        if !after.exports.is_empty() {
            self.host.write(&[ledger::kernel(after)]).await?;
            self.host
                .run(&Command::new("systemctl").args(["enable", "--quiet", "--now", "nfs-server.service"]))
                .await?;
        }
        self.host.run(&script("unexport").args(ended)).await?;
        for entry in &after.exports {
            self.host.run(&Command::new("exportfs").args(["-i", "-o", &entry.options()]).args(entry.targets())).await?;
        }
        Ok(())
    }
}
