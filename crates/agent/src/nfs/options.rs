//! Mount options as people write them, sorted into what the kernel takes as flags and as text.

use rustix::mount::MountFlags;

/// NFS 4 comes first, since its locks need no `rpc.statd`.
const VERSIONS: [&str; 4] = ["4.2", "4.1", "4.0", "3"];
/// These are for `mount`, fstab or systemd, or the agent sets them itself.
const NOT_THE_KERNELS: &str = "_netdev addr auto bg comment defaults fg noauto nofail nouser retry user users";
/// Each flag, with the word that sets it and the one that clears it.
const FLAGS: [(MountFlags, &str, &str); 10] = [
    (MountFlags::RDONLY, "ro", "rw"),
    (MountFlags::SYNCHRONOUS, "sync", "async"),
    (MountFlags::NOSUID, "nosuid", "suid"),
    (MountFlags::NODEV, "nodev", "dev"),
    (MountFlags::NOEXEC, "noexec", "exec"),
    (MountFlags::NOATIME, "noatime", "atime"),
    (MountFlags::NODIRATIME, "nodiratime", "diratime"),
    (MountFlags::RELATIME, "relatime", "norelatime"),
    (MountFlags::STRICTATIME, "strictatime", "nostrictatime"),
    (MountFlags::LAZYTIME, "lazytime", "nolazytime"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    pub flags: MountFlags,
    version: Option<String>,
    minor: Option<String>,
    words: Vec<String>,
}

impl Options {
    /// Each entry may hold several, with commas between. Later ones win.
    pub fn parse(entries: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut options = Self { flags: MountFlags::empty(), version: None, minor: None, words: Vec::new() };
        for entry in entries {
            // An SELinux context has commas within its quotes.
            let mut quoted = false;
            let ends_word = |c| {
                quoted ^= c == '"';
                c == ',' && !quoted
            };
            entry.as_ref().split(ends_word).map(str::trim).for_each(|word| options.add(word));
        }
        options
    }

    fn add(&mut self, word: &str) {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        if let Some((flag, set, _)) = FLAGS.iter().find(|(_, set, clear)| word == *set || word == *clear) {
            return self.flags.set(*flag, word == *set);
        }
        match key {
            "vers" | "nfsvers" => self.version = Some(value.to_owned()),
            "v3" | "v4" | "v4.0" | "v4.1" | "v4.2" => self.version = Some(key[1..].to_owned()),
            "minorversion" => self.minor = Some(value.to_owned()),
            _ if key.is_empty() || key.starts_with("x-") || NOT_THE_KERNELS.split(' ').any(|own| own == key) => {}
            _ => self.words.push(word.to_owned()),
        }
    }

    /// For the driver's own work, which takes no lock, and must end even if the server does.
    pub fn with_timeouts(mut self) -> Self {
        self.flags.remove(MountFlags::RDONLY);
        self.words.extend(["soft", "timeo=100", "retrans=2", "lookupcache=none", "nolock"].map(str::to_owned));
        self
    }

    /// Those to try, in order.
    pub fn versions(&self) -> Vec<String> {
        match (self.version.as_deref(), &self.minor) {
            (None | Some("4"), Some(minor)) => vec![format!("4.{minor}")],
            (None, None) => VERSIONS.map(str::to_owned).into(),
            (Some("4"), None) => VERSIONS[..3].iter().map(ToString::to_string).collect(),
            (Some(one), _) => vec![one.to_owned()],
        }
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.words.iter().rev().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether NFS 3 would take its locks to the server.
    pub fn locks(&self) -> bool {
        self.words.iter().rfind(|word| *word == "lock" || *word == "nolock").is_none_or(|word| word == "lock")
    }

    /// For the kernel, after `ours`.
    pub fn text(&self, ours: impl IntoIterator<Item = String>) -> String {
        ours.into_iter().chain(self.words.iter().cloned()).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_of_real_volume_files_are_sorted() {
        let options =
            Options::parse(["nolock,vers=4.2", "defaults", "ro, noatime,_netdev", "rw", r#"context="a:c1,c2""#]);
        assert_eq!(options.flags, MountFlags::NOATIME);
        assert_eq!(options.text([]), r#"nolock,context="a:c1,c2""#);
        assert_eq!((options.versions(), options.locks()), (vec!["4.2".to_owned()], false));
    }

    #[test]
    fn locks_are_never_given_up_unasked() {
        for (written, tried) in
            [("", "4.2 4.1 4.0 3"), ("nfsvers=4", "4.2 4.1 4.0"), ("vers=4,minorversion=1", "4.1"), ("v3", "3")]
        {
            let options = Options::parse([written]);
            assert!(options.versions().join(" ") == tried && options.locks(), "{options:?}");
        }
    }
}
