//! Where a volume is and how it is to be made, from its parameters, its context or its id.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::nfs::Share;

/// No volume's path has a part that starts like this.
pub const RESERVED_PREFIX: &str = ".kubewright";
const KNOWN: &str = "server, share, subDir, mountPermissions, onDelete, mountOptions, uid, gid and mode";

/// A path below a share. It has at least one part, and cannot lead out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SubDir(Vec<String>);

impl TryFrom<String> for SubDir {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        let is_plain = |part: &&str| *part != ".." && !part.starts_with(RESERVED_PREFIX) && part.len() <= 200;
        if parts.is_empty() || parts.len() > 32 || !parts.iter().all(is_plain) || text.contains(char::is_control) {
            return Err(format!(
                "{text:?} is not a directory within the share: it needs 1 to 32 parts of up to 200 bytes, none of them `..` or `{RESERVED_PREFIX}…`"
            ));
        }
        Ok(Self(parts.into_iter().map(str::to_owned).collect()))
    }
}

impl From<SubDir> for String {
    fn from(dir: SubDir) -> Self {
        dir.to_string()
    }
}

impl fmt::Display for SubDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}

impl SubDir {
    /// Its own name, and its parents'.
    pub fn split(&self) -> (&str, &[String]) {
        self.0.split_last().map(|(name, parents)| (name.as_str(), parents)).expect("a directory has a part")
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnDelete {
    #[default]
    Delete,
    Retain,
    Archive,
}

/// Those of `csi-driver-nfs` and of the rocketduck plugin.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Parameters {
    server: Option<String>,
    share: Option<String>,
    pub dir: Option<SubDir>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
    /// Set again at every mount.
    pub mount_permissions: Option<u32>,
    pub on_delete: OnDelete,
    pub mount_options: Option<String>,
}

impl Parameters {
    /// Unless it is `strict`, unknown names are passed over: orchestrators add their own to a volume's context.
    pub fn read(given: &BTreeMap<String, String>, strict: bool) -> Result<Self, String> {
        let mut all = Self::default();
        for (name, value) in
            given.iter().map(|(name, value)| (name, value.trim())).filter(|(_, value)| !value.is_empty())
        {
            let wrong = |rule: &str| format!("the parameter {name} is {value:?}, and must be {rule}");
            let id = || value.parse().ok().filter(|id| *id != u32::MAX).ok_or_else(|| wrong("a number"));
            let mode = || {
                let bits = u32::from_str_radix(value.trim_start_matches("0o"), 8).ok();
                bits.filter(|bits| *bits <= 0o7777).ok_or_else(|| wrong("an octal mode, such as 770"))
            };
            match name.to_lowercase().as_str() {
                "server" => all.server = Some(value.to_owned()),
                "share" => all.share = Some(value.to_owned()),
                "subdir" => all.dir = Some(fill_in(value, given).try_into()?),
                "uid" => all.uid = Some(id()?),
                "gid" => all.gid = Some(id()?),
                "mode" => all.mode = Some(mode()?),
                "mountpermissions" => all.mount_permissions = Some(mode()?).filter(|bits| *bits != 0),
                "mountoptions" => all.mount_options = Some(value.to_owned()),
                "ondelete" => {
                    all.on_delete = serde_json::from_value(value.to_lowercase().into())
                        .map_err(|_| wrong("delete, retain or archive"))?
                }
                other if !strict || other.starts_with("csi.storage.k8s.io/") => {}
                _ => return Err(format!("there is no parameter {name}; there are {KNOWN}")),
            }
        }
        Ok(all)
    }

