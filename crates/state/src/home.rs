//! The directory that holds every cluster's state.

use std::fs;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use kw_spec::ClusterName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::atomic::{if_present, make_private_dir, read_if_present};
use crate::{Error, Lock, Result, decode, encode, write_atomically};

const OTHER_HOSTS: &str = "hosts.json";

#[derive(Debug, Clone)]
pub struct Home {
    root: PathBuf,
    key_file: PathBuf,
}

impl Home {
    pub fn new(root: PathBuf, key_file: PathBuf) -> Self {
        Self { root, key_file }
    }

    pub fn from_env() -> Result<Self> {
        let set = |name| std::env::var_os(name).and_then(|value| std::path::absolute(value).ok());
        let root = set("KUBEWRIGHT_HOME")
            .or_else(|| set("LIMAROOT"))
            .or_else(|| Some(etcetera::base_strategy::choose_native_strategy().ok()?.data_dir().join("kubewright")));
        // A Mac's own directories for data and settings are one and the same, so use `~/.config` there too.
        let key_file = set("KUBEWRIGHT_KEY_FILE")
            .or_else(|| Some(etcetera::choose_base_strategy().ok()?.config_dir().join("kubewright/key")));
        root.zip(key_file).map(|(root, key_file)| Self::new(root, key_file)).ok_or(Error::NoHome)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn key_file(&self) -> &Path {
        &self.key_file
    }

    /// Where LIMA has it.
    pub fn audit_policy(&self) -> PathBuf {
        self.root.join("auditLog/policy.yaml")
    }

    /// What `update -r` pushes, where LIMA has it.
    pub fn image_list(&self) -> PathBuf {
        self.root.join("images")
    }

    /// It has a directory for each snapshot. No cluster's name begins with a dot.
    pub fn snapshots(&self) -> PathBuf {
        self.root.join(".snapshots")
    }

    /// The clusters that have state here, in order of name.
    pub fn clusters(&self) -> Result<Vec<ClusterName>> {
        let entries = if_present(fs::read_dir(&self.root)).map_err(Error::io("list", &self.root))?;
        let names = entries.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut names: Vec<ClusterName> = names.filter(|name| self.cluster(name).exists()).collect();
        names.sort();
        Ok(names)
    }

    /// The cluster chosen with `use`, if it still exists.
    pub fn current(&self) -> Result<Option<ClusterName>> {
        Ok(self.chosen()?.filter(|name| self.cluster(name).exists()))
    }

    pub fn set_current(&self, name: &ClusterName) -> Result<()> {
        write_atomically(&self.current_file(), format!("{name}\n").as_bytes())
    }

    pub(crate) fn unset_current(&self, name: &ClusterName) -> Result<()> {
        if self.chosen()?.as_ref() == Some(name) {
            let file = self.current_file();
            if_present(fs::remove_file(&file)).map_err(Error::io("remove", &file))?;
        }
        Ok(())
    }

    /// Waits for the lock on choosing subnets and ports, so that two new clusters do not choose the same.
    pub fn lock_allocations(&self) -> Result<Lock> {
        Lock::wait(&self.lock_file(".allocations")?)
    }

    /// What is known of hosts that belong to no cluster.
    pub fn other_hosts<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let path = self.root.join(OTHER_HOSTS);
        read_if_present(&path)?.map_or_else(|| Ok(T::default()), |bytes| decode(&path, &bytes))
    }

    pub fn amend_other_hosts<T: Serialize + DeserializeOwned + Default>(
        &self,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let (_lock, mut known) = (Lock::wait(&self.lock_file(".hosts")?)?, self.other_hosts()?);
        change(&mut known);
        write_atomically(&self.root.join(OTHER_HOSTS), &encode(&known))
    }

    /// Locks lie outside the clusters' directories, which are removed while the lock is held.
    pub(crate) fn lock_file(&self, name: &str) -> Result<PathBuf> {
        let dir = self.root.join(".locks");
        make_private_dir(&dir)?;
        Ok(dir.join(name))
    }

    fn chosen(&self) -> Result<Option<ClusterName>> {
        let bytes = read_if_present(&self.current_file())?;
        Ok(bytes.and_then(|bytes| String::from_utf8_lossy(&bytes).trim().parse().ok()))
    }

    fn current_file(&self) -> PathBuf {
        self.root.join(".current")
    }
}
