//! A stopped etcd member's data: restoring it from a snapshot, and moving it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::sys::{Run, cmd, exists, fs, input, link, list, name_of, remove, remove_file, set_umask, timestamp};
use super::{Request, UNINTERRUPTED};

/// What a restore sets aside with the data, and so has made again.
const SET_ASIDE: [&str; 11] = [
    "etc/kubewright/applied/certificates",
    "etc/kubewright/applied/control-plane",
    "etc/kubewright/applied/etcd",
    "etc/kubernetes/manifests/etcd.yaml",
    "etc/kubernetes/manifests/kube-apiserver.yaml",
    "etc/kubernetes/manifests/kube-controller-manager.yaml",
    "etc/kubernetes/manifests/kube-scheduler.yaml",
    "etc/kubernetes/admin.conf",
    "etc/kubernetes/super-admin.conf",
    "etc/kubernetes/controller-manager.conf",
    "etc/kubernetes/scheduler.conf",
];
const COPIED_ASIDE: [&str; 2] = ["etc/kubernetes/pki", "etc/kubewright/base"];

/// The certificates under /etc/kubernetes/pki that a control plane issues for itself.
pub const LEAF_CERTIFICATES: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];

/// One member's part in a restore.
#[derive(Debug, Serialize, Deserialize)]
pub struct RestoreEtcd {
    pub stage: RestoreStage,
    /// etcd's data directory.
    pub data: PathBuf,
    pub command_id: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RestoreStage {
    /// Makes a member's data from the snapshot that follows, beside the data in use.
    Prepare { least_revision: u64, etcdutl: String, flags: Vec<String> },
    /// Moves the stopped member's data, manifests and certificates aside, and puts the new data in their place.
    Swap,
    /// Undoes this command's swap, if it got that far.
    PutBack,
}

impl Request for RestoreEtcd {
    const NAME: &'static str = "restore-etcd";
    type Response = ();

    fn run(self) -> Result<()> {
        set_umask(0o077);
        match &self.stage {
            RestoreStage::Prepare { least_revision, etcdutl, flags } => {
                self.prepare(*least_revision, etcdutl, flags).inspect_err(|_| drop(remove(self.work())))
            }
            RestoreStage::Swap => self.swap("/".as_ref()),
            RestoreStage::PutBack => {
                self.put_back("/".as_ref())?;
                if cmd!("systemctl", "is-enabled", "--quiet", "kubelet.service").succeeds() {
                    cmd!("systemctl", "start", "kubelet.service").run()?;
                }
                Ok(())
            }
        }
    }
}

impl RestoreEtcd {
    fn work(&self) -> PathBuf {
        self.data.join(".restoring")
    }

    fn prepare(&self, least_revision: u64, etcdutl: &str, flags: &[String]) -> Result<()> {
        let snapshot = self.work().join("snapshot");
        remove(self.work())?;
        fs::create_dir_all(self.work())?;
        std::io::copy(&mut input(), &mut fs::File::create(&snapshot)?)?;
        let status = cmd!(etcdutl, "snapshot", "status", snapshot, "--write-out=json").run()?;
        let revision = serde_json::from_str::<serde_json::Value>(&status)?["revision"].as_u64();
        let bump = match least_revision.saturating_sub(revision.context("the snapshot has no revision")?) {
            0 => 5_000_000,
            bump => bump,
        };
        // With a later revision and no history, every watcher drops what it has cached.
        cmd!(etcdutl, "snapshot", "restore", snapshot, "--data-dir", self.work().join("data"))
            .args(["--bump-revision", &bump.to_string(), "--mark-compacted"])
            .args(flags)
            .run()?;
        remove_file(snapshot)
    }

    fn swap(&self, root: &Path) -> Result<()> {
        let aside = self.data.join(format!("before-restore-{}.{}", timestamp()?, self.command_id));
        fs::create_dir(&aside)?;
        for directory in COPIED_ASIDE.map(|path| root.join(path)).iter().filter(|path| path.is_dir()) {
            cmd!("cp", "-a", directory.join("."), aside.join("new")).run()?;
            fs::rename(aside.join("new"), aside.join(name_of(directory)))?;
        }
        remove(root.join("etc/kubewright/restarting"))?;
        remove(root.join("etc/kubewright/previous"))?;
        // The certificates may have expired while the cluster was down, so they are made again.
        for name in LEAF_CERTIFICATES {
            ["crt", "key"]
                .iter()
                .try_for_each(|end| remove_file(root.join(format!("etc/kubernetes/pki/{name}.{end}"))))?;
        }
        for path in
            SET_ASIDE.iter().map(|path| root.join(path)).chain([self.data.join("member")]).filter(|own| exists(own))
        {
            // They may be on another file system.
            cmd!("mv", path, aside).run()?;
        }
        fs::rename(self.work().join("data/member"), self.data.join("member"))?;
        if !aside.join("member").is_dir() {
            let _ = [aside.join("base"), aside].map(fs::remove_dir);
        }
        remove(self.work())
    }