    /// `usual` fills in what is left out.
    pub fn share(&self, usual: Option<&Share>) -> Result<Share, String> {
        let server = self.server.as_deref().or(usual.map(|share| &*share.server));
        match server.zip(self.share.as_deref().or(usual.map(|share| &*share.path))) {
            Some((server, path)) => Share::new(server, path),
            None => Err(
                "no share is named: give the parameters `server` and `share`, or start the plugin with --nfs-server"
                    .into(),
            ),
        }
    }
}

/// Why a path with a part that is no directory is refused.
pub fn leads_out(share: &Share, path: &impl fmt::Display) -> String {
    format!("in {share}, a part of {path} is a file or a link, which may lead out of the share")
}

fn fill_in(pattern: &str, given: &BTreeMap<String, String>) -> String {
    let fields = [("pvc", "name"), ("pvc", "namespace"), ("pv", "name")];
    fields.iter().fold(pattern.to_owned(), |text, (object, field)| {
        let value = given.get(&format!("csi.storage.k8s.io/{object}/{field}"));
        value.map_or(text.clone(), |value| text.replace(&format!("${{{object}.metadata.{field}}}"), value))
    })
}

/// Stands for a volume's name, in its id and among the records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key(String);

impl Key {
    pub fn of(name: &str) -> Self {
        Self(hex::encode(&Sha256::digest(name)[..12]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 24 && hex::decode(text).is_ok()).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub share: Share,
    /// Without one, the volume is the whole share.
    pub dir: Option<SubDir>,
    /// Only a volume that this driver created has one.
    pub key: Option<Key>,
}

impl Location {
    /// `SERVER#SHARE#FOLDER#KEY`, which starts as the ids of `csi-driver-nfs` do.
    pub fn id(&self) -> String {
        let dir = self.dir.as_ref().map(SubDir::to_string).unwrap_or_default();
        let parts =
            [self.share.server.as_str(), &self.share.path[1..], &dir, self.key.as_ref().map_or("", Key::as_str)];
        parts.map(|part| part.replace('%', "%25").replace('#', "%23")).join("#")
    }

    pub fn from_id(id: &str) -> Option<Self> {
        let parts: Vec<String> = id.split('#').map(|part| part.replace("%23", "#").replace("%25", "%")).collect();
        let [server, path, dir, rest @ ..] = &parts[..] else { return None };
        Some(Self {
            share: Share::new(server, path).ok()?,
            dir: Some(dir.clone()).filter(|text| !text.is_empty()).map(SubDir::try_from).transpose().ok()?,
            key: rest.first().and_then(|key| Key::parse(key)),
        })
    }

    /// By its context, or else by its id, which for the rocketduck plugin is the directory's name.
    pub fn find(id: &str, context: &Parameters, usual: Option<&Share>) -> Result<Self, String> {
        if context.server.is_some() || context.share.is_some() || context.dir.is_some() {
            return Ok(Self { share: context.share(usual)?, dir: context.dir.clone(), key: None });
        }
        let named = || Ok(Self { share: context.share(usual)?, dir: Some(id.to_owned().try_into()?), key: None });
        Self::from_id(id).map_or_else(named, Ok)
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Parameters, String> {
        Parameters::read(&pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(), true)
    }

    #[test]
    fn both_drivers_parameters_are_read() {
        let pattern = ("SubDir", "${pvc.metadata.namespace}/db/");
        let all = read(&[
            pattern,
            ("csi.storage.k8s.io/pvc/namespace", "shop"),
            ("mode", "770"),
            ("mountPermissions", "0"),
            ("onDelete", "Archive"),
        ])
        .unwrap();
        assert_eq!(all.dir.unwrap().to_string(), "shop/db");
        assert_eq!((all.mode, all.mount_permissions, all.on_delete), (Some(0o770), None, OnDelete::Archive));
        for wrong in [("mode", "778"), ("uid", "-1"), ("ondelete", "keep"), ("subdir", "a/../../b"), ("user", "1")] {
            assert!(read(&[wrong]).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn volumes_that_other_drivers_made_are_found() {
        let usual = "nas:/srv".parse().unwrap();
        for (id, context, meant) in [
            ("gitea", &[][..], "nas#srv#gitea#"),
            ("other#data#a/b##retain", &[], "other#data#a/b#"),
            ("csi-test", &[("server", "other"), ("share", "csi-test")], "other#csi-test##"),
        ] {
            assert_eq!(Location::find(id, &read(context).unwrap(), Some(&usual)).unwrap().id(), meant);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_name_leads_out_and_every_id_reads_back(text in r"(\.|\.\.|/|a|#|%23|%|\.kubewright| ){0,8}") {
            if let Ok(dir) = SubDir::try_from(text.clone()) {
                let path = dir.to_string();
                prop_assert!(Path::new(&path).components().all(|part| matches!(part, Component::Normal(name) if name != RESERVED_PREFIX)));
                let location = Location { share: Share::new("nas", &text).unwrap(), dir: Some(dir), key: Some(Key::of(&text)) };
                prop_assert_eq!(Location::from_id(&location.id()), Some(location));
            }
        }
    }
}
