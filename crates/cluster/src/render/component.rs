//! A part of a node that we keep as rendered: some files, and perhaps the service that reads them.
//!
//! Once a component is applied, a checksum file on the node holds the digest of its rendering and the
//! paths of its files. So an interrupted change is seen as unfinished, files that we no longer want
//! can be removed, and an operator's edits stay until kubewright's own version changes.

use kw_host::File;
use kw_packages::Digest;

use crate::facts::Facts;

#[derive(Debug, Clone)]
pub struct Component {
    pub name: &'static str,
    pub files: Vec<File>,
    /// The service that must be running.
    pub unit: Option<&'static str>,
    /// Files that a program makes on the node, and what it makes them from.
    pub made: &'static [&'static str],
    pub inputs: serde_json::Value,
    /// A file, and the version that the checksum covers in place of its content.
    pub versioned: Option<(&'static str, &'static str)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    /// Only its service is not running.
    Start,
    Write,
}

impl Component {
    pub fn new(name: &'static str, files: Vec<File>) -> Self {
        Self { name, files, unit: None, made: &[], inputs: serde_json::Value::Null, versioned: None }
    }

    /// With a service of this name, whose unit file is `text`.
    pub fn service(mut self, unit: &'static str, text: String) -> Self {
        self.files.push(File::public(format!("/etc/systemd/system/{unit}.service"), text));
        self.unit = Some(unit);
        self
    }

    pub fn checksum_lines(&self) -> Vec<String> {
        let sum =
            |file: &File| self.versioned.filter(|own| own.0 == file.path).map_or(file.sha256(), |own| own.1.to_owned());
        let contents: Vec<_> = self.files.iter().map(|file| (&file.path, sum(file))).collect();
        let digest = Digest::of_value(&(contents, &self.inputs)).short();
        std::iter::once(digest).chain(self.paths().map(str::to_owned)).collect()
    }

    pub fn checksum_file(&self) -> File {
        File::public(format!("/etc/kubewright/applied/{}", self.name), self.checksum_lines().join("\n") + "\n")
    }

    /// A checksum file that matches no rendering, and still lists the files that were written.
    pub fn unfinished_checksum_file(&self, facts: &Facts) -> File {
        let lines = ["unfinished"].into_iter().chain(self.obsolete(facts)).chain(self.paths());
        File { content: lines.map(|line| format!("{line}\n")).collect::<String>().into(), ..self.checksum_file() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.path.as_str()).chain(self.made.iter().copied())
    }

    pub fn change(&self, facts: &Facts) -> Change {
        self.change_to(&self.checksum_lines(), facts)
    }

    /// As [`Self::change`], for a component that many nodes have alike. Its digest is taken once.
    pub fn change_of_any(self) -> impl Fn(&Facts) -> Change {
        let checksum = self.checksum_lines();
        move |facts| self.change_to(&checksum, facts)
    }

    fn change_to(&self, checksum: &[String], facts: &Facts) -> Change {
        if facts.checksums.get(self.name).is_none_or(|found| found != checksum)
            || self.paths().any(|path| !facts.files.contains(path))
        {
            Change::Write
        } else if self.unit.is_some_and(|unit| !facts.active_units.contains(unit)) {
            Change::Start
        } else {
            Change::None
        }
    }

    /// The files that we wrote last time and no longer want.
    pub fn obsolete<'a>(&self, facts: &'a Facts) -> Vec<&'a str> {
        let before = facts.checksums.get(self.name).into_iter().flatten().skip(1);
        before.map(String::as_str).filter(|old| self.paths().all(|path| path != *old)).collect()
    }
}
