//! One cluster's directory. Anyone may read it, and only the holder of its lock may write.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use kw_spec::ClusterName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::atomic::{if_present, make_private_dir, read_if_present};
use crate::{
    Entry, Error, Home, Lock, Result, StoredState, decode, encode, encode_state, journal, key, write_atomically,
};

const STATE: &str = "cluster.json";
const SECRETS: &str = "secrets.age";
const LIMA_VIEW: &str = "clusterStorage.yaml";
const JOURNAL: &str = "journal.jsonl";
const BEFORE_UPGRADE: &str = "before-upgrade.backup";
const BEFORE_RESTORE: &str = "before-restore.backup";
const VOLUMES: &str = "volumes.json";
const SNAPSHOTS: &str = "own-snapshots";
const RESETTING: &str = "resetting";
const UNREADABLE_SECRETS: &str = "secrets.age.old";

#[derive(Debug, Clone)]
pub struct ClusterDir {
    home: Home,
    name: ClusterName,
    path: PathBuf,
}

impl Home {
    pub fn cluster(&self, name: &ClusterName) -> ClusterDir {
        ClusterDir { home: self.clone(), name: name.clone(), path: self.root().join(name.as_str()) }
    }
}

impl ClusterDir {
    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where an upgrade keeps the backup that it takes first.
    pub fn upgrade_backup(&self) -> PathBuf {
        self.path.join(BEFORE_UPGRADE)
    }

    /// Where a restore keeps the data that it replaced.
    pub fn undo_backup(&self) -> PathBuf {
        self.path.join(BEFORE_RESTORE)
    }

    /// For the snapshots that have no name, and go with the cluster.
    pub fn own_snapshots(&self) -> PathBuf {
        self.path.join(SNAPSHOTS)
    }

    /// The command that began a reset, and did not finish it.
    pub fn unfinished_reset(&self) -> Option<String> {
        fs::read_to_string(self.path.join(RESETTING)).ok()
    }

    fn as_damaged_state(&self, error: Error) -> Error {
        match error {
            Error::Damaged { path, reason } => Error::DamagedState { cluster: self.name.clone(), path, reason },
            other => other,
        }
    }

    pub fn exists(&self) -> bool {
        self.path.join(STATE).exists()
    }

    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let path = self.path.join(STATE);
        read_if_present(&path)?
            .map(|bytes| decode(&path, &bytes))
            .transpose()
            .map_err(|error| self.as_damaged_state(error))
    }

    /// The PersistentVolumes that the cluster had when it was last stopped.
    pub fn volumes<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let path = self.path.join(VOLUMES);
        read_if_present(&path)?.map(|bytes| decode(&path, &bytes)).transpose()
    }

    pub fn secrets<T: DeserializeOwned>(&self) -> Result<T> {
        let path = self.path.join(SECRETS);
        let damaged = |reason: String| self.as_damaged_state(Error::Damaged { path: path.clone(), reason });
        let encrypted = read_if_present(&path)?.ok_or_else(|| damaged("there is no such file".to_owned()))?;
        let key_file = self.home.key_file();
        let wrong_key = |reason| Error::WrongKey { cluster: self.name.clone(), key: key_file.to_owned(), reason };
        let key = match key::load(key_file) {
            Err(Error::Damaged { reason, .. }) => return Err(wrong_key(reason)),
            key => key?.ok_or_else(|| wrong_key("there is no such file".to_owned()))?,
        };
        match age::decrypt(&key, &encrypted) {
            Ok(plain) => decode(&path, &plain).map_err(|error| self.as_damaged_state(error)),
            Err(age::DecryptError::NoMatchingKeys) => Err(wrong_key("it is another key".to_owned())),
            Err(other) => Err(damaged(other.to_string())),
        }
    }

    /// Takes the cluster's lock for `command`, or fails at once, naming the command that has it.
    pub fn lock(self, command: &str) -> Result<Writer> {
        match Lock::attempt(&self.home.lock_file(self.name.as_str())?, command)? {
            Ok(lock) => Ok(Writer { dir: self, _lock: lock }),
            Err(holder) => Err(Error::Busy { cluster: self.name, holder }),
        }
    }
}

/// The lock on a cluster's state, which is needed to change it. Dropping this releases it.
#[derive(Debug)]
pub struct Writer {
    dir: ClusterDir,
    _lock: Lock,
}

