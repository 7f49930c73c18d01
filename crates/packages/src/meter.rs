//! The progress of fetching: one figure for all the downloads that run together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// `total` grows as more files' sizes become known.
    Downloading {
        done: u64,
        total: u64,
    },
    Working(String),
}

#[derive(Clone)]
pub struct Meter {
    show: Arc<dyn Fn(Progress) + Send + Sync>,
    /// The bytes so far and the size, by the file that is being written.
    files: Arc<Mutex<HashMap<PathBuf, (u64, u64)>>>,
}

impl Meter {
    pub fn new(show: Arc<dyn Fn(Progress) + Send + Sync>) -> Self {
        Self { show, files: Arc::default() }
    }

    pub(crate) fn show(&self, progress: Progress) {
        (self.show)(progress);
    }

    /// Counts a file that waits for its turn.
    pub(crate) fn expect(&self, file: &Path, size: u64) {
        self.files.lock().expect("never held across a panic").insert(file.to_owned(), (0, size));
    }

    pub(crate) fn count(&self, file: &Path, done: u64, size: u64) {
        let mut files = self.files.lock().expect("never held across a panic");
        files.insert(file.to_owned(), (done, size.max(done)));
        let (done, total) = files.values().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        self.show(Progress::Downloading { done, total });
    }
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(Arc::new(|_| ()))
    }
}