    fn put_back(&self, root: &Path) -> Result<()> {
        remove(self.work())?;
        for aside in list(&self.data, &format!("before-restore-*.{}", glob::Pattern::escape(&self.command_id))) {
            if aside.join("member").is_dir() {
                remove(self.data.join("member"))?;
                fs::rename(aside.join("member"), self.data.join("member"))?;
            }
            let with_kept = |path: &'static str| (aside.join(name_of(path.as_ref())), root.join(path));
            for (kept, path) in COPIED_ASIDE.map(with_kept).into_iter().filter(|(kept, _)| kept.is_dir()) {
                cmd!("cp", "-a", kept.join("."), path).run()?;
            }
            for (kept, path) in SET_ASIDE.map(with_kept).into_iter().filter(|(kept, _)| exists(kept)) {
                cmd!("mv", kept, path).run()?;
            }
            remove(aside)?;
        }
        Ok(())
    }
}

/// Moves a member's data to /var/lib/etcd, together with the manifests that name that directory, which are in `.moving` there.
#[derive(Debug, Serialize, Deserialize)]
pub struct MoveEtcd {
    pub from: PathBuf,
}

impl Request for MoveEtcd {
    const NAME: &'static str = "move-etcd";
    type Response = ();

    fn run(self) -> Result<()> {
        // Whatever becomes of the caller, the data and the manifest must move together.
        let _guards =
            (UNINTERRUPTED.blocking_lock(), tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?);
        set_umask(0o077);
        let (work, manifests) = (Path::new("/var/lib/etcd/.moving"), Path::new("/etc/kubernetes/manifests"));
        remove(work.join("member"))?;
        cmd!("cp", "-a", "--", self.from.join("member"), work.join("member")).run()?;
        cmd!("sync", "-f", work.join("member")).run()?;
        fs::copy(work.join("live.yaml"), manifests.join(".etcd.yaml"))?;
        fs::rename(work.join("member"), "/var/lib/etcd/member")?;
        fs::rename(manifests.join(".etcd.yaml"), manifests.join("etcd.yaml"))?;
        if exists(work.join("base.yaml")) {
            cmd!("mv", work.join("base.yaml"), "/etc/kubewright/base/etcd.yaml").run()?;
        }
        cmd!("sync", "-f", "/var/lib/etcd/member", manifests).run()?;
        remove(work)?;
        remove(self.from.join("member"))?;
        if fs::remove_dir(&self.from).is_ok() { link("/var/lib/etcd", &self.from) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing::Tree;

    const MEMBER: [&str; 5] = [
        "etc/kubernetes/manifests/etcd.yaml",
        "etc/kubernetes/pki/apiserver.key",
        "etc/kubernetes/pki/ca.key",
        "etc/kubewright/base/etcd.yaml",
        "etcd/member/old",
    ];

    fn restore(tree: &Tree, command_id: &str) -> RestoreEtcd {
        RestoreEtcd { stage: RestoreStage::Swap, data: tree.root().join("etcd"), command_id: command_id.to_owned() }
    }

    #[test]
    fn a_swap_is_undone_by_its_own_command_alone() {
        let tree = Tree::with(MEMBER.into_iter().chain(["etcd/.restoring/data/member/new"]));
        restore(&tree, "one").swap(tree.root()).unwrap();
        let swapped = tree.files();
        let in_use: Vec<_> = swapped.iter().filter(|path| !path.contains("before-restore")).collect();
        assert_eq!(in_use, ["etc/kubernetes/pki/ca.key", "etc/kubewright/base/etcd.yaml", "etcd/member/new"]);

        restore(&tree, "two").put_back(tree.root()).unwrap();
        assert_eq!(tree.files(), swapped);
        restore(&tree, "one").put_back(tree.root()).unwrap();
        assert_eq!(tree.files(), MEMBER);
    }

    #[test]
    fn a_swap_that_fails_halfway_loses_nothing() {
        let tree = Tree::with(MEMBER);
        assert!(restore(&tree, "one").swap(tree.root()).is_err());
        restore(&tree, "one").put_back(tree.root()).unwrap();
        assert_eq!(tree.files(), MEMBER);
    }
}