impl Deref for Writer {
    type Target = ClusterDir;

    fn deref(&self) -> &ClusterDir {
        &self.dir
    }
}

impl Writer {
    pub fn save_state(&self, state: &impl StoredState) -> Result<()> {
        self.save(STATE, &encode_state(state))
    }

    /// Makes room for new secrets. A key or secrets that cannot be read are renamed, since they may yet be repaired.
    pub fn set_unreadable_aside(&self) -> Result<()> {
        if self.secrets::<serde::de::IgnoredAny>().is_err() {
            let path = self.path.join(SECRETS);
            if_present(fs::rename(&path, self.path.join(UNREADABLE_SECRETS))).map_err(Error::io("rename", &path))?;
        }
        key::set_aside_if_damaged(self.home.key_file())
    }

    pub fn remove_undo_backup(&self) -> Result<()> {
        let path = self.undo_backup();
        if_present(fs::remove_file(&path)).map(drop).map_err(Error::io("remove", &path))
    }

    /// Puts back the undo backup that was opened before a restore replaced it, or the lack of one.
    pub fn reinstate_undo_backup(&self, earlier: Option<&fs::File>) -> Result<()> {
        let Some(mut earlier) = earlier else { return self.remove_undo_backup() };
        let path = self.undo_backup();
        let mut copy = || {
            let mut staged = tempfile::NamedTempFile::new_in(&self.path)?;
            std::io::copy(&mut earlier, &mut staged)?;
            staged.as_file().sync_all()?;
            Ok(staged.persist(&path).map(drop)?)
        };
        copy().map_err(Error::io("write", &path))
    }

    pub fn begin_reset(&self, command: &str) -> Result<()> {
        self.save(RESETTING, command.as_bytes())
    }

    pub fn end_reset(&self) -> Result<()> {
        let path = self.path.join(RESETTING);
        if_present(fs::remove_file(&path)).map(drop).map_err(Error::io("remove", &path))
    }

    pub fn save_volumes<T: Serialize>(&self, volumes: &T) -> Result<()> {
        self.save(VOLUMES, &encode(volumes))
    }

    pub fn save_secrets<T: Serialize>(&self, secrets: &T) -> Result<()> {
        let key = key::load_or_create(self.home.key_file())?;
        let encrypted = age::encrypt(&key.to_public(), &encode(secrets)).expect("encrypting to one key in memory");
        self.save(SECRETS, &encrypted)
    }

    /// The copy of the state that LIMA's users expect. kubewright never reads it.
    pub fn save_lima_view(&self, text: &str) -> Result<()> {
        self.save(LIMA_VIEW, text.as_bytes())
    }

    pub fn note(&self, entry: &Entry) -> Result<()> {
        let path = self.path.join(JOURNAL);
        journal::append(&path, entry).map_err(Error::io("write", &path))
    }

    /// Removes kubewright's own files and no others. The state goes last, and then the directory.
    pub fn remove(&self) -> Result<()> {
        self.home.unset_current(&self.name)?;
        if_present(fs::remove_dir_all(self.own_snapshots())).map_err(Error::io("remove", &self.own_snapshots()))?;
        self.end_reset()?;
        let extras =
            [JOURNAL, "journal.jsonl.old", LIMA_VIEW, BEFORE_UPGRADE, BEFORE_RESTORE, VOLUMES, UNREADABLE_SECRETS];
        for name in extras.into_iter().chain([SECRETS, STATE]) {
            let path = self.path.join(name);
            if_present(fs::remove_file(&path)).map_err(Error::io("remove", &path))?;
        }
        // This fails when someone keeps files of their own here, and then the directory is theirs.
        let _ = fs::remove_dir(&self.path);
        Ok(())
    }

