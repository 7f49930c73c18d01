//! A directory that stands for a node's root.

use std::path::Path;

pub struct Tree(tempfile::TempDir);

impl Tree {
    /// With empty files at these paths.
    pub fn with<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        paths.into_iter().for_each(|path| tree.write(path, ""));
        tree
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, content: &str) {
        crate::files::replace(&self.root().join(path), content.as_bytes(), None).unwrap();
    }

    /// With links, in order.
    pub fn files(&self) -> Vec<String> {
        let all = walkdir::WalkDir::new(self.root()).sort_by_file_name().into_iter().map(Result::unwrap);
        let files = all.filter(|entry| !entry.file_type().is_dir());
        files.map(|entry| entry.path().strip_prefix(self.root()).unwrap().display().to_string()).collect()
    }
}