    fn save(&self, name: &str, content: &[u8]) -> Result<()> {
        make_private_dir(&self.path)?;
        write_atomically(&self.path.join(name), content)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use serde_json::{Value, json};

    use super::*;

    impl StoredState for Value {
        fn format_version(&self) -> u32 {
            1
        }
    }

    fn refusal<T>(root: &Path, outcome: Result<T>) -> String {
        let error = outcome.err().expect("it is refused");
        let text = format!("{error}\n  hint: {}", miette::Diagnostic::help(&error).expect("it has a hint"));
        text.replace(root.to_str().unwrap(), "ROOT").replace(&format!("process {}", std::process::id()), "process PID")
    }

    fn dev(root: &Path, key: &str) -> ClusterDir {
        Home::new(root.join("state"), root.join(key)).cluster(&ClusterName::default())
    }

    #[test]
    fn secrets_are_private_and_need_their_own_key() {
        let root = tempfile::tempdir().unwrap();
        let writer = dev(root.path(), "key").lock("test").unwrap();
        writer.save_secrets(&json!({"password": "swordfish"})).unwrap();

        assert_eq!(writer.secrets::<Value>().unwrap()["password"], "swordfish");
        let encrypted = fs::read(writer.path().join(SECRETS)).unwrap();
        assert!(!String::from_utf8_lossy(&encrypted).contains("swordfish"));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(writer.path()), mode(&root.path().join("key"))), (0o700, 0o600));

        key::load_or_create(&root.path().join("other")).unwrap();
        let refusals = ["other", "missing"].map(|key| refusal(root.path(), dev(root.path(), key).secrets::<Value>()));
        insta::assert_snapshot!(refusals.join("\n"), @r#"
        the secrets of cluster dev cannot be opened with the key ROOT/other: it is another key
          hint: point KUBEWRIGHT_KEY_FILE at the key that the cluster was created with. If that key is lost, rebuild the state from a control plane with `kubewright import cluster HOST`, or for a local cluster `kubewright import cluster --container NAME`
        the secrets of cluster dev cannot be opened with the key ROOT/missing: there is no such file
          hint: point KUBEWRIGHT_KEY_FILE at the key that the cluster was created with. If that key is lost, rebuild the state from a control plane with `kubewright import cluster HOST`, or for a local cluster `kubewright import cluster --container NAME`
        "#);
    }

    #[test]
    fn a_second_writer_is_told_who_holds_the_lock() {
        let root = tempfile::tempdir().unwrap();
        let first = dev(root.path(), "key").lock("create cluster").unwrap();
        insta::assert_snapshot!(refusal(root.path(), dev(root.path(), "key").lock("stop")), @r#"
        another command is changing cluster dev: `create cluster`, process PID
          hint: wait for it to end, or stop it, and run this command again
        "#);
        drop(first);
        dev(root.path(), "key").lock("stop").unwrap();
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let writer = dev(root.path(), "key").lock("test").unwrap();
        writer.save(STATE, br#"{"formatVersion": 3}"#).unwrap();
        insta::assert_snapshot!(refusal(root.path(), writer.state::<Value>()), @r#"
        ROOT/state/dev/cluster.json has format version 3, and this kubewright reads up to 2
          hint: use the newer kubewright that wrote it
        "#);
        writer.save(STATE, br#"{"formatVersion": 1, "sp"#).unwrap();
        insta::assert_snapshot!(refusal(root.path(), writer.state::<Value>()), @r#"
        the state of cluster dev is damaged: ROOT/state/dev/cluster.json: EOF while parsing a string at line 1 column 24
          hint: rebuild the state from a control plane with `kubewright import cluster HOST`, or for a local cluster `kubewright import cluster --container NAME`
        "#);
    }

    #[test]
    fn a_damaged_key_makes_way_for_a_new_one_and_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let writer = dev(root.path(), "key").lock("test").unwrap();
        writer.save_secrets(&json!({ "word": "old" })).unwrap();
        fs::write(root.path().join("key"), "AGE-SECRET-KEY-PQ-1CUT").unwrap();
        assert!(matches!(writer.secrets::<Value>(), Err(Error::WrongKey { .. })));

        writer.set_unreadable_aside().unwrap();
        writer.save_secrets(&json!({ "word": "new" })).unwrap();
        assert_eq!(writer.secrets::<Value>().unwrap()["word"], "new");
        assert_eq!(fs::read_to_string(root.path().join("key.damaged-1")).unwrap(), "AGE-SECRET-KEY-PQ-1CUT");
        assert!(writer.path().join(UNREADABLE_SECRETS).exists());
    }

    #[test]
    fn removal_keeps_files_that_are_not_ours() {
        let root = tempfile::tempdir().unwrap();
        let writer = dev(root.path(), "key").lock("test").unwrap();
        writer.save_state(&json!({})).unwrap();
        fs::write(writer.path().join("notes.txt"), "mine").unwrap();
        writer.remove().unwrap();
        assert!(!writer.exists());
        assert!(writer.path().join("notes.txt").exists());
    }
}
